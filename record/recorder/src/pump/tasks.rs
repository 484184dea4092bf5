//! The processes and threads of the run, and their names. Probes and perf both tell of them, in no fixed order.

use omnitrace_events::{Event, Sink, Task};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The kernel cuts a task's name to this many bytes.
const KERNEL_NAME_BYTES: usize = 15;

struct Process {
    parent: u32,
    name: String,
    /// The kernel's name for it, which its threads inherit.
    kernel_name: String,
    live_threads: usize,
    threads_so_far: u32,
    /// How many more programs it has run than have loaded the runtime.
    missing_joins: i32,
}

struct Thread {
    number: u32,
    kernel_name: String,
    was_found_dead: bool,
}

#[derive(Default)]
pub struct Tasks {
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<Task, Thread>,
    pub process_count: u64,
    pub thread_count: u64,
    /// How often each program ran without the runtime.
    pub unjoined: BTreeMap<String, u64>,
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
    /// Makes sure that the sink knows the thread.
    pub fn introduce(&mut self, task: Task, sink: &mut impl Sink) {
        if !self.threads.contains_key(&task) {
            self.add(task, 0, None, sink);
        }
    }

    /// Its place among its process's threads in the order of their starts, with 0 for the main one.
    pub fn number(&mut self, task: Task, sink: &mut impl Sink) -> u32 {
        self.introduce(task, sink);
        self.threads[&task].number
    }

    /// The first process, which may be gone before anyone can ask for its name.
    pub fn introduce_program(&mut self, pid: u32, name: &str, sink: &mut impl Sink) {
        self.add(Task::main_thread(pid), 0, Some(name[..name.floor_char_boundary(KERNEL_NAME_BYTES)].to_owned()), sink);
        self.name_process(pid, name.to_owned(), sink);
    }

    pub fn started(&mut self, task: Task, parent: Task, sink: &mut impl Sink) {
        let name = self.threads.get(&parent).map(|parent| parent.kernel_name.clone());
        if !self.threads.contains_key(&task) {
            self.add(task, parent.pid, name, sink);
        }
        if let Some(parent_name) =
            self.processes.get(&parent.pid).filter(|_| task.pid != parent.pid).map(|parent| parent.name.clone())
        {
            self.processes.entry(task.pid).and_modify(|process| process.parent = parent.pid);
            self.name_process(task.pid, parent_name, sink);
        }
    }

    fn add(&mut self, task: Task, parent: u32, name: Option<String>, sink: &mut impl Sink) {
        let kernel_name = name.or_else(|| read_kernel_name(task)).unwrap_or_default();
        let process = self.processes.entry(task.pid).or_insert_with(|| {
            let name = if task.is_main_thread() {
                kernel_name.clone()
            } else {
                read_kernel_name(Task::main_thread(task.pid)).unwrap_or_default()
            };
            sink.accept(Event::Process { pid: task.pid, parent, name: &name });
            self.process_count += 1;
            Process { parent, kernel_name: name.clone(), name, live_threads: 0, threads_so_far: 0, missing_joins: 0 }
        });
        process.live_threads += 1;
        process.threads_so_far += u32::from(!task.is_main_thread());
        self.thread_count += 1;
        let number = if task.is_main_thread() { 0 } else { process.threads_so_far };
        self.threads.insert(task, Thread { number, kernel_name: String::new(), was_found_dead: false });
        self.rename(task, kernel_name, sink);
    }

    /// A thread that the program has not named is called by its number.
    pub fn rename(&mut self, task: Task, kernel_name: String, sink: &mut impl Sink) {
        self.introduce(task, sink);
        let (thread, process) = (self.threads.get_mut(&task).expect("it was introduced"), &self.processes[&task.pid]);
        let name = match (kernel_name.is_empty() || kernel_name == process.kernel_name, task.is_main_thread()) {
            (false, _) => &kernel_name,
            (true, true) => &process.name,
            (true, false) => &format!("Thread {}", thread.number),
        };
        sink.accept(Event::Thread { task, number: thread.number, name });
        thread.kernel_name = kernel_name;
    }

    fn name_process(&mut self, pid: u32, name: String, sink: &mut impl Sink) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        sink.accept(Event::Process { pid, parent: process.parent, name: &name });
        process.name = name;
        let kernel_name = process.kernel_name.clone();
        self.rename(Task::main_thread(pid), kernel_name, sink);
    }

    /// The process has become the program that the kernel calls `kernel_name`.
    pub fn executed(&mut self, pid: u32, kernel_name: String, sink: &mut impl Sink) {
        self.introduce(Task::main_thread(pid), sink);
        self.processes.entry(pid).and_modify(|process| process.kernel_name.clone_from(&kernel_name));
        self.name_process(pid, kernel_name, sink);
    }

    /// Like [`Self::executed`], where perf is not there to give the name.
    pub fn look_at_new_program(&mut self, pid: u32, sink: &mut impl Sink) {
        if let Some(name) = read_kernel_name(Task::main_thread(pid)) {
            self.executed(pid, name, sink);
        }
        if let Some(file_name) =
            std::fs::read_link(format!("/proc/{pid}/exe")).ok().as_deref().and_then(|path| path.file_name())
        {
            self.complete_name(pid, file_name.to_string_lossy().into_owned(), sink);
        }
    }

    /// Replaces a name that the kernel cut short by the name of the program's file.
    pub fn complete_name(&mut self, pid: u32, file_name: String, sink: &mut impl Sink) {
        if self
            .processes
            .get(&pid)
            .is_some_and(|process| process.name.len() >= KERNEL_NAME_BYTES && file_name.starts_with(&process.name))
        {
            self.name_process(pid, file_name, sink);
        }
    }

    /// Counts an `exec` as 1, and the runtime's greeting as -1.
    pub fn count_join(&mut self, pid: u32, change: i32, sink: &mut impl Sink) {
        self.introduce(Task::main_thread(pid), sink);
        self.processes.entry(pid).and_modify(|process| process.missing_joins += change);
    }

    pub fn end(&mut self, task: Task, sink: &mut impl Sink) {
        if self.threads.remove(&task).is_none() {
            return;
        }
        sink.accept(Event::ThreadEnd(task));
        let process = self.processes.get_mut(&task.pid).expect("a thread has a process");
        process.live_threads -= 1;
        if process.live_threads == 0 {
            if process.missing_joins > 0 {
                *self.unjoined.entry(std::mem::take(&mut process.name)).or_default() += 1;
            }
            self.processes.remove(&task.pid);
            sink.accept(Event::ProcessEnd(task.pid));
        }
    }

    pub fn is_last_of_its_process(&self, task: Task) -> bool {
        self.threads.contains_key(&task) && self.processes[&task.pid].live_threads == 1
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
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
    pub fn refresh_names(&mut self, sink: &mut impl Sink) {
        let renamed = |(&task, thread): (&Task, &Thread)| {
            Some((task, read_kernel_name(task).filter(|name| *name != thread.kernel_name)?))
        };
        for (task, name) in self.threads.iter().filter_map(renamed).collect::<Vec<_>>() {
            self.rename(task, name, sink);
        }
    }
}
