//! What the workload's trace holds, and whether that is what the workload did.

use crate::workload::{BLOCKS, COPY_BYTES, KERNEL, LAUNCHES, THREADS};
use anyhow::Result;
use omnitrace_analysis::duration;
use omnitrace_events::gpu::BuiltInOperation;
use omnitrace_events::{Event, Fact, Name, Nanos, Note, Sink, Turn, Value, category, detailed, key};
use omnitrace_perfetto::Scope;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// How far the device's clock may be from the host's.
const CLOCK_TOLERANCE_NS: u64 = 100_000;

struct Work {
    name: &'static str,
    begin: Nanos,
    end: Nanos,
    facts: Vec<Fact>,
}

impl Work {
    fn argument(&self, wanted: Name) -> Option<Value> {
        self.facts.iter().find_map(|fact| match *fact {
            Fact::Argument(key, value) if key == wanted => Some(value),
            _ => None,
        })
    }

    fn has(&self, key: Name, number: usize) -> bool {
        self.argument(key) == Some(Value::Unsigned(number as u64))
    }
}

#[derive(Default)]
pub struct Findings {
    work: Vec<Work>,
    /// The work that each of the GPU's tracks is in the middle of.
    open: std::collections::HashMap<omnitrace_events::Track, usize>,
    launches: BTreeSet<u64>,
    /// When each device's work was seen to be done.
    waits_ended: Vec<Nanos>,
    metrics: BTreeMap<&'static str, (f64, &'static str)>,
    pub notes: Vec<Note>,
}

impl Sink for Findings {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Slices { track, edges, details } => {
                for (edge, details) in detailed(edges, details) {
                    let (name, facts) = (edge.name.text(), details.iter().map(|detail| detail.fact));
                    match (edge.name.role().is_on_gpu(), edge.turn == Turn::Begin) {
                        (true, true) => {
                            self.open.insert(track, self.work.len());
                            self.work.push(Work { name, begin: edge.time, end: edge.time, facts: facts.collect() });
                        }
                        (true, false) => {
                            self.open.remove(&track).into_iter().for_each(|at| self.work[at].end = edge.time)
                        }
                        (false, true) => self.launches.extend(
                            facts.filter_map(|it| if let Fact::FlowOut(flow) = it { Some(flow) } else { None }),
                        ),
                        (false, false) => {
                            self.waits_ended.extend((name == "hipDeviceSynchronize").then_some(edge.time))
                        }
                    }
                }
            }
            Event::Reading(it) if it.name.category().starts_with(category::DEVICE_PREFIX) => {
                self.metrics.insert(it.name.text(), (it.value, it.unit));
            }
            Event::Note { note, .. } => self.notes.push(note.clone()),
            _ => {}
        }
    }
}

impl Findings {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut findings = Self::default();
        omnitrace_merge::find_run(folder)?.0.read(Scope::Everything, &mut findings)?;
        Ok(findings)
    }

    /// Whether each check has passed, and what it is of. `printed` is the workload's output.
    pub fn check(&self, printed: &str) -> Vec<(bool, String)> {
        let devices = printed.lines().filter_map(|line| line.split_once(' '));
        let devices = devices.filter_map(|(address, nanoseconds)| Some((address, nanoseconds.parse().ok()?)));
        let mut checks = Vec::new();
        for (index, (address, by_events_ns)) in devices.enumerate() {
            let own = self.check_device(index, address, by_events_ns);
            checks.extend(own.map(|(has_passed, what)| (has_passed, format!("device {index} ({address}): {what}"))));
        }
        if checks.is_empty() {
            checks.push((false, "HIP has no device".to_owned()));
        }
        checks
    }

    fn check_device(&self, index: usize, address: &str, by_events_ns: u64) -> [(bool, String); 8] {
        // The partitions of a GPU differ in the last digit.
        let card = address.rsplit_once('.').map_or(address, |(card, _)| card);
        let work = self.work.iter().filter(|work| work.has(key!("device"), index));
        let kernels = Vec::from_iter(work.clone().filter(|work| work.name.as_bytes() == KERNEL.to_bytes()));
        let all =
            |is_right: &dyn Fn(&Work) -> bool| !kernels.is_empty() && kernels.iter().all(|kernel| is_right(kernel));
        let is_launched = |fact: &Fact| matches!(fact, Fact::FlowIn(flow) if self.launches.contains(flow));
        let has_resources = |it: &Work| {
            it.has(key!("grid_x"), (BLOCKS * THREADS) as usize)
                && it.has(key!("workgroup_x"), THREADS as usize)
                && it.argument(key!("vector_registers")).is_some()
        };
        let total_ns: u64 = kernels.iter().map(|kernel| kernel.end.since(kernel.begin)).sum();
        let last_end = kernels.iter().map(|kernel| kernel.end).max();
        let lead_ns = self.waits_ended.get(index).zip(last_end).map(|(wait, end)| wait.0 as i64 - end.0 as i64);
        // The SDK sees a large copy as the pieces that HIP makes of it.
        let copies = work.filter(|work| work.name == BuiltInOperation::HostToDevice.text());
        let copied: u64 = copies
            .map(|copy| if let Some(Value::Unsigned(bytes)) = copy.argument(key!("bytes")) { bytes } else { 0 })
            .sum();
        let metrics = self.metrics.iter().filter(|(name, _)| name.contains(card));
        let metrics = Vec::from_iter(metrics.map(|(_, (value, unit))| format!("{value:.0} {unit}")));
        [
            (kernels.len() == LAUNCHES, format!("{} of {LAUNCHES} kernels", kernels.len())),
            (
                all(&|it| matches!(it.argument(key!("pci")), Some(Value::Text(pci)) if pci.text().starts_with(card))),
                "their PCI address".to_owned(),
            ),
            (all(&|it| it.facts.iter().any(is_launched)), "their arrows".to_owned()),
            (all(&has_resources), "their grids and registers".to_owned()),
            (
                (1..=by_events_ns + CLOCK_TOLERANCE_NS).contains(&total_ns),
                format!("they took {}, within {} between HIP's events", duration(total_ns), duration(by_events_ns)),
            ),
            (
                lead_ns.is_some_and(|lead_ns| lead_ns > -(CLOCK_TOLERANCE_NS as i64)),
                format!("the last ended {} us before the wait for it", lead_ns.unwrap_or(0) / 1000),
            ),
            (copied >= COPY_BYTES as u64, format!("{copied} of {COPY_BYTES} bytes copied")),
            (!metrics.is_empty(), format!("sensors: {}", metrics.join(", "))),
        ]
    }
}
