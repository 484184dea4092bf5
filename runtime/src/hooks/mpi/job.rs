//! Finds something that the launcher has told all ranks of this job, and no other job's.

use super::lists::List;
use crate::loader::variable;
use crate::x86_64::peer_pid;
use omnitrace_events::job::{Launch, SLURM_STEP};
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::fs::{CWD, Mode, OFlags, openat};

/// MPICH's Hydra names the job in no variable, but the proxy at the other end of `PMI_FD` was told where `mpiexec` listens.
fn hydra_address(command_line: &mut [u8]) -> Option<&[u8]> {
    let socket: u16 = str::from_utf8(variable("PMI_FD")?).ok()?.parse().ok()?;
    // SAFETY: the library keeps it open, and otherwise the question merely fails.
    let proxy = peer_pid(&unsafe { BorrowedFd::borrow_raw(socket.into()) })?;
    let processes: OwnedFd = openat(CWD, c"/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let folder = openat(processes, rustix::path::DecInt::new(proxy), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let file = openat(folder.ok()?, c"cmdline", OFlags::CLOEXEC, Mode::empty()).ok()?;
    let len = rustix::io::read(file, &mut *command_line).ok()?;
    command_line[..len].split(|&byte| byte == 0).skip_while(|&word| word != b"--control-port").nth(1)
}

/// As the preface of the end of `MPI_Init`.
pub fn send_key() {
    let (mut key, mut command_line) = (List::new(), [0; 1024]);
    let mut add = |text: &[u8]| text.iter().chain(b"\0").for_each(|&byte| key.push(byte));
    let own = Launch::find(variable).map(|launch| launch.launcher.job);
    let names = own.filter(|names| names.iter().any(|name| variable(name).is_some())).unwrap_or(&SLURM_STEP);
    match hydra_address(&mut command_line) {
        Some(address) => add(address),
        None => names.iter().filter_map(|name| variable(name)).for_each(add),
    }
    key.flush();
}
