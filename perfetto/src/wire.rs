//! Reads protobuf fields one by one, for the packets of which there are too many to make a message of each.

use prost::encoding::{WireType, decode_varint};

pub const fn key(field: u32, wire_type: WireType) -> u64 {
    (field << 3 | wire_type as u32) as u64
}

#[inline(always)]
pub fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let (number, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => long_varint(bytes)?,
    };
    *bytes = rest;
    Some(number)
}

#[inline(never)]
fn long_varint(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    decode_varint(&mut bytes).ok().map(|number| (number, bytes))
}

#[inline(always)]
pub fn fixed64(bytes: &mut &[u8]) -> Option<u64> {
    let (number, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u64::from_le_bytes(*number))
}

#[inline(always)]
pub fn delimited<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::try_from(varint(bytes)?).ok()?;
    bytes.split_off(..len)
}

/// Passes over the value of the field that has this key.
#[inline(always)]
pub fn skip(key: u64, bytes: &mut &[u8]) -> Option<()> {
    match WireType::try_from(key % 8).ok()? {
        WireType::Varint => varint(bytes).map(drop),
        WireType::SixtyFourBit => fixed64(bytes).map(drop),
        WireType::LengthDelimited => delimited(bytes).map(drop),
        _ => None,
    }
}

/// The length of the next field, if it is the length-delimited `field`.
#[inline(always)]
pub fn field_header(bytes: &mut &[u8], field: u32) -> Option<usize> {
    varint(bytes).filter(|&found| found == key(field, WireType::LengthDelimited))?;
    usize::try_from(varint(bytes)?).ok()
}

/// Splits off that field.
#[inline(always)]
pub fn take_field<'a>(bytes: &mut &'a [u8], field: u32) -> Option<&'a [u8]> {
    let len = field_header(bytes, field)?;
    bytes.split_off(..len)
}
