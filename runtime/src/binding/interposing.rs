//! Puts a hook around a library's functions, whoever calls them and however they were looked up.
//!
//! The library's own table of symbols is made to name a thunk of ours, which settles lazy binding, `dlsym` and every
//! file that is relocated later. What has been bound already is found among the new files' relocations.
//!
//! It suits functions whose arguments are at most [`MOST_ARGUMENTS`] integers and pointers, with one such result.

use super::protection::{with_writable_symbols, write_data};
use super::symbols::{definitions, references};
use crate::loader::LinkMap;
use crate::x86_64::thunks;
use core::cell::Cell;
use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

pub const CAPACITY: usize = 2048;
pub const MOST_ARGUMENTS: usize = 16;
const IN_REGISTERS: usize = 6;

/// It is called in place of the function, and returns its result. Exceptions and cancellation pass through it, so it
/// must hold nothing that has to be dropped.
///
/// The calls that they come out of are declared `extern "C"`. In a build that aborts on panic, as the runtime's must,
/// `"C-unwind"` would have the compiler catch them and abort. With `"C"` it adds no handler, and the unwinder passes our
/// frames by their tables alone, which build.rs asks for.
pub type Around = fn(&Call) -> usize;

/// All but `is_fresh` are written before the thunk can be reached, and stay.
struct Interposed {
    real: AtomicUsize,
    around: AtomicUsize,
    row: AtomicUsize,
    /// Its library has just been mapped.
    is_fresh: AtomicBool,
}

// SAFETY: all zeroes is valid for atomics.
static INTERPOSED: [Interposed; CAPACITY] = unsafe { core::mem::zeroed() };
static USED: AtomicUsize = AtomicUsize::new(0);

/// What a thunk leaves on the stack.
#[repr(C)]
pub struct Frame {
    registers: [usize; IN_REGISTERS],
    frame_pointer: usize,
    return_address: usize,
}

/// A call of an interposed function.
pub struct Call {
    frame: *const Frame,
    real: usize,
    /// The number that was given with the function's name.
    pub row: u16,
    /// Where the thunk is to jump with the call's arguments once the hook has returned, or zero.
    continuation: Cell<usize>,
}

/// What a thunk gets back, in two registers.
#[repr(C)]
pub struct Outcome {
    result: usize,
    continuation: usize,
}

impl Call {
    /// For a hook to return, if the function is to run next as if it had been called directly. No frame of ours is then
    /// on the stack, so it may have any number of arguments and return twice.
    pub fn continue_in_function(&self) -> usize {
        self.continuation.set(self.real);
        0
    }

    /// The upper half of an `int` means nothing.
    ///
    /// # Safety
    /// The function has more than `index` arguments.
    #[inline(always)]
    pub unsafe fn argument(&self, index: usize) -> usize {
        let words = self.frame.cast::<usize>();
        // SAFETY: those that are not in registers follow the return address.
        unsafe { *words.add(if index < IN_REGISTERS { index } else { index + 2 }) }
    }

    /// # Safety
    /// The function has more than `index` arguments. Those on the stack are the callee's to change.
    #[inline(always)]
    pub unsafe fn replace_argument(&self, index: usize, value: usize) {
        let words = self.frame.cast::<usize>().cast_mut();
        // SAFETY: as in `argument`.
        unsafe { *words.add(if index < IN_REGISTERS { index } else { index + 2 }) = value };
    }

    /// The first six arguments, or whatever their registers hold.
    #[inline(always)]
    pub fn arguments(&self) -> [usize; IN_REGISTERS] {
        // SAFETY: the frame lasts as long as the call.
        unsafe { (*self.frame).registers }
    }

    /// The function's address, for one with arguments that cannot be forwarded as words.
    pub fn real(&self) -> usize {
        self.real
    }

    /// Where on the stack the call's return address is.
    #[inline(always)]
    pub fn return_address_place(&self) -> *const usize {
        self.frame.wrapping_byte_add(core::mem::offset_of!(Frame, return_address)).cast()
    }

    #[inline(always)]
    pub fn return_address(&self) -> usize {
        // SAFETY: the frame lasts as long as the call.
        unsafe { (*self.frame).return_address }
    }

    /// Calls the real function with the first `N` arguments.
    ///
    /// # Safety
    /// They are right for it. Those of this call are.
    #[inline(always)]
    pub unsafe fn forward_with<const N: usize>(&self, arguments: [usize; N]) -> usize {
        type Word = usize;
        type Short = unsafe extern "C" fn(Word, Word, Word, Word, Word, Word) -> Word;
        #[rustfmt::skip]
        type Long = unsafe extern "C" fn(
            Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
        ) -> Word;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] =
            core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        // SAFETY: by the caller's word. A function ignores further arguments, which its caller clears away.
        unsafe {
            if N <= IN_REGISTERS {
                core::mem::transmute::<usize, Short>(self.real)(a, b, c, d, e, f)
            } else {
                core::mem::transmute::<usize, Long>(self.real)(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
            }
        }
    }

    /// Makes the call as the program meant it.
    ///
    /// # Safety
    /// The function has `count` arguments, or at most six if `count` is no more than that.
    #[inline(always)]
    pub unsafe fn forward(&self, count: usize) -> usize {
        // SAFETY: by the caller's word.
        unsafe {
            if count <= IN_REGISTERS {
                self.forward_with(self.arguments())
            } else {
                self.forward_with::<MOST_ARGUMENTS>(core::array::from_fn(|at| {
                    if at < count { self.argument(at) } else { 0 }
                }))
            }
        }
    }
}

/// Where the thunks lead.
pub extern "C" fn enter(frame: *const Frame, thunk: usize) -> Outcome {
    let Interposed { real, around, row, .. } = &INTERPOSED[thunk % CAPACITY];
    // SAFETY: only such functions are stored there.
    let around = unsafe { core::mem::transmute::<usize, Around>(around.load(Relaxed)) };
    let call = Call { frame, real: real.load(Relaxed), row: row.load(Relaxed) as u16, continuation: Cell::new(0) };
    Outcome { result: around(&call), continuation: call.continuation.get() }
}

/// Aliases share a thunk, and so does a library that is loaded again in the same place. A function keeps its first hook.
fn thunk_for(real: usize, around: Around, row: u16) -> Option<usize> {
    if (thunks::address(0)..thunks::address(CAPACITY)).contains(&real) {
        return Some(real);
    }
    let used = USED.load(Relaxed);
    let index = INTERPOSED[..used].iter().position(|known| known.real.load(Relaxed) == real).unwrap_or(used);
    let entry = INTERPOSED.get(index)?;
    entry.real.store(real, Relaxed);
    entry.around.store(around as usize, Relaxed);
    entry.row.store(row.into(), Relaxed);
    entry.is_fresh.store(true, Relaxed);
    USED.store(used.max(index + 1), Relaxed);
    Some(thunks::address(index))
}

/// For a library that has just been mapped. Each function comes with its hook and its [`Call::row`]; those that the
/// library does not define are passed over. `None` if not all of the others could be interposed.
pub fn interpose<'a>(library: &LinkMap, functions: impl IntoIterator<Item = (&'a CStr, Around, u16)>) -> Option<()> {
    let mut is_complete = true;
    with_writable_symbols(library, || {
        for (name, around, row) in functions {
            // SAFETY: the symbols are writable now, and the loader is not looking at them.
            for symbol in definitions(library, name).map(|symbol| unsafe { &mut *symbol }) {
                let thunk = symbol
                    .is_plain_function()
                    .then(|| thunk_for(library.bias.wrapping_add(symbol.value), around, row))
                    .flatten();
                symbol.value = thunk.map_or(symbol.value, |thunk| thunk.wrapping_sub(library.bias));
                is_complete &= thunk.is_some();
            }
        }
    })?;
    is_complete.then_some(())
}

/// Makes the loader pass over the library's definitions of `names` from now on.
pub fn hide(library: &LinkMap, names: &[&CStr]) -> Option<()> {
    let symbols = names.iter().flat_map(|name| definitions(library, name));
    // SAFETY: the symbols are writable now, and a lookup is right with either value.
    with_writable_symbols(library, || symbols.for_each(|symbol| unsafe { (*symbol).value = 0 }))
}

/// Follows every [`interpose`] of one change to the loader's lists. Only `new_files` can refer to a new library.
pub fn redirect_bound_references(new_files: impl Iterator<Item = &'static LinkMap>) {
    let interposed = &INTERPOSED[..USED.load(Relaxed)];
    let bit = |address: usize| ((address >> 4) % 128, 1u64 << ((address >> 11) % 64));
    let mut filter = [0u64; 128];
    for entry in interposed.iter().filter(|entry| entry.is_fresh.swap(false, Relaxed)) {
        let (word, mask) = bit(entry.real.load(Relaxed));
        filter[word] |= mask;
    }
    if filter.iter().all(|&word| word == 0) {
        return;
    }
    for reference in new_files.flat_map(references).map(|(place, _)| place) {
        // SAFETY: the loader writes there too, under the lock that it is holding for us.
        unsafe {
            let address = reference.read_unaligned();
            let (word, mask) = bit(address);
            if filter[word] & mask != 0
                && let Some(index) = interposed.iter().position(|entry| entry.real.load(Relaxed) == address)
            {
                write_data(reference, thunks::address(index));
            }
        }
    }
}
