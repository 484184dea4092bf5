//! Writes to the parts of a loaded file that are read-only, and leaves them as they were.

use crate::loader::LinkMap;
use crate::x86_64::system_calls::is_writable;
use omnitrace_events::plan::PAGE;
use rustix::mm::{self, MprotectFlags};

#[repr(C)]
pub struct Segment {
    pub kind: u32,
    flags: u32,
    offset: usize,
    pub address: usize,
    physical_address: usize,
    file_bytes: usize,
    pub bytes: usize,
    alignment: usize,
}

/// # Safety
/// The pages are mapped with `access`, and nothing else changes that meanwhile.
unsafe fn unprotected(start: usize, end: usize, access: MprotectFlags, write: impl FnOnce()) -> Option<()> {
    let (page, len) = ((start & !(PAGE - 1)) as *mut _, end - (start & !(PAGE - 1)));
    // SAFETY: by the caller's word.
    unsafe {
        mm::mprotect(page, len, access | MprotectFlags::WRITE).ok()?;
        write();
        mm::mprotect(page, len, access).ok()
    }
}

/// # Safety
/// `at` is in a loaded file's code, which no thread is running.
pub unsafe fn write_code<const N: usize>(at: usize, bytes: [u8; N]) -> Option<()> {
    // SAFETY: by the caller's word.
    unsafe { unprotected(at, at + N, MprotectFlags::READ | MprotectFlags::EXEC, || (at as *mut [u8; N]).write(bytes)) }
}

/// Whether the loader has protected such a word yet depends on its version.
///
/// # Safety
/// `at` is in a loaded file's data, and the loader's lock is held.
pub unsafe fn write_data(at: *mut usize, value: usize) -> Option<()> {
    // SAFETY: by the caller's word. Data is either writable or only readable.
    unsafe {
        let write = || at.write_unaligned(value);
        if is_writable(at.addr() & !3) {
            write();
            return Some(());
        }
        unprotected(at.addr(), at.addr() + size_of::<usize>(), MprotectFlags::READ, write)
    }
}

/// Runs `write` while the segment with the library's symbols is writable. `None` if it cannot be made so.
pub fn with_writable_symbols(library: &LinkMap, write: impl FnOnce()) -> Option<()> {
    const PT_LOAD: u32 = 1;
    const ACCESS: [(u32, MprotectFlags); 3] =
        [(1, MprotectFlags::EXEC), (2, MprotectFlags::WRITE), (4, MprotectFlags::READ)];
    let symbols = library.table(super::symbols::DT_SYMTAB)?;
    // A library starts with its header; a program that is not position-independent has no bias to find that by.
    (library.bias != 0).then_some(())?;
    // SAFETY: the loader has read the same headers, and mapped the segment as they say.
    unsafe {
        let header = (library.bias as *const [u8; 64]).read();
        header.starts_with(b"\x7fELF").then_some(())?;
        let (offset, count) = (header[32..40].try_into().ok()?, [header[56], header[57]]);
        let first = (library.bias + usize::from_le_bytes(offset)) as *const Segment;
        let segments = core::slice::from_raw_parts(first, u16::from_le_bytes(count).into());
        let segment = segments.iter().find(|segment| {
            segment.kind == PT_LOAD && symbols.wrapping_sub(library.bias + segment.address) < segment.bytes
        })?;
        let access = ACCESS.iter().filter(|(flag, _)| segment.flags & flag != 0).map(|(_, access)| *access).collect();
        let start = library.bias + segment.address;
        if is_writable(symbols) {
            // `patchelf` moves the symbols in among data, parts of which the loader protects later.
            write();
            return Some(());
        }
        unprotected(start, start + segment.bytes, access, write)
    }
}
