//! The Python functions whose calls are timed, in the memory that all of a run's processes share with the recorder.
//!
//! A process adds a function before it records the first call, so the recorder always finds its name. Equal descriptions
//! get the same id in every process. Nothing here waits, as any process may be killed at any moment.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

pub const CAPACITY: u32 = 1 << 14;
const TEXT_BYTES: usize = 2 << 20;
const INDEX_BITS: u32 = 16;

#[repr(C)]
struct Entry {
    start: AtomicU32,
    len: AtomicU32,
}

#[repr(C)]
pub struct PythonFunctions {
    /// The id of the first, or zero until some process needs one.
    first_id: AtomicU32,
    count: AtomicU32,
    text_len: AtomicU32,
    /// A hash table of one more than each function's index, below the upper bits of its description's hash.
    slots: [AtomicU64; 2 * CAPACITY as usize],
    entries: [Entry; CAPACITY as usize],
    /// Non-zero for the functions that are never to be recorded again.
    is_off: [AtomicU8; CAPACITY as usize],
    text: [AtomicU8; TEXT_BYTES],
}

fn take(counter: &AtomicU32, amount: u32, limit: u32) -> Option<u32> {
    counter.try_update(Relaxed, Relaxed, |used| used.checked_add(amount).filter(|&end| end <= limit)).ok()
}

impl PythonFunctions {
    /// `reserve` takes [`CAPACITY`] of the run's ids, and gives the first.
    pub fn first_id(&self, reserve: impl FnOnce() -> Option<u32>) -> Option<u32> {
        match self.first_id.load(Acquire) {
            0 => reserve().map(|ours| self.first_id.compare_exchange(0, ours, AcqRel, Acquire).err().unwrap_or(ours)),
            known => Some(known),
        }
    }

    /// The index of the function with this description and its `hash`. `None` if there is no room.
    pub fn add(&self, description: &[u8], hash: u64) -> Option<u32> {
        let mut own = None;
        for slot in self.slots.iter().cycle().skip(hash as usize % self.slots.len()).take(self.slots.len()) {
            let mut found = slot.load(Acquire);
            if found == 0 {
                let index = own.or_else(|| self.append(description))?;
                own = Some(index);
                let ours = hash >> INDEX_BITS << INDEX_BITS | u64::from(index + 1);
                found = slot.compare_exchange(0, ours, AcqRel, Acquire).err().unwrap_or(ours);
            }
            if found >> INDEX_BITS == hash >> INDEX_BITS {
                return (found as u32 % (1 << INDEX_BITS)).checked_sub(1).filter(|&index| index < CAPACITY);
            }
        }
        None
    }

    fn append(&self, description: &[u8]) -> Option<u32> {
        let (index, len) = (take(&self.count, 1, CAPACITY)?, description.len() as u32);
        let start = take(&self.text_len, len, TEXT_BYTES as u32)?;
        self.text[start as usize..].iter().zip(description).for_each(|(place, &byte)| place.store(byte, Relaxed));
        self.entries[index as usize].start.store(start, Relaxed);
        self.entries[index as usize].len.store(len, Relaxed);
        Some(index)
    }

    pub fn is_used(&self) -> bool {
        self.count.load(Relaxed) > 0
    }

    /// `None` for an id that is no Python function's.
    fn index_of(&self, id: u32) -> Option<usize> {
        let first = self.first_id(|| None)?;
        id.checked_sub(first).filter(|&index| index < CAPACITY).map(|index| index as usize)
    }

    pub fn description(&self, id: u32) -> Option<impl Iterator<Item = u8>> {
        let Entry { start, len } = &self.entries[self.index_of(id)?];
        let text = self.text.get(start.load(Relaxed) as usize..)?.get(..len.load(Relaxed) as usize)?;
        Some(text.iter().map(|byte| byte.load(Relaxed)))
    }

    /// It does nothing for an id that is no Python function's.
    pub fn switch_off(&self, id: u32) {
        self.index_of(id).into_iter().for_each(|index| self.is_off[index].store(1, Relaxed));
    }

    #[inline(always)]
    pub fn is_off(&self, index: u32) -> bool {
        self.is_off[(index % CAPACITY) as usize].load(Relaxed) != 0
    }
}
