//! The transport, from the slots that threads write to the blocks of the log.

use crate::arena::{Clock, SharedMemory};
use crate::streams::Streams;
use omnitrace_apis::Api;
use omnitrace_apis::mpi::FUNCTIONS;
use omnitrace_events::arena::{Arena, SLOTS_PER_CHUNK};
use omnitrace_events::message::{Head, PIECE_BYTES, Phase, Piece};
use omnitrace_events::record::{Record, Slot, Tag, Words};
use omnitrace_events::taking::Taken;
use omnitrace_events::{Task, Ticks};
use omnitrace_log::{Item, Unpacker};
use omnitrace_sampling::now;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

/// No process has such an id.
const DEAD: u32 = 1 << 30;

#[derive(Clone, Debug, PartialEq)]
enum Sent {
    Probe(Tag, u64),
    Message(u64, Vec<u8>),
}

/// Writes as the runtime does.
struct Writer {
    arena: Arena<'static>,
    task: Task,
    slots: &'static [Slot],
    sent: Vec<Sent>,
}

impl Writer {
    fn new(arena: Arena<'static>, tid: u32) -> Self {
        Self { arena, task: Task { pid: std::process::id(), tid }, slots: &[], sent: Vec::new() }
    }

    fn reserve(&mut self) -> &'static Slot {
        while self.slots.is_empty() {
            let Some(taken) = Taken::new(self.arena, self.task) else { continue };
            taken.label().stream.store(1, Relaxed);
            self.slots = &self.arena.chunks[taken.index as usize];
            taken.announce();
        }
        self.slots.split_off_first().unwrap()
    }

    fn fill(&mut self, slot: &Slot, id: u32, kind: u32) {
        let (tag, stack) = (Tag::new(id, kind), 0x7000_0000 - 64 * u64::from(id));
        slot.write(Record { ticks: Ticks(now().0), stack, tag }.words());
        self.sent.push(Sent::Probe(tag, stack));
    }

    fn probe(&mut self, id: u32, kind: u32) {
        let slot = self.reserve();
        self.fill(slot, id, kind);
    }

    fn message(&mut self, (api, phase, operation): (Api, Phase, u16), value: u64, payload: Vec<u8>) {
        let piece = |(index, part): (usize, &[u8])| {
            let bytes = std::array::from_fn(|place| part.get(place).copied().unwrap_or(0));
            Piece { bytes, end: (index * PIECE_BYTES + part.len()) as u32 }.words()
        };
        let pieces: Vec<Words> = payload.chunks(PIECE_BYTES).enumerate().map(piece).collect();
        pieces.into_iter().for_each(|words| self.reserve().write(words));
        let head = Head { api: api as u8, phase, operation, has_payload: !payload.is_empty() };
        self.reserve().write(Record { ticks: Ticks(now().0), stack: value, tag: head.tag() }.words());
        self.sent.push(Sent::Message(value, payload));
    }

    /// MPI calls that repeat, but for a byte now and then.
    fn write_loop(&mut self, random: &mut fastrand::Rng) {
        let row = FUNCTIONS.iter().position(|function| function.name == "Send").unwrap() as u16;
        for step in 0..2 * random.usize(..20) {
            let mut payload = vec![step as u8 % 4; step % 4 * PIECE_BYTES];
            if let Some(byte) = payload.get_mut(random.usize(..200)) {
                *byte = 9;
            }
            self.message((Api::Mpi, [Phase::Begin, Phase::End][step % 2], row), random.u64(..300), payload);
        }
    }

    fn write_something(&mut self, random: &mut fastrand::Rng) {
        if random.u8(..4) == 0 {
            let payload = (0..random.usize(..250)).map(|_| random.u8(..)).collect();
            return self.message((Api::Regions, Phase::Other, 1), random.u64(..1 << 48), payload);
        } else if random.u8(..40) == 0 {
            return self.write_loop(random);
        }
        let id = random.u32(1..50);
        [Tag::ENTRY, Tag::EXIT].into_iter().for_each(|kind| self.probe(id, kind));
    }
}

struct Reader {
    arena: Arena<'static>,
    streams: Streams,
    received: BTreeMap<Task, Vec<Sent>>,
}

impl Reader {
    fn new() -> Self {
        let memory = SharedMemory::create(true).unwrap();
        Self { arena: memory.arena, streams: Streams::new(memory, Clock::new(false), None), received: BTreeMap::new() }
    }

    fn round(&mut self) {
        self.streams.pack(false, false);
        self.unpack();
    }

    fn unpack(&mut self) {
        let mut unpacker = Unpacker::default();
        for packed in self.streams.packed.drain(..) {
            assert_eq!(packed.damaged_records, 0);
            let Some(block) = packed.block else { continue };
            unpacker.start();
            while let Some(item) = unpacker.next(&block.bytes) {
                self.received.entry(block.task).or_default().push(match item {
                    Item::Probe(probe) => Sent::Probe(probe.tag, probe.stack),
                    Item::Message(message) => Sent::Message(message.value, message.payload.to_vec()),
                });
            }
        }
    }

    fn all_of(&mut self, writer: &Writer) -> Vec<Sent> {
        self.round();
        self.streams.finish(writer.task);
        self.unpack();
        self.received.remove(&writer.task).unwrap()
    }

    fn free_chunks(&self) -> usize {
        let Arena { header, labels, .. } = self.arena;
        let free: Vec<_> = header.free.take_all(labels).collect();
        free.iter().for_each(|&chunk| header.free.push(labels, chunk));
        free.len()
    }
}

#[test]
fn what_threads_write_while_it_is_read_arrives_whole_and_in_order() {
    let mut reader = Reader::new();
    let (arena, free) = (reader.arena, reader.free_chunks());
    let write = move |tid: u32| {
        let (mut writer, mut random) = (Writer::new(arena, tid), fastrand::Rng::with_seed(tid.into()));
        (0..300_000).for_each(|_| writer.write_something(&mut random));
        writer
    };
    let spawn = |_| std::thread::spawn(move || write(rustix::thread::gettid().as_raw_pid() as u32));
    let threads: Vec<_> = (0..4).map(spawn).collect();
    while !threads.iter().all(|thread| thread.is_finished()) {
        reader.round();
    }
    for writer in threads.into_iter().map(|thread| thread.join().unwrap()) {
        assert!(reader.all_of(&writer) == writer.sent);
    }
    assert_eq!(reader.free_chunks(), free);
}

#[test]
fn a_record_that_a_signal_handler_has_interrupted_never_comes_among_the_handlers() {
    let (mut reader, mut random) = (Reader::new(), fastrand::Rng::with_seed(3));
    let (mut writer, free) = (Writer::new(reader.arena, 1), reader.free_chunks());
    for _ in 0..300 {
        (0..random.usize(..20)).for_each(|_| writer.write_something(&mut random));
        let interrupted = writer.reserve();
        writer.probe(60, Tag::ENTRY);
        for _ in 0..[3, SLOTS_PER_CHUNK][random.usize(..2)] {
            writer.write_something(&mut random);
            if random.usize(..500) == 0 {
                reader.round();
            }
        }
        writer.probe(60, Tag::EXIT);
        if random.bool() {
            reader.round();
        }
        // A handler that leaves by `longjmp` never comes back to the record.
        if random.u8(..8) > 0 {
            writer.fill(interrupted, 61, Tag::HIT);
        }
    }
    // A record that was filled before anybody looked stays in its place, just before the handler's.
    let mut received = reader.all_of(&writer);
    let is = |sent: &Sent, id, kind| matches!(sent, Sent::Probe(tag, _) if *tag == Tag::new(id, kind));
    for index in 0..received.len() - 1 {
        if received[index] != writer.sent[index] && is(&received[index], 61, Tag::HIT) {
            let handler = received[index..].iter().position(|sent| is(sent, 60, Tag::EXIT)).unwrap();
            assert!(is(&received[index + 1], 60, Tag::ENTRY));
            received[index..=index + handler].rotate_left(1);
        }
    }
    assert!(received == writer.sent);
    assert_eq!(reader.free_chunks(), free);
}

#[test]
fn the_chunks_of_threads_that_were_killed_while_they_took_them_come_back() {
    let mut reader = Reader::new();
    let (arena, free) = (reader.arena, reader.free_chunks());
    let own = Task { pid: std::process::id(), tid: rustix::thread::gettid().as_raw_pid() as u32 };
    for _ in 0..12 {
        (0..100).for_each(|tid| std::mem::forget(Taken::new(arena, Task { pid: DEAD, tid: DEAD + tid }).unwrap()));
        // A live thread that is slow keeps its chunk.
        let slow = Taken::new(arena, own).unwrap();
        (0..3).for_each(|_| reader.round());
        assert_eq!(reader.free_chunks(), free - 101);
        drop(slow);
        reader.round();
        assert_eq!(reader.free_chunks(), free);
    }
}
