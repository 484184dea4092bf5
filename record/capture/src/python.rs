//! Python's stacks in capture.
//!
//! A thread that has our timer reads its own. The others are read from here: those that are blocked, and those of a process
//! that we have attached to.

use crate::tasks::Tasks;
use bytemuck::Zeroable;
use omnitrace_cpython::{
    Definition, Entry, Interpreter, KnownFrames, MARKER, Memory, Reader, Scratch, ThreadFinder, entries,
};
use omnitrace_elf::{Image, MappedFile};
use omnitrace_events::timer::PYTHON_BYTES;
use omnitrace_events::{Note, NoteKind, Task};
use omnitrace_log::{PythonFrame, PythonStack, Record};
use omnitrace_sampling::stacks::{fetch, fetch_pieces, read_stack};
use omnitrace_sampling::unwinding::is_interpreters_file;
use omnitrace_sampling::{Mapping, memory_maps};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::CStr;

/// The usual limit of a stack's size.
const LONGEST_STACK: usize = 8 << 20;
/// So much of the native stack shows whether a thread is still in the same call from Python.
const COMPARED_BYTES: usize = 512;
/// The innermost function may have changed so much of it without returning.
const VOLATILE_BYTES: usize = 256;
/// Beyond this many, a process's frames are defined afresh.
const MOST_KNOWN_FRAMES: usize = 1 << 18;

struct MemoryOf(u32);

impl Memory for MemoryOf {
    fn read(&self, pieces: &[[u64; 2]], bytes: &mut [u8]) -> usize {
        fetch_pieces(self.0, pieces, bytes)
    }
}

#[derive(Default)]
pub struct FrameIds(FxHashSet<u64>);

impl KnownFrames for FrameIds {
    fn has(&self, id: u64) -> bool {
        self.0.contains(&id)
    }

    fn add(&mut self, id: u64) {
        if self.0.len() == MOST_KNOWN_FRAMES {
            self.0.clear();
        }
        self.0.insert(id);
    }
}

pub fn python_frame(Definition { id, line, first_line, function, file }: Definition<'_>) -> PythonFrame {
    PythonFrame { id, line, first_line, function: function.into(), file: file.into() }
}

/// Adds records for the frames that the stack is the first of its process to define.
pub fn define_frames(pid: u32, stack: &PythonStack, tasks: &mut Tasks, records: &mut Vec<Record>) {
    let Some(process) = tasks.process(pid) else { return };
    for entry in entries(&stack.entries) {
        if let Entry::Definition(it) = entry
            && !process.python_frames.has(it.id)
        {
            process.python_frames.add(it.id);
            records.push(Record::PythonFrame { pid, frame: python_frame(it) });
        }
    }
}

/// `None` if the process has no Python, and otherwise the interpreter or a note on why it cannot be read.
pub fn find_interpreter(pid: u32) -> Option<Result<Interpreter, Note>> {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let identify = |first: Mapping| {
        let file = MappedFile::open(&first.locate_file(&[pid])?.0).ok()?;
        let image = Image::parse(&file).ok()?;
        let bias = if image.is_position_independent() { first.addresses.start.0 } else { 0 };
        let find = |name: &CStr| Some(image.dynamic_symbol(name.to_str().ok()?).filter(|&it| it != 0)? + bias);
        find(MARKER).map(|_| Interpreter::identify(find, &MemoryOf(pid)))
    };
    let files = memory_maps(pid).ok()?.into_iter().filter(|it| it.offset == 0 && it.is_file());
    let found = files.filter(|it| it.path == program || is_interpreters_file(it.file_path())).find_map(identify)?;
    Some(found.map_err(|unknown| Note::new(NoteKind::Skipped, unknown.to_string())))
}

#[derive(Clone, Copy)]
enum Occasion {
    Blocked,
    Sampled,
}

struct Thread {
    finder: ThreadFinder,
    /// Its `pthread_t`. `None` for a process's first thread, whose stack does not tell.
    id: Option<u64>,
}

struct Process {
    interpreter: Interpreter,
    /// For each [`Occasion`], as their stacks reach the log by different ways.
    known: [FrameIds; 2],
    threads: FxHashMap<u32, Thread>,
}

/// Reads the stacks of other processes' threads.
#[derive(Default)]
pub struct RemoteStacks {
    /// `None` for one that has no Python that we can read.
    processes: FxHashMap<u32, Option<Process>>,
    scratch: Option<Box<(Scratch, [u8; PYTHON_BYTES])>>,
    pub notes: Vec<Note>,
}

impl Thread {
    /// The C library keeps a thread's control block at the end of its stack.
    fn new(task: Task, stack_pointer: u64) -> Self {
        let (mut stack, mut first_word) = (Vec::new(), [0; 8]);
        read_stack(task.tid, stack_pointer, LONGEST_STACK, &mut stack);
        let end = stack_pointer.wrapping_add(stack.len() as u64);
        let is_block = fetch(task.tid, end, &mut first_word) == 8 && u64::from_le_bytes(first_word) == end;
        Self { finder: ThreadFinder::default(), id: (is_block || !task.is_main_thread()).then_some(end) }
    }
}

impl RemoteStacks {
    /// It has ended, or may have another interpreter now.
    pub fn forget_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    pub fn forget_thread(&mut self, task: Task) {
        self.processes.get_mut(&task.pid).into_iter().flatten().for_each(|it| _ = it.threads.remove(&task.tid));
    }

    /// Whether the thread had Python frames when it was last read.
    pub fn is_reading(&self, task: Task) -> bool {
        let thread = self.processes.get(&task.pid).and_then(|process| process.as_ref()?.threads.get(&task.tid));
        thread.is_some_and(|thread| thread.finder.state() != 0)
    }

    pub fn read_blocked(&mut self, task: Task, stack_pointer: u64) -> PythonStack {
        self.read(task, stack_pointer, Occasion::Blocked)
    }

    fn read(&mut self, task: Task, stack_pointer: u64, occasion: Occasion) -> PythonStack {
        let look = || {
            let interpreter = find_interpreter(task.pid)?.map_err(|note| self.notes.push(note)).ok()?;
            Some(Process { interpreter, known: Default::default(), threads: FxHashMap::default() })
        };
        let Some(Process { interpreter, known, threads }) = self.processes.entry(task.pid).or_insert_with(look) else {
            return PythonStack::default();
        };
        let Thread { finder, id } = threads.entry(task.tid).or_insert_with(|| Thread::new(task, stack_pointer));
        let (scratch, bytes) = &mut **self.scratch.get_or_insert_with(|| Box::new(Zeroable::zeroed()));
        let memory = MemoryOf(task.tid);
        let mut reader = Reader::new(&memory, scratch);
        let state = finder.find(interpreter, &mut reader, *id);
        let len =
            state.map_or(0, |state| interpreter.write_stack(&mut reader, state, &mut known[occasion as usize], bytes));
        PythonStack { entries: bytes::Bytes::copy_from_slice(&bytes[..len]), is_late: false }
    }

    /// For a thread of which perf has just taken a sample, with this `copy` of its native stack.
    pub fn read_after_sample(&mut self, task: Task, stack_pointer: u64, copy: &[u8]) -> PythonStack {
        let stack = self.read(task, stack_pointer, Occasion::Sampled);
        let Some(call) =
            entries(&stack.entries).find_map(|it| if let Entry::NativeCall(at) = it { Some(at) } else { None })
        else {
            return stack;
        };
        // The evaluator's part of the stack is followed by the calls that lead from it into an extension.
        let end =
            call.checked_sub(stack_pointer).map_or(VOLATILE_BYTES + COMPARED_BYTES, |end| end as usize).min(copy.len());
        let start = end.saturating_sub(COMPARED_BYTES).max(VOLATILE_BYTES).min(end);
        let now = &mut [0; COMPARED_BYTES][..end - start];
        fetch(task.tid, stack_pointer + start as u64, now);
        PythonStack { is_late: *now != copy[start..end], ..stack }
    }
}
