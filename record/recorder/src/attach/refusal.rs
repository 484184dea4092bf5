//! Why the kernel does not let us at a process.

use crate::ptrace::is_gone;
use anyhow::anyhow;
use omnitrace_capture::status_field;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

/// Says which setting keeps us from tracing the process.
pub fn explain(pid: u32, error: io::Error) -> anyhow::Error {
    if is_gone(&error) {
        return anyhow!("there is no such process, or it has just ended");
    }
    if error.kind() != ErrorKind::PermissionDenied {
        return error.into();
    }
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let (us, field) = (rustix::process::geteuid(), |name| status_field(pid, name).unwrap_or_default());
    let is_ours = field("Uid").split_whitespace().all(|uid| uid == us.as_raw().to_string());
    anyhow!(match (&*field("TracerPid"), scope.trim()) {
        (tracer, _) if tracer != "0" => format!("process {tracer} is tracing it already; detach that first"),
        _ if !is_ours && !us.is_root() => "it belongs to another user, or is setuid; attach as that user".into(),
        (_, "3") => "kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot; start the program under omnitrace-instrument".into(),
        (_, scope @ ("1" | "2")) if !us.is_root() => {
            format!("kernel.yama.ptrace_scope is {scope}; `sysctl kernel.yama.ptrace_scope=0` allows it, or start the program under omnitrace-instrument")
        }
        _ if fs::metadata(format!("/proc/{pid}/mem")).is_ok_and(|mem| mem.uid() != us.as_raw()) && !us.is_root() => {
            "it has made itself undumpable (PR_SET_DUMPABLE), which forbids ptrace; start it under omnitrace-sample".into()
        }
        _ => "ptrace is denied, by a seccomp filter or a security module; in a container, add --cap-add=SYS_PTRACE".into(),
    })
}
