//! The variables that bring the runtime into a program.

use omnitrace_apis::{Switch, Switches, names_another_tool};
use omnitrace_events::{Note, NoteKind};
use omnitrace_gpu_devices::PRIVATE_LOCK_VARIABLE;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

/// The value that the command would get.
pub fn variable(command: &Command, name: &str) -> Option<OsString> {
    let own = command.get_envs().find_map(|(known, value)| value.filter(|_| known == name));
    own.map(Into::into).or(std::env::var_os(name))
}

fn append(command: &mut Command, name: &str, item: &OsStr) {
    let mut list = variable(command, name).unwrap_or_default();
    list.extend([if list.is_empty() { "" } else { ":" }.as_ref(), item]);
    command.env(name, list);
}

pub fn preload(runtime: &Path, command: &mut Command) {
    append(command, "LD_PRELOAD", runtime.as_os_str());
    // AddressSanitizer refuses to start behind another library, lest that one replace `malloc`. Ours does not.
    append(command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
}

/// The variables through which libraries find their one tool, each with what is lost if another tool has it.
const TOOL_VARIABLES: &[(Switch, &str, &str)] = &[
    (Switch::Markers, "INTEL_LIBITTNOTIFY64", "ITT ranges"),
    (Switch::Cuda, "CUDA_INJECTION64_PATH", "CUDA calls and the GPU's work"),
    (Switch::Nvtx, "NVTX_INJECTION64_PATH", "NVTX ranges"),
];

/// Names the runtime as the libraries' tool. Returns a note for each that the user has given to another.
pub fn offer_as_tool(runtime: &Path, switches: Switches, command: &mut Command) -> Vec<Note> {
    let mut notes = Vec::new();
    for (_, name, what) in TOOL_VARIABLES.iter().filter(|(switch, ..)| switches.has(*switch)) {
        match variable(command, name)
            .filter(|tool| !tool.is_empty() && Path::new(tool).file_name() != runtime.file_name())
        {
            Some(_) => notes.push(Note::new(
                NoteKind::Skipped,
                format!("{what}, as {name} gives them to another tool. Unset it to record them."),
            )),
            None => _ = command.env(name, runtime),
        }
    }
    // Only the process can tell whether another tool costs it anything, so it makes that note itself.
    let is_taken = |list: OsString| names_another_tool(list.as_encoded_bytes(), b':');
    if switches.has(Switch::OpenMp) && !variable(command, "OMP_TOOL_LIBRARIES").is_some_and(is_taken) {
        command.env("OMP_TOOL_LIBRARIES", runtime);
    }
    notes
}

/// Sets a variable that is only for the libraries that we load ourselves. A `command` does not get it.
///
/// # Safety
///
/// No other thread may be running.
pub unsafe fn keep_sensor_locks_private(command: Option<&mut Command>) {
    if std::env::var_os(PRIVATE_LOCK_VARIABLE).is_none() {
        command.map(|command| command.env_remove(PRIVATE_LOCK_VARIABLE));
        // SAFETY: no other thread can be reading the environment.
        unsafe { std::env::set_var(PRIVATE_LOCK_VARIABLE, "1") };
    }
}
