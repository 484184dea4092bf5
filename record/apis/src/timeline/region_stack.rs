//! The regions that a thread has open.

use omnitrace_events::{Batch, Edge, Fact, Facts, Name, Nanos, Sink, Task, Track, Turn};
use rustc_hash::FxHashMap;

/// Which of the open regions a pop means. It ends the innermost of those.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Meant {
    Named(Name),
    /// One that was pushed with this scope.
    InScope(Scope),
}

/// A source of regions, and a number by which it tells apart those that nest by themselves.
pub type Scope = (u8, u64);

#[derive(Clone, Copy)]
struct Region {
    name: Name,
    scope: Option<Scope>,
}

impl Region {
    fn descriptions(self) -> impl Iterator<Item = Meant> {
        [Meant::Named(self.name)].into_iter().chain(self.scope.map(Meant::InScope))
    }

    fn is(self, meant: Meant) -> bool {
        self.descriptions().any(|description| description == meant)
    }
}

#[derive(Default)]
pub struct RegionStack {
    open: Vec<Region>,
    /// How many of the outermost `counted` regions each description fits. A program whose pops match nothing piles up
    /// regions without end, and each such pop would otherwise search them all.
    counts: FxHashMap<Meant, usize>,
    counted: usize,
    batch: Batch,
    /// The latest pop's, whose facts have to come before these begins.
    interrupted: Vec<Edge>,
}

impl RegionStack {
    fn resume(&mut self) {
        for edge in self.interrupted.drain(..) {
            self.batch.push(edge).add(Fact::Resumed);
        }
    }

    pub fn push(&mut self, name: Name, scope: Option<Scope>, time: Nanos) -> Facts<'_> {
        self.resume();
        self.open.push(Region { name, scope });
        self.batch.push(Edge { time, name, turn: Turn::Begin })
    }

    fn depth_of(&mut self, meant: Meant) -> Option<usize> {
        if !self.open.last()?.is(meant) {
            let uncounted = &self.open[std::mem::replace(&mut self.counted, self.open.len())..];
            uncounted
                .iter()
                .flat_map(|region| region.descriptions())
                .for_each(|it| *self.counts.entry(it).or_default() += 1);
            self.counts.get(&meant)?;
        }
        self.open.iter().rposition(|region| region.is(meant))
    }

    pub fn pop(&mut self, meant: Meant, time: Nanos) -> Option<Facts<'_>> {
        self.resume();
        let depth = self.depth_of(meant)?;
        let region @ Region { name, .. } = self.open.remove(depth);
        if depth < self.counted {
            self.counted -= 1;
            for description in region.descriptions() {
                if *self.counts.entry(description).and_modify(|count| *count -= 1).or_default() == 0 {
                    self.counts.remove(&description);
                }
            }
        }
        let inner = self.open[depth..].iter().map(|region| region.name);
        self.batch.edges.extend(inner.clone().rev().map(|name| Edge { time, name, turn: Turn::End }));
        self.interrupted.extend(inner.map(|name| Edge { time, name, turn: Turn::Begin }));
        Some(self.batch.push(Edge { time, name, turn: Turn::End }))
    }

    pub fn end_all(&mut self, time: Nanos) {
        self.resume();
        (self.counts, self.counted) = Default::default();
        let open = self.open.drain(..).rev();
        self.batch.edges.extend(open.map(|Region { name, .. }| Edge { time, name, turn: Turn::Unfinished }));
    }

    #[inline(always)]
    pub fn edge_count(&self) -> usize {
        self.batch.edges.len()
    }

    pub fn edges(&mut self) -> &[Edge] {
        self.resume();
        &self.batch.edges
    }

    pub fn send(&mut self, task: Task, sink: &mut dyn Sink) {
        self.resume();
        self.batch.send(Track::Regions(task), sink);
    }
}

#[test]
fn a_pop_ends_the_innermost_match_and_a_stray_one_counts_each_region_only_once() {
    let (mut random, mut stack, mut model) =
        (fastrand::Rng::with_seed(1), RegionStack::default(), Vec::<Region>::new());
    let names = ["a", "b", "c", "never pushed"].map(|text| Name::new("user", text));
    for _ in 0..5000 {
        let (name, scope) = (names[random.usize(..4)], (0, random.u64(..3)));
        let meant = if random.bool() { Meant::Named(name) } else { Meant::InScope(scope) };
        if name != names[3] && random.bool() {
            stack.push(name, Some(scope), Nanos(0));
            model.push(Region { name, scope: Some(scope) });
            continue;
        }
        let ended = model.iter().rposition(|region| region.is(meant)).map(|depth| model.remove(depth).name);
        assert_eq!(stack.pop(meant, Nanos(0)).is_some().then(|| stack.batch.edges.last().unwrap().name), ended);
        let counted = model[..stack.counted].iter().filter(|region| region.is(meant)).count();
        assert_eq!(stack.counts.get(&meant).copied(), (counted > 0).then_some(counted));
        assert!(ended.is_some() || stack.counted == model.len());
    }
}
