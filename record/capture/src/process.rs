//! What /proc says of other processes.

use omnitrace_events::Task;
use omnitrace_sampling::threads_of;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};

/// A zombie is alive, but has no program.
pub fn is_running(task: Task) -> bool {
    std::fs::read_link(format!("/proc/{}/task/{}/exe", task.pid, task.tid)).is_ok()
}

/// The main thread may have ended before the others.
pub fn running_thread(pid: u32) -> Option<u32> {
    threads_of(pid).ok()?.into_iter().find(|&tid| is_running(Task { pid, tid }))
}

/// The first page of the file that the process runs.
pub fn program_head(pid: u32) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(format!("/proc/{pid}/exe"))?.take(4096).read_to_end(&mut head).map(|_| head)
}

/// A line of the `status` file of a process or a thread.
pub fn status_field(id: impl Display, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{id}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}
