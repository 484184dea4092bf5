//! How a thread takes a chunk, so that the chunk is not lost if the thread is killed meanwhile.
//!
//! Between the `free` stack and the `announced` one, a chunk is on neither. For that time its thread is listed among
//! the takers. When a listed thread has died, the recorder empties the `free` stack and waits until no live thread is
//! listed. Any chunk that it has offered and then finds on neither stack was the dead thread's.

use crate::Task;
use crate::arena::{Arena, Label};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

/// How many threads can take chunks at the same moment. Each needs about a microsecond.
const PLACES: usize = 256;

/// Each place has a pid above a thread id, or zero.
#[repr(transparent)]
pub struct Takers([AtomicU64; PLACES]);

impl Takers {
    pub fn listed(&self) -> impl Iterator<Item = Task> {
        let words = self.0.iter().map(|place| place.load(SeqCst)).filter(|&word| word != 0);
        words.map(|word| Task { pid: (word >> 32) as u32, tid: word as u32 })
    }

    /// For the recorder, which knows that the thread is dead.
    pub fn remove(&self, task: Task) {
        self.0.iter().for_each(|place| _ = place.compare_exchange(word(task), 0, SeqCst, Relaxed));
    }
}

fn word(task: Task) -> u64 {
    u64::from(task.pid) << 32 | u64::from(task.tid)
}

/// A chunk on its way to a thread. Dropping it puts it back.
pub struct Taken<'a> {
    arena: Arena<'a>,
    place: &'a AtomicU64,
    pub index: u32,
    is_announced: bool,
}

impl<'a> Taken<'a> {
    /// `None` if no chunk is free.
    pub fn new(arena: Arena<'a>, task: Task) -> Option<Self> {
        let places = &arena.header.takers.0;
        let mut order = (0..PLACES).map(|step| &places[(task.tid as usize + step) % PLACES]);
        let place = order.find(|place| place.compare_exchange(0, word(task), SeqCst, Relaxed).is_ok())?;
        let Some(index) = arena.header.free.pop(arena.labels) else {
            place.store(0, SeqCst);
            return None;
        };
        let taken = Self { arena, place, index, is_announced: false };
        taken.label().pid.store(task.pid, Relaxed);
        taken.label().tid.store(task.tid, Relaxed);
        Some(taken)
    }

    pub fn label(&self) -> &'a Label {
        &self.arena.labels[self.index as usize]
    }

    /// The label must be complete.
    pub fn announce(mut self) {
        self.is_announced = true;
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        let header = self.arena.header;
        if self.is_announced { &header.announced } else { &header.free }.push(self.arena.labels, self.index);
        self.place.store(0, SeqCst);
    }
}
