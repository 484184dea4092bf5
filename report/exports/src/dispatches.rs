//! Finds the kernels among the slices, with what `record/apis/src/gpu` says of each.

use omnitrace_events::{Detail, Edge, Fact, Name, NameTable, Nanos, Role, Track, Turn, Value, category, detailed};
use rustc_hash::FxHashMap;

/// For each of a dispatch's figures, the arguments whose product it is.
const FIGURES: [&[&str]; 12] = [
    &["device"],
    &["queue"],
    &["tid"],
    &["grid_x", "grid_y", "grid_z"],
    &["workgroup_x", "workgroup_y", "workgroup_z"],
    &["lds_bytes"],
    &["scratch_bytes"],
    &["vector_registers"],
    &["accumulation_registers"],
    &["scalar_registers"],
    &["wave_size"],
    &["corr_id"],
];

pub struct Dispatch {
    pub name: Name,
    pub start: Nanos,
    /// In the order of [`FIGURES`]. What the GPU's runtime does not tell is `None`.
    pub figures: [Option<u64>; FIGURES.len()],
}

pub struct Dispatches {
    figure_of: NameTable<Option<usize>>,
    is_kernel: NameTable<Option<bool>>,
    open: FxHashMap<Track, Vec<Dispatch>>,
}

impl Default for Dispatches {
    fn default() -> Self {
        let mut figure_of = NameTable::default();
        for (figure, keys) in FIGURES.iter().enumerate() {
            keys.iter().for_each(|key| *figure_of.entry(Name::new(category::ARGUMENT, key)) = Some(figure));
        }
        Self { figure_of, is_kernel: NameTable::default(), open: FxHashMap::default() }
    }
}

impl Dispatches {
    /// The dispatch that `edge` begins, if it does.
    pub fn begun(&mut self, track: Track, Edge { name, time, turn }: Edge, details: &[Detail]) -> Option<Dispatch> {
        if turn != Turn::Begin || !self.is_kernel(track, name) {
            return None;
        }
        let mut figures = [None::<u64>; _];
        for detail in details {
            if let Fact::Argument(key, Value::Unsigned(value)) = detail.fact
                && let Some(figure) = *self.figure_of.entry(key)
            {
                figures[figure] = Some(figures[figure].unwrap_or(1).saturating_mul(value));
            }
        }
        Some(Dispatch { name, start: time, figures })
    }

    #[inline]
    fn is_kernel(&mut self, track: Track, name: Name) -> bool {
        let look_up = || name.role() == Role::GpuKernel;
        matches!(track, Track::Lane { .. }) && *self.is_kernel.entry(name).get_or_insert_with(look_up)
    }

    /// Gives `take` each dispatch that ends among these edges, and its end.
    pub fn ended(&mut self, track: Track, edges: &[Edge], details: &[Detail], mut take: impl FnMut(Dispatch, Nanos)) {
        let Track::Lane { .. } = track else { return };
        let mut open = self.open.remove(&track).unwrap_or_default();
        for (edge, details) in detailed(edges, details) {
            if let Some(dispatch) = self.begun(track, edge, details) {
                open.push(dispatch);
            } else if let Some(dispatch) = open.pop_if(|_| self.is_kernel(track, edge.name)) {
                take(dispatch, edge.time);
            }
        }
        self.open.insert(track, open);
    }
}
