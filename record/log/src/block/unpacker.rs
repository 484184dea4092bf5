//! Reads blocks, which may be damaged.

use super::*;
use omnitrace_events::message::Head;
use prost::encoding::decode_varint;

#[derive(Clone, Copy, Default)]
struct ProbeEntry {
    /// Zero if the entry is vacant or a message's.
    tag: u32,
    moved: i32,
}

#[derive(Clone, Copy)]
struct MessageEntry {
    head: Head,
    value: u64,
    start: u32,
    len: u32,
}

/// It serves one block after the other.
pub struct Unpacker {
    probes: Box<[ProbeEntry; ENTRIES]>,
    messages: Box<[Option<MessageEntry>; ENTRIES]>,
    filled: Vec<u16>,
    /// Of the next word.
    position: usize,
    /// So many come before that word.
    literals: usize,
    time: u64,
    stack: u64,
}

impl Default for Unpacker {
    fn default() -> Self {
        let (probes, messages) = (Box::new([ProbeEntry::default(); _]), Box::new([None; _]));
        Self { probes, messages, filled: Vec::new(), position: 0, literals: 0, time: 0, stack: 0 }
    }
}

/// The entry and the time of the word at `position`.
#[inline(always)]
fn word_at(block: &[u8], position: usize) -> Option<(usize, u32)> {
    let word = u32::from_le_bytes(*block.get(position..)?.first_chunk()?);
    Some((word as usize % ENTRIES, (word >> ENTRY_BITS) % (1 << TIME_BITS)))
}

impl Unpacker {
    /// Comes before the first look at each block.
    pub fn start(&mut self) {
        for entry in self.filled.drain(..).map(usize::from) {
            (self.probes[entry], self.messages[entry]) = Default::default();
        }
        (self.position, self.literals, self.time, self.stack) = (0, 0, 0, 0);
    }

    /// Once [`Self::next`] gives nothing, this tells the block's end from damage.
    pub fn is_at_end(&self, block: &[u8]) -> bool {
        self.position + 1 == block.len() && self.literals == 0
    }

    /// Gives `take` one probe after the other for as long as they need no escape and it says that it has taken them.
    #[inline(always)]
    pub fn probes(&mut self, block: &[u8], mut take: impl FnMut(Probe) -> bool) {
        let (mut position, mut time, mut stack, probes) = (self.position, self.time, self.stack, &*self.probes);
        if self.literals > 0 {
            let mut left = self.literals;
            while left > 0
                && let Some(probe) = literal::decode(block, position, time, stack)
                && take(probe)
            {
                (position, time, stack, left) = (position + literal::BYTES, probe.time.0, probe.stack, left - 1);
            }
            (self.position, self.literals, self.time, self.stack) = (position, left, time, stack);
            return;
        }
        while let Some((entry, elapsed)) = word_at(block, position) {
            let ProbeEntry { tag, moved } = probes[entry];
            let (next_time, next_stack) = (time + u64::from(elapsed), stack.wrapping_add_signed(moved.into()));
            if elapsed >= FIRST_ESCAPE
                || tag == 0
                || !take(Probe { time: Nanos(next_time), stack: next_stack, tag: Tag(tag) })
            {
                break;
            }
            (position, time, stack) = (position + WORD_BYTES, next_time, next_stack);
        }
        (self.position, self.time, self.stack) = (position, time, stack);
    }

    #[inline(always)]
    fn varint(&mut self, block: &[u8]) -> Option<u64> {
        let mut rest = block.get(self.position..)?;
        if let Some(&small @ ..0x80) = rest.first() {
            self.position += 1;
            return Some(small.into());
        }
        let number = decode_varint(&mut rest).ok()?;
        self.position = block.len() - rest.len();
        Some(number)
    }

    #[inline(always)]
    pub fn next<'a>(&mut self, block: &'a [u8]) -> Option<Item<'a>> {
        loop {
            if self.literals > 0 {
                let probe = literal::decode(block, self.position, self.time, self.stack)?;
                (self.position, self.literals) = (self.position + literal::BYTES, self.literals - 1);
                (self.time, self.stack) = (probe.time.0, probe.stack);
                return Some(Item::Probe(probe));
            }
            let (entry, elapsed) = word_at(block, self.position)?;
            self.position += WORD_BYTES;
            let item = match elapsed {
                FIRST_ESCAPE.. => match self.escape(block, entry, elapsed) {
                    Some(()) => continue,
                    None => None,
                },
                _ => self.record(block, entry, elapsed),
            };
            if item.is_none() {
                self.position = block.len();
            }
            return item;
        }
    }

    #[inline(always)]
    fn record<'a>(&mut self, block: &'a [u8], entry: usize, elapsed: u32) -> Option<Item<'a>> {
        self.time += u64::from(elapsed);
        let (time, ProbeEntry { tag, moved }) = (Nanos(self.time), self.probes[entry]);
        if tag != 0 {
            self.stack = self.stack.wrapping_add_signed(moved.into());
            return Some(Item::Probe(Probe { time, stack: self.stack, tag: Tag(tag) }));
        }
        let change = unzigzag(self.varint(block)?);
        let MessageEntry { head, value, start, len } = self.messages[entry].as_mut()?;
        *value = value.wrapping_add(change);
        Some(Item::Message(Message::new(*head, time, *value, block.get(*start as usize..)?.get(..*len as usize)?)))
    }

    fn escape(&mut self, block: &[u8], entry: usize, escape: u32) -> Option<()> {
        if escape == LITERALS {
            self.literals = entry;
            return Some(());
        }
        let number = self.varint(block)?;
        match escape {
            // No clock gets that far, and the sums of times that follow must not overflow.
            SKIP_TIME => self.time = self.time.checked_add(number).filter(|&time| time < 1 << 62)?,
            SET_STACK => self.stack = number,
            _ => {
                if self.probes[entry].tag == 0 && self.messages[entry].is_none() {
                    self.filled.push(entry as u16);
                }
                let (tag, second) = (u32::try_from(number).ok()?, self.varint(block)?);
                (self.probes[entry], self.messages[entry]) = match escape {
                    DEFINE_PROBE => (ProbeEntry { tag, moved: unzigzag(second) as i32 }, None),
                    _ => {
                        let (start, len) = (self.position.try_into().ok()?, u32::try_from(second).ok()?);
                        self.position += len as usize;
                        (ProbeEntry::default(), Some(MessageEntry { head: Head::of(Tag(tag)), value: 0, start, len }))
                    }
                };
            }
        }
        Some(())
    }
}
