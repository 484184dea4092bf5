//! Takes us out of `LD_PRELOAD` for a program that could not load us. Its loader would complain, or refuse to start it.
//!
//! That is so in a container without our folder, for another user, and for a 32-bit or a musl program. The C library
//! calls its own `execve` directly from `execvp`, `posix_spawn` and `system`, so the hook is a jump in that function.

use crate::binding::{self, write_code};
use crate::loader::{self, LinkMap};
use crate::process;
use crate::short_text::ShortText;
use crate::x86_64::probe::thread_state;
use crate::x86_64::{self, exec};
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::program_file::{HEAD_BYTES, ProgramKind};
use rustix::fs::{Access, Mode, OFlags, access, open};
use rustix::mm::{self, MapFlags, ProtFlags};

type Words = *const *const c_char;

const PRELOAD: &[u8] = b"LD_PRELOAD=";

/// The path by which we were loaded.
static OWN_PATH: AtomicPtr<c_char> = AtomicPtr::new(core::ptr::null_mut());

pub fn bind(libc: &'static LinkMap) -> Option<()> {
    // A namespace of `dlmopen` has a C library of its own, which is left alone.
    if OWN_PATH.swap(loader::own_file()?.name.cast_mut(), Relaxed).is_null() {
        let at = exec::prepare_detour(binding::find(libc, c"execve")?)?;
        // SAFETY: the jump replaces one whole instruction of a function that no thread has run yet.
        unsafe { write_code(at, x86_64::jump(at, execute as *const () as usize)?) }?;
    }
    Some(())
}

/// It may run in a `vfork` child on a small stack, so it changes nothing that its parent could notice.
///
/// # Safety
/// The arguments are those of `execve`.
unsafe extern "C" fn execute(path: *const c_char, arguments: Words, environment: Words) -> i32 {
    // SAFETY: by the caller's word. The loader keeps our path for good.
    unsafe {
        let own = CStr::from_ptr(OWN_PATH.load(Relaxed));
        let is_left_out = !path.is_null() && !environment.is_null() && !can_load(own, CStr::from_ptr(path));
        let changed = is_left_out.then(|| without(own.to_bytes(), environment)).flatten();
        exec::resume(path, arguments, changed.unwrap_or(environment))
    }
}

fn can_load(own: &CStr, program: &CStr) -> bool {
    // `access` goes by the real user, and leaves aside the capabilities that `exec` will drop.
    !process::is_confined() && access(own, Access::READ_OK).is_ok() && !refuses_runtime(program, true)
}

fn refuses_runtime(program: &CStr, may_be_script: bool) -> bool {
    let mut head = [0; HEAD_BYTES];
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let len = open(program, flags, Mode::empty()).and_then(|file| rustix::io::pread(file, &mut head, 0)).unwrap_or(0);
    match ProgramKind::of(&head[..len]) {
        ProgramKind::Script(interpreter) if may_be_script => {
            refuses_runtime(ShortText::<256>::of(&[interpreter]).c_string(), false)
        }
        kind => kind.refuses_runtime(),
    }
}

/// Memory that lasts until the thread's next `exec`. A `vfork` child leaves it to its parent's thread to use again.
fn scratch(bytes: usize) -> Option<*mut u8> {
    let kept = &thread_state().exec_scratch;
    if kept.get().1 < bytes {
        let (bytes, access) = (2 * bytes, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: it is a new mapping.
        let start = unsafe { mm::mmap_anonymous(core::ptr::null_mut(), bytes, access, MapFlags::PRIVATE) }.ok()?;
        kept.set((start.expose_provenance(), bytes));
    }
    Some(kept.get().0 as *mut u8)
}

/// A copy of the environment whose `LD_PRELOAD` lacks the library at `own`. `None` if it has no such variable.
///
/// # Safety
/// The environment is a list of C strings that ends in a null.
unsafe fn without(own: &[u8], environment: Words) -> Option<Words> {
    // SAFETY: by the caller's word. The scratch memory has room for the list, its null, and then the variable's text.
    unsafe {
        let entries = core::slice::from_raw_parts(environment, (0..).find(|&it| (*environment.add(it)).is_null())? + 1);
        let list_of = |entry: *const c_char| CStr::from_ptr(entry).to_bytes().strip_prefix(PRELOAD);
        let variables = entries[..entries.len() - 1].iter().enumerate();
        let (index, list) = variables.rev().find_map(|(index, &entry)| Some((index, list_of(entry)?)))?;
        let copy = scratch(size_of_val(entries) + PRELOAD.len() + list.len() + 2)?.cast::<*const c_char>();
        copy.copy_from(environment, entries.len());
        let (text, mut len) = (copy.add(entries.len()).cast::<u8>(), 0);
        let others = list.split(|byte| b": ".contains(byte)).filter(|&library| library != own && !library.is_empty());
        for part in [PRELOAD].into_iter().chain(others.flat_map(|library| [library, b":"])) {
            text.add(len).copy_from(part.as_ptr(), part.len());
            len += part.len();
        }
        if len == PRELOAD.len() {
            copy.add(index).copy_from(environment.add(index + 1), entries.len() - index - 1);
        } else {
            text.add(len - 1).write(0);
            copy.add(index).write(text.cast());
        }
        Some(copy)
    }
}
