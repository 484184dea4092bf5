//! The few small files of /proc that are read many times a second.

use omnitrace_events::Task;
use omnitrace_log::Schedule;
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub fn threads_of(pid: u32) -> io::Result<Vec<u32>> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

pub fn children_of(pid: u32) -> Vec<u32> {
    let of_thread = |tid| std::fs::read_to_string(path_of(Task { pid, tid }, "children")).ok();
    let lists: String = threads_of(pid).unwrap_or_default().into_iter().filter_map(of_thread).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// Parents come before their children.
pub fn descendants_of(pid: u32) -> Vec<u32> {
    let (mut found, mut done) = (children_of(pid), 0);
    while let Some(&parent) = found.get(done) {
        found.extend(children_of(parent));
        done += 1;
    }
    found
}

/// One `read`, where `fs::read` would make four system calls.
fn read_from_start(file: &File) -> io::Result<String> {
    let mut bytes = [0; 4096];
    let len = file.read_at(&mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes[..len]).into_owned())
}

pub fn read(path: &str) -> io::Result<String> {
    read_from_start(&File::open(path)?)
}

fn path_of(task: Task, file: &str) -> String {
    format!("/proc/{}/task/{}/{file}", task.pid, task.tid)
}

pub fn read_of(task: Task, file: &str) -> io::Result<String> {
    read(&path_of(task, file))
}

/// How many more files may be kept open. Most descriptors are left to the rest of the recorder.
static SPARE_DESCRIPTORS: LazyLock<AtomicU64> =
    LazyLock::new(|| (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8).min(512).into());

/// A file that is read again and again. It stays open if it can, as opening costs more than reading.
#[derive(Default)]
pub struct Polled(Option<File>);

impl Polled {
    pub fn read(&mut self, path: impl FnOnce() -> String) -> io::Result<String> {
        if let Some(Ok(text)) = self.0.as_ref().map(read_from_start) {
            return Ok(text);
        }
        // After an `exec`, the path may lead to another thread than the open file does.
        *self = Self(None);
        let file = File::open(path())?;
        let text = read_from_start(&file)?;
        self.0 = SPARE_DESCRIPTORS.try_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).is_ok().then_some(file);
        Ok(text)
    }

    pub fn read_of(&mut self, task: Task, file: &str) -> io::Result<String> {
        self.read(|| path_of(task, file))
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        SPARE_DESCRIPTORS.fetch_add(self.0.is_some().into(), Relaxed);
    }
}

/// The number after `name` at the start of a line.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// From a `stat` file.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub faults: u64,
    pub user_ns: u64,
    pub kernel_ns: u64,
    /// The virtual size in bytes, and roughly the resident one in pages.
    pub memory: [u64; 2],
}

impl Usage {
    pub fn parse(stat: &str) -> Option<Self> {
        // The name before the parenthesis may hold anything.
        let mut numbers = stat.get(stat.rfind(')')? + 2..)?.split(' ').skip(7).map(|number| number.parse::<u64>().ok());
        let [minor, _, major, _, user, kernel, .., size, resident] = [(); 15].map(|()| numbers.next().flatten());
        let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        Some(Self {
            faults: minor? + major?,
            user_ns: user? * tick_ns,
            kernel_ns: kernel? * tick_ns,
            memory: [size?, resident?],
        })
    }
}

/// A thread's `schedstat`, which unlike `stat` is exact.
pub fn schedule_of(task: Task, file: &mut Polled) -> Option<Schedule> {
    let text = file.read_of(task, "schedstat").ok()?;
    let mut numbers = text.split_whitespace().map(|number| number.parse().ok());
    Some(Schedule { running_ns: numbers.next()??, queued_ns: numbers.next()??, turns: numbers.next()?? })
}

/// What a `stat` file says of a thread itself.
pub struct State {
    /// The kernel's name for the thread.
    pub name: String,
    letter: u8,
    pub parent: u32,
    flags: u32,
    /// The one on which it ran last.
    pub cpu: u16,
}

impl State {
    pub fn of(task: Task) -> Option<Self> {
        let stat = read_of(task, "stat").ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let [letter, parent, _, _, _, _, flags, .., cpu] = *Vec::from_iter(rest.split(' ')).first_chunk::<37>()?;
        let (letter, parent, flags) = (letter.bytes().next()?, parent.parse().ok()?, flags.parse().ok()?);
        Some(Self { name: name.to_owned(), letter, parent, flags, cpu: cpu.parse().ok()? })
    }

    /// Whether it is running, or ready to.
    pub fn is_running(&self) -> bool {
        self.letter == b'R'
    }

    pub fn is_stopped(&self) -> bool {
        self.letter == b'T'
    }

    pub fn is_exiting(&self) -> bool {
        const PF_EXITING: u32 = 0x4;
        self.flags & PF_EXITING != 0
    }

    /// Whether it was forked, and has not called `exec` since.
    pub fn is_plain_fork(&self) -> bool {
        const PF_FORKNOEXEC: u32 = 0x40;
        self.flags & PF_FORKNOEXEC != 0
    }
}

/// How many of a process's threads are running, or ready to.
pub fn running_threads(pid: u32) -> usize {
    let is_running = |&tid: &u32| State::of(Task { pid, tid }).is_some_and(|state| state.is_running());
    threads_of(pid).unwrap_or_default().into_iter().filter(is_running).count()
}

/// For how long these CPUs, which are in order, have been idle since the machine started, in all.
pub fn idle_ns(cpus: &[u32]) -> Option<u64> {
    let idle_ticks = |line: &str| {
        let mut words = line.strip_prefix("cpu").filter(|rest| !rest.starts_with(' '))?.split(' ');
        cpus.binary_search(&words.next()?.parse().ok()?).ok()?;
        // The fifth number is the idle time during which some thread waited for a disk.
        Some(words.skip(3).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum::<u64>())
    };
    let ticks: u64 = std::fs::read_to_string("/proc/stat").ok()?.lines().filter_map(idle_ticks).sum();
    Some(ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second()))
}

/// What a blocked thread is doing.
pub struct Blocked {
    /// `None` in a page fault, or when it has been stopped.
    pub system_call: Option<i64>,
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
}

impl Blocked {
    /// `None` if the thread is running.
    pub fn of(task: Task) -> io::Result<Option<Self>> {
        let text = read_of(task, "syscall")?;
        let mut words = text.split_whitespace();
        let mut last = || u64::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
        let (Some(instruction_pointer), Some(stack_pointer)) = (last(), last()) else { return Ok(None) };
        let system_call = words.next().and_then(|number| number.parse().ok()).filter(|&number| number >= 0);
        Ok((stack_pointer != 0).then_some(Self { system_call, stack_pointer, instruction_pointer }))
    }
}
