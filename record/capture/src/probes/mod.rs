//! Counts how often each function's probes fire, for the `throttle`, for a `pause` and for coverage. The first time
//! that one fires, its name goes to the log.

mod pause;
mod throttle;

use crate::python::python_frame;
use omnitrace_cpython::{Entry, entries};
use omnitrace_events::Nanos;
use omnitrace_events::arena::{Header, IGNORED_CAPACITY};
use omnitrace_events::python_functions::PythonFunctions;
use omnitrace_events::record::Tag;
use omnitrace_log::{Function, FunctionName, Record};
use pause::Pause;
use std::sync::atomic::Ordering::Relaxed;
use throttle::Throttle;

/// The bits of a flag in [`Header::ignored`], one for each reason to ignore a function.
const IGNORED_IN_PAUSE: u8 = 1;
const IGNORED_BY_THROTTLE: u8 = 2;

fn set_ignored(header: &Header, id: usize, reason: u8, is_ignored: bool) {
    let flag = &header.ignored[id % IGNORED_CAPACITY];
    flag.store(flag.load(Relaxed) & !reason | if is_ignored { reason } else { 0 }, Relaxed);
}

pub struct FunctionInfo {
    /// `None` for a block of code or a function's return sites, which have no slices.
    pub name: Option<FunctionName>,
    /// The user has asked for it by name, so it is never throttled.
    pub is_wanted: bool,
}

/// Finds what an id stands for in the plans that processes have been given.
pub type FunctionLookup = Box<dyn Fn(u32) -> Option<FunctionInfo> + Send>;
/// Takes a Python function's name and file. `None` leaves it out, and otherwise it gives [`FunctionInfo::is_wanted`].
pub type PythonChoice = Box<dyn Fn(&str, &str) -> Option<bool> + Send>;

#[derive(Clone, Copy, Default)]
pub struct FunctionCount {
    pub calls: u64,
    /// The count is then a lower bound.
    pub is_throttled: bool,
    /// Whether the throttle has its probes off now.
    is_off: bool,
    /// How often the throttle has switched them off.
    times_off: u8,
    /// How many of the calls came since [`Counts::take_recent`].
    recent: u64,
    is_known: bool,
}

#[derive(Default)]
struct Counts {
    by_id: Vec<FunctionCount>,
    /// The ids that have fired, and whether the user has asked for each by name.
    seen: Vec<(u32, bool)>,
    /// How many entries and hits have been counted.
    fired: u64,
    /// Whether any thread has had to wait for a chunk since the throttle last looked.
    has_waited: bool,
}

impl Counts {
    /// How often each id has fired since the last call, as (count, id).
    fn take_recent(&mut self, includes_wanted: bool) -> Vec<(u64, u32)> {
        let mut take = |id: u32| Some((std::mem::take(&mut self.by_id[id as usize].recent), id)).filter(|it| it.0 > 0);
        self.seen.iter().filter_map(|&(id, is_wanted)| take(id).filter(|_| includes_wanted || !is_wanted)).collect()
    }
}

pub struct Probes {
    python: Option<&'static PythonFunctions>,
    lookup: FunctionLookup,
    python_choice: PythonChoice,
    counts: Counts,
    throttle: Option<Throttle>,
    pause: Pause,
    pub damaged_records: u64,
}

impl Probes {
    pub fn new(
        python: Option<&'static PythonFunctions>,
        lookup: FunctionLookup,
        python_choice: PythonChoice,
        may_throttle: bool,
    ) -> Self {
        let (throttle, (counts, pause)) = (may_throttle.then(Throttle::new), Default::default());
        Self { python, lookup, python_choice, counts, throttle, pause, damaged_records: 0 }
    }

    fn look_up(&self, id: u32) -> Option<FunctionInfo> {
        let Some(description) = self.python.and_then(|python| python.description(id)).map(Vec::from_iter) else {
            return (self.lookup)(id);
        };
        let Entry::Definition(definition) = entries(&description).next()? else { return None };
        if definition.file.is_empty() {
            return Some(FunctionInfo {
                name: Some(FunctionName::PythonLabel(definition.function.into())),
                is_wanted: false,
            });
        }
        let choice = (self.python_choice)(definition.function, definition.file);
        if choice.is_none() {
            self.python?.switch_off(id);
        }
        let name = choice.map(|_| FunctionName::Python(python_frame(definition)));
        // One that is left out is not for the throttle to report.
        Some(FunctionInfo { name, is_wanted: choice.unwrap_or(true) })
    }

    /// Takes how often each tag fired in one block. The calls of a thread that `is_muted` have no slices to count.
    pub fn count(&mut self, fired: &[(Tag, u32)], is_muted: bool, records: &mut Vec<Record>) {
        for &(tag, times) in fired {
            let (id, times) = (tag.id(), u64::from(times));
            match tag.kind() {
                Tag::ENTRY if id == Tag::WAIT_ID => self.counts.has_waited = true,
                Tag::ENTRY | Tag::HOOK_ENTRY | Tag::HIT => {
                    if self.counts.by_id.get(id as usize).is_none_or(|count| !count.is_known) {
                        let Some(FunctionInfo { name, is_wanted }) = self.look_up(id) else {
                            self.damaged_records += times;
                            continue;
                        };
                        records.extend(name.map(|name| Record::Function(Function { id, name })));
                        let counts = &mut self.counts;
                        counts.by_id.resize(counts.by_id.len().max(id as usize + 1), FunctionCount::default());
                        counts.by_id[id as usize].is_known = true;
                        counts.seen.push((id, is_wanted));
                    }
                    let counts = &mut self.counts;
                    let count = &mut counts.by_id[id as usize];
                    if !count.is_off && (!is_muted || tag.kind() == Tag::HIT) {
                        (count.calls, count.recent) = (count.calls + times, count.recent + times);
                        counts.fired += times;
                    }
                }
                Tag::EXIT | Tag::TAIL_CALL | Tag::HOOK_EXIT | Tag::RESUME | Tag::MEASURE => {}
                _ => self.damaged_records += times,
            }
        }
    }

    /// Ends a round that reaches up to `time`, in which the threads that fired probes ran for `elapsed_ns` in all.
    /// Adds a record of whatever it has told the processes.
    pub fn review(&mut self, time: Nanos, elapsed_ns: u64, header: &Header, records: &mut Vec<Record>) {
        if self.pause.is_on() {
            let ids = self.pause.review(time, &mut self.counts, header);
            records.extend((!ids.is_empty()).then_some(Record::Ignored { ids }));
        } else if let Some(throttle) = &mut self.throttle {
            let ids = throttle.choose(time, elapsed_ns, &mut self.counts, header);
            if let Some(python) = self.python.filter(|python| python.is_used()) {
                ids.iter().filter(|&&id| !throttle.will_restore(id)).for_each(|&id| python.switch_off(id));
            }
            records.extend((!ids.is_empty()).then_some(Record::Throttled { ids, time }));
            let ids = throttle.restore(time, &mut self.counts, header);
            records.extend((!ids.is_empty()).then_some(Record::Restored { ids }));
        }
    }

    /// With a time, probes are to cost as little as they can from then on.
    pub fn pause(&mut self, since: Option<Nanos>, header: &Header) {
        self.pause.set(since, &mut self.counts, header);
        self.throttle.iter_mut().for_each(|throttle| throttle.resume(&self.counts));
    }

    /// By id, as far as any has fired.
    pub fn into_counts(self) -> Vec<FunctionCount> {
        self.counts.by_id
    }
}
