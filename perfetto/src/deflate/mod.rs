//! A zlib stream written directly, for data whose repetitions the writer already knows.
//!
//! A general compressor spends its time looking for matches: zlib's fastest level takes three times as long as the
//! probes that made the data. Slice packets need no search, since each is a known [`Phrase`] and a few bytes. They
//! never exist uncompressed, which makes this faster even than writing them out plain.
//!
//! Now and then a stream is kept short and its symbols are counted, to make the Huffman codes of the streams after it.
//! Between those the codes stand still, so the bits of a whole packet can be kept as a [`Shortcut`].
//!
//! A longer packet is a [`Passage`], which is written again as a [`Revision`] in which a few bytes are replaced.

mod huffman;
mod passages;
#[cfg(test)]
mod tests;

use huffman::Code;
pub use passages::{Passage, Revision};

const END_OF_BLOCK: usize = 256;
/// Enough for matches of up to [`LONGEST_MATCH`] bytes.
const SYMBOLS: usize = 285;
const DISTANCE_SYMBOLS: usize = 30;
const WINDOW: u64 = 32768;
const LONGEST_PHRASE: usize = 31;
const LONGEST_MATCH: usize = 257;
/// Fewer bytes are as cheap to spell.
const SHORTEST_MATCH: usize = 3;
/// Shortcuts reach this far back.
const NEAR: usize = 512;

/// When a stream is full, by what it inflates to. Perfetto asks for less than 512 KB.
const STREAM_BYTES: usize = 440 << 10;
const COUNTED_STREAM_BYTES: usize = 32 << 10;
const STREAMS_PER_COUNT: u32 = 32;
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

    #[inline(always)]
    fn after(self, code: Code) -> Self {
        Self { value: u32::from(code.bits) | self.value << code.len, len: u32::from(code.len) + self.len }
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
    fn of_word(word: u64) -> Self {
        let [even, odd] = [word, word >> 8].map(|word| word & 0x00ff_00ff_00ff_00ff);
        let dot = |bytes: u64, weights: u64| (bytes.wrapping_mul(weights) >> 48) as u32;
        let sum = dot(even + odd, 0x0001_0001_0001_0001);
        Self { sum, weighted_sum: dot(even, 0x0008_0006_0004_0002) + dot(odd, 0x0007_0005_0003_0001) }
    }

    #[inline(always)]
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

/// Where the next bits go.
#[derive(Clone, Copy, Default)]
struct BitCursor {
    bits: u64,
    bit_count: u32,
    written: usize,
}

/// What the stream inflates to so far.
#[derive(Clone, Copy, Default)]
struct PlainCursor {
    /// Counts plain bytes, and leaps by a window between streams so that no phrase carries over.
    position: u64,
    /// Adler-32, not yet reduced.
    sum: u64,
    weighted_sum: u64,
}

impl BitCursor {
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
}

impl PlainCursor {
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
    /// The bits for each length of a match.
    lengths: [Bits; LONGEST_MATCH + 1],
    /// The bits for each length and near distance that has occurred.
    repetitions: [Bits; (LONGEST_PHRASE + 1) * NEAR],
}

impl Tables {
    #[inline(always)]
    fn distance(&self, bytes: u64) -> Distance {
        let (symbol, extra) = split((bytes as u32 - 1) % WINDOW as u32, 2);
        Distance { symbol, bits: extra.after(self.distance_codes[symbol]) }
    }

    /// The bits of a match, and their number.
    #[inline(always)]
    fn match_bits(&self, match_len: usize, distance: Distance) -> (u64, u32) {
        let length = self.lengths[match_len];
        (
            u64::from(length.value) | u64::from(distance.bits.value).wrapping_shl(length.len),
            length.len + distance.bits.len,
        )
    }
}

type Output = [u8; CAPACITY + 8];

pub struct Deflater {
    cursor: BitCursor,
    plain: PlainCursor,
    tables: Box<Tables>,
    output: Box<Output>,
    stream_start: u64,
    streams: u32,
    /// Goes up with each change of the codes, which ends the use of every earlier shortcut.
    pub code_version: u32,
}

/// Writes by shortcuts. It is apart from the [`Deflater`] so that its state can live in registers.
pub struct ShortcutWriter<'a> {
    cursor: BitCursor,
    plain: PlainCursor,
    tables: &'a Tables,
    output: &'a mut Output,
}

impl ShortcutWriter<'_> {
    /// Writes the shortcut's bytes and `ending`, unless that takes the long way.
    #[inline(always)]
    pub fn write<const N: usize>(&mut self, shortcut: &Shortcut, phrases: &mut [Phrase], ending: [u8; N]) -> bool {
        let Some(phrase) = phrases.get_mut(shortcut.phrase as usize) else { return false };
        let distance = (self.plain.position - phrase.position) as usize;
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
        phrase.position = self.plain.position;
        self.cursor.put(bits, len, self.output);
        self.plain.account_for(shortcut.len + N as u32, shortcut.checksum.extended(&ending));
        true
    }
}

/// Writes and counts any symbols. Its state, too, lives in registers.
struct SymbolWriter<'a> {
    cursor: BitCursor,
    tables: &'a mut Tables,
    output: &'a mut Output,
    is_counting: bool,
}

impl SymbolWriter<'_> {
    #[inline(always)]
    fn counted_code(&mut self, symbol: usize) -> Code {
        if self.is_counting {
            self.tables.counts[symbol] += 1;
        }
        self.tables.codes[symbol]
    }

    #[inline(always)]
    fn put_byte(&mut self, byte: u8) {
        let code = self.counted_code(byte.into());
        self.cursor.put(code.bits.into(), code.len.into(), self.output);
    }

    /// For bytes that are not being counted, with fewer stores than one by one.
    #[inline(always)]
    fn put_word(&mut self, word: u64) {
        for bytes in word.to_le_bytes().chunks(3) {
            let codes = bytes.iter().map(|&byte| self.tables.codes[usize::from(byte)]);
            let (bits, len) =
                codes.fold((0, 0), |(bits, len), code| (bits | u64::from(code.bits) << len, len + u32::from(code.len)));
            self.cursor.put(bits, len, self.output);
        }
    }

    /// Returns the bits that it wrote, and their number.
    #[inline(always)]
    fn put_match(&mut self, match_len: usize, distance: Distance) -> (u64, u32) {
        if self.is_counting {
            self.tables.counts[length_symbol(match_len).0] += 1;
            self.tables.distance_counts[distance.symbol] += 1;
        }
        let (bits, len) = self.tables.match_bits(match_len, distance);
        self.cursor.put(bits, len, self.output);
        (bits, len)
    }

    /// Writes bytes that equal those at that distance, by matches unless they are too few.
    #[inline(always)]
    fn put_repeated(&mut self, mut bytes: &[u8], distance: Distance) {
        while bytes.len() > LONGEST_MATCH {
            self.put_match(LONGEST_MATCH, distance);
            bytes = &bytes[LONGEST_MATCH..];
        }
        if bytes.len() >= SHORTEST_MATCH {
            self.put_match(bytes.len(), distance);
        } else {
            bytes.iter().for_each(|&byte| self.put_byte(byte));
        }
    }
}

/// How far back a match reaches, as it is sent.
#[derive(Clone, Copy)]
struct Distance {
    symbol: usize,
    bits: Bits,
}

/// A length or a distance as a symbol and extra bits. Each power of two has `steps` symbols.
#[inline(always)]
fn split(offset: u32, steps: u32) -> (usize, Bits) {
    let len = (offset | steps).ilog2() - steps.ilog2();
    ((steps * len + (offset >> len)) as usize, Bits { value: offset & ((1 << len) - 1), len })
}

fn length_symbol(match_len: usize) -> (usize, Bits) {
    let (symbol, extra) = split(match_len as u32 - 3, 4);
    (END_OF_BLOCK + 1 + symbol, extra)
}

impl Deflater {
    pub fn new() -> Self {
        let mut counts = [1; SYMBOLS];
        // Until symbols have been counted, half of them are taken to be repetitions of short phrases.
        counts[257 + 6..257 + 10].fill(50);
        let (codes, distance_codes) = ([Code::default(); SYMBOLS], [Code::default(); DISTANCE_SYMBOLS]);
        let repetitions = [Bits::default(); (LONGEST_PHRASE + 1) * NEAR];
        let (distance_counts, lengths) = ([1; DISTANCE_SYMBOLS], [Bits::default(); LONGEST_MATCH + 1]);
        let tables = Box::new(Tables { codes, distance_codes, counts, distance_counts, lengths, repetitions });
        let output = vec![0; size_of::<Output>()].try_into().expect("it has that size");
        let (cursor, plain) = Default::default();
        let mut deflater = Self { cursor, plain, tables, output, stream_start: 0, streams: 0, code_version: 0 };
        deflater.rebuild_codes();
        deflater.start();
        deflater
    }

    #[inline]
    pub fn is_counting(&self) -> bool {
        self.streams.is_multiple_of(STREAMS_PER_COUNT)
    }

    /// How much the stream inflates to.
    pub fn plain_bytes(&self) -> usize {
        (self.plain.position - self.stream_start) as usize
    }

    pub fn is_full(&self) -> bool {
        self.plain_bytes() > if self.is_counting() { COUNTED_STREAM_BYTES } else { STREAM_BYTES }
    }

    fn put(&mut self, bits: u64, len: u32) {
        self.cursor.put(bits, len, &mut self.output);
    }

    #[inline(always)]
    fn with_writer<T>(&mut self, write: impl FnOnce(&mut SymbolWriter<'_>) -> T) -> T {
        let is_counting = self.is_counting();
        let mut writer =
            SymbolWriter { cursor: self.cursor, tables: &mut self.tables, output: &mut self.output, is_counting };
        let outcome = write(&mut writer);
        self.cursor = writer.cursor;
        outcome
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(Passage::LONGEST) {
            self.with_writer(|writer| chunk.iter().for_each(|&byte| writer.put_byte(byte)));
            self.plain.account_for(chunk.len() as u32, Checksum::default().extended(chunk));
        }
    }

    /// Writes from 3 to [`LONGEST_PHRASE`] bytes and returns them as a phrase.
    pub fn spell(&mut self, bytes: &[u8]) -> Phrase {
        assert!((3..=LONGEST_PHRASE).contains(&bytes.len()));
        let position = self.plain.position;
        self.bytes(bytes);
        Phrase { position, checksum: Checksum::default().extended(bytes), len: bytes.len() as u8 }
    }

    /// Writes the phrase again, unless it is too far back or was never spelt.
    pub fn repeat(&mut self, phrase: &mut Phrase) -> bool {
        let distance = self.plain.position - phrase.position;
        if distance > WINDOW {
            return false;
        }
        let (bits, len) =
            self.with_writer(|writer| writer.put_match(phrase.len.into(), writer.tables.distance(distance)));
        if distance < NEAR as u64 {
            self.tables.repetitions[usize::from(phrase.len) * NEAR + distance as usize] = Bits::new(bits, len);
        }
        phrase.position = self.plain.position;
        self.plain.account_for(phrase.len.into(), phrase.checksum);
        true
    }

    /// For the phrase at `index` followed by up to four bytes. It holds until [`Deflater::code_version`] changes.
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

    /// Runs `write`, unless this stream's symbols are being counted, which shortcuts do not do.
    #[inline(always)]
    pub fn with_shortcuts(&mut self, write: impl FnOnce(&mut ShortcutWriter<'_>)) {
        if !self.is_counting() {
            let mut writer = ShortcutWriter {
                cursor: self.cursor,
                plain: self.plain,
                tables: &self.tables,
                output: &mut self.output,
            };
            write(&mut writer);
            (self.cursor, self.plain) = (writer.cursor, writer.plain);
        }
    }

    fn rebuild_codes(&mut self) {
        let tables = &mut *self.tables;
        tables.codes = huffman::codes(&tables.counts);
        tables.distance_codes = huffman::codes(&tables.distance_counts);
        tables.counts.iter_mut().chain(&mut tables.distance_counts).for_each(|count| *count /= 2);
        for match_len in SHORTEST_MATCH..=LONGEST_MATCH {
            let (symbol, extra) = length_symbol(match_len);
            tables.lengths[match_len] = extra.after(tables.codes[symbol]);
        }
        tables.repetitions.fill(Bits::default());
        self.code_version += 1;
    }

    fn start(&mut self) {
        self.stream_start = self.plain.position + WINDOW + 1;
        self.plain = PlainCursor { position: self.stream_start, sum: 1, weighted_sum: 0 };
        self.cursor = BitCursor::default();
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
        let end = self.with_writer(|writer| writer.counted_code(END_OF_BLOCK));
        self.put(end.bits.into(), end.len.into());
        self.put(0, self.cursor.bit_count.wrapping_neg() % 8);
        let checksum = ((self.plain.weighted_sum % MODULUS) << 16) as u32 | (self.plain.sum % MODULUS) as u32;
        self.put(checksum.swap_bytes().into(), 32);
        let taken = take(&self.output[..self.cursor.written]);
        if self.is_counting() {
            self.rebuild_codes();
        }
        self.streams = self.streams.wrapping_add(1);
        self.start();
        taken
    }
}
