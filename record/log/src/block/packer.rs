//! Writes blocks. It runs on the program's cores, so it counts as part of what a call costs.

use super::tag_counts::TagCounts;
use super::*;
use bytes::{Bytes, BytesMut};
use omnitrace_events::message::{Head, PIECE_BYTES};

const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
/// No record takes more than this besides its payload, with all its escapes.
const LONGEST_RECORD: usize = 64;
/// Blocks are cut from slabs that grow up to this size, which huge pages then back. Fresh small pages cost more than
/// the packing does.
const LARGEST_SLAB: usize = 8 << 20;
const HUGE_PAGE: usize = 2 << 20;
/// If probes replace entries more often than once in so many bytes, which is some thirty records, literals are quicker.
const FEWEST_BYTES_PER_EVICTION: usize = 100;
const EVICTIONS_PER_LOOK: usize = 64;
/// After this much of literals, the table gets another try.
const LITERAL_STRETCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Default)]
struct MessageEntry {
    value: u64,
    /// Where in the block its payload is spelt out.
    start: u32,
    len: u32,
}

/// It serves one block after the other.
pub struct Packer {
    /// The block is its first `len` bytes.
    buffer: Vec<u8>,
    len: usize,
    time: u64,
    stack: u64,
    /// Each entry's tag in the low half, and for a probe the move of the stack pointer above it. Zero if it is vacant.
    keys: Box<[u64; ENTRIES]>,
    uses: Box<[u32; ENTRIES]>,
    messages: Box<[MessageEntry; ENTRIES]>,
    /// A hash of the entries of the latest three messages,
    context: usize,
    /// and by that the entry of the message that came next last time.
    successors: Box<[u16; ENTRIES]>,
    filled: Vec<u16>,
    /// All uses of probes but those that are still in `uses`.
    counts: TagCounts,
    /// How many entries probes have replaced since the block had this length.
    evictions: (usize, usize),
    /// Probes are written as literals until the block has this length.
    literals_until: usize,
    apis: u32,
    slab: BytesMut,
    slab_bytes: usize,
}

impl Default for Packer {
    fn default() -> Self {
        let (buffer, len, time, stack, context, filled, counts, apis, slab, slab_bytes) = Default::default();
        let (keys, uses, messages) = (Box::new([0; _]), Box::new([0; _]), Box::new([MessageEntry::default(); _]));
        let (successors, evictions, literals_until) = (Box::new([0; _]), (0, 0), 0);
        Self {
            buffer,
            len,
            time,
            stack,
            keys,
            uses,
            messages,
            context,
            successors,
            filled,
            counts,
            evictions,
            literals_until,
            apis,
            slab,
            slab_bytes,
        }
    }
}

#[inline(always)]
fn entry_of(hash: u64) -> usize {
    (hash.wrapping_mul(MIXER) >> (u64::BITS - ENTRY_BITS)) as usize
}

/// The one entry that a message can have.
#[inline(always)]
fn entry_for(tag: Tag, payload: &[u8]) -> usize {
    let (words, rest) = payload.as_chunks::<4>();
    let mix = |hash: u64, part: u32| hash.rotate_left(7) ^ u64::from(part);
    let hash = words.iter().map(|word| u32::from_le_bytes(*word)).fold(tag.0.into(), mix);
    entry_of(rest.iter().map(|&byte| byte.into()).fold(hash, mix))
}

#[inline(always)]
fn context_after(context: usize, entry: usize) -> usize {
    (context << 4 ^ entry) % ENTRIES
}

#[inline(always)]
fn word(entry: usize, time: u32) -> u32 {
    time << ENTRY_BITS | entry as u32
}

/// The payload has only just been stored piece by piece, so the wider loads of `memcmp` would have to wait for it.
#[inline(always)]
fn is_same_payload(known: &[u8], payload: &[u8]) -> bool {
    let ((known_pieces, known_rest), (pieces, rest)) = (known.as_chunks::<PIECE_BYTES>(), payload.as_chunks());
    known_pieces.iter().zip(pieces).all(|(known, piece)| known == piece)
        && match (known_rest.first_chunk::<8>(), <&[u8; 8]>::try_from(rest)) {
            (Some(known), Ok(word)) => known == word,
            _ => rest.is_empty() || known_rest == rest,
        }
}

impl Packer {
    #[inline(always)]
    fn make_room(&mut self, bytes: usize) {
        if self.buffer.len() < self.len + bytes {
            self.buffer.resize(2 * (self.len + bytes), 0);
        }
    }

    #[inline(always)]
    fn put_word(&mut self, entry: usize, time: u32) {
        self.buffer[self.len..self.len + 4].copy_from_slice(&word(entry, time).to_le_bytes());
        self.len += WORD_BYTES;
    }

    #[inline(always)]
    fn put_varint(&mut self, mut number: u64) {
        let (buffer, mut len) = (&mut self.buffer[..], self.len);
        while number >= 0x80 {
            buffer[len] = number as u8 | 0x80;
            (len, number) = (len + 1, number >> 7);
        }
        buffer[len] = number as u8;
        self.len = len + 1;
    }

    /// Returns the time that is left for the record's own word. A record is never earlier than the one before.
    #[inline(always)]
    fn advance_to(&mut self, time: Nanos) -> u32 {
        let elapsed = time.0.saturating_sub(self.time);
        self.time += elapsed;
        if elapsed < FIRST_ESCAPE.into() {
            return elapsed as u32;
        }
        self.put_word(0, SKIP_TIME);
        self.put_varint(elapsed);
        0
    }

    fn fill(&mut self, entry: usize, key: u64) {
        match std::mem::replace(&mut self.keys[entry], key) {
            0 => self.filled.push(entry as u16),
            old => self.take_uses(entry, old),
        }
    }

    fn take_uses(&mut self, entry: usize, key: u64) {
        let uses = std::mem::take(&mut self.uses[entry]);
        if uses > 0 {
            self.counts.add(Tag(key as u32), uses);
        }
    }

    /// Packs what `next` gives, which is at most `most` probes.
    #[inline(always)]
    pub fn probes(&mut self, most: usize, mut next: impl FnMut() -> Option<Probe>) {
        self.make_room((most + 1) * LONGEST_RECORD);
        loop {
            if self.len < self.literals_until {
                match self.literals(&mut next) {
                    Some(probe) => self.unusual_probe(probe),
                    None => return,
                }
                continue;
            }
            // The loop works on copies, which stay in registers.
            let (mut len, mut latest, mut stack_before) = (self.len, self.time, self.stack);
            let (buffer, keys, uses) = (&mut self.buffer[..], &*self.keys, &mut *self.uses);
            let unusual = loop {
                let Some(probe) = next() else { break None };
                let (elapsed, moved) = (probe.time.0.wrapping_sub(latest), probe.stack.wrapping_sub(stack_before));
                let key = moved << 32 | u64::from(probe.tag.0);
                let entry = entry_of(key);
                if keys[entry] != key || elapsed >= FIRST_ESCAPE.into() || moved as i32 as u64 != moved {
                    break Some(probe);
                }
                buffer[len..len + 4].copy_from_slice(&word(entry, elapsed as u32).to_le_bytes());
                uses[entry] += 1;
                (len, latest, stack_before) = (len + WORD_BYTES, probe.time.0, probe.stack);
            };
            (self.len, self.time, self.stack) = (len, latest, stack_before);
            let Some(probe) = unusual else { return };
            self.unusual_probe(probe);
        }
    }

    /// Writes a run of literals, and returns the probe that could not be in it.
    #[inline(always)]
    fn literals(&mut self, next: &mut impl FnMut() -> Option<Probe>) -> Option<Probe> {
        let (buffer, counts, start) = (&mut self.buffer[..], &mut self.counts.by_tag[..], self.len);
        let (mut len, mut count, mut time, mut stack) = (start + WORD_BYTES, 0, self.time, self.stack);
        let unusual = loop {
            let Some(probe) = next() else { break None };
            let (Some(times), Some(bits), true) =
                (counts.get_mut(probe.tag.0 as usize), literal::encode(probe, time, stack), count < ENTRIES - 1)
            else {
                break Some(probe);
            };
            if *times == 0 {
                break Some(probe);
            }
            buffer[len..len + 8].copy_from_slice(&bits.to_le_bytes());
            (*times, len, count, time, stack) =
                (*times + 1, len + literal::BYTES, count + 1, probe.time.0, probe.stack);
        };
        if count > 0 {
            buffer[start..start + WORD_BYTES].copy_from_slice(&word(count, LITERALS).to_le_bytes()[..WORD_BYTES]);
            (self.len, self.time, self.stack) = (len, time, stack);
        }
        unusual
    }

    fn count_eviction(&mut self) {
        let (count, since) = (self.evictions.0 + 1, self.evictions.1);
        self.evictions = if count < EVICTIONS_PER_LOOK { (count, since) } else { (0, self.len) };
        if count == EVICTIONS_PER_LOOK && self.len - since < count * FEWEST_BYTES_PER_EVICTION {
            self.literals_until = self.len + LITERAL_STRETCH_BYTES;
        }
    }

    #[inline(never)]
    fn unusual_probe(&mut self, Probe { time, stack, tag }: Probe) {
        let mut moved = stack.wrapping_sub(std::mem::replace(&mut self.stack, stack));
        if moved as i32 as u64 != moved {
            self.put_word(0, SET_STACK);
            self.put_varint(stack);
            moved = 0;
        }
        let key = moved << 32 | u64::from(tag.0);
        let entry = entry_of(key);
        if self.keys[entry] != key {
            if self.keys[entry] != 0 && self.len >= self.literals_until {
                self.count_eviction();
            }
            self.fill(entry, key);
            self.put_word(entry, DEFINE_PROBE);
            self.put_varint(tag.0.into());
            self.put_varint(zigzag(moved));
        }
        self.counts.add(tag, 1);
        let elapsed = self.advance_to(time);
        self.put_word(entry, elapsed);
    }

    #[inline(always)]
    pub fn message(&mut self, message: &Message<'_>) {
        self.put_message(message.head().tag(), message.time, message.value, message.payload);
    }

    /// The same, and quicker for a message whose payload is nothing or one word, as that is hashed sooner than guessed.
    #[inline(always)]
    pub fn short_message(&mut self, message: &Message<'_>) {
        let Message { time, value, payload, .. } = *message;
        let tag = message.head().tag();
        let entry = match <&[u8; 8]>::try_from(payload) {
            Ok(word) => self.known_entry(tag, word),
            Err(_) if payload.is_empty() => self.known_entry(tag, &[]),
            Err(_) => None,
        };
        match entry {
            Some(entry) if self.len + LONGEST_RECORD <= self.buffer.len() => self.put_use(entry, time, value),
            _ => self.put_message(tag, time, value, payload),
        }
    }

    #[inline(always)]
    fn known_entry(&self, tag: Tag, payload: &[u8]) -> Option<usize> {
        let entry = entry_for(tag, payload);
        self.has_message(entry, tag, payload).then_some(entry)
    }

    /// Packs at most `most` messages, for as long as each is the one that came next last time. `next` is told its tag
    /// and its payload, and gives its time and its value if that message does come.
    #[inline(always)]
    pub fn expected_messages(&mut self, most: usize, mut next: impl FnMut(Tag, &[u8]) -> Option<(Nanos, u64)>) {
        self.make_room((most + 1) * LONGEST_RECORD);
        let mut context = self.context % ENTRIES;
        loop {
            let entry = usize::from(self.successors[context]) % ENTRIES;
            let (tag, MessageEntry { start, len, .. }) = (Tag(self.keys[entry] as u32), self.messages[entry]);
            let payload = self.buffer.get(start as usize..start as usize + len as usize).filter(|_| tag.is_message());
            let Some((time, value)) = payload.and_then(|payload| next(tag, payload)) else { break };
            self.put_use(entry, time, value);
            context = context_after(context, entry);
        }
        self.context = context;
    }

    /// It takes the message's fields one by one, as they then stay in registers.
    #[inline(never)]
    fn put_message(&mut self, tag: Tag, time: Nanos, value: u64, payload: &[u8]) {
        // In a loop the guess is right, which saves hashing the payload.
        let mut entry = usize::from(self.successors[self.context % ENTRIES]) % ENTRIES;
        if !self.has_message(entry, tag, payload) {
            entry = self.find_message(tag, payload) % ENTRIES;
        }
        self.context = context_after(self.context, entry);
        self.make_room(LONGEST_RECORD);
        self.put_use(entry, time, value);
    }

    #[inline(always)]
    fn put_use(&mut self, entry: usize, time: Nanos, value: u64) {
        let elapsed = self.advance_to(time);
        let change = zigzag(value.wrapping_sub(std::mem::replace(&mut self.messages[entry].value, value)));
        if change < 0x80 {
            let bytes = (word(entry, elapsed) | (change as u32) << (8 * WORD_BYTES)).to_le_bytes();
            self.buffer[self.len..self.len + 4].copy_from_slice(&bytes);
            self.len += 4;
        } else {
            self.put_word(entry, elapsed);
            self.put_varint(change);
        }
    }

    #[inline(always)]
    fn has_message(&self, entry: usize, tag: Tag, payload: &[u8]) -> bool {
        let MessageEntry { start, len, .. } = self.messages[entry];
        self.keys[entry] == u64::from(tag.0)
            && len as usize == payload.len()
            && (len == 0 || is_same_payload(&self.buffer[start as usize..][..payload.len()], payload))
    }

    /// Returns the message's entry, which it fills if need be.
    #[inline(never)]
    fn find_message(&mut self, tag: Tag, payload: &[u8]) -> usize {
        let (key, entry) = (u64::from(tag.0), entry_for(tag, payload));
        if !self.has_message(entry, tag, payload) {
            self.make_room(payload.len() + LONGEST_RECORD);
            self.fill(entry, key);
            self.apis |= 1u32.checked_shl(Head::of(tag).api.into()).unwrap_or(0);
            self.put_word(entry, DEFINE_MESSAGE);
            self.put_varint(key);
            self.put_varint(payload.len() as u64);
            self.messages[entry] = MessageEntry { value: 0, start: self.len as u32, len: payload.len() as u32 };
            self.buffer[self.len..][..payload.len()].copy_from_slice(payload);
            self.len += payload.len();
        }
        self.successors[self.context % ENTRIES] = entry as u16;
        entry
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Ends the block. Returns its bytes and its [`crate::Block::apis`], and adds to `counts` how often each tag fired.
    pub fn finish(&mut self, counts: &mut Vec<(Tag, u32)>) -> (Bytes, u32) {
        while let Some(entry) = self.filled.pop() {
            let key = std::mem::take(&mut self.keys[usize::from(entry)]);
            self.take_uses(entry.into(), key);
        }
        self.counts.move_to(counts);
        // The unpacker reads a word as four bytes.
        self.make_room(1);
        self.buffer[self.len] = 0;
        let len = std::mem::take(&mut self.len) + 1;
        (self.time, self.stack, self.evictions, self.literals_until) = (0, 0, (0, 0), 0);
        if self.slab.capacity() < len {
            self.slab_bytes = (2 * self.slab_bytes).min(LARGEST_SLAB).max(len);
            self.slab = BytesMut::with_capacity(self.slab_bytes);
            ask_for_huge_pages(self.slab.spare_capacity_mut());
        }
        self.slab.extend_from_slice(&self.buffer[..len]);
        (self.slab.split().freeze(), std::mem::take(&mut self.apis))
    }
}

fn ask_for_huge_pages(memory: &mut [std::mem::MaybeUninit<u8>]) {
    let skipped = memory.as_ptr().align_offset(HUGE_PAGE);
    if let Some(aligned) = memory.get_mut(skipped..).filter(|aligned| aligned.len() >= HUGE_PAGE) {
        let len = aligned.len() / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range is within memory that we own, and the advice changes no contents.
        let _ = unsafe { rustix::mm::madvise(aligned.as_mut_ptr().cast(), len, rustix::mm::Advice::LinuxHugepage) };
    }
}
