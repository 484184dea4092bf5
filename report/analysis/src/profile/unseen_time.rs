//! Estimates from the samples the time that throttled functions spent while their probes were off.
//!
//! The probes have counted that time as their callers' own, so it is moved from there.

use omnitrace_events::{CallPath, Name, PROBE_FRAME, Sums, Total, category};
use rustc_hash::{FxHashMap, FxHashSet};

/// The sampled time of each stack, by its innermost frame and the path to that.
#[derive(Default)]
pub struct SampledStacks(FxHashMap<(CallPath, Name), u64>);

/// What the samples say of one throttled function.
#[derive(Default)]
struct Sampled {
    total_ns: u64,
    /// The time in which no timed call was further in, and that again by the nearest caller that kept its probes.
    self_ns: u64,
    self_ns_by_caller: FxHashMap<Name, u64>,
}

fn outwards(innermost: (CallPath, Name)) -> impl Iterator<Item = (CallPath, Name)> {
    std::iter::successors(Some(innermost), |(path, _)| path.split_last())
}

impl SampledStacks {
    pub fn add(&mut self, total: &Total) {
        if total.sums.self_ns != 0 && category::is_sampled(total.name.category()) {
            let time = self.0.entry((total.caller, total.name)).or_default();
            *time = time.wrapping_add(total.sums.self_ns);
        }
    }

    /// The time of the stacks by their innermost frame that `is_meant`, and that of all stacks.
    pub fn by_innermost(&self, is_meant: impl Fn(Name) -> bool) -> (FxHashMap<Name, u64>, u64) {
        let (mut by_name, mut all_ns) = (FxHashMap::<Name, u64>::default(), 0u64);
        for (&stack, &time) in &self.0 {
            all_ns = all_ns.saturating_add(time);
            if let Some((_, name)) = outwards(stack).find(|&(_, name)| is_meant(name)) {
                by_name.entry(name).and_modify(|sum| *sum = sum.saturating_add(time)).or_insert(time);
            }
        }
        (by_name, all_ns)
    }

    fn of_throttled(&self, timed: &FxHashMap<Name, Sums>, throttled: &FxHashSet<Name>) -> FxHashMap<Name, Sampled> {
        let by_text: FxHashMap<_, _> = timed.keys().map(|&name| (name.text(), name)).collect();
        let (mut twins, mut sampled) = (FxHashMap::default(), FxHashMap::<Name, Sampled>::default());
        for (&(callers, innermost), &time) in self.0.iter().filter(|((_, name), _)| name.text() != PROBE_FRAME) {
            let twin = |(_, name): (_, Name)| *twins.entry(name).or_insert_with(|| by_text.get(name.text()).copied());
            let mut calls: Vec<_> = outwards((callers, innermost)).filter_map(twin).collect();
            if let Some(&owner) = calls.first().filter(|owner| throttled.contains(owner)) {
                let owner = sampled.entry(owner).or_default();
                owner.self_ns = owner.self_ns.saturating_add(time);
                if let Some(&caller) = calls.iter().find(|caller| !throttled.contains(caller)) {
                    let share = owner.self_ns_by_caller.entry(caller).or_default();
                    *share = share.saturating_add(time);
                }
            }
            calls.retain(|name| throttled.contains(name));
            calls.sort_unstable_by_key(|name| name.index());
            calls.dedup();
            for name in calls {
                let total_ns = &mut sampled.entry(name).or_default().total_ns;
                *total_ns = total_ns.saturating_add(time);
            }
        }
        sampled
    }

    /// Corrects the `timed` sums, and returns the names whose sums have changed.
    pub fn correct(&self, timed: &mut FxHashMap<Name, Sums>, throttled: &FxHashSet<Name>) -> FxHashSet<Name> {
        let mut changed = FxHashSet::default();
        for (name, sampled) in self.of_throttled(timed, throttled) {
            let sums = timed.entry(name).or_default();
            let unseen_ns = sampled.self_ns.saturating_sub(sums.self_ns);
            changed.extend((unseen_ns > 0 || sampled.total_ns > sums.total_ns).then_some(name));
            sums.self_ns += unseen_ns;
            sums.total_ns = sums.total_ns.max(sampled.total_ns).max(sums.self_ns);
            for (caller, share_ns) in sampled.self_ns_by_caller.into_iter().filter(|_| unseen_ns > 0) {
                let moved_ns = u128::from(unseen_ns) * u128::from(share_ns) / u128::from(sampled.self_ns);
                let self_ns = &mut timed.entry(caller).or_default().self_ns;
                *self_ns = self_ns.saturating_sub(moved_ns as u64);
                changed.insert(caller);
            }
        }
        changed
    }
}
