//! Time by call path, over all threads, for flame graphs.

use omnitrace_analysis::{count, duration};
use omnitrace_events::{Detail, Edge, Event, Fact, Name, Nanos, NoteKind, Sample, Track, Turn, category, detailed};
use rustc_hash::FxHashMap;

/// Folded stacks grow with the square of their depth.
const MOST_LEVELS: usize = 1000;
/// What fits in the memory that a report may take.
const MOST_PATHS: usize = 5_500_000;

/// The path with no frames. As it is nobody's child, it also ends a list of children.
pub const ROOT: u32 = 0;

#[derive(Clone, Copy)]
pub struct Path {
    pub name: Name,
    parent: u32,
    first_child: u32,
    next_sibling: u32,
    pub self_ns: u64,
    /// Calls, or samples that had it on the stack.
    pub count: u64,
}

#[derive(Default)]
struct Position {
    path: u32,
    depth: usize,
    time: Nanos,
}

pub struct Tree {
    /// Parents come before their children.
    pub paths: Vec<Path>,
    /// By parent and name, all children but the first: most paths have no others, and need no look-up.
    later_children: FxHashMap<(u32, Name), u32>,
    tracks: FxHashMap<Track, Position>,
    has_functions: bool,
    is_too_deep: bool,
    /// Paths that had no more time than this were dropped.
    pruned_ns: Option<u64>,
}

impl Default for Tree {
    fn default() -> Self {
        let name = Name::new(category::TEXT, "all");
        let root = Path { name, parent: ROOT, first_child: ROOT, next_sibling: ROOT, self_ns: 0, count: 0 };
        let (later_children, tracks) = Default::default();
        Self { paths: vec![root], later_children, tracks, has_functions: false, is_too_deep: false, pruned_ns: None }
    }
}

impl Tree {
    #[inline]
    fn child(&mut self, parent: u32, name: Name) -> u32 {
        let (first, new) = (self.paths[parent as usize].first_child, self.paths.len() as u32);
        let next_sibling = if first == ROOT {
            self.paths[parent as usize].first_child = new;
            ROOT
        } else if self.paths[first as usize].name == name {
            return first;
        } else {
            match *self.later_children.entry((parent, name)).or_insert(new) {
                known if known != new => return known,
                _ => std::mem::replace(&mut self.paths[first as usize].next_sibling, new),
            }
        };
        self.has_functions = self.has_functions || category::is_timed(name.category());
        self.paths.push(Path { name, parent, first_child: ROOT, next_sibling, self_ns: 0, count: 0 });
        new
    }

    fn add_time(&mut self, path: u32, nanoseconds: u64) {
        let self_ns = &mut self.paths[path as usize].self_ns;
        *self_ns = self_ns.saturating_add(if path == ROOT { 0 } else { nanoseconds });
    }

    fn add_edges(&mut self, track: Track, edges: &[Edge], details: &[Detail]) {
        let mut at = self.tracks.remove(&track).unwrap_or_default();
        for (edge, details) in detailed(edges, details) {
            self.add_time(at.path, edge.time.since(at.time));
            at.time = edge.time;
            if edge.turn != Turn::Begin {
                at.path = if at.depth > MOST_LEVELS { at.path } else { self.paths[at.path as usize].parent };
                at.depth = at.depth.saturating_sub(1);
                continue;
            }
            at.depth += 1;
            self.is_too_deep |= at.depth > MOST_LEVELS;
            if at.depth <= MOST_LEVELS {
                at.path = self.child(at.path, edge.name);
                self.paths[at.path as usize].count += u64::from(details.iter().all(|it| it.fact != Fact::Resumed));
            }
        }
        self.tracks.extend((at.depth > 0).then_some((track, at)));
    }

    fn add_sample(&mut self, sample: Sample<'_>) {
        self.is_too_deep |= sample.stack.len() > MOST_LEVELS;
        let mut path = ROOT;
        for frame in sample.stack.iter().take(MOST_LEVELS) {
            path = self.child(path, frame.function());
            self.paths[path as usize].count += 1;
        }
        self.add_time(path, sample.weight_ns);
    }

    /// Each path's time, with that of its descendants.
    pub fn totals(&self) -> Vec<u64> {
        let mut totals: Vec<_> = self.paths.iter().map(|path| path.self_ns).collect();
        for (index, path) in self.paths.iter().enumerate().skip(1).rev() {
            totals[path.parent as usize] = totals[path.parent as usize].saturating_add(totals[index]);
        }
        totals
    }

    /// Gives the time of the shorter three quarters of the paths to their callers. Open paths stay.
    fn prune(&mut self) {
        self.later_children = FxHashMap::default();
        let limit = *self.totals().select_nth_unstable(self.paths.len() / 4 * 3).1;
        let mut totals = self.totals();
        for mut open in self.tracks.values().map(|at| at.path as usize) {
            while std::mem::replace(&mut totals[open], u64::MAX) != u64::MAX {
                open = self.paths[open].parent as usize;
            }
        }
        let (old, mut places) = (std::mem::replace(&mut self.paths, Self::default().paths), vec![ROOT]);
        for (path, total) in old.into_iter().zip(totals).skip(1) {
            let mut place = places[path.parent as usize];
            if total > limit || path.parent == ROOT {
                place = self.child(place, path.name);
                self.paths[place as usize].count = path.count;
            }
            self.add_time(place, path.self_ns);
            places.push(place);
        }
        self.tracks.values_mut().for_each(|at| at.path = places[at.path as usize]);
        self.pruned_ns = self.pruned_ns.max(Some(limit));
    }

    pub fn children(&self, parent: u32) -> impl Iterator<Item = u32> {
        let next = |&child: &u32| Some(self.paths[child as usize].next_sibling);
        std::iter::successors(Some(self.paths[parent as usize].first_child), next).take_while(|&child| child != ROOT)
    }
}

/// A tree for each kind of track. They cover the same time, so a graph can show only one of them.
#[derive(Default)]
pub struct Stacks {
    calls: Tree,
    samples: Tree,
    regions: Tree,
    lanes: Tree,
    lacks_slices: bool,
    lacks_samples: bool,
}

pub struct Chosen {
    pub tree: Tree,
    pub title: &'static str,
    /// What [`Path::count`] counts.
    pub counted: &'static str,
    /// The timeline lacks some of what the tree is made from.
    pub is_estimate: bool,
    pub remarks: Vec<String>,
}

impl Stacks {
    pub fn add(&mut self, event: Event<'_>) {
        let tree = match event {
            Event::Slices { track: Track::Calls(_), .. } => &mut self.calls,
            Event::Slices { track: Track::Regions(_), .. } => &mut self.regions,
            Event::Slices { track: Track::Lane { .. }, .. } => &mut self.lanes,
            Event::Sample(_) => &mut self.samples,
            Event::Note { note, .. } => {
                self.lacks_slices |= note.kind.is_thinning();
                self.lacks_samples |= matches!(note.kind, NoteKind::Overview | NoteKind::Forgotten);
                return;
            }
            _ => return,
        };
        match event {
            Event::Slices { track, edges, details } => tree.add_edges(track, edges, details),
            Event::Sample(sample) => tree.add_sample(sample),
            _ => {}
        }
        if tree.paths.len() > MOST_PATHS {
            tree.prune();
        }
    }

    /// The first kind that there is. Calls of APIs alone say less about a program than its samples do.
    pub fn choose(self) -> Chosen {
        let mut kinds = vec![
            (self.samples, "Stack samples", "samples", self.lacks_samples),
            (self.regions, "Regions", "times", self.lacks_slices),
            (self.lanes, "GPU work and other activity", "times", self.lacks_slices),
        ];
        kinds.insert(usize::from(!self.calls.has_functions), (self.calls, "Timed calls", "calls", self.lacks_slices));
        let present: Vec<_> = (0..kinds.len()).filter(|&kind| kinds[kind].0.paths.len() > 1).collect();
        let (tree, title, counted, is_estimate) = kinds.swap_remove(present.first().copied().unwrap_or(0));
        let mut remarks = match present.len() {
            0 => vec!["there are no calls or samples, so there are no stacks".to_owned()],
            1 => Vec::new(),
            _ => vec![format!("{title} are shown; --category chooses other stacks")],
        };
        let (levels, paths) = (count(MOST_LEVELS as u64), count(MOST_PATHS as u64));
        remarks.extend(tree.is_too_deep.then(|| format!("frames below depth {levels} count in their callers")));
        remarks.extend(tree.pruned_ns.map(|limit| {
            format!("there are over {paths} call paths, so some of up to {} count in their callers", duration(limit))
        }));
        Chosen { tree, title, counted, is_estimate, remarks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use omnitrace_events::Task;

    #[test]
    fn pruning_keeps_all_the_time_and_the_open_paths() {
        let (mut random, track) = (fastrand::Rng::with_seed(3), Track::Calls(Task::default()));
        let names = ["main", "a", "b", "c", "d"].map(|name| Name::new(category::HOST, name));
        let (mut tree, mut open) = (Tree::default(), Vec::new());
        for time in 0..=20_000 {
            let (name, turn) = match open.len() > 1 && (open.len() > 8 || random.bool()) {
                true => (open.pop().unwrap(), Turn::End),
                false => (*open.push_mut(names[if time == 0 { 0 } else { random.usize(1..5) }]), Turn::Begin),
            };
            tree.add_edges(track, &[Edge { time: Nanos(time), name, turn }], &[]);
            if tree.paths.len() > 200 {
                tree.prune();
                assert!(tree.paths.len() < 70);
                let parent = |&path: &u32| Some(tree.paths[path as usize].parent).filter(|&parent| parent != ROOT);
                let stack = std::iter::successors(Some(tree.tracks[&track].path), parent);
                assert!(stack.map(|path| tree.paths[path as usize].name).eq(open.iter().rev().copied()));
            }
        }
        assert!(tree.pruned_ns.is_some());
        assert_eq!(tree.totals()[..2], [20_000, 20_000]);
    }
}
