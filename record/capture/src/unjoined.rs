//! Finds out why a process has not loaded the runtime, or why that has not reached the recorder.

use crate::process::program_head;
use omnitrace_events::handshake;
use omnitrace_events::program_file::ProgramKind;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// For a process that has ended before we could look.
pub const UNKNOWN: &str = "they are static or setuid, lost LD_PRELOAD or OMNITRACE_RECORDER, or ran in a container";

/// The reason, with a remedy if there is one. `None` if nothing is wrong, as in a process that is still starting.
pub fn diagnose(pid: u32, runtime: &Path) -> Option<&'static str> {
    let head = match program_head(pid) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Some("they are setuid or another user's"),
        head => head.ok()?,
    };
    match ProgramKind::of(&head) {
        ProgramKind::Static => return Some("they are linked statically"),
        ProgramKind::Musl => return Some("their C library is musl"),
        ProgramKind::ThirtyTwoBit => return Some("they are 32-bit programs"),
        ProgramKind::Usual | ProgramKind::Script(_) => {}
    }
    let environment = fs::read(format!("/proc/{pid}/environ")).ok().filter(|it| !it.is_empty());
    let has = |name: &str, end: &[u8]| {
        let mut variables = environment.iter().flat_map(|all| all.split(|&byte| byte == 0));
        let value = variables.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.is_some_and(|value| value.split(|&byte| byte == b':').any(|item| item.ends_with(end)))
    };
    let has_own = |kind: &str| {
        fs::read_link(format!("/proc/{pid}/ns/{kind}"))
            .is_ok_and(|theirs| fs::read_link(format!("/proc/self/ns/{kind}")).is_ok_and(|ours| ours != theirs))
    };
    let seen_by_it = Path::new(&format!("/proc/{pid}/root")).join(runtime.strip_prefix("/").ok()?);
    if has_own("pid") || has_own("net") {
        Some("they are in a container with its own pids or network; run this command inside it")
    } else if !seen_by_it.exists() {
        Some(
            "they are in a container that cannot see our library; bind ~/.cache into it, or run this command inside it",
        )
    } else if !has("LD_PRELOAD", runtime.as_os_str().as_bytes()) || !has(handshake::VARIABLE, b"") {
        Some("their environment lost LD_PRELOAD or OMNITRACE_RECORDER; pass both on")
    } else {
        None
    }
}
