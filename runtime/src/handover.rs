//! Makes way for a recorder of the process's own, if it is a rank of a job that was started under another recorder.
//!
//! It happens before any code of the program has run, so the program can simply be started again.

use crate::loader::{argument_pointers, variable};
use crate::x86_64::system_calls::execute;
use core::ffi::{CStr, c_char};
use omnitrace_events::job::{HANDOVER_VARIABLE, Launch, TAKE_OVER_COMMAND, TAKE_OVER_PROCESS, is_launching_program};
use rustix::mm::{self, MapFlags, ProtFlags};

/// The entry of the auxiliary vector that has the path that `execve` was given.
const AT_EXECFN: usize = 31;

/// The tool to call, as a C string.
fn offered_tool() -> Option<*const c_char> {
    let mut fields = variable(HANDOVER_VARIABLE)?.splitn(3, |&byte| byte == b':');
    let (fingerprint, tool) = (core::str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok()?, fields.nth(1)?);
    // If a recorder has attached and loaded us, the program is well under way.
    let is_preloaded = variable("LD_PRELOAD")?.windows(17).any(|part| part == b"omnitrace-runtime");
    (is_preloaded && Launch::find(variable)?.fingerprint != fingerprint).then_some(tool.as_ptr().cast())
}

/// Returns `Some` in the tool that is taking a rank over, which is not to be recorded.
pub fn hand_over_if_rank() -> Option<()> {
    let (tool, words) = (offered_tool()?, argument_pointers()?);
    // SAFETY: after the arguments and their null come the environment, a null, and the auxiliary vector, which always
    // has that entry. The new memory has room for what is written to it, and ends in a null.
    unsafe {
        let first = words.get(1).map(|&word| CStr::from_ptr(word).to_bytes());
        if first == Some(TAKE_OVER_COMMAND.as_bytes()) || first == Some(TAKE_OVER_PROCESS.to_bytes()) {
            return Some(());
        }
        let environment = words.as_ptr().add(words.len() + 1);
        let vector =
            environment.add((0..).find(|&index| (*environment.add(index)).is_null())? + 1).cast::<[usize; 2]>();
        let mut entries = (0..).map(|index| *vector.add(index)).take_while(|&[kind, _]| kind != 0);
        let path = entries.find(|&[kind, _]| kind == AT_EXECFN)?[1] as *const c_char;
        if is_launching_program(CStr::from_ptr(path).to_bytes()) {
            return None;
        }
        let bytes = (words.len() + 4) * size_of::<usize>();
        let room =
            mm::mmap_anonymous(core::ptr::null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        let command = room.ok()?.cast::<*const c_char>();
        for (index, &word) in [tool, TAKE_OVER_PROCESS.as_ptr(), path].iter().chain(words).enumerate() {
            command.add(index).write(word);
        }
        execute(tool, command, environment);
    }
    // The tool is not on this host. The rank runs unrecorded, and the job's summary says that it is missing.
    None
}
