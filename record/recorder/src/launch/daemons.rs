//! Goes on recording a program that has put itself into the background.
//!
//! Such a program forks, and its first process ends well. What a shell leaves behind, and any other program that was
//! started along the way, is a helper and not the work that the user asked about.

use omnitrace_capture::{SharedMemory, running_thread};
use omnitrace_events::Task;
use omnitrace_sampling::memory_maps;
use omnitrace_sampling::procfs::{self, State};
use rustix::io::FdFlags;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "csh", "tcsh", "fish"];

pub struct Daemons {
    /// The pid of the first process, and the kernel's name for it.
    first: u32,
    name: String,
    /// Only our own processes map the file with this inode.
    arena_inode: u64,
    pub pids: Vec<u32>,
}

fn numbers_in(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn latest_pid() -> Option<u32> {
    procfs::read("/proc/loadavg").ok()?.split_whitespace().next_back()?.parse().ok()
}

impl Daemons {
    /// For a program whose `first` process has ended, and has not been waited for. `None` if it has left none.
    pub fn find(first: u32, memory: &SharedMemory) -> Option<Self> {
        let (name, arena_inode) = (State::of(Task::main_thread(first))?.name, memory.file.metadata().ok()?.ino());
        let mut daemons = Self { first, name, arena_inode, pids: Vec::new() };
        daemons.are_any_left().then_some(daemons)
    }

    fn is_daemon(&self, pid: u32) -> bool {
        let is_shell = |tid| {
            let program = fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default();
            SHELLS.iter().any(|shell| program.ends_with(shell))
        };
        let is_ours = |tid| memory_maps(tid).is_ok_and(|maps| maps.iter().any(|it| it.inode == self.arena_inode));
        State::of(Task::main_thread(pid)).is_some_and(|state| state.is_plain_fork() && state.name == self.name)
            && running_thread(pid).is_some_and(|tid| !is_shell(tid) && is_ours(tid))
    }

    pub fn are_any_left(&mut self) -> bool {
        // A daemon may rename itself, or run its own file again.
        let is_same_program = |state: State| state.is_plain_fork() || state.name == self.name;
        self.pids.retain(|&pid| {
            running_thread(pid).is_some() && State::of(Task::main_thread(pid)).is_some_and(is_same_program)
        });
        // One may fork and end while we look, so we look again if any process has started meanwhile.
        let mut looked_up_to = None;
        for _ in 0..3 {
            let Some(latest) = latest_pid().filter(|&it| self.pids.is_empty() && looked_up_to != Some(it)) else {
                break;
            };
            let is_younger = |pid: &u32| pid.wrapping_sub(self.first) <= latest.wrapping_sub(self.first);
            self.pids = numbers_in("/proc").into_iter().filter(is_younger).filter(|&pid| self.is_daemon(pid)).collect();
            looked_up_to = Some(latest);
        }
        !self.pids.is_empty()
    }
}

/// Lets go of the terminal and of all the descriptors that we inherited, as whoever started us may wait for those.
pub fn go_into_background() {
    let _ = rustix::process::setsid();
    let Ok(nowhere) = File::options().read(true).write(true).open("/dev/null") else { return };
    for descriptor in numbers_in("/proc/self/fd").into_iter().map(|number| number as i32) {
        // SAFETY: a descriptor that has been closed meanwhile only makes the call fail. All that we open ourselves are
        // closed on `exec`, so no other belongs to any object of ours.
        unsafe {
            if rustix::io::fcntl_getfd(BorrowedFd::borrow_raw(descriptor))
                .is_ok_and(|it| !it.contains(FdFlags::CLOEXEC))
            {
                libc::dup2(nowhere.as_raw_fd(), descriptor);
            }
        }
    }
}
