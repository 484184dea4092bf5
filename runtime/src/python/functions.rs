//! Decides what becomes of each Python function's calls, and keeps that in a spare field of its code object.

use super::library::*;
use super::{OwnMemory, interpreter};
use crate::hooks::note;
use crate::{process, shared_memory};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};
use omnitrace_cpython::{Definition, Entry, Reader, entries, is_library, write_label};
use omnitrace_events::NoteKind;
use omnitrace_events::python_functions::CAPACITY;
use xxhash_rust::xxh3::xxh3_64;

/// Writes the name for a code object to a buffer of that size, and returns its length. Zero leaves the function out.
pub type Labeller = extern "C" fn(Object, *mut u8, usize) -> usize;

/// Which spare field is ours, or -1.
static FIELD: AtomicIsize = AtomicIsize::new(-1);
/// The program's [`Labeller`], or zero.
pub static LABELLER: AtomicUsize = AtomicUsize::new(0);

/// The bits of a word that is never zero once a function has been looked at.
#[derive(Clone, Copy)]
pub struct Function(usize);

impl Function {
    const KNOWN: usize = 1;
    pub const NEVER_TIMED: usize = 2;
    /// Every import goes through it.
    pub const IMPORTS: usize = 4;
    /// It is a library's, and so is not timed during imports.
    pub const WAITS_FOR_IMPORTS: usize = 8;
    /// It has an id in the top half, and its index among the run's Python functions from this bit up.
    pub const NUMBERED: usize = 16;
    const INDEX_SHIFT: u32 = 8;

    #[inline(always)]
    pub fn has(self, bits: usize) -> bool {
        self.0 & bits != 0
    }

    #[inline(always)]
    pub fn id(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub fn index(self) -> u32 {
        self.0 as u32 >> Self::INDEX_SHIFT
    }

    /// The caller has the GIL, here and below.
    #[inline(always)]
    pub fn of(code: Object) -> Self {
        let mut word = 0;
        GET_EXTRA.get().or(OLD_GET_EXTRA.get()).map(|get| get(code, FIELD.load(Relaxed), &mut word));
        Self(word)
    }

    /// Learns what has to be known of a function that is being called. No exception may be pending.
    #[cold]
    #[inline(never)]
    pub fn learn(code: Object, is_importing: bool) -> Self {
        let function = Self(Self::classify(code, is_importing).unwrap_or(Self::NEVER_TIMED) | Self::KNOWN);
        SET_EXTRA.get().or(OLD_SET_EXTRA.get()).map(|set| set(code, FIELD.load(Relaxed), function.0));
        function
    }

    fn classify(code: Object, is_importing: bool) -> Option<usize> {
        let (memory, mut scratch) = (OwnMemory(process::current_tid()), bytemuck::Zeroable::zeroed());
        let mut bytes = [0; 4096];
        let mut len = interpreter()?.write_function(&mut Reader::new(&memory, &mut scratch), code as u64, &mut bytes);
        let Entry::Definition(Definition { function, file, .. }) = entries(&bytes[..len]).next()? else { return None };
        if file.starts_with("<frozen importlib") {
            return Some(Self::NEVER_TIMED | if function == "_find_and_load" { Self::IMPORTS } else { 0 });
        }
        let is_anonymous = function.ends_with('>') && function != "<module>";
        let waits = if is_library(function, file) && function != "<module>" { Self::WAITS_FOR_IMPORTS } else { 0 };
        let is_ours = ["/omnitrace/profiler.py", "/omnitrace/_runtime.py", "/omnitrace/user.py"];
        if is_ours.iter().any(|end| file.ends_with(end)) {
            return None;
        } else if is_importing && waits != 0 {
            return Some(waits);
        }
        // SAFETY: only a labeller or zero is stored there.
        if let Some(labeller) = unsafe { core::mem::transmute::<usize, Option<Labeller>>(LABELLER.load(Relaxed)) } {
            let mut label = [0; 1024];
            let label_len = super::calls::unrecorded(|| labeller(code, label.as_mut_ptr(), label.len()));
            len = write_label(str::from_utf8(label.get(..label_len)?).ok().filter(|it| !it.is_empty())?, &mut bytes);
        } else if is_anonymous {
            return None;
        }
        let (id, index) = number(&bytes[..len])?;
        Some(waits | Self::NUMBERED | (index as usize) << Self::INDEX_SHIFT | (id as usize) << 32)
    }
}

/// The id and the index of the function with that description.
fn number(description: &[u8]) -> Option<(u32, u32)> {
    static HAS_NOTED: AtomicBool = AtomicBool::new(false);
    let numbers = shared_memory::arena().zip(shared_memory::map_python_functions()).and_then(|(arena, all)| {
        let first_id = all.first_id(|| arena.header.reserve_ids(CAPACITY))?;
        let index = all.add(description, xxh3_64(description))?;
        Some((first_id.checked_add(index)?, index))
    });
    if numbers.is_none() && !HAS_NOTED.swap(true, Relaxed) {
        note(
            NoteKind::Skipped,
            format_args!(
                "the calls of some Python functions. A run has room for {CAPACITY}, or none under a low `ulimit -f` or \
                 `ulimit -v`."
            ),
        );
    }
    numbers
}

/// Comes before any other use of this module, in each life of the interpreter. `None` if it has no field left.
pub fn reserve_field() -> Option<()> {
    let field = RESERVE_EXTRA.get().or(OLD_RESERVE_EXTRA.get())?(0);
    FIELD.store(field, Relaxed);
    (field >= 0).then_some(())
}
