//! Writes bytes that are mostly those of an earlier passage: by matches where they are the same, and otherwise spelt.

use super::{Checksum, Deflater, Distance, LONGEST_MATCH, SHORTEST_MATCH, SymbolWriter, WINDOW};

/// Bytes of any length that have been written, and that later ones may resemble.
#[derive(Default)]
pub struct Passage {
    pub(super) bytes: Vec<u8>,
    position: u64,
    checksum: Checksum,
}

impl Passage {
    /// So that its checksum fits, and a stream has room for it.
    pub const LONGEST: usize = 4096;

    pub fn copy(&mut self, other: &Self) {
        self.bytes.clone_from(&other.bytes);
        (self.position, self.checksum) = (other.position, other.checksum);
    }

    pub fn is_older_than(&self, other: &Self) -> bool {
        self.position < other.position
    }
}

/// A passage that is being written again, from its start to its end.
pub struct Revision<'a> {
    writer: SymbolWriter<'a>,
    bytes: &'a mut [u8],
    checksum: Checksum,
    distance: Distance,
    /// How many of the bytes have been written.
    done: usize,
}

impl Revision<'_> {
    /// Replaces `count` bytes from `offset` on, which must not lie before the end of an earlier replacement.
    #[inline(always)]
    pub fn replace(&mut self, offset: usize, count: usize, mut next_byte: impl FnMut() -> u8) {
        self.writer.put_repeated(&self.bytes[self.done..offset], self.distance);
        self.done = offset + count;
        let (mut change, mut weighted_change) = (0u32, 0u32);
        for place in &mut self.bytes[offset..self.done] {
            let byte = next_byte();
            change = change.wrapping_add(byte.into()).wrapping_sub(std::mem::replace(place, byte).into());
            weighted_change = weighted_change.wrapping_add(change);
            self.writer.put_byte(byte);
        }
        self.change_checksum(change, weighted_change);
    }

    /// The same for eight bytes, of which the first is the word's lowest.
    #[inline(always)]
    pub fn replace_word(&mut self, offset: usize, word: u64) {
        if self.writer.is_counting {
            let mut bytes = word.to_le_bytes().into_iter();
            return self.replace(offset, 8, || bytes.next().unwrap_or(0));
        }
        self.writer.put_repeated(&self.bytes[self.done..offset], self.distance);
        self.writer.put_word(word);
        self.done = offset + 8;
        let place = self.bytes[offset..].first_chunk_mut().expect("the word is within the passage");
        let [old, new] =
            [u64::from_le_bytes(std::mem::replace(place, word.to_le_bytes())), word].map(Checksum::of_word);
        self.change_checksum(new.sum.wrapping_sub(old.sum), new.weighted_sum.wrapping_sub(old.weighted_sum));
    }

    /// The changes are those to the checksum of the bytes that are done.
    #[inline(always)]
    fn change_checksum(&mut self, change: u32, weighted_change: u32) {
        let (Checksum { sum, weighted_sum }, following) = (&mut self.checksum, (self.bytes.len() - self.done) as u32);
        *sum = sum.wrapping_add(change);
        *weighted_sum = weighted_sum.wrapping_add(weighted_change).wrapping_add(change.wrapping_mul(following));
    }
}

impl Deflater {
    /// Whether it is too far back to be of use, or was never written.
    #[inline]
    pub fn is_stale(&self, passage: &Passage) -> bool {
        self.plain.position - passage.position > WINDOW
    }

    /// Writes at most [`Passage::LONGEST`] bytes, and makes them the passage. Those that the passage had at the same
    /// places are repeated from there.
    pub fn resembling(&mut self, bytes: &[u8], passage: &mut Passage) {
        assert!(bytes.len() <= Passage::LONGEST);
        let (position, checksum) = (self.plain.position, Checksum::default().extended(bytes));
        let earlier = if self.is_stale(passage) { &[][..] } else { &passage.bytes };
        self.with_writer(|writer| {
            let (distance, mut done) = (writer.tables.distance((position - passage.position).clamp(1, WINDOW)), 0);
            for (at, &byte) in bytes.iter().enumerate().filter(|&(at, byte)| earlier.get(at) != Some(byte)) {
                writer.put_repeated(&bytes[done..at], distance);
                writer.put_byte(byte);
                done = at + 1;
            }
            writer.put_repeated(&bytes[done..], distance);
        });
        self.plain.account_for(bytes.len() as u32, checksum);
        bytes.clone_into(&mut passage.bytes);
        (passage.position, passage.checksum) = (position, checksum);
    }

    /// Writes a passage that is not stale again as it is, and then one or two bytes. Says whether it could.
    #[inline(always)]
    pub fn repeat_passage(&mut self, passage: &mut Passage, first: u8, second: Option<u8>) -> bool {
        let plain_len = passage.bytes.len();
        if self.is_counting() || !(SHORTEST_MATCH..=LONGEST_MATCH).contains(&plain_len) {
            return false;
        }
        let distance = self.tables.distance(self.plain.position - passage.position);
        let ((mut bits, mut len), mut checksum) = (self.tables.match_bits(plain_len, distance), passage.checksum);
        for byte in [first].into_iter().chain(second) {
            let code = self.tables.codes[usize::from(byte)];
            (bits, len) = (bits | u64::from(code.bits).wrapping_shl(len), len + u32::from(code.len));
            checksum = checksum.extended(&[byte]);
        }
        if len > 56 {
            return false;
        }
        passage.position = self.plain.position;
        self.cursor.put(bits, len, &mut self.output);
        self.plain.account_for(plain_len as u32 + 1 + u32::from(second.is_some()), checksum);
        true
    }

    /// Writes a passage that is not stale again with the changes that `revise` makes, which it keeps, and then an
    /// `ending` of a few bytes, which it does not. `IS_COUNTING` must be what [`Self::is_counting`] says.
    #[inline(always)]
    pub fn revise<const IS_COUNTING: bool>(
        &mut self,
        passage: &mut Passage,
        revise: impl FnOnce(&mut Revision<'_>),
        ending: impl Iterator<Item = u8>,
    ) {
        let distance = self.tables.distance(self.plain.position - passage.position);
        let (cursor, tables, output) = (self.cursor, &mut *self.tables, &mut *self.output);
        let writer = SymbolWriter { cursor, tables, output, is_counting: IS_COUNTING };
        let mut revision =
            Revision { writer, bytes: &mut passage.bytes, checksum: passage.checksum, distance, done: 0 };
        revise(&mut revision);
        let Revision { mut writer, bytes, mut checksum, done, .. } = revision;
        writer.put_repeated(&bytes[done..], distance);
        (passage.position, passage.checksum) = (self.plain.position, checksum);
        let mut len = bytes.len() as u32;
        for byte in ending {
            writer.put_byte(byte);
            (len, checksum) = (len + 1, checksum.extended(&[byte]));
        }
        self.cursor = writer.cursor;
        self.plain.account_for(len, checksum);
    }
}
