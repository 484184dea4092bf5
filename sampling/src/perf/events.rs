//! The events that users can name: the kernel's generic ones, which it maps to each processor's own, and those of the
//! processor itself.

use super::native;
use crate::x86_64::are_generic_cache_events_of_level_2;
use anyhow::{Result, anyhow, ensure};
use omnitrace_events::RegionMetric;
use omnitrace_events::cpu_events::{other_names, plain_spelling, usual_name};
use perf_event_open_sys::bindings::*;

/// What the kernel is asked to count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    pub kind: u32,
    pub config: u64,
    /// The kernel's `config1` and `config2`, which for a breakpoint are its address and its length.
    pub extensions: [u64; 2],
    /// The accesses that a breakpoint counts.
    pub accesses: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuEvent {
    /// As the user wrote it.
    pub name: String,
    /// It is the sum of these, each times its weight. Most events have only one.
    pub(super) terms: Vec<(Encoding, u64)>,
}

const HARDWARE: [(&str, u32); 10] = [
    ("cycles", PERF_COUNT_HW_CPU_CYCLES),
    ("instructions", PERF_COUNT_HW_INSTRUCTIONS),
    ("cache-references", PERF_COUNT_HW_CACHE_REFERENCES),
    ("cache-misses", PERF_COUNT_HW_CACHE_MISSES),
    ("branches", PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    ("branch-misses", PERF_COUNT_HW_BRANCH_MISSES),
    ("bus-cycles", PERF_COUNT_HW_BUS_CYCLES),
    ("stalled-cycles-frontend", PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
    ("stalled-cycles-backend", PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
    ("ref-cycles", PERF_COUNT_HW_REF_CPU_CYCLES),
];

const SOFTWARE: [(&str, u32); 7] = [
    ("cpu-clock", PERF_COUNT_SW_CPU_CLOCK),
    ("task-clock", PERF_COUNT_SW_TASK_CLOCK),
    ("page-faults", PERF_COUNT_SW_PAGE_FAULTS),
    ("minor-faults", PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ("major-faults", PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    ("context-switches", PERF_COUNT_SW_CONTEXT_SWITCHES),
    ("cpu-migrations", PERF_COUNT_SW_CPU_MIGRATIONS),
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

impl Encoding {
    pub const CPU_CLOCK: Self = Self::new(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK as u64);

    const fn new(kind: u32, config: u64) -> Self {
        Self { kind, config, extensions: [0; 2], accesses: 0 }
    }

    /// For a name as [`usual_name`] gives it.
    fn generic(wanted: &str) -> Option<Self> {
        let listed = |kind: u32, table: &[(&str, u32)]| {
            table.iter().find(|(name, _)| *name == wanted).map(|&(_, config)| Self::new(kind, config.into()))
        };
        let cache = || {
            let (access, cache) = CACHES
                .iter()
                .find_map(|&(name, cache)| Some((wanted.strip_prefix(name)?.strip_prefix('-')?, cache)))?;
            let (_, operation, result) = CACHE_ACCESSES.iter().find(|(name, ..)| *name == access)?;
            Some(Self::new(PERF_TYPE_HW_CACHE, u64::from(cache | operation << 8 | result << 16)))
        };
        let raw = || Some(Self::new(PERF_TYPE_RAW, u64::from_str_radix(wanted.strip_prefix('r')?, 16).ok()?));
        // It is perf's way to ask for the writes to one word.
        let breakpoint = || {
            let address = u64::from_str_radix(wanted.strip_prefix("mem:0x")?.strip_suffix(":w")?, 16).ok()?;
            let extensions = [address, HW_BREAKPOINT_LEN_4.into()];
            Some(Self { extensions, accesses: HW_BREAKPOINT_W, ..Self::new(PERF_TYPE_BREAKPOINT, 0) })
        };
        listed(PERF_TYPE_HARDWARE, &HARDWARE)
            .or_else(|| listed(PERF_TYPE_SOFTWARE, &SOFTWARE))
            .or_else(cache)
            .or_else(raw)
            .or_else(breakpoint)
    }

    /// Such an event is never counted where we must leave the kernel out.
    pub fn happens_in_kernel(self) -> bool {
        self.kind == PERF_TYPE_SOFTWARE
            && [PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS].contains(&(self.config as u32))
    }
}

/// Whether the name promises the third level of cache, and the kernel would count the second.
fn is_of_wrong_level(name: &str) -> bool {
    plain_spelling(name).starts_with("papi-l3-") && are_generic_cache_events_of_level_2()
}

impl CpuEvent {
    pub fn named(name: &str) -> Result<Self> {
        ensure!(
            !is_of_wrong_level(name),
            "{name} cannot be counted for one program on AMD's processors, whose cores share the L3's counters; \
             cache-references and cache-misses count the L2 there"
        );
        let generic = Encoding::generic(&usual_name(name)).map(|encoding| vec![(encoding, 1)]);
        let terms = generic.map_or_else(|| native::terms(name), Ok).map_err(|why_not| {
            anyhow!(
                "there is no CPU event called {name}: {why_not}; use one of perf's generic events (cycles, instructions, \
                 cache-misses, L1-dcache-load-misses, page-faults), a PAPI preset that maps to one (PAPI_TOT_INS), or the \
                 processor's own code (r01c7)"
            )
        })?;
        Ok(Self { name: name.to_owned(), terms })
    }

    /// The same figure in the kernel's own accounts, which a probe can read without a perf event.
    pub fn region_metric(&self) -> Option<RegionMetric> {
        let &[(encoding, 1)] = &self.terms[..] else { return None };
        Some(match (encoding.kind, encoding.config as u32) {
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
        let describe = |usual_name: String| {
            let spelt = |name: &&str| {
                if name.starts_with("papi") { name.to_uppercase().replace('-', "_") } else { (*name).into() }
            };
            let others = other_names(&usual_name).iter().filter(|name| !is_of_wrong_level(name)).map(spelt);
            (Self::named(&usual_name).expect("it is listed"), others.collect())
        };
        HARDWARE.iter().chain(&SOFTWARE).map(|(name, _)| (*name).to_owned()).chain(caches).map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoding(name: &str) -> (u32, u64) {
        CpuEvent::named(name).map(|event| (event.terms[0].0.kind, event.terms[0].0.config)).unwrap()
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
        let first_names = HARDWARE.iter().chain(&SOFTWARE).map(|(name, _)| *name);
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
        assert_eq!(encoding("PAPI_L1_DCM"), encoding("L1-dcache-load-misses"));
        let is_amd = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains("AuthenticAMD");
        assert_eq!(CpuEvent::named("PAPI_L3_TCM").is_err(), is_amd);
    }
}
