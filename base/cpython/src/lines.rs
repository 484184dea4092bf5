//! Finds an instruction's line in a code object's table.

use crate::layout::LineTable;

/// An instruction that has no line of its own gets that of the one before. `offset` is in bytes.
pub fn line_at(format: LineTable, mut table: impl Iterator<Item = u8>, first_line: u32, offset: u64) -> u32 {
    const NO_LINE: i8 = -128;
    let (mut line, mut reached) = (first_line, 0);
    while reached <= offset
        && let Some(first) = table.next()
    {
        let (bytes, lines) = match format {
            LineTable::Starts if reached + u64::from(first) > offset => break,
            LineTable::Starts => (first, i32::from(table.next().unwrap_or(0) as i8)),
            LineTable::Ranges => {
                (first, table.next().filter(|&it| it as i8 != NO_LINE).map_or(0, |it| (it as i8).into()))
            }
            // Only the first byte of an entry has its top bit set, and the others that matter follow at once.
            LineTable::Locations if first < 0x80 => continue,
            LineTable::Locations => {
                let lines = match first >> 3 & 15 {
                    form @ 10..=12 => i32::from(form) - 10,
                    13 | 14 => signed_varint(&mut table),
                    _ => 0,
                };
                (2 * (first % 8 + 1), lines)
            }
        };
        (reached, line) = (reached + u64::from(bytes), line.wrapping_add_signed(lines));
    }
    // A module's first instruction is on line 0.
    line.max(1)
}

/// It has six bits in each byte, and its sign in the lowest of all.
fn signed_varint(table: &mut impl Iterator<Item = u8>) -> i32 {
    let mut number = 0u32;
    for (shift, byte) in (0..u32::BITS).step_by(6).zip(table) {
        number |= u32::from(byte % 64) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    (number >> 1) as i32 * if number % 2 == 1 { -1 } else { 1 }
}
