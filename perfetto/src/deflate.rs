//! A zlib stream written directly, for data whose repetitions the writer already knows.
//!
//! A general compressor spends its time looking for matches: zlib's fastest level takes three times as long as the
//! probes that made the data. Slice packets need no search, since each is a known [`Phrase`] and a few bytes. They
//! never exist uncompressed, which makes this faster even than writing them out plain.
//!
//! Now and then a short stream is a *lesson*, whose symbols are counted for the Huffman codes of the streams after
//! it. Between lessons the codes stand still, so the bits of a whole packet can be kept as a [`Shortcut`].

use crate::huffman::{self, Code};
use crate::piece::Piece;

const END_OF_BLOCK: usize = 256;
/// Enough for matches of up to [`LONGEST_MATCH`] bytes.
const SYMBOLS: usize = 285;
const DISTANCE_SYMBOLS: usize = 30;
const WINDOW: u64 = 32768;
const LONGEST_PHRASE: usize = 31;
const LONGEST_MATCH: u32 = 257;
/// Fewer bytes are as cheap to spell.
const SHORTEST_MATCH: u32 = 4;
/// Shortcuts reach this far back.
const NEAR: usize = 512;

/// When a stream is full, by what it inflates to. Perfetto asks for less than 512 KB.
const STREAM_BYTES: usize = 440 << 10;
const LESSON_BYTES: usize = 32 << 10;
const STREAMS_PER_LESSON: u32 = 32;
/// How much a caller may write to a full stream before it finishes it.
pub const OVERRUN_BYTES: usize = 64 << 10;
/// No byte takes more than two in the output.
const CAPACITY: usize = 1 << 20;
const _: () = assert!(2 * (STREAM_BYTES + OVERRUN_BYTES) + 1024 < CAPACITY);

/// Some bits to send. By default there are more than can be, which marks them as not worked out yet.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Bits {
    value: u32,
    len: u32,
}

impl Default for Bits {
    fn default() -> Self {
        Self { value: 0, len: 64 }
    }
}

impl Bits {
    fn new(value: u64, len: u32) -> Self {
        if len <= 32 { Self { value: value as u32, len } } else { Self::default() }
    }
}

/// What some bytes add to the two halves of Adler-32.
#[derive(Clone, Copy, Default)]
struct Checksum {
    sum: u32,
    weighted_sum: u32,
}

impl Checksum {
    /// A product's top 16 bits add up four bytes, each with a weight.
    #[inline(always)]
    fn of(piece: Piece) -> Self {
        let [low, high] = [piece.bits as u64, (piece.bits >> 64) as u64];
        let [a, b, c, d] = [low, low >> 8, high, high >> 8].map(|word| word & 0x00ff_00ff_00ff_00ff);
        let dot = |bytes: u64, weights: u64| (bytes.wrapping_mul(weights) >> 48) as u32;
        let sum = dot(a + b + c + d, 0x0001_0001_0001_0001);
        let within_words = dot(a + c, 0x0008_0006_0004_0002) + dot(b + d, 0x0007_0005_0003_0001);
        let padded = within_words + 8 * dot(a + b, 0x0001_0001_0001_0001);
        Self { sum, weighted_sum: padded - (Piece::LONGEST - piece.len) * sum }
    }

    fn extended(self, bytes: &[u8]) -> Self {
        bytes.iter().fold(self, |Self { sum, weighted_sum }, &byte| {
            let sum = sum + u32::from(byte);
            Self { sum, weighted_sum: weighted_sum + sum }
        })
    }
}

/// Bytes that have been written and can be repeated.
#[derive(Clone, Copy, Default)]
pub struct Phrase {
    position: u64,
    checksum: Checksum,
    len: u8,
}

/// The pieces of a packet that has been written, and that later ones may resemble.
#[derive(Clone, Default)]
pub struct Template(Vec<WrittenPiece>);

impl Template {
    /// Unlike a derived `clone_from`, it keeps the allocation.
    pub fn copy(&mut self, other: &Self) {
        self.0.clone_from(&other.0);
    }
}

#[derive(Clone, Copy, Default)]
struct WrittenPiece {
    piece: Piece,
    position: u64,
    checksum: Checksum,
}

/// Bytes that are to be repeated from earlier ones, once it is known how many they are.
#[derive(Clone, Copy, Default)]
struct Match {
    distance: u32,
    len: u32,
    /// The first of them, in case they stay too few.
    start: u64,
}

/// A phrase and the bytes after it, ready to be written again with any ending.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub struct Shortcut {
    tail: Bits,
    checksum: Checksum,
    /// Where the phrase is in the caller's list, and where its length's row starts in [`Tables::repetitions`].
    phrase: u32,
    row: u32,
    len: u32,
}

/// The state that changes with every byte.
#[derive(Clone, Copy, Default)]
struct Cursor {
    bits: u64,
    bit_count: u32,
    written: usize,
    /// Counts plain bytes, and leaps by a window between streams so that no phrase carries over.
    position: u64,
    /// Adler-32, not yet reduced.
    sum: u64,
    weighted_sum: u64,
}

impl Cursor {
    /// Takes up to 56 bits.
    #[inline(always)]
    fn put(&mut self, bits: u64, len: u32, output: &mut Output) {
        self.bits |= bits << self.bit_count;
        self.bit_count += len;
        output[self.written % CAPACITY..][..8].copy_from_slice(&self.bits.to_le_bytes());
        self.written += self.bit_count as usize / 8;
        self.bits >>= self.bit_count & 56;
        self.bit_count &= 7;
    }

    #[inline(always)]
    fn account_for(&mut self, len: u32, checksum: Checksum) {
        self.position += u64::from(len);
        self.weighted_sum += self.sum * u64::from(len) + u64::from(checksum.weighted_sum);
        self.sum += u64::from(checksum.sum);
    }
}

struct Tables {
    codes: [Code; SYMBOLS],
    distance_codes: [Code; DISTANCE_SYMBOLS],
    counts: [u32; SYMBOLS],
    distance_counts: [u32; DISTANCE_SYMBOLS],
    /// The bits for each length and near distance that has occurred.
    repetitions: [Bits; (LONGEST_PHRASE + 1) * NEAR],
}

type Output = [u8; CAPACITY + 8];

pub struct Deflater {
    cursor: Cursor,
    tables: Box<Tables>,
    output: Box<Output>,
    stream_start: u64,
    streams: u32,
    /// Goes up with each change of the codes, which ends the use of every earlier shortcut.
    pub edition: u32,
}

/// Writes by shortcuts. It is apart from the [`Deflater`] so that its state can live in registers.
pub struct QuickPen<'a> {
    cursor: Cursor,
    tables: &'a Tables,
    output: &'a mut Output,
}

impl QuickPen<'_> {
    /// Writes the shortcut's bytes and `ending`, unless that takes the long way.
    #[inline(always)]
    pub fn write<const N: usize>(&mut self, shortcut: &Shortcut, phrases: &mut [Phrase], ending: [u8; N]) -> bool {
        let Some(phrase) = phrases.get_mut(shortcut.phrase as usize) else { return false };
        let distance = (self.cursor.position - phrase.position) as usize;
        if distance >= NEAR {
            return false;
        }
        let head = self.tables.repetitions[(shortcut.row as usize + distance) % self.tables.repetitions.len()];
        let mut bits = u64::from(head.value) | u64::from(shortcut.tail.value).wrapping_shl(head.len);
        let mut len = head.len + shortcut.tail.len;
        for code in ending.map(|byte| self.tables.codes[usize::from(byte)]) {
            bits |= u64::from(code.bits).wrapping_shl(len);
            len += u32::from(code.len);
        }
        if len > 56 {
            return false;
        }
        phrase.position = self.cursor.position;
        self.cursor.put(bits, len, self.output);
        self.cursor.account_for(shortcut.len + N as u32, shortcut.checksum.extended(&ending));
        true
    }
}

/// Writes and counts any symbols. Its state, too, lives in registers.
struct Pen<'a> {
    cursor: Cursor,
    tables: &'a mut Tables,
    output: &'a mut Output,
    is_lesson: bool,
}

impl Pen<'_> {
    #[inline(always)]
    fn counted_code(&mut self, symbol: usize) -> Code {
        if self.is_lesson {
            self.tables.counts[symbol] += 1;
        }
        self.tables.codes[symbol]
    }

    #[inline(always)]
    fn put_byte(&mut self, byte: u8) {
        let code = self.counted_code(byte.into());
        self.cursor.put(code.bits.into(), code.len.into(), self.output);
    }

    #[inline(always)]
    fn put_bytes(&mut self, mut bits: u128, len: u32) {
        for _ in 0..len {
            self.put_byte(bits as u8);
            bits >>= 8;
        }
    }

    /// Returns the bits that it wrote, and their number.
    #[inline(always)]
    fn put_match(&mut self, match_len: u32, distance: u32) -> (u64, u32) {
        // For each power of two, lengths have four symbols and distances two. Extra bits tell the rest.
        let split = |offset: u32, steps: u32| {
            let extra_len = (offset | steps).ilog2() - steps.ilog2();
            let symbol = (steps * extra_len + (offset >> extra_len)) as usize;
            (symbol, u64::from(offset) & ((1 << extra_len) - 1), extra_len)
        };
        let (length, back) = (split(match_len - 3, 4), split(distance - 1, 2));
        if self.is_lesson {
            self.tables.distance_counts[back.0] += 1;
        }
        let (mut bits, mut len) = (0, 0);
        for (code, (_, extra, extra_len)) in
            [(self.counted_code(257 + length.0), length), (self.tables.distance_codes[back.0], back)]
        {
            bits |= (u64::from(code.bits) | extra << code.len) << len;
            len += u32::from(code.len) + extra_len;
        }
        self.cursor.put(bits, len, self.output);
        (bits, len)
    }

    #[inline(always)]
    fn end_match(&mut self, Match { distance, len, start }: Match) {
        if len < SHORTEST_MATCH { self.put_bytes(start.into(), len) } else { _ = self.put_match(len, distance) }
    }

    /// Adds the first `len` bytes of `piece`.
    #[inline(always)]
    fn lengthen(&mut self, open: &mut Match, distance: u32, piece: Piece, len: u32) {
        if open.distance != distance || open.len + len > LONGEST_MATCH {
            self.end_match(std::mem::replace(open, Match { distance, len: 0, start: 0 }));
        }
        open.start |= (piece.bits as u64) << (8 * open.len.min(SHORTEST_MATCH));
        open.len += len;
    }

    #[inline(always)]
    fn put_resembling(&mut self, pieces: &[Piece], earlier: &mut [WrittenPiece]) {
        let mut open = Match::default();
        for (&piece, earlier) in pieces.iter().zip(earlier) {
            let distance = self.cursor.position - std::mem::replace(&mut earlier.position, self.cursor.position);
            let is_near = distance <= WINDOW;
            if is_near && piece == earlier.piece {
                self.lengthen(&mut open, distance as u32, piece, piece.len);
            } else {
                let difference = piece.bits ^ earlier.piece.bits;
                let (mut first, mut end) = (0, piece.len);
                if is_near {
                    first = (difference.trailing_zeros() / 8).min(piece.len).min(earlier.piece.len);
                    self.lengthen(&mut open, distance as u32, piece, first);
                    if piece.len == earlier.piece.len {
                        end = Piece::LONGEST - difference.leading_zeros() / 8;
                    }
                }
                self.end_match(open);
                self.put_bytes(piece.bits.wrapping_shr(8 * first), end - first);
                let start = piece.bits.unbounded_shr(8 * end) as u64;
                open = Match { distance: distance as u32, len: piece.len - end, start };
                (earlier.piece, earlier.checksum) = (piece, Checksum::of(piece));
            }
            self.cursor.account_for(piece.len, earlier.checksum);
        }
        self.end_match(open);
    }
}

impl Deflater {
    pub fn new() -> Self {
        let mut counts = [1; SYMBOLS];
        // Until the first lesson is over: about half of all symbols are repetitions of short phrases.
        counts[257 + 6..257 + 10].fill(50);
        let (codes, distance_codes) = ([Code::default(); SYMBOLS], [Code::default(); DISTANCE_SYMBOLS]);
        let repetitions = [Bits::default(); (LONGEST_PHRASE + 1) * NEAR];
        let tables =
            Box::new(Tables { codes, distance_codes, counts, distance_counts: [1; DISTANCE_SYMBOLS], repetitions });
        let output = vec![0; size_of::<Output>()].try_into().expect("it has that size");
        let mut deflater = Self { cursor: Cursor::default(), tables, output, stream_start: 0, streams: 0, edition: 0 };
        deflater.learn();
        deflater.start();
        deflater
    }

    fn is_lesson(&self) -> bool {
        self.streams.is_multiple_of(STREAMS_PER_LESSON)
    }

    /// How much the stream inflates to.
    pub fn plain_bytes(&self) -> usize {
        (self.cursor.position - self.stream_start) as usize
    }

    pub fn is_full(&self) -> bool {
        self.plain_bytes() > if self.is_lesson() { LESSON_BYTES } else { STREAM_BYTES }
    }

    fn put(&mut self, bits: u64, len: u32) {
        self.cursor.put(bits, len, &mut self.output);
    }

    #[inline(always)]
    fn with_pen<T>(&mut self, write: impl FnOnce(&mut Pen<'_>) -> T) -> T {
        let is_lesson = self.is_lesson();
        let mut pen = Pen { cursor: self.cursor, tables: &mut self.tables, output: &mut self.output, is_lesson };
        let outcome = write(&mut pen);
        self.cursor = pen.cursor;
        outcome
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.with_pen(|pen| {
            for &byte in bytes {
                pen.put_byte(byte);
                pen.cursor.account_for(1, Checksum::default().extended(&[byte]));
            }
        });
    }

    /// Writes from 3 to [`LONGEST_PHRASE`] bytes and returns them as a phrase.
    pub fn spell(&mut self, bytes: &[u8]) -> Phrase {
        assert!((3..=LONGEST_PHRASE).contains(&bytes.len()));
        let position = self.cursor.position;
        self.bytes(bytes);
        Phrase { position, checksum: Checksum::default().extended(bytes), len: bytes.len() as u8 }
    }

    /// Writes the phrase again, unless it is too far back or was never spelt.
    pub fn repeat(&mut self, phrase: &mut Phrase) -> bool {
        let distance = self.cursor.position - phrase.position;
        if distance > WINDOW {
            return false;
        }
        let (bits, len) = self.with_pen(|pen| pen.put_match(phrase.len.into(), distance as u32));
        if distance < NEAR as u64 {
            self.tables.repetitions[usize::from(phrase.len) * NEAR + distance as usize] = Bits::new(bits, len);
        }
        phrase.position = self.cursor.position;
        self.cursor.account_for(phrase.len.into(), phrase.checksum);
        true
    }

    /// Whether it is too far back to be of use, or was never written.
    #[inline]
    pub fn is_stale(&self, template: &Template) -> bool {
        template.0.first().is_none_or(|first| self.cursor.position - first.position > WINDOW)
    }

    /// Writes any pieces, and makes them the template. Of each, only what differs from the template's is spelt.
    pub fn resembling(&mut self, pieces: &[Piece], Template(earlier): &mut Template) {
        earlier.resize(pieces.len(), WrittenPiece::default());
        self.with_pen(|pen| pen.put_resembling(pieces, earlier));
    }

    /// For the phrase at `index` followed by up to four bytes. It holds until [`Deflater::edition`] changes.
    pub fn shortcut(&self, phrases: &[Phrase], index: usize, tail: &[u8]) -> Shortcut {
        let phrase = phrases[index];
        let codes = tail.iter().map(|&byte| self.tables.codes[usize::from(byte)]);
        let (bits, len) =
            codes.fold((0, 0), |(bits, len), code| (bits | u64::from(code.bits) << len, len + u32::from(code.len)));
        Shortcut {
            tail: Bits::new(bits, len),
            checksum: phrase.checksum.extended(tail),
            phrase: index as u32,
            row: u32::from(phrase.len) * NEAR as u32,
            len: u32::from(phrase.len) + tail.len() as u32,
        }
    }

    /// Runs `write` with a pen, unless this is a lesson, in which every symbol has to be counted.
    #[inline(always)]
    pub fn quickly(&mut self, write: impl FnOnce(&mut QuickPen<'_>)) {
        if !self.is_lesson() {
            let mut pen = QuickPen { cursor: self.cursor, tables: &self.tables, output: &mut self.output };
            write(&mut pen);
            self.cursor = pen.cursor;
        }
    }

    fn learn(&mut self) {
        let tables = &mut *self.tables;
        tables.codes = huffman::codes(&tables.counts);
        tables.distance_codes = huffman::codes(&tables.distance_counts);
        tables.counts.iter_mut().chain(&mut tables.distance_counts).for_each(|count| *count /= 2);
        tables.repetitions.fill(Bits::default());
        self.edition += 1;
    }

    fn start(&mut self) {
        self.stream_start = self.cursor.position + WINDOW + 1;
        self.cursor = Cursor { position: self.stream_start, sum: 1, ..Cursor::default() };
        // The zlib header; the last block, with its own codes; how many codes of each of the three kinds follow.
        let header =
            [(0x0178, 16), (0b101, 3), (SYMBOLS as u64 - 257, 5), (DISTANCE_SYMBOLS as u64 - 1, 5), (19 - 4, 4)];
        // The code for the code lengths: none for the three that repeat, and four bits for each of the sixteen others.
        let length_code = (0..19).map(|place| (if place < 3 { 0 } else { 4 }, 3));
        let codes = self.tables.codes.into_iter().chain(self.tables.distance_codes);
        let lengths = codes.map(|code| (u64::from(code.len.reverse_bits() >> 4), 4));
        header.into_iter().chain(length_code).chain(lengths).for_each(|(bits, len)| self.put(bits, len));
    }

    /// Ends the stream, hands it to `take`, and starts the next.
    pub fn finish<T>(&mut self, take: impl FnOnce(&[u8]) -> T) -> T {
        const MODULUS: u64 = 65521;
        assert!(self.plain_bytes() <= STREAM_BYTES + OVERRUN_BYTES);
        let end = self.with_pen(|pen| pen.counted_code(END_OF_BLOCK));
        self.put(end.bits.into(), end.len.into());
        self.put(0, self.cursor.bit_count.wrapping_neg() % 8);
        let checksum = ((self.cursor.weighted_sum % MODULUS) << 16) as u32 | (self.cursor.sum % MODULUS) as u32;
        self.put(checksum.swap_bytes().into(), 32);
        let taken = take(&self.output[..self.cursor.written]);
        if self.is_lesson() {
            self.learn();
        }
        self.streams = self.streams.wrapping_add(1);
        self.start();
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Read;

    #[test]
    fn zlib_inflates_what_was_written() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut deflater = Deflater::new();
        let texts: Vec<Vec<u8>> = (3..=LONGEST_PHRASE).map(|len| (0..len).map(|_| random.u8(..)).collect()).collect();
        let mut phrases = vec![Phrase::default(); texts.len()];
        let mut by_shortcut = 0;
        let mut varying: Vec<Vec<u8>> =
            (0..60).map(|_| (0..random.usize(1..=16)).map(|_| random.u8(..)).collect()).collect();
        let mut templates = vec![Template::default(); 40];
        for round in 0..3 * STREAMS_PER_LESSON as usize {
            let mut plain = Vec::new();
            // Skewed choices give long codes and far distances, and the next round's data does not fit them.
            let skew = [1, 3, 12][round % 3];
            for _ in 0..random.usize(0..9000) {
                let choice = (random.f64().powi(skew) * texts.len() as f64) as usize;
                let tail: Vec<_> =
                    (0..random.usize(1..=4)).map(|_| (random.f64().powi(skew * skew) * 256.0) as u8).collect();
                let (shortcut, mut is_written) = (deflater.shortcut(&phrases, choice, &tail[..tail.len() - 1]), false);
                deflater.quickly(|pen| is_written = pen.write(&shortcut, &mut phrases, [tail[tail.len() - 1]]));
                if is_written {
                    by_shortcut += 1;
                } else {
                    if !deflater.repeat(&mut phrases[choice]) {
                        phrases[choice] = deflater.spell(&texts[choice]);
                    }
                    deflater.bytes(&tail);
                }
                plain.extend(texts[choice].iter().chain(&tail));
                if random.u8(..) < 8 {
                    let changed = &mut varying[random.usize(..60)];
                    let at = random.usize(..changed.len());
                    changed[at] = random.u8(..) & random.u8(..);
                    if random.bool() {
                        changed.resize(random.usize(1..=16), 0);
                    }
                    let packet = &varying[..60 - random.usize(..3)];
                    let pieces: Vec<_> = packet.iter().map(|bytes| Piece::of(bytes)).collect();
                    deflater.resembling(&pieces, &mut templates[random.usize(..40)]);
                    plain.extend(packet.iter().flatten());
                }
            }
            assert_eq!(deflater.plain_bytes(), plain.len());
            let mut inflated = Vec::new();
            deflater.finish(|stream| flate2::read::ZlibDecoder::new(stream).read_to_end(&mut inflated)).unwrap();
            assert!(inflated == plain, "round {round}");
        }
        assert!(by_shortcut > 100_000, "{by_shortcut}");
    }
}
