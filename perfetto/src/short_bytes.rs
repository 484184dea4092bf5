//! A few bytes of a packet in one integer, so that they can be put together in constants and compared at once.

/// Up to [`ShortBytes::LONGEST`] bytes, the first in the lowest bits. The bits above them are zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ShortBytes {
    pub bits: u128,
    pub len: u32,
}

impl ShortBytes {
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
}

#[test]
fn varints_are_those_of_prost() {
    let mut random = fastrand::Rng::with_seed(1);
    for number in (0..64).flat_map(|shift| [1 << shift, u64::MAX >> shift, random.u64(..) >> shift]) {
        let mut expected = Vec::new();
        prost::encoding::encode_varint(number, &mut expected);
        assert!(ShortBytes::varint(number) == ShortBytes::of(&expected), "{number}");
    }
}
