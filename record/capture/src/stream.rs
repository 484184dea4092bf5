//! Packs one thread's chunks into blocks, in order, while the thread is still filling the last.
//!
//! A probe reserves its slot and then fills it, and a signal handler can run in between. That leaves a *hole* with
//! the handler's records after it. The hole's record belongs after those, and may come much later or never.

use crate::arena::{Announced, Conversion};
use crate::whole_messages::{PayloadBuffer, WholeMessages, release};
use omnitrace_apis::Api;
use omnitrace_apis::summary::{ProcessSummary, Summariser};
use omnitrace_events::Nanos;
use omnitrace_events::arena::{Arena, SLOTS_PER_CHUNK};
use omnitrace_events::message::{Head, LONGEST_PAYLOAD, MOST_SLOTS_AT_ONCE, Message, PIECE_BYTES, Part, Phase};
use omnitrace_events::record::{Record, Slot, Tag};
use omnitrace_log::{Block, Packer, Probe};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

/// How many holes in a row are looked past: a message's, and one for each signal handler that interrupts another's
/// first probe.
const MOST_NESTED_HOLES: usize = MOST_SLOTS_AT_ONCE + 8;
/// Only a damaged record is that much later than the round that reads it.
const LONGEST_ROUND_NS: u64 = 10_000_000_000;

/// What all streams are packed by in one round.
#[derive(Clone, Copy)]
pub struct RoundRules {
    pub arena: Arena<'static>,
    pub conversion: Conversion,
    /// Messages from after this wait for the next round. Whatever led to one that is packed is then packed too.
    pub time: Nanos,
    pub is_paused: bool,
    /// No total and no begin is to be held back beyond this round.
    pub writes_all: bool,
}

/// What has come of packing a stream.
#[derive(Default)]
pub struct Packed {
    pub block: Option<Block>,
    /// See [`omnitrace_log::Record::Definitions`].
    pub definitions: Option<Block>,
    /// How often each tag fired.
    pub fired: Vec<(Tag, u32)>,
    pub is_muted: bool,
    /// For how long the thread ran to make the records.
    pub elapsed_ns: u64,
    /// About how many slots the messages of MPI and OpenMP had filled.
    pub meeting_slots: u64,
    pub emptied_chunks: Vec<u32>,
    pub damaged_records: u64,
}

#[derive(Default)]
struct Packers {
    calls: Packer,
    definitions: Option<Packer>,
}

impl Packers {
    #[inline(never)]
    fn message(&mut self, message: &Message<'_>) {
        self.calls.message(message);
        if omnitrace_apis::is_definition(message) {
            self.definition(message);
        }
    }

    #[cold]
    fn definition(&mut self, message: &Message<'_>) {
        self.definitions.get_or_insert_default().message(message);
    }
}

thread_local! {
    static PACKERS: RefCell<Packers> = RefCell::default();
}

struct Hole {
    chunk: u32,
    slot: usize,
    /// Once the calls are back at this depth, the handler is over.
    depth: isize,
}

pub struct Stream {
    /// Its bytes stay empty.
    pub template: Block,
    /// Where the thread took its latest chunk.
    pub cpu: u32,
    /// Of its latest record.
    pub time: Nanos,
    is_muted: bool,
    summariser: Summariser,
    chunks: VecDeque<u32>,
    /// The next slot of the first chunk.
    next: usize,
    /// The newest is last.
    holes: Vec<Hole>,
    /// The entries less the exits. It is only kept up while there are holes.
    depth: isize,
    /// Chunks that have been read but for their holes.
    pinned: Vec<u32>,
    /// Those of the messages whose heads have not come yet. A signal handler's message may come in the middle of
    /// another, so this is a stack.
    pieces: Vec<[u8; PIECE_BYTES]>,
    /// For each piece, how long its payload is up to there.
    piece_ends: Vec<u32>,
    /// Some pieces of a message after the holes have been read. A hole's message would take those for its own.
    is_amid_message: bool,
}

/// The state of one call of [`Stream::pack`].
struct Pass<'a> {
    rules: RoundRules,
    packers: &'a mut Packers,
    packed: Packed,
    has_reached_next_round: bool,
}

fn is_piece(record: Option<Record>) -> bool {
    matches!(record.and_then(Part::of), Some(Part::Piece(_)))
}

fn change_in_depth(record: Record) -> isize {
    match (Part::of(record), record.tag.kind()) {
        (Some(Part::Head(head)), _) => isize::from(head.phase == Phase::Begin) - isize::from(head.phase == Phase::End),
        (None, Tag::ENTRY | Tag::HOOK_ENTRY) => 1,
        (None, Tag::EXIT | Tag::HOOK_EXIT) => -1,
        _ => 0,
    }
}

/// After a message that was let through, a loop's further messages only have to be compared with those of its last turn.
#[inline(never)]
fn pack_expected<'a>(
    mut messages: WholeMessages<'a>,
    summariser: &mut Summariser,
    packer: &mut Packer,
) -> WholeMessages<'a> {
    packer.expected_messages(
        messages.slots.len(),
        #[inline(always)]
        |tag, payload| {
            let (value, rest) = messages.peek_for(tag, payload)?;
            summariser.lets_through_too(Head::of(tag), rest.time).then(|| messages.advance_to(rest))?;
            Some((rest.time, value))
        },
    );
    messages
}

/// Takes OpenMP's usual messages, which are all short. Also returns how many of them made no sense.
#[inline(never)]
fn pack_openmp<'a>(
    messages: WholeMessages<'a>,
    summariser: &mut Summariser,
    packer: &mut Packer,
) -> (WholeMessages<'a>, u64) {
    // The loop works on a copy, which stays in registers.
    let (mut messages, mut damaged_records) = (WholeMessages { slots: messages.slots, ..messages }, 0);
    while let Some((message, payload, rest)) = messages.peek_short(Api::OpenMp as u8) {
        let message = Message { payload: payload.as_ref().map_or(&[], |word| word), ..message };
        let outcome = summariser.accept_openmp(
            &message,
            #[inline(always)]
            |message| packer.short_message(message),
        );
        damaged_records += u64::from(outcome.is_none());
        messages.advance_to(rest);
    }
    (messages, damaged_records)
}

impl Stream {
    pub fn new(
        &Announced { task, stream, origin, is_muted, cpu, .. }: &Announced,
        process: Arc<ProcessSummary>,
    ) -> Self {
        let (time, chunks, next, holes, depth, pinned, pieces, piece_ends, is_amid_message) = Default::default();
        let template = Block { task, stream, origin, is_muted, ..Block::default() };
        let summariser = Summariser::new(process);
        Self {
            template,
            cpu,
            time,
            is_muted,
            summariser,
            chunks,
            next,
            holes,
            depth,
            pinned,
            pieces,
            piece_ends,
            is_amid_message,
        }
    }

    pub fn push(&mut self, announced: &Announced) {
        (self.cpu, self.is_muted) = (announced.cpu, announced.is_muted);
        self.chunks.push_back(announced.chunk);
    }

    /// How many chunks the thread has filled and left since the stream was last packed.
    pub fn full_chunks(&self) -> usize {
        self.chunks.len().saturating_sub(1)
    }

    /// How many it needs even when it has been packed.
    pub fn held_chunks(&self) -> usize {
        1 + self.pinned.len()
    }

    pub fn has_news(&self, arena: Arena<'_>) -> bool {
        self.chunks.len() > 1
            || !self.holes.is_empty()
            || self.summariser.has_loose_ends()
            || self.chunks.front().is_some_and(|&chunk| self.is_written_from_next(&arena.chunks[chunk as usize]))
    }

    fn is_written_from_next(&self, slots: &[Slot]) -> bool {
        slots[self.next..].iter().take(1 + MOST_NESTED_HOLES).any(|slot| slot.read().is_some())
    }

    /// With `is_last`, the thread is gone or is not to be recorded any further, and gives up all its chunks.
    pub fn pack(&mut self, rules: RoundRules, is_last: bool) -> Packed {
        PACKERS.with_borrow_mut(|packers| {
            let mut pass = Pass { rules, packers, packed: Packed::default(), has_reached_next_round: false };
            let since = self.time;
            self.summariser.set_paused(rules.is_paused);
            if is_last {
                pass.rules.time = Nanos(u64::MAX);
            }
            while self.pack_chunk(&mut pass) {}
            if is_last {
                for Hole { chunk, slot, .. } in std::mem::take(&mut self.holes) {
                    self.consume(&rules.arena.chunks[chunk as usize][slot..=slot], &mut pass);
                }
                pass.packed.emptied_chunks.extend(self.pinned.drain(..).chain(self.chunks.drain(..)));
            }
            let Pass { packers, mut packed, .. } = pass;
            self.summariser.end_round(rules.time, rules.writes_all || is_last, &mut |message| packers.message(message));
            let mut finish = |packer: &mut Packer| {
                let (bytes, apis) = (!packer.is_empty()).then(|| packer.finish(&mut packed.fired))?;
                Some(Block { bytes, apis, ..self.template })
            };
            (packed.block, packed.definitions) =
                (finish(&mut packers.calls), packers.definitions.as_mut().and_then(finish));
            // A thread's first records say nothing about how long it took to make them.
            let has_rate = since != Nanos(0) && !packed.fired.is_empty();
            Packed { is_muted: self.is_muted, elapsed_ns: if has_rate { self.time.since(since) } else { 0 }, ..packed }
        })
    }

    /// Packs what the first chunk has, and says whether there is another to pack.
    fn pack_chunk(&mut self, pass: &mut Pass<'_>) -> bool {
        let Some(&chunk) = self.chunks.front() else {
            self.fill_holes(isize::MIN, pass);
            return false;
        };
        let slots = &pass.rules.arena.chunks[chunk as usize];
        while self.next < SLOTS_PER_CHUNK {
            // A thread that has gone on to another chunk has reserved every slot of this one.
            if self.chunks.len() == 1 && !self.is_written_from_next(slots) {
                self.fill_holes(isize::MIN, pass);
                return false;
            }
            // Stores are seen in order: if a record from after the handler is there, so is the hole's.
            let record = slots[self.next].read();
            self.fill_holes(self.depth, pass);
            if let Some(record) = record {
                let end = if self.holes.is_empty() { SLOTS_PER_CHUNK } else { self.next + 1 };
                self.next += self.consume(&slots[self.next..end], pass);
                if pass.has_reached_next_round {
                    return false;
                }
                self.depth += change_in_depth(record);
            } else {
                self.holes.push(Hole { chunk, slot: self.next, depth: self.depth });
                self.next += 1;
            }
            self.is_amid_message = !self.holes.is_empty() && is_piece(record);
        }
        self.chunks.pop_front();
        self.next = 0;
        self.pinned.push(chunk);
        self.unpin(chunk, pass);
        !self.chunks.is_empty()
    }

    /// Takes the records out of `slots` up to the first that is empty or the next round's, and returns how many.
    fn consume(&mut self, slots: &[Slot], pass: &mut Pass<'_>) -> usize {
        let mut taken = 0;
        while let Some(record) = slots.get(taken).and_then(Slot::read) {
            let part = Part::of(record);
            if part.is_some()
                && self.pieces.is_empty()
                && let count @ 1.. = self.consume_whole_messages(&slots[taken..], pass)
            {
                taken += count;
                continue;
            }
            match part {
                None => {
                    taken += self.consume_probes(&slots[taken..], pass);
                    continue;
                }
                // Only a damaged buffer has that many.
                Some(Part::Piece(_)) if self.pieces.len() > LONGEST_PAYLOAD => {
                    self.truncate_pieces(0);
                    pass.packed.damaged_records += 1;
                }
                Some(Part::Piece(piece)) => {
                    self.pieces.push(piece.bytes);
                    self.piece_ends.push(piece.end);
                }
                Some(Part::Head(head)) => {
                    let time = pass.rules.conversion.nanos(record.ticks);
                    if (1..LONGEST_ROUND_NS).contains(&time.since(pass.rules.time)) {
                        pass.has_reached_next_round = true;
                        break;
                    }
                    self.time = self.time.max(time);
                    let outcome = self.deliver(head, record.stack, pass);
                    pass.packed.damaged_records += u64::from(outcome.is_none());
                }
            }
            release(&slots[taken]);
            taken += 1;
        }
        taken
    }

    #[inline(never)]
    fn consume_whole_messages(&mut self, slots: &[Slot], pass: &mut Pass<'_>) -> usize {
        let (RoundRules { conversion, time: until, .. }, packers) = (pass.rules, &mut *pass.packers);
        let (mut messages, summariser) =
            (WholeMessages { slots, conversion, time: self.time, until }, &mut self.summariser);
        let [first, second] = &mut [PayloadBuffer::default(); 2];
        while let Some((message, mut rest)) = messages.peek(first) {
            let mut outcome = Some(());
            if message.api == Api::OpenMp as u8 {
                outcome = summariser.accept(&{ message }, &mut |message| packers.message(message));
                messages.advance_to(rest);
                let damaged_records;
                (messages, damaged_records) = pack_openmp(messages, summariser, &mut packers.calls);
                pass.packed.damaged_records += damaged_records + u64::from(outcome.is_none());
                continue;
            } else if summariser.lets_through(message.head(), message.time) {
                packers.calls.message(&message);
                messages.advance_to(rest);
                messages = pack_expected(messages, summariser, &mut packers.calls);
                continue;
            } else if summariser.may_add_up_at_once(&message)
                && let Some((end, after)) = rest.peek(second)
                && summariser.add_up_at_once(&message, &end, &mut |message| packers.message(message))
            {
                rest = after;
            } else {
                outcome = summariser.accept(&{ message }, &mut |message| packers.message(message));
            }
            pass.packed.damaged_records += u64::from(outcome.is_none());
            messages.advance_to(rest);
        }
        let count = slots.len() - messages.slots.len();
        pass.packed.meeting_slots += if summariser.has_met_others() { count as u64 } else { 0 };
        self.time = messages.time;
        count
    }

    #[inline(never)]
    fn consume_probes(&mut self, slots: &[Slot], pass: &mut Pass<'_>) -> usize {
        let (conversion, packers) = (pass.rules.conversion, &mut *pass.packers);
        self.summariser.interrupt(&mut |message| packers.message(message));
        let (mut rest, mut time) = (slots, self.time);
        packers.calls.probes(slots.len(), || {
            let (slot, after) = rest.split_first()?;
            let Record { ticks, stack, tag } = slot.read().filter(|&record| Part::of(record).is_none())?;
            release(slot);
            (rest, time) = (after, conversion.nanos(ticks));
            Some(Probe { time, stack, tag })
        });
        self.time = self.time.max(time);
        slots.len() - rest.len()
    }

    fn truncate_pieces(&mut self, len: usize) {
        self.pieces.truncate(len);
        self.piece_ends.truncate(len);
    }

    /// `None` if the message makes no sense.
    fn deliver(&mut self, head: Head, value: u64, pass: &mut Pass<'_>) -> Option<()> {
        let len = if head.has_payload { *self.piece_ends.last()? as usize } else { 0 };
        let first = self.pieces.len().checked_sub(len.div_ceil(PIECE_BYTES))?;
        let message = &Message::new(head, self.time, value, &self.pieces[first..].as_flattened()[..len]);
        let outcome = self.summariser.accept(message, &mut |message| pass.packers.message(message));
        self.truncate_pieces(first);
        outcome
    }

    /// Takes the records of the holes that have been filled, if their handlers were at `depth` or deeper.
    fn fill_holes(&mut self, depth: isize, pass: &mut Pass<'_>) {
        let chunks = pass.rules.arena.chunks;
        let read = |hole: &Hole| chunks[hole.chunk as usize][hole.slot].read();
        // A handler that left by `longjmp` leaves its hole for good, and the holes before it are no likelier.
        let mut index = if self.is_amid_message { 0 } else { self.holes.len() };
        while index > self.holes.len().saturating_sub(MOST_NESTED_HOLES) {
            index -= 1;
            if depth <= self.holes[index].depth && read(&self.holes[index]).is_some() {
                // A message's pieces come in order, and before its head.
                let pieces = self.holes[..index].iter().rev().take_while(|hole| is_piece(read(hole))).count();
                index -= pieces;
                for _ in 0..=pieces {
                    let Hole { chunk, slot, .. } = self.holes.remove(index);
                    // A hole that has been taken off the list cannot wait for the next round.
                    let time = std::mem::replace(&mut pass.rules.time, Nanos(u64::MAX));
                    self.consume(&chunks[chunk as usize][slot..=slot], pass);
                    pass.rules.time = time;
                    self.unpin(chunk, pass);
                }
            }
        }
    }

    fn unpin(&mut self, chunk: u32, pass: &mut Pass<'_>) {
        let position = self.pinned.iter().rposition(|&pinned| pinned == chunk);
        if let Some(position) = position.filter(|_| self.holes.iter().all(|hole| hole.chunk != chunk)) {
            pass.packed.emptied_chunks.push(self.pinned.remove(position));
        }
    }
}
