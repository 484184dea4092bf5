//! Counts how often each function's probes fire, for the `throttle`, for a `pause` and for coverage. The first time
//! that one fires, its name goes to the log.

mod pause;
mod throttle;

use omnitrace_events::Nanos;
use omnitrace_events::arena::Header;
use omnitrace_events::record::Tag;
use omnitrace_log::{Function, FunctionName, Record};
use pause::Pause;
use throttle::Throttle;

pub struct FunctionInfo {
    /// `None` for a block of code, which is counted for coverage and has no slices.
    pub name: Option<FunctionName>,
    /// The user has asked for it by name, so it is never throttled.
    pub is_wanted: bool,
}

/// Finds what an id stands for in the plans that processes have been given.
pub type FunctionLookup = Box<dyn Fn(u32) -> Option<FunctionInfo> + Send>;

#[derive(Clone, Copy, Default)]
pub struct FunctionCount {
    pub calls: u64,
    /// The count is then a lower bound.
    pub is_throttled: bool,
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
    lookup: FunctionLookup,
    counts: Counts,
    throttle: Option<Throttle>,
    pause: Pause,
    pub damaged_records: u64,
}

impl Probes {
    pub fn new(lookup: FunctionLookup, may_throttle: bool) -> Self {
        let throttle = may_throttle.then(Throttle::default);
        Self { lookup, counts: Counts::default(), throttle, pause: Pause::default(), damaged_records: 0 }
    }

    /// Takes how often each tag fired in one block. The calls of a thread that `is_muted` have no slices to count.
    pub fn count(&mut self, fired: &[(Tag, u32)], is_muted: bool, records: &mut Vec<Record>) {
        let counts = &mut self.counts;
        for &(tag, times) in fired {
            let (id, times) = (tag.id(), u64::from(times));
            match tag.kind() {
                Tag::ENTRY if id == Tag::WAIT_ID => counts.has_waited = true,
                Tag::ENTRY | Tag::HOOK_ENTRY | Tag::HIT => {
                    if counts.by_id.get(id as usize).is_none_or(|count| !count.is_known) {
                        let Some(FunctionInfo { name, is_wanted }) = (self.lookup)(id) else {
                            self.damaged_records += times;
                            continue;
                        };
                        records.extend(name.map(|name| Record::Function(Function { id, name })));
                        counts.by_id.resize(counts.by_id.len().max(id as usize + 1), FunctionCount::default());
                        counts.by_id[id as usize].is_known = true;
                        counts.seen.push((id, is_wanted));
                    }
                    let count = &mut counts.by_id[id as usize];
                    if !count.is_throttled && (!is_muted || tag.kind() == Tag::HIT) {
                        (count.calls, count.recent) = (count.calls + times, count.recent + times);
                        counts.fired += times;
                    }
                }
                Tag::EXIT | Tag::HOOK_EXIT | Tag::RESUME | Tag::MEASURE => {}
                _ => self.damaged_records += times,
            }
        }
    }

    /// Ends a round that reaches up to `time`, in which the threads that fired probes ran for `elapsed_ns` in all.
    /// Returns what it has told the processes, if anything.
    pub fn review(&mut self, time: Nanos, elapsed_ns: u64, header: &Header) -> Option<Record> {
        if self.pause.is_on() {
            let ids = self.pause.review(time, &mut self.counts, header);
            return (!ids.is_empty()).then_some(Record::Ignored { ids });
        }
        let ids = self.throttle.as_mut()?.choose(elapsed_ns, &mut self.counts, header);
        ids.iter().for_each(|&id| self.counts.by_id[id as usize].is_throttled = true);
        (!ids.is_empty()).then_some(Record::Throttled { ids, time })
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
