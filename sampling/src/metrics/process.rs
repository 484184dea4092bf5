//! What one process and its threads use.

use super::{Latest, megabytes, reading, seconds};
use crate::clocks::cpu_time_ns;
use crate::now;
use crate::procfs::{self, Polled, Usage, schedule_of};
use omnitrace_events::{Nanos, Owner, Task};
use omnitrace_log::{Record, Schedule};

const UTILIZATION: &str = "CPU Utilization (S)";

#[derive(Default)]
pub struct ProcessMetrics {
    /// When it was last read, and its CPU time then.
    cpu_time: Option<(Nanos, u64)>,
    /// The kernel counts these only by thread.
    pub context_switches: u64,
    latest: Latest<10>,
    /// `stat`, `status` and `io`.
    files: [Polled; 3],
    /// What `stat` said of faults and memory when `status` was last read.
    memory: Option<(u64, [u64; 2])>,
}

impl ProcessMetrics {
    pub fn read(&mut self, pid: u32, output: &mut Vec<Record>) -> Option<()> {
        let (time, used_ns) = (now(), cpu_time_ns(pid)?);
        let before = self.cpu_time.replace((time, used_ns));
        let busy = before.map(|(then, before_ns)| {
            (100.0 * used_ns.saturating_sub(before_ns) as f64 / time.since(then).max(1) as f64).round()
        });
        // A process that has not run has changed nothing else.
        let has_run = before.is_none_or(|(_, before_ns)| before_ns != used_ns);
        let read = |file: &mut Polled, name: &str, may_have_changed: bool| {
            may_have_changed.then(|| file.read(|| format!("/proc/{pid}/{name}")).ok()).flatten().unwrap_or_default()
        };
        let [stat, status, io] = &mut self.files;
        let (usage, io) = (Usage::parse(&read(stat, "stat", has_run)), read(io, "io", has_run));
        // It is the slowest of the three to read.
        let memory = usage.map(|usage| (usage.faults, usage.memory));
        let mut status =
            read(status, "status", memory.is_some_and(|memory| self.memory.replace(memory) != Some(memory)));
        if memory.is_some_and(|(_, [size, _])| size == 0) {
            // The main thread has ended, and only the others' files still tell of the memory.
            let of_thread = |tid| procfs::read_of(Task { pid, tid }, "status").ok().filter(|it| it.contains("VmRSS:"));
            status = procfs::threads_of(pid).ok()?.into_iter().find_map(of_thread).unwrap_or_default();
        }
        let memory = |name| procfs::field(&status, name).map(|kibibytes| megabytes(kibibytes << 10));
        let changes = self.latest.changes([
            (UTILIZATION, "%", busy),
            ("CPU Memory Usage (S)", "MB", memory("VmRSS:")),
            ("CPU Peak Memory (S)", "MB", memory("VmHWM:")),
            ("CPU Virtual Memory Usage (S)", "MB", memory("VmSize:")),
            ("CPU Page Faults (S)", "", usage.map(|usage| usage.faults as f64)),
            ("CPU Context Switches (S)", "", Some(self.context_switches as f64)),
            ("CPU User Time (S)", "sec", usage.map(|usage| seconds(usage.user_ns))),
            ("CPU Kernel Time (S)", "sec", usage.map(|usage| seconds(usage.kernel_ns))),
            ("I/O Read (S)", "MB", procfs::field(&io, "rchar:").map(megabytes)),
            ("I/O Written (S)", "MB", procfs::field(&io, "wchar:").map(megabytes)),
        ]);
        output.extend(changes.map(|change| reading(Owner::Process(pid), time, change)));
        Some(())
    }

    /// Repeats one value at the end, which is all that tells for how long an idle process's values held.
    pub fn end(&self, pid: u32, time: Nanos) -> Option<Record> {
        let ((last_read, _), [busy, ..]) = (self.cpu_time?, self.latest.0);
        Some(reading(Owner::Process(pid), time.max(last_read), (UTILIZATION, "%", busy?)))
    }
}

#[derive(Default)]
pub struct ThreadMetrics {
    schedule: Option<Schedule>,
    pub schedule_file: Polled,
    usage_file: Polled,
    latest: Latest<5>,
}

impl ThreadMetrics {
    /// If the thread has run since the last call: what it has used in all, and how its schedule has gone on since.
    pub fn read(&mut self, task: Task) -> Option<(Usage, Schedule)> {
        let before = std::mem::replace(&mut self.schedule, schedule_of(task, &mut self.schedule_file));
        let usage = Usage::parse(
            &(before != self.schedule || before.is_none()).then(|| self.usage_file.read_of(task, "stat").ok())??,
        )?;
        Some((usage, self.schedule.unwrap_or_default().since(before.unwrap_or_default())))
    }

    pub fn report(&mut self, task: Task, usage: Usage, output: &mut Vec<Record>) {
        let changes = self.latest.changes([
            ("CPU time", "sec", self.schedule.map(|schedule| seconds(schedule.running_ns))),
            ("User Time", "sec", Some(seconds(usage.user_ns))),
            ("Kernel Time", "sec", Some(seconds(usage.kernel_ns))),
            ("Page Faults", "", Some(usage.faults as f64)),
            ("Context Switches", "", self.schedule.map(|schedule| schedule.turns as f64)),
        ]);
        let time = now();
        output.extend(changes.map(|change| reading(Owner::Thread(task), time, change)));
    }
}
