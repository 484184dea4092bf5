//! The live processes and threads, with their names and all else that capture keeps for each.
//!
//! Probes and perf both tell of them, in no fixed order.

use crate::polling::{GeneratedSymbols, ThreadStack};
use crate::python::FrameIds;
use crate::unjoined;
use omnitrace_events::{Nanos, Task};
use omnitrace_log::Record;
use omnitrace_sampling::metrics::{ProcessMetrics, ThreadMetrics};
use omnitrace_sampling::{Mapping, threads_of};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::path::Path;

/// The kernel cuts a task's name to this many bytes.
const KERNEL_NAME_BYTES: usize = 15;

#[derive(Default)]
pub struct Process {
    parent: u32,
    name: String,
    /// The kernel's name for it, which its threads inherit.
    kernel_name: String,
    live_threads: usize,
    threads_so_far: u32,
    /// How many more programs it has run than have loaded the runtime.
    missing_joins: i32,
    /// Why the latest has not, once that is known.
    why_unjoined: Option<&'static str>,
    /// It has become another program, whose file is the next that it maps.
    awaits_program: bool,
    pub metrics: ProcessMetrics,
    /// `Some` once it has code that is in no file.
    pub generated_symbols: Option<GeneratedSymbols>,
    /// Its code as /proc last listed it, and when to ask again. Both are only needed where perf does not tell.
    pub listed_code: Vec<Mapping>,
    pub mappings_due: Nanos,
    /// How often its code that is in no file has been compared with its files.
    pub searches_for_copies: u32,
    /// Those that the log has.
    pub python_frames: FrameIds,
}

#[derive(Default)]
pub struct Thread {
    number: u32,
    kernel_name: String,
    was_found_dead: bool,
    /// Zero if it was there before the recording.
    pub start: Nanos,
    pub metrics: ThreadMetrics,
    pub stack: ThreadStack,
}

#[derive(Default)]
pub struct Tasks {
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<Task, Thread>,
    pub process_count: u64,
    pub thread_count: u64,
    /// By the reason, how often each program ran without the runtime.
    pub unjoined: BTreeMap<&'static str, BTreeMap<String, u64>>,
}

fn read_kernel_name(task: Task) -> Option<String> {
    let name = std::fs::read(format!("/proc/{}/task/{}/comm", task.pid, task.tid)).ok()?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
}

fn is_alive(task: Task) -> bool {
    // SAFETY: signal 0 only asks whether the thread exists.
    let found = unsafe { libc::syscall(libc::SYS_tgkill, task.pid, task.tid, 0) } == 0;
    found || std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
}

impl Tasks {
    /// Makes sure that the log has the thread.
    pub fn introduce(&mut self, task: Task, records: &mut Vec<Record>) {
        if !self.threads.contains_key(&task) {
            self.add(task, 0, None, records);
        }
    }

    /// The same for a process, whose main thread may have ended.
    pub fn introduce_process(&mut self, pid: u32, records: &mut Vec<Record>) {
        if !self.processes.contains_key(&pid) {
            self.introduce(Task::main_thread(pid), records);
        }
    }

    /// Adds those that /proc lists.
    pub fn look_for_threads(&mut self, pid: u32, records: &mut Vec<Record>) {
        threads_of(pid).into_iter().flatten().for_each(|tid| self.introduce(Task { pid, tid }, records));
    }

    /// The first process, which may be gone before anyone can ask for its name.
    pub fn introduce_program(&mut self, pid: u32, name: &str, records: &mut Vec<Record>) {
        self.add(
            Task::main_thread(pid),
            0,
            Some(name[..name.floor_char_boundary(KERNEL_NAME_BYTES)].to_owned()),
            records,
        );
        self.name_process(pid, name.to_owned(), records);
    }

    pub fn started(&mut self, task: Task, parent: Task, time: Nanos, records: &mut Vec<Record>) {
        let name = self.threads.get(&parent).map(|parent| parent.kernel_name.clone());
        if !self.threads.contains_key(&task) {
            self.add(task, parent.pid, name, records);
        }
        if let Some(parent_name) =
            self.processes.get(&parent.pid).filter(|_| task.pid != parent.pid).map(|parent| parent.name.clone())
        {
            self.processes.entry(task.pid).and_modify(|process| process.parent = parent.pid);
            self.name_process(task.pid, parent_name, records);
            self.note_source(task.pid, self.processes[&parent.pid].generated_symbols.is_some());
            records.push(Record::Forked { parent: parent.pid, child: task.pid });
        }
        self.threads.entry(task).and_modify(|thread| thread.start = time);
        records.push(Record::Started { task, time });
    }

    fn add(&mut self, task: Task, parent: u32, name: Option<String>, records: &mut Vec<Record>) {
        let kernel_name = name.or_else(|| read_kernel_name(task)).unwrap_or_default();
        let process = self.processes.entry(task.pid).or_insert_with(|| {
            let name = if task.is_main_thread() {
                kernel_name.clone()
            } else {
                read_kernel_name(Task::main_thread(task.pid)).unwrap_or_default()
            };
            records.push(Record::Process { pid: task.pid, parent, name: name.clone() });
            self.process_count += 1;
            Process { parent, kernel_name: name.clone(), name, ..Process::default() }
        });
        process.live_threads += 1;
        process.threads_so_far += u32::from(!task.is_main_thread());
        self.thread_count += 1;
        let number = if task.is_main_thread() { 0 } else { process.threads_so_far };
        self.threads.insert(task, Thread { number, ..Thread::default() });
        self.rename(task, kernel_name, records);
    }

    /// A thread that the program has not named is called by its number.
    pub fn rename(&mut self, task: Task, kernel_name: String, records: &mut Vec<Record>) {
        self.introduce(task, records);
        let (thread, process) = (self.threads.get_mut(&task).expect("it was introduced"), &self.processes[&task.pid]);
        let name = match (kernel_name.is_empty() || kernel_name == process.kernel_name, task.is_main_thread()) {
            (false, _) => &kernel_name,
            (true, true) => &process.name,
            (true, false) => &format!("Thread {}", thread.number),
        };
        records.push(Record::Thread { task, number: thread.number, name: name.clone() });
        thread.kernel_name = kernel_name;
    }

    fn name_process(&mut self, pid: u32, name: String, records: &mut Vec<Record>) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        records.push(Record::Process { pid, parent: process.parent, name: name.clone() });
        process.name = name;
        let kernel_name = process.kernel_name.clone();
        self.rename(Task::main_thread(pid), kernel_name, records);
    }

    /// The process has become the program that the kernel calls `kernel_name`.
    pub fn executed(&mut self, pid: u32, kernel_name: String, records: &mut Vec<Record>) {
        self.introduce(Task::main_thread(pid), records);
        self.processes.entry(pid).and_modify(|process| {
            process.kernel_name.clone_from(&kernel_name);
            (process.awaits_program, process.listed_code) = (true, Vec::new());
        });
        self.name_process(pid, kernel_name, records);
    }

    /// Like [`Self::executed`], where perf is not there to give the name.
    pub fn look_at_new_program(&mut self, pid: u32, records: &mut Vec<Record>) {
        self.introduce_process(pid, records);
        if let Some(name) = read_kernel_name(Task::main_thread(pid)) {
            self.executed(pid, name, records);
        }
        if let Some(file_name) =
            std::fs::read_link(format!("/proc/{pid}/exe")).ok().as_deref().and_then(|path| path.file_name())
        {
            self.complete_name(pid, file_name.to_string_lossy().into_owned(), records);
        }
    }

    pub fn note_mapped_file(&mut self, pid: u32, mapping: &Mapping, records: &mut Vec<Record>) {
        let is_program = |process: &mut Process| mapping.is_file() && std::mem::take(&mut process.awaits_program);
        if let Some(file_name) = mapping.path.file_name().filter(|_| self.process(pid).is_some_and(is_program)) {
            self.complete_name(pid, file_name.to_string_lossy().into_owned(), records);
        }
    }

    /// The process has mapped some code, which may be in no file.
    pub fn note_source(&mut self, pid: u32, is_generated: bool) {
        self.process(pid).filter(|_| is_generated).map(|process| process.generated_symbols.get_or_insert_default());
    }

    /// Replaces a name that the kernel cut short by the name of the program's file.
    fn complete_name(&mut self, pid: u32, file_name: String, records: &mut Vec<Record>) {
        if self
            .processes
            .get(&pid)
            .is_some_and(|process| process.name.len() >= KERNEL_NAME_BYTES && file_name.starts_with(&process.name))
        {
            self.name_process(pid, file_name, records);
        }
    }

    /// Counts an `exec` as 1, and the runtime's greeting as -1.
    pub fn count_join(&mut self, pid: u32, change: i32, records: &mut Vec<Record>) {
        self.introduce(Task::main_thread(pid), records);
        self.processes.entry(pid).and_modify(|process| process.missing_joins += change);
    }

    /// Looks into the processes that have not loaded the `runtime`, while they are still there.
    pub fn diagnose_unjoined(&mut self, runtime: Option<&Path>) {
        for (&pid, process) in self.processes.iter_mut().filter(|(_, it)| it.missing_joins > 0) {
            process.why_unjoined = process.why_unjoined.or_else(|| unjoined::diagnose(pid, runtime?));
        }
    }

    /// Whether all the other threads of its process are among the `ended`.
    pub fn is_only_thread(&self, task: Task, ended: &[(Task, Nanos)]) -> bool {
        let others = |process: &Process| process.live_threads.saturating_sub(1);
        match self.processes.get(&task.pid).map_or(0, others) {
            0 => true,
            others => ended.iter().filter(|(ended, _)| ended.pid == task.pid).count() >= others,
        }
    }

    /// Says whether its process has ended with it.
    pub fn end(&mut self, task: Task, time: Nanos, records: &mut Vec<Record>) -> bool {
        if self.threads.remove(&task).is_none() {
            return false;
        }
        records.push(Record::ThreadEnd { task, time });
        let process = self.processes.get_mut(&task.pid).expect("a thread has a process");
        process.live_threads -= 1;
        if process.live_threads > 0 {
            return false;
        }
        if process.missing_joins > 0 {
            let programs = self.unjoined.entry(process.why_unjoined.unwrap_or(unjoined::UNKNOWN)).or_default();
            *programs.entry(std::mem::take(&mut process.name)).or_default() += 1;
        }
        records.extend(process.metrics.end(task.pid, time));
        records.push(Record::ProcessEnd { pid: task.pid, time });
        self.processes.remove(&task.pid);
        true
    }

    pub fn process(&mut self, pid: u32) -> Option<&mut Process> {
        self.processes.get_mut(&pid)
    }

    /// The process and its nearest ancestors.
    pub fn lineage(&self, pid: u32) -> Vec<u32> {
        let parent = |pid: &u32| Some(self.processes.get(pid)?.parent).filter(|&parent| parent != 0);
        std::iter::successors(Some(pid), parent).take(4).collect()
    }

    pub fn thread(&mut self, task: Task) -> Option<&mut Thread> {
        self.threads.get_mut(&task)
    }

    pub fn processes_mut(&mut self) -> impl Iterator<Item = (&u32, &mut Process)> {
        self.processes.iter_mut()
    }

    pub fn threads_mut(&mut self) -> impl Iterator<Item = (&Task, &mut Thread)> {
        self.threads.iter_mut()
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    pub fn live_threads(&self) -> usize {
        self.threads.len()
    }

    pub fn all(&self) -> Vec<Task> {
        self.threads.keys().copied().collect()
    }

    /// The threads that are gone. With `patient`, only those that were so at the previous call too, which gives
    /// perf the time to report their last samples and the exact moment.
    pub fn find_dead(&mut self, patient: bool) -> Vec<Task> {
        let is_due = |task: Task, thread: &mut Thread| {
            let is_dead = !is_alive(task);
            (std::mem::replace(&mut thread.was_found_dead, is_dead) || !patient) && is_dead
        };
        self.threads.iter_mut().filter_map(|(&task, thread)| is_due(task, thread).then_some(task)).collect()
    }

    /// Without perf, nobody tells us when a thread is renamed.
    pub fn refresh_names(&mut self, records: &mut Vec<Record>) {
        let renamed = |(&task, thread): (&Task, &Thread)| {
            Some((task, read_kernel_name(task).filter(|name| *name != thread.kernel_name)?))
        };
        for (task, name) in self.threads.iter().filter_map(renamed).collect::<Vec<_>>() {
            self.rename(task, name, records);
        }
    }
}
