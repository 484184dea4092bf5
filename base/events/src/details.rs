//! What a slice carries besides its name and times: arguments, and the ends of arrows.

use crate::{Edge, Event, Name, Sink, Track};

/// The [`Name`] of an argument, looked up once.
#[macro_export]
macro_rules! key {
    ($text:literal) => {{
        static KEY: std::sync::LazyLock<$crate::Name> =
            std::sync::LazyLock::new(|| $crate::Name::new($crate::category::ARGUMENT, $text));
        *KEY
    }};
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Integer(i64),
    Unsigned(u64),
    Real(f64),
    /// An address or a handle.
    Pointer(u64),
    /// Only its text counts, not its category.
    Text(Name),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact {
    /// The profile adds up those that are called `bytes`.
    Argument(Name, Value),
    /// An arrow starts here. Perfetto joins arrows in time order, so this belongs on a begin.
    FlowOut(u64),
    /// The arrow with this id ends here. One that was sent out before may end at several begins.
    FlowIn(u64),
    /// On a begin: an earlier slice had to be ended, and this one continues it. It is not another call.
    Resumed,
    /// Beside [`Self::Resumed`]: the earlier slice ended because the thread switched to another stack.
    CoroutineTurn,
    /// On a begin: the slice only stands for [`crate::OmittedCalls`]. No timeline gets such a slice.
    Omitted(crate::OmittedFigure),
}

/// A fact about one of a batch of edges. A batch's details are in the order of its edges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detail {
    /// An index into the batch.
    pub edge: u32,
    pub fact: Fact,
}

/// Splits a batch after each edge that has details: each run of edges comes with the details of its last.
pub fn runs<'a>(edges: &'a [Edge], details: &'a [Detail]) -> impl Iterator<Item = (&'a [Edge], &'a [Detail])> {
    let groups = details.chunk_by(|a, b| a.edge == b.edge).map(|group| (group[0].edge as usize + 1, group));
    let mut start = 0;
    let runs = groups.chain([(edges.len(), &[][..])]);
    runs.map(move |(end, group)| (&edges[std::mem::replace(&mut start, end)..end], group))
        .filter(|(run, _)| !run.is_empty())
}

/// Each edge of a batch with its own details.
pub fn detailed<'a>(edges: &'a [Edge], details: &'a [Detail]) -> impl Iterator<Item = (Edge, &'a [Detail])> {
    runs(edges, details).flat_map(|(run, details)| {
        run.iter().enumerate().map(move |(index, &edge)| (edge, if index + 1 == run.len() { details } else { &[] }))
    })
}

/// The makings of an [`Event::Slices`].
#[derive(Default)]
pub struct Batch {
    pub edges: Vec<Edge>,
    pub details: Vec<Detail>,
}

impl Batch {
    #[inline]
    pub fn push(&mut self, edge: Edge) -> Facts<'_> {
        self.edges.push(edge);
        Facts::about(self.edges.len() - 1, &mut self.details)
    }

    pub fn clear(&mut self) {
        self.edges.clear();
        self.details.clear();
    }

    /// Sends what there is, if anything, and starts afresh.
    pub fn send(&mut self, track: Track, sink: &mut (impl Sink + ?Sized)) {
        if !self.edges.is_empty() {
            sink.accept(Event::Slices { track, edges: &self.edges, details: &self.details });
        }
        self.clear();
    }
}

/// Adds facts to an edge.
pub struct Facts<'a> {
    edge: u32,
    details: &'a mut Vec<Detail>,
}

impl<'a> Facts<'a> {
    #[inline]
    pub fn about(edge: usize, details: &'a mut Vec<Detail>) -> Self {
        Self { edge: edge as u32, details }
    }

    #[inline]
    pub fn add(&mut self, fact: Fact) -> &mut Self {
        self.details.push(Detail { edge: self.edge, fact });
        self
    }

    /// Takes the facts of details that belong to some other batch.
    #[inline]
    pub fn copy(&mut self, details: &[Detail]) -> &mut Self {
        self.details.extend(details.iter().map(|detail| Detail { edge: self.edge, ..*detail }));
        self
    }

    #[inline]
    pub fn integer(&mut self, key: Name, value: impl Into<i64>) -> &mut Self {
        self.add(Fact::Argument(key, Value::Integer(value.into())))
    }

    #[inline]
    pub fn unsigned(&mut self, key: Name, value: impl Into<u64>) -> &mut Self {
        self.add(Fact::Argument(key, Value::Unsigned(value.into())))
    }

    #[inline]
    pub fn pointer(&mut self, key: Name, value: u64) -> &mut Self {
        self.add(Fact::Argument(key, Value::Pointer(value)))
    }

    #[inline]
    pub fn text(&mut self, key: Name, value: Name) -> &mut Self {
        self.add(Fact::Argument(key, Value::Text(value)))
    }
}
