//! Reads the slices of one track back: most by a fast path for plain packets, the rest a field at a time.

use crate::event_fields::{EventFields, FactDecoder};
use crate::meanings::Meanings;
use crate::messages::{EventName, INSTANT, InternedData, SLICE_BEGIN, SLICE_END};
use crate::slice_packets::{Ids, PlainPacket, PlainParser};
use omnitrace_events::{Batch, Detail, Edge, Facts, Name, Nanos, Track, Turn};
use std::hint::select_unpredictable;

/// So many edges stay in the first-level cache while the sinks go over them.
pub const BATCH_EDGES: usize = 1024;

pub struct LaneReader {
    pub track: Track,
    parser: PlainParser,
    time: Nanos,
    categories: Vec<String>,
    /// By id. A name's category is only known from the first slice that has it, so until then it is a text.
    texts: Vec<EventName>,
    meanings: Meanings,
    /// The fast path looks at the first for an end, and so wants any name there.
    names: Vec<Option<Name>>,
    /// The open slices are from 1 to `depth`, and there is room after them.
    stack: Vec<Name>,
    depth: usize,
    facts: FactDecoder,
    /// The flows of the instant just before an end, which are that end's.
    arrivals: Vec<Detail>,
}

impl LaneReader {
    pub fn new(track: Track, sequence: u32, time: Nanos, meanings: Meanings) -> Self {
        let (categories, stack, depth, facts, arrivals) = Default::default();
        let (parser, texts, names) = (PlainParser::new(sequence), vec![EventName::default()], vec![None]);
        Self { track, parser, time, categories, texts, meanings, names, stack, depth, facts, arrivals }
    }

    pub fn learn(&mut self, interned: InternedData) {
        self.facts.learn(&interned);
        self.categories.extend(interned.categories.into_iter().map(|category| category.text));
        self.texts.extend(interned.event_names);
        self.names.resize(self.texts.len(), None);
    }

    /// Takes packets until one needs [`Self::read_event`], or the batch is full. It has no branch on the kind of edge,
    /// which a varied call tree would make unpredictable.
    #[inline(never)]
    pub fn read_plain(&mut self, packets: &mut &[u8], edges: &mut Vec<Edge>) {
        if !self.arrivals.is_empty() || self.time.0 > u64::MAX / 2 {
            return;
        }
        let (mut rest, mut time, mut depth, parser) = (*packets, self.time.0, self.depth, self.parser);
        let (names, stack, mut batch) = (&self.names[..], &mut self.stack[..], std::mem::take(edges));
        batch.reserve(BATCH_EDGES.saturating_sub(batch.len()));
        while batch.len() < BATCH_EDGES.min(batch.capacity())
            && let Some(PlainPacket { len, is_begin, name, delta }) = parser.parse(rest)
            && let Some(&Some(begun)) = names.get(name)
            && let Some([innermost, next]) = stack.get_mut(depth..depth + 2)
            && let Some(new_depth) = (depth + 2 * usize::from(is_begin)).checked_sub(1)
        {
            (rest, time, depth, *next) = (&rest[len..], time + delta, new_depth, begun);
            let (name, turn) = (
                select_unpredictable(is_begin, begun, *innermost),
                select_unpredictable(is_begin, Turn::Begin, Turn::End),
            );
            batch.push(Edge { time: Nanos(time), name, turn });
        }
        (*packets, self.time, self.depth, *edges) = (rest, Nanos(time), depth, batch);
    }

    fn begin(&mut self, ids: Ids) -> Option<Name> {
        let id = Some(ids.name as usize).filter(|&id| id > 0)?;
        let name = match *self.names.get(id)? {
            Some(known) => known,
            None => {
                let category = self.categories.get((ids.category as usize).checked_sub(1)?)?;
                let EventName { text, role, .. } = std::mem::take(&mut self.texts[id]);
                self.meanings.name(category, &text, role)
            }
        };
        (self.names[0], self.names[id], self.depth) = (Some(name), Some(name), self.depth + 1);
        if self.stack.len() < self.depth + 2 {
            self.stack.resize(2 * self.depth + 2, name);
        }
        self.stack[self.depth] = name;
        Some(name)
    }

    fn end(&mut self) -> Option<Name> {
        self.depth = self.depth.checked_sub(1)?;
        Some(self.stack[self.depth + 1])
    }

    /// `None` if it makes no sense, in which case the batch is as it was.
    #[inline]
    pub fn read_event(&mut self, event: &[u8], delta: u64, batch: &mut Batch) -> Option<()> {
        let known = batch.details.len();
        let outcome = self.add_event(event, delta, batch, known);
        batch.details.truncate(outcome.map_or(known, |()| usize::MAX));
        outcome
    }

    #[inline]
    fn add_event(&mut self, event: &[u8], delta: u64, batch: &mut Batch, known: usize) -> Option<()> {
        let facts = &mut Facts::about(batch.edges.len(), &mut batch.details);
        let EventFields { kind, ids, ending, .. } = self.facts.decode(event, facts)?;
        self.time = Nanos(self.time.0.checked_add(delta)?);
        let (name, turn) = match kind {
            SLICE_BEGIN => (self.begin(ids)?, Turn::Begin),
            SLICE_END => (self.end()?, ending),
            INSTANT => {
                self.arrivals.extend(batch.details.drain(known..));
                return Some(());
            }
            _ => return None,
        };
        batch.push(Edge { time: self.time, name, turn }).copy(&self.arrivals);
        self.arrivals.clear();
        Some(())
    }

    /// The ends of the slices that are still open.
    pub fn finish(mut self) -> impl Iterator<Item = Edge> {
        std::iter::from_fn(move || self.end().map(|name| Edge { time: self.time, name, turn: Turn::Unfinished }))
    }
}
