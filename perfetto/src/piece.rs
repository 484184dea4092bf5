//! A few bytes of a packet, held in registers.
//!
//! Slices with arguments are put together from these, a field at a time, and not by `prost`: through a message and a
//! buffer, an MPI call took ten times as long to write as to record.

/// Up to [`Piece::LONGEST`] bytes, the first in the lowest bits. The bits above them are zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Piece {
    pub bits: u128,
    pub len: u32,
}

impl Piece {
    pub const LONGEST: u32 = u128::BITS / 8;

    pub const fn of(bytes: &[u8]) -> Self {
        let mut padded = [0; Self::LONGEST as usize];
        padded.split_at_mut(bytes.len()).0.copy_from_slice(bytes);
        Self { bits: u128::from_le_bytes(padded), len: bytes.len() as u32 }
    }

    #[inline(always)]
    pub const fn byte(byte: u8) -> Self {
        Self { bits: byte as u128, len: 1 }
    }

    #[inline(always)]
    pub const fn fixed64(number: u64) -> Self {
        Self { bits: number as u128, len: 8 }
    }

    #[inline(always)]
    pub const fn varint(number: u64) -> Self {
        match number {
            ..0x80 => Self::byte(number as u8),
            0x80..0x4000 => Self { bits: (number & 0x7f | 0x80 | number >> 7 << 8) as u128, len: 2 },
            _ => Self::long_varint(number),
        }
    }

    #[inline]
    const fn long_varint(number: u64) -> Self {
        // Spreads the low 56 bits out to seven in a byte, by halves.
        let low = number & 0x0fff_ffff | (number & 0x00ff_ffff_f000_0000) << 4;
        let low = low & 0x0000_3fff_0000_3fff | (low & 0x0fff_c000_0fff_c000) << 2;
        let low = low & 0x007f_007f_007f_007f | (low & 0x3f80_3f80_3f80_3f80) << 1;
        let high = number >> 56 & 0x7f | number >> 63 << 8;
        let len = number.ilog2() / 7 + 1;
        let continuations = u128::from_le_bytes([0x80; 16]) >> (8 * (Self::LONGEST + 1 - len));
        Self { bits: low as u128 | (high as u128) << 64 | continuations, len }
    }

    /// Both must fit.
    #[inline(always)]
    pub const fn then(self, next: Self) -> Self {
        debug_assert!(self.len + next.len <= Self::LONGEST);
        Self { bits: self.bits | next.bits.wrapping_shl(8 * self.len), len: self.len + next.len }
    }

    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.extend(&self.bits.to_le_bytes()[..self.len as usize]);
    }
}

#[test]
fn varints_are_those_of_prost() {
    let mut random = fastrand::Rng::with_seed(1);
    for number in (0..64).flat_map(|shift| [1 << shift, u64::MAX >> shift, random.u64(..) >> shift]) {
        let mut expected = Vec::new();
        prost::encoding::encode_varint(number, &mut expected);
        assert!(Piece::varint(number) == Piece::of(&expected), "{number}");
    }
}
