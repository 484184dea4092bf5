//! Reads a function's exception table, in the format that GCC and LLVM use for C++, Rust and C's cleanups.

use super::marks::{CATCH, LANDING_PAD, Marks, NAMED};
use gimli::constants::*;
use gimli::{EndianSlice, LittleEndian, Reader};
use omnitrace_elf::Image;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

fn read_encoded(bytes: &mut Bytes<'_>, encoding: DwEhPe) -> Option<u64> {
    #[allow(non_upper_case_globals, reason = "DWARF's own spelling")]
    match encoding.format() {
        DW_EH_PE_uleb128 => bytes.read_uleb128(),
        DW_EH_PE_udata4 => bytes.read_u32().map(u64::from),
        DW_EH_PE_sdata4 => bytes.read_i32().map(|value| value as u64),
        DW_EH_PE_absptr | DW_EH_PE_udata8 | DW_EH_PE_sdata8 => bytes.read_u64(),
        _ => return None,
    }
    .ok()
}

/// Marks the landing pads in the table at `table`, which belongs to the code at `start`. `None` if it is unreadable.
pub fn mark(image: &Image<'_>, table: u64, start: u64, marks: &Marks) -> Option<()> {
    let bytes = &mut Bytes::new(image.bytes_at(table), LittleEndian);
    let base_encoding = DwEhPe(bytes.read_u8().ok()?);
    let base = if base_encoding.is_absent() {
        start
    } else {
        let origin = if base_encoding.application() == DW_EH_PE_pcrel { table + 1 } else { 0 };
        origin.wrapping_add(read_encoded(bytes, base_encoding)?)
    };
    if !DwEhPe(bytes.read_u8().ok()?).is_absent() {
        let _types_offset = bytes.read_uleb128().ok()?;
    }
    let encoding = DwEhPe(bytes.read_u8().ok()?);
    let len = bytes.read_uleb128().ok()?;
    let call_sites = &mut bytes.split(usize::try_from(len).ok()?).ok()?;
    while !call_sites.is_empty() {
        let [_start, _len, pad] = [(); 3].map(|()| read_encoded(call_sites, encoding));
        let has_action = call_sites.read_uleb128().ok()? != 0;
        if pad? != 0 {
            marks.set(base.wrapping_add(pad?), LANDING_PAD | NAMED | if has_action { CATCH } else { 0 });
        }
    }
    Some(())
}
