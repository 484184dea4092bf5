//! A zlib stream written directly, for data whose repetitions the writer already knows.
//!
//! A general compressor spends its time looking for matches: zlib's fastest level takes three times as long as the
//! probes that made the data. Slice packets need no search, since each is a known [`Phrase`] and a few bytes. They
//! never exist uncompressed, which makes this faster even than writing them out plain. The Huffman codes come from
//! the counts of earlier streams, so one pass is enough.

use crate::huffman::{self, Code};

const END_OF_BLOCK: usize = 256;
/// Enough for phrases of up to [`LONGEST_PHRASE`] bytes.
const SYMBOLS: usize = 273;
const DISTANCE_SYMBOLS: usize = 30;
const WINDOW: u64 = 32768;
pub const LONGEST_PHRASE: usize = 34;

/// The room for one stream's output. Callers finish a stream well before, by [`Deflater::plain_bytes`].
pub const CAPACITY: usize = 1 << 20;

/// Bytes that have been written and can be repeated.
#[derive(Clone, Copy, Default)]
pub struct Phrase {
    position: u64,
    /// What the bytes add to the two halves of the checksum.
    sum: u32,
    weighted_sum: u32,
    symbol: u16,
    len: u8,
    extra: u8,
    extra_len: u8,
}

/// The state that changes with every byte, apart so that it can live in registers.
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

struct Tables {
    codes: [Code; SYMBOLS],
    distance_codes: [Code; DISTANCE_SYMBOLS],
    counts: [u32; SYMBOLS],
    distance_counts: [u32; DISTANCE_SYMBOLS],
    output: [u8; CAPACITY + 8],
}

pub struct Deflater {
    cursor: Cursor,
    tables: Box<Tables>,
    stream_start: u64,
}

/// Writes to a [`Deflater`] until dropped.
pub struct Pen<'a> {
    cursor: Cursor,
    home: &'a mut Cursor,
    tables: &'a mut Tables,
}

impl Drop for Pen<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.home = self.cursor;
    }
}

impl Pen<'_> {
    #[inline(always)]
    fn put(&mut self, bits: u64, len: u32) {
        self.cursor.bits |= bits << self.cursor.bit_count;
        self.cursor.bit_count += len;
    }

    /// Leaves at most 7 bits pending, so that 56 more fit.
    #[inline(always)]
    pub fn settle(&mut self) {
        let cursor = &mut self.cursor;
        self.tables.output[cursor.written..cursor.written + 8].copy_from_slice(&cursor.bits.to_le_bytes());
        cursor.written += cursor.bit_count as usize / 8;
        cursor.bits >>= cursor.bit_count & 56;
        cursor.bit_count &= 7;
    }

    #[inline(always)]
    fn symbol(&mut self, symbol: usize) {
        let code = self.tables.codes[symbol];
        self.tables.counts[symbol] += 1;
        self.put(code.bits.into(), code.len.into());
    }

    /// Three of these may follow each other before [`Pen::settle`].
    #[inline(always)]
    pub fn byte(&mut self, byte: u8) {
        self.symbol(byte.into());
        self.cursor.position += 1;
        self.cursor.sum += u64::from(byte);
        self.cursor.weighted_sum += self.cursor.sum;
    }

    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.byte(byte);
            self.settle();
        }
    }

    /// Writes from 3 to [`LONGEST_PHRASE`] bytes and returns them as a phrase.
    #[inline(always)]
    pub fn spell(&mut self, bytes: &[u8]) -> Phrase {
        let phrase = Phrase::new(bytes, self.cursor.position);
        self.bytes(bytes);
        phrase
    }

    /// Writes the phrase again, unless it is too far back or was never spelt.
    #[inline(always)]
    pub fn repeat(&mut self, phrase: &mut Phrase) -> bool {
        let distance = self.cursor.position - phrase.position;
        if distance > WINDOW {
            return false;
        }
        self.symbol(phrase.symbol.into());
        self.put(phrase.extra.into(), phrase.extra_len.into());
        // Distances come in pairs of symbols for each power of two. A phrase's own length keeps this above 1.
        let offset = distance as u32 - 1;
        let extra_len = (offset | 2).ilog2() - 1;
        let symbol = (2 * extra_len + (offset >> extra_len)) as usize;
        let code = self.tables.distance_codes[symbol];
        self.tables.distance_counts[symbol] += 1;
        let extra = u64::from(offset & ((1 << extra_len) - 1));
        self.put(u64::from(code.bits) | extra << code.len, u32::from(code.len) + extra_len);
        self.settle();

        let cursor = &mut self.cursor;
        phrase.position = cursor.position;
        cursor.position += u64::from(phrase.len);
        cursor.weighted_sum += cursor.sum * u64::from(phrase.len) + u64::from(phrase.weighted_sum);
        cursor.sum += u64::from(phrase.sum);
        true
    }
}

impl Phrase {
    fn new(bytes: &[u8], position: u64) -> Self {
        assert!((3..=LONGEST_PHRASE).contains(&bytes.len()));
        let (sum, weighted_sum) = bytes
            .iter()
            .fold((0, 0), |(sum, weighted), &byte| (sum + u32::from(byte), weighted + sum + u32::from(byte)));
        // Lengths come in fours of symbols for each power of two.
        let offset = bytes.len() as u8 - 3;
        let extra_len = (offset | 4).ilog2() as u8 - 2;
        let symbol = 257 + u16::from(4 * extra_len + (offset >> extra_len));
        Self {
            position,
            sum,
            weighted_sum,
            symbol,
            len: bytes.len() as u8,
            extra: offset & ((1 << extra_len) - 1),
            extra_len,
        }
    }
}

impl Deflater {
    pub fn new() -> Self {
        let mut tables = Box::new(Tables {
            codes: [Code::default(); SYMBOLS],
            distance_codes: [Code::default(); DISTANCE_SYMBOLS],
            counts: [4; SYMBOLS],
            distance_counts: [4; DISTANCE_SYMBOLS],
            output: [0; CAPACITY + 8],
        });
        // Until there are counts: about half of all symbols are repetitions of short phrases.
        tables.counts[257 + 6..257 + 10].fill(200);
        let mut deflater = Self { cursor: Cursor::default(), tables, stream_start: 0 };
        deflater.start();
        deflater
    }

    #[inline(always)]
    pub fn pen(&mut self) -> Pen<'_> {
        Pen { cursor: self.cursor, home: &mut self.cursor, tables: &mut self.tables }
    }

    /// How much the stream inflates to. No byte takes more than two in the output.
    pub fn plain_bytes(&self) -> usize {
        (self.cursor.position - self.stream_start) as usize
    }

    fn start(&mut self) {
        let tables = &mut *self.tables;
        tables.codes = huffman::codes(&tables.counts);
        tables.distance_codes = huffman::codes(&tables.distance_counts);
        tables.counts.iter_mut().chain(&mut tables.distance_counts).for_each(|count| *count /= 2);
        let lengths: Vec<_> = tables.codes.iter().chain(&tables.distance_codes).map(|code| code.len).collect();
        self.stream_start = self.cursor.position + WINDOW + 1;
        self.cursor = Cursor { position: self.stream_start, sum: 1, ..Cursor::default() };

        let mut pen = self.pen();
        // The zlib header; the last block, with its own codes; how many codes of each of the three kinds follow.
        let header =
            [(0x0178, 16), (0b101, 3), (SYMBOLS as u64 - 257, 5), (DISTANCE_SYMBOLS as u64 - 1, 5), (19 - 4, 4)];
        // The code for the code lengths: none for the three that repeat, and four bits for each of the sixteen others.
        let length_code = (0..19).map(|place| (if place < 3 { 0 } else { 4 }, 3));
        let lengths = lengths.into_iter().map(|len| (u64::from(len.reverse_bits() >> 4), 4));
        for (bits, len) in header.into_iter().chain(length_code).chain(lengths) {
            pen.put(bits, len);
            pen.settle();
        }
    }

    /// Ends the stream, hands it to `take`, and starts the next.
    pub fn finish<T>(&mut self, take: impl FnOnce(&[u8]) -> T) -> T {
        const MODULUS: u64 = 65521;
        let mut pen = self.pen();
        pen.symbol(END_OF_BLOCK);
        pen.put(0, pen.cursor.bit_count.wrapping_neg() % 8);
        pen.settle();
        let checksum = ((pen.cursor.weighted_sum % MODULUS) << 16) as u32 | (pen.cursor.sum % MODULUS) as u32;
        pen.put(checksum.swap_bytes().into(), 32);
        pen.settle();
        drop(pen);
        let taken = take(&self.tables.output[..self.cursor.written]);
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
        for round in 0..60 {
            let mut plain = Vec::new();
            let mut pen = deflater.pen();
            // Skewed choices give long codes and far distances, and the next round's data does not fit them.
            let skew = [1, 3, 12][round % 3];
            for _ in 0..random.usize(0..9000) {
                let choice = (random.f64().powi(skew) * texts.len() as f64) as usize;
                if !pen.repeat(&mut phrases[choice]) {
                    phrases[choice] = pen.spell(&texts[choice]);
                }
                let tail: Vec<_> =
                    (0..random.usize(0..=3)).map(|_| (random.f64().powi(skew * skew) * 256.0) as u8).collect();
                tail.iter().for_each(|&byte| pen.byte(byte));
                pen.settle();
                plain.extend(texts[choice].iter().chain(&tail));
            }
            drop(pen);
            assert_eq!(deflater.plain_bytes(), plain.len());
            let mut inflated = Vec::new();
            deflater.finish(|stream| flate2::read::ZlibDecoder::new(stream).read_to_end(&mut inflated)).unwrap();
            assert!(inflated == plain, "round {round}");
        }
    }
}
