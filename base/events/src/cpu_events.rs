//! The many names by which users know the kernel's generic CPU events. A trace keeps the name that the user chose.

/// The first of each is perf's usual name.
const SYNONYMS: &[&[&str]] = &[
    &["cycles", "cpu-cycles", "papi-tot-cyc"],
    &["instructions", "papi-tot-ins"],
    &["cache-references", "papi-l3-tca"],
    &["cache-misses", "papi-l3-tcm"],
    &["branches", "branch-instructions", "papi-br-ins"],
    &["branch-misses", "papi-br-msp"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend", "papi-res-stl"],
    &["ref-cycles", "ref-cpu-cycles", "papi-ref-cyc"],
    &["page-faults", "faults"],
    &["minor-faults", "page-faults-min"],
    &["major-faults", "page-faults-maj"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["l1-dcache-loads", "papi-ld-ins", "papi-l1-dca"],
    &["l1-dcache-stores", "papi-sr-ins"],
    &["l1-dcache-load-misses", "papi-l1-dcm", "papi-l1-ldm"],
    &["l1-icache-load-misses", "papi-l1-icm"],
    &["llc-load-misses", "papi-l3-ldm"],
    &["dtlb-load-misses", "papi-tlb-dm"],
    &["itlb-load-misses", "papi-tlb-im"],
];

/// `perf::PERF_COUNT_HW_CACHE_MISSES` is `cache-misses`, and `PAPI_TOT_INS` is `papi-tot-ins`.
pub fn plain_spelling(name: &str) -> String {
    let name = name.to_ascii_lowercase().replace('_', "-");
    ["perf::", "perf-count-hw-", "perf-count-sw-"]
        .iter()
        .fold(&*name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name))
        .to_owned()
}

/// perf's name for the event, in lower case.
pub fn usual_name(name: &str) -> String {
    let name = plain_spelling(name);
    SYNONYMS.iter().find(|names| names.contains(&&*name)).map_or(name, |names| names[0].to_owned())
}

pub fn other_names(usual_name: &str) -> &'static [&'static str] {
    SYNONYMS.iter().find(|names| names[0] == usual_name).map_or(&[], |names| &names[1..])
}
