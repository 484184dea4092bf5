//! Copies of a thread's stack, each stored as the lines that differ from the copies before it.
//!
//! The outer frames hardly change between samples, and they are most of a copy. Capture and decode each keep an image
//! of what has been sent. It wraps round, so that an address has the same place in it wherever a copy starts.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::ops::Range;

const LINE: usize = 64;
/// No copy is longer. Only a damaged log says otherwise.
const LONGEST_COPY: usize = 16 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StackCopy {
    pub address: u64,
    pub len: u32,
    /// The image is to be cleared first.
    pub is_fresh: bool,
    /// Runs of bytes, each after its offset in the copy and its length, which take four bytes each.
    pub changes: Bytes,
}

#[derive(Default)]
pub struct StackImage {
    /// Its length is a power of two.
    bytes: Vec<u8>,
    /// The addresses of the latest copy.
    valid: Range<u64>,
}

impl StackImage {
    fn clear(&mut self, len: usize) {
        self.bytes = vec![0; len.max(LINE).next_power_of_two()];
    }

    /// `stack` is what the thread has from `address` on.
    pub fn pack(&mut self, address: u64, stack: &[u8]) -> StackCopy {
        let stack = &stack[..stack.len().min(LONGEST_COPY)];
        let is_fresh = self.bytes.len() < stack.len().max(1);
        if is_fresh {
            self.clear(stack.len());
        }
        let (mut changes, mut run_start, mut offset) = (Vec::new(), None, 0);
        let mut end_run = |run: Range<usize>| {
            changes.extend([run.start, run.len()].into_iter().flat_map(|number| (number as u32).to_le_bytes()));
            changes.extend_from_slice(&stack[run]);
        };
        while offset < stack.len() {
            let place = (address as usize).wrapping_add(offset) & (self.bytes.len() - 1);
            let line = &stack[offset..stack.len().min(offset + LINE - place % LINE)];
            let known = &mut self.bytes[place..place + line.len()];
            // A comparison of a fixed size needs no call.
            let is_same = match (line.first_chunk::<LINE>(), known.first_chunk::<LINE>()) {
                (Some(line), Some(known)) => line.iter().zip(known).fold(0, |all, (a, b)| all | (a ^ b)) == 0,
                _ => line == known,
            };
            if !is_same {
                known.copy_from_slice(line);
                run_start.get_or_insert(offset);
            } else if let Some(start) = run_start.take() {
                end_run(start..offset);
            }
            offset += line.len();
        }
        run_start.into_iter().for_each(|start| end_run(start..offset));
        StackCopy { address, len: stack.len() as u32, is_fresh, changes: changes.into() }
    }

    /// `None` if the copy makes no sense, or refers to one that this image has not had.
    pub fn unpack(&mut self, copy: &StackCopy) -> Option<()> {
        let len = Some(copy.len as usize).filter(|&len| len <= LONGEST_COPY)?;
        self.valid = 0..0;
        if copy.is_fresh {
            self.clear(len);
        }
        (len.max(1) <= self.bytes.len()).then_some(())?;
        let mut changes = &copy.changes[..];
        while !changes.is_empty() {
            let mut number = || Some(u32::from_le_bytes(changes.split_off(..4)?.try_into().ok()?) as usize);
            let (offset, run_len) = (number()?, number()?);
            let run = changes.split_off(..run_len).filter(|_| offset + run_len <= len)?;
            let place = (copy.address as usize).wrapping_add(offset) & (self.bytes.len() - 1);
            let (first, wrapped) = run.split_at(run_len.min(self.bytes.len() - place));
            self.bytes[place..place + first.len()].copy_from_slice(first);
            self.bytes[..wrapped.len()].copy_from_slice(wrapped);
        }
        self.valid = copy.address..copy.address.checked_add(len as u64)?;
        Some(())
    }

    /// The addresses that the latest copy covers.
    pub fn addresses(&self) -> Range<u64> {
        self.valid.clone()
    }

    /// The word at `address`, if the latest copy that was unpacked has it.
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        (address >= self.valid.start && address.checked_add(8)? <= self.valid.end).then_some(())?;
        let place = |address: u64| address as usize & (self.bytes.len() - 1);
        let wrapped = || std::array::from_fn(|index| self.bytes[place(address + index as u64)]);
        Some(u64::from_le_bytes(self.bytes[place(address)..].first_chunk().copied().unwrap_or_else(wrapped)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_of_every_copy_reads_back_and_none_beside_it() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut memory, base) = (vec![0u8; 20_000], 0x7ffc_1234_5000u64);
        let (mut sender, mut receiver) = (StackImage::default(), StackImage::default());
        for round in 0..600 {
            (0..random.usize(..40)).for_each(|_| memory[random.usize(..20_000)] = random.u8(..));
            let start = random.usize(..10_000);
            let stack = &memory[start..][..random.usize(..20 + 16 * round)];
            let address = base + start as u64;
            receiver.unpack(&sender.pack(address, stack)).unwrap();
            for offset in 0..stack.len() + 2 {
                let expected = stack.get(offset..).and_then(|rest| rest.first_chunk()).copied();
                assert_eq!(receiver.word(address + offset as u64), expected.map(u64::from_le_bytes));
            }
            assert_eq!(receiver.word(address - 1), None);
        }
    }

    #[test]
    fn frames_that_have_not_changed_take_no_room() {
        let (mut image, mut stack) = (StackImage::default(), vec![9; 60_000]);
        image.pack(1 << 40, &stack);
        stack[30_000] = 1;
        assert_eq!(image.pack((1 << 40) + 4096, &stack[4096..]).changes.len(), 8 + LINE);
    }

    #[test]
    fn a_copy_without_those_before_it_is_refused() {
        let mut image = StackImage::default();
        image.pack(4096, &[1; 256]);
        assert_eq!(StackImage::default().unpack(&image.pack(4096, &[1; 256])), None);
    }
}
