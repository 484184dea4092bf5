//! Lets the program's own unwinder pass through trampolines: for a backtrace or an exception from a signal handler,
//! and for asynchronous cancellation.
//!
//! libgcc asks `_Unwind_Find_FDE` for each frame's rules. For a trampoline we make up rules that say "a signal frame,
//! which interrupted the original instruction". From there the file's own rules and handlers apply.

use crate::chained::FIND_FDE;
use crate::modules;
use crate::x86_64::probe::thread_state;
use omnitrace_events::LoadedAddress;

type Lookup = unsafe extern "C" fn(usize, *mut [usize; 3]) -> *const u8;

/// A common information entry and the frame description that follows it.
pub type Record = [u8; 64];
const DESCRIPTION_AT: usize = 16;

fn record(address: usize, origin: Option<LoadedAddress>, stack_shift: i64) -> Record {
    const RSP: u8 = 7;
    const RIP: u8 = 16;
    let [a, b, c, d, e, f, g, h] = origin.unwrap_or_default().0.to_le_bytes();
    let (augmentation, frame_offset, rules): (&[u8], _, &[u8]) = match origin {
        // DW_CFA_val_offset_sf with -4, and DW_CFA_val_expression with DW_OP_const8u. libgcc tells frames apart by
        // their frame address, so ours is one that no real frame has: 4 above the stack pointer.
        Some(_) => (b"S\0\x01\x01\x10", 4, &[0x15, RSP, 0x7c, 0x16, RIP, 9, 0x0e, a, b, c, d, e, f, g, h]),
        // An ordinary frame: DW_CFA_offset_extended_sf with -8.
        None => (b"\0\x01\x01\x10\0", 8, &[0x11, RIP, 0x78]),
    };
    let frame_offset = stack_shift + frame_offset;
    let fields: [&[u8]; 7] = [
        // The common entry: length, id and version; augmentation, both alignment factors and the return register.
        &[12, 0, 0, 0, 0, 0, 0, 0, 1],
        augmentation,
        // Padding. Then the description: its length, and the distance back to the common entry.
        &[0, 0, 44, 0, 0, 0, 20, 0, 0, 0],
        &address.to_le_bytes(),
        &1u64.to_le_bytes(),
        // DW_CFA_def_cfa_sf
        &[0x12, RSP, frame_offset as u8 | 0x80, (frame_offset >> 7) as u8 & 0x7f],
        rules,
    ];
    // The rest is DW_CFA_nop.
    let mut record = [0; 64];
    record.iter_mut().zip(fields.into_iter().flatten()).for_each(|(to, from)| *to = *from);
    record
}

/// # Safety
/// `bases` points to libgcc's `struct dwarf_eh_bases`.
#[unsafe(no_mangle)]
unsafe extern "C" fn _Unwind_Find_FDE(address: usize, bases: *mut [usize; 3]) -> *const u8 {
    if let Some((origin, stack_shift)) =
        modules::with_trampoline_at(address as u64).and_then(|probes| probes.origin(LoadedAddress(address as u64)))
    {
        let place = &thread_state().unwind_record;
        place.set(record(address, origin, stack_shift));
        // SAFETY: by the caller's word.
        unsafe { bases.write([0, 0, address]) };
        return place.as_ptr().cast::<u8>().wrapping_add(DESCRIPTION_AT);
    }
    // SAFETY: the address is null or another definition of this very function.
    unsafe {
        let real = core::mem::transmute::<usize, Option<Lookup>>(FIND_FDE.address());
        real.map_or(core::ptr::null(), |real| real(address, bases))
    }
}
