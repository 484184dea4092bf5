//! The events that users can name. All are the kernel's generic ones, which it maps to each processor's own.

use anyhow::{Result, anyhow};
use omnitrace_events::RegionMetric;
use perf_event_open_sys::bindings::*;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuEvent {
    /// As the user wrote it.
    pub name: String,
    pub(super) kind: u32,
    pub(super) config: u64,
}

/// The names of each, after [`normal`].
const HARDWARE: [(&str, u32); 10] = [
    ("cycles cpu-cycles papi-tot-cyc", PERF_COUNT_HW_CPU_CYCLES),
    ("instructions papi-tot-ins", PERF_COUNT_HW_INSTRUCTIONS),
    ("cache-references papi-l3-tca", PERF_COUNT_HW_CACHE_REFERENCES),
    ("cache-misses papi-l3-tcm", PERF_COUNT_HW_CACHE_MISSES),
    ("branches branch-instructions papi-br-ins", PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    ("branch-misses papi-br-msp", PERF_COUNT_HW_BRANCH_MISSES),
    ("bus-cycles", PERF_COUNT_HW_BUS_CYCLES),
    ("stalled-cycles-frontend idle-cycles-frontend", PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
    ("stalled-cycles-backend idle-cycles-backend papi-res-stl", PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
    ("ref-cycles ref-cpu-cycles papi-ref-cyc", PERF_COUNT_HW_REF_CPU_CYCLES),
];

const SOFTWARE: [(&str, u32); 7] = [
    ("cpu-clock", PERF_COUNT_SW_CPU_CLOCK),
    ("task-clock", PERF_COUNT_SW_TASK_CLOCK),
    ("page-faults faults", PERF_COUNT_SW_PAGE_FAULTS),
    ("minor-faults page-faults-min", PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ("major-faults page-faults-maj", PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    ("context-switches cs", PERF_COUNT_SW_CONTEXT_SWITCHES),
    ("cpu-migrations migrations", PERF_COUNT_SW_CPU_MIGRATIONS),
];

const CACHES: [(&str, u32); 7] = [
    ("l1-dcache", PERF_COUNT_HW_CACHE_L1D),
    ("l1-icache", PERF_COUNT_HW_CACHE_L1I),
    ("llc", PERF_COUNT_HW_CACHE_LL),
    ("dtlb", PERF_COUNT_HW_CACHE_DTLB),
    ("itlb", PERF_COUNT_HW_CACHE_ITLB),
    ("branch", PERF_COUNT_HW_CACHE_BPU),
    ("node", PERF_COUNT_HW_CACHE_NODE),
];

const CACHE_ACCESSES: [(&str, u32, u32); 6] = [
    ("loads", PERF_COUNT_HW_CACHE_OP_READ, PERF_COUNT_HW_CACHE_RESULT_ACCESS),
    ("load-misses", PERF_COUNT_HW_CACHE_OP_READ, PERF_COUNT_HW_CACHE_RESULT_MISS),
    ("stores", PERF_COUNT_HW_CACHE_OP_WRITE, PERF_COUNT_HW_CACHE_RESULT_ACCESS),
    ("store-misses", PERF_COUNT_HW_CACHE_OP_WRITE, PERF_COUNT_HW_CACHE_RESULT_MISS),
    ("prefetches", PERF_COUNT_HW_CACHE_OP_PREFETCH, PERF_COUNT_HW_CACHE_RESULT_ACCESS),
    ("prefetch-misses", PERF_COUNT_HW_CACHE_OP_PREFETCH, PERF_COUNT_HW_CACHE_RESULT_MISS),
];

const CACHE_PRESETS: [(&str, &str); 9] = [
    ("papi-ld-ins", "l1-dcache-loads"),
    ("papi-sr-ins", "l1-dcache-stores"),
    ("papi-l1-dca", "l1-dcache-loads"),
    ("papi-l1-dcm", "l1-dcache-load-misses"),
    ("papi-l1-ldm", "l1-dcache-load-misses"),
    ("papi-l1-icm", "l1-icache-load-misses"),
    ("papi-l3-ldm", "llc-load-misses"),
    ("papi-tlb-dm", "dtlb-load-misses"),
    ("papi-tlb-im", "itlb-load-misses"),
];

/// `perf::PERF_COUNT_HW_CACHE_MISSES` is `cache-misses`.
fn normal(name: &str) -> String {
    let name = name.to_ascii_lowercase().replace('_', "-");
    ["perf::", "perf-count-hw-", "perf-count-sw-"]
        .iter()
        .fold(&*name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name))
        .to_owned()
}

impl CpuEvent {
    pub fn named(name: &str) -> Result<Self> {
        let wanted = normal(name);
        let wanted = CACHE_PRESETS.iter().find(|(preset, _)| *preset == wanted).map_or(&*wanted, |(_, event)| event);
        let listed = |kind: u32, table: &[(&str, u32)]| {
            table
                .iter()
                .find(|(names, _)| names.split(' ').any(|name| name == wanted))
                .map(|&(_, config)| (kind, config.into()))
        };
        let cache = || {
            let (access, cache) = CACHES
                .iter()
                .find_map(|&(name, cache)| Some((wanted.strip_prefix(name)?.strip_prefix('-')?, cache)))?;
            let (_, operation, result) = CACHE_ACCESSES.iter().find(|(name, ..)| *name == access)?;
            Some((PERF_TYPE_HW_CACHE, u64::from(cache | operation << 8 | result << 16)))
        };
        let raw = || Some((PERF_TYPE_RAW, u64::from_str_radix(wanted.strip_prefix('r')?, 16).ok()?));
        let found = listed(PERF_TYPE_HARDWARE, &HARDWARE)
            .or_else(|| listed(PERF_TYPE_SOFTWARE, &SOFTWARE))
            .or_else(cache)
            .or_else(raw);
        found.map(|(kind, config)| Self { name: name.to_owned(), kind, config }).ok_or_else(|| {
            anyhow!(
                "there is no CPU event called {name}; use one of perf's generic events (cycles, instructions, cache-misses, \
                 L1-dcache-load-misses, page-faults), a PAPI preset that maps to one (PAPI_TOT_INS), or the processor's own code (r01c7)"
            )
        })
    }

    pub(super) fn cpu_clock() -> Self {
        Self::named("cpu-clock").expect("it is listed")
    }

    /// The same figure in the kernel's own accounts, which a probe can read without a perf event.
    pub fn region_metric(&self) -> Option<RegionMetric> {
        Some(match (self.kind, self.config as u32) {
            (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK | PERF_COUNT_SW_TASK_CLOCK) => RegionMetric::ThreadCpuTime,
            (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS) => RegionMetric::PageFaults,
            (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN) => RegionMetric::MinorFaults,
            (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ) => RegionMetric::MajorFaults,
            (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES) => RegionMetric::ContextSwitches,
            _ => return None,
        })
    }

    /// Every event that has a name, with its other names.
    pub fn listed() -> Vec<(Self, Vec<String>)> {
        let caches =
            CACHES.iter().flat_map(|(cache, _)| CACHE_ACCESSES.map(|(access, ..)| format!("{cache}-{access}")));
        let describe = |names: String| {
            let mut names = names.split(' ');
            let first = names.next().expect("splitting gives at least one");
            let presets = CACHE_PRESETS.iter().filter(|(_, event)| *event == first).map(|(preset, _)| *preset);
            let spelt =
                |name: &str| if name.starts_with("papi") { name.to_uppercase().replace('-', "_") } else { name.into() };
            (Self::named(first).expect("it is listed"), names.chain(presets).map(spelt).collect())
        };
        HARDWARE.iter().chain(&SOFTWARE).map(|(names, _)| (*names).to_owned()).chain(caches).map(describe).collect()
    }

    /// Such an event is never counted where we must leave the kernel out.
    pub(super) fn happens_in_kernel(&self) -> bool {
        self.kind == PERF_TYPE_SOFTWARE
            && [PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS].contains(&(self.config as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoding(name: &str) -> (u32, u64) {
        CpuEvent::named(name).map(|event| (event.kind, event.config)).unwrap()
    }

    /// `perf stat -vv` prints the attributes that it opens an event with, even where opening fails.
    fn perfs_encoding(name: &str) -> (u32, u64) {
        let output = std::process::Command::new("perf")
            .args(["stat", "-vv", "-e", name, "true"])
            .output()
            .expect("run scripts/install-test-tools");
        let text = String::from_utf8_lossy(&output.stderr);
        let attributes = text.split("perf_event_attr:").nth(1).unwrap_or_else(|| panic!("{name}: {text}"));
        let value =
            |key: &str| attributes.lines().find_map(|line| line.trim().strip_prefix(key)?.split_whitespace().next());
        let config = value("config ").map_or(0, |hex| u64::from_str_radix(hex.trim_start_matches("0x"), 16).unwrap());
        (value("type ").map_or(0, |kind| kind.parse().unwrap()), config)
    }

    #[test]
    fn encodings_are_those_of_perf() {
        let first_names = HARDWARE.iter().chain(&SOFTWARE).map(|(names, _)| names.split(' ').next().unwrap());
        let caches = [
            "L1-dcache-loads",
            "L1-dcache-stores",
            "L1-dcache-prefetch-misses",
            "L1-icache-load-misses",
            "LLC-store-misses",
            "LLC-prefetches",
        ];
        for name in
            first_names.chain(caches).chain(["dTLB-load-misses", "iTLB-loads", "branch-loads", "node-stores", "r01c7"])
        {
            assert_eq!(encoding(name), perfs_encoding(name), "{name}");
        }
    }

    #[test]
    fn omnitraces_and_papis_names_are_understood() {
        for (name, same) in [
            ("PAPI_TOT_INS", "instructions"),
            ("perf::PERF_COUNT_HW_CACHE_REFERENCES", "cache-references"),
            ("perf::PAGE-FAULTS", "faults"),
        ] {
            assert_eq!(encoding(name), encoding(same));
        }
        CACHE_PRESETS.iter().for_each(|(preset, _)| assert_eq!(encoding(preset).0, PERF_TYPE_HW_CACHE));
        assert!(CpuEvent::named("PAPI_DP_OPS").is_err());
    }
}
