//! What a log says.

use crate::StackCopy;
use bytes::Bytes;
use omnitrace_elf::MappedFile;
use omnitrace_events::{LoadedAddress, Nanos, Note, Owner, Task};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

/// What capture has gathered at one waking. If a message is in a round, so is every message that led to it, on
/// whichever thread, unless an earlier round has that.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Round {
    /// No later round has a call from before this.
    pub time: Nanos,
    /// No stack copy from here on refers to an earlier one, so the rounds before this one can be deleted.
    pub starts_segment: bool,
    pub records: Vec<Record>,
}

impl Round {
    /// Roughly how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.records.iter().map(Record::bytes).sum()
    }
}

/// The order of the variants, and of their fields, is that of the files.
#[derive(Clone, Serialize, Deserialize)]
pub enum Record {
    /// Introduces a process before any of its threads, or renames it.
    Process {
        pid: u32,
        parent: u32,
        name: String,
    },
    /// Introduces a thread before anything else about it, or renames it.
    Thread {
        task: Task,
        number: u32,
        name: String,
    },
    /// The thread came into being at this time, so all the time that the kernel reports for it is within the run.
    Started {
        task: Task,
        time: Nanos,
    },
    ThreadEnd {
        task: Task,
        time: Nanos,
    },
    ProcessEnd {
        pid: u32,
        time: Nanos,
    },
    /// The child has what its parent has mapped.
    Forked {
        parent: u32,
        child: u32,
    },
    /// The process has become another program, and has nothing mapped. The calls of the one before will never return.
    Executed {
        pid: u32,
        time: Nanos,
    },
    Mapped {
        pid: u32,
        mapping: CodeMapping,
    },
    /// All the code that the process has now.
    Remapped {
        pid: u32,
        mappings: Vec<CodeMapping>,
    },
    /// Whole lines that the process has added to its `/tmp/perf-PID.map`.
    GeneratedSymbols {
        pid: u32,
        lines: Bytes,
    },
    /// It comes before the first of the process's stacks that has its id.
    PythonFrame {
        pid: u32,
        frame: PythonFrame,
    },
    /// It comes before the first block in which its id fires.
    Function(Function),
    Block(Block),
    /// The API messages of a block that later ones depend on. They count only if that block has been deleted.
    Definitions(Block),
    /// The probes of these functions have been switched off.
    Throttled {
        ids: Vec<u32>,
        time: Nanos,
    },
    /// The probes of these throttled functions record again.
    Restored {
        ids: Vec<u32>,
    },
    /// The probes of these functions record nothing in this pause and in later ones.
    Ignored {
        ids: Vec<u32>,
    },
    /// A window of recording opens or closes.
    Switched {
        is_recording: bool,
        time: Nanos,
    },
    /// What lay beyond the copies of this round's samples of the thread, a moment after the last of them.
    DeepStack {
        task: Task,
        copy: StackCopy,
    },
    Sample(StackSample),
    /// The thread's whole time in the kernel so far, where that gives no samples.
    KernelTime {
        task: Task,
        time: Nanos,
        kernel_ns: u64,
    },
    /// The CPU time of the whole run by the kernel's account, which the samples should add up to.
    CpuTime {
        total_ns: u64,
    },
    Scheduled {
        task: Task,
        time: Nanos,
        schedule: Schedule,
        state: ThreadState,
    },
    Reading(CounterValue),
    Note {
        time: Nanos,
        note: Note,
    },
}

impl Record {
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Block(block) | Self::Definitions(block) => block.bytes.len(),
                Self::Sample(StackSample { copy, python, .. })
                | Self::Scheduled { state: ThreadState::Blocked { copy, python, .. }, .. } => {
                    copy.changes.len() + python.entries.len()
                }
                Self::DeepStack { copy, .. } => copy.changes.len(),
                Self::GeneratedSymbols { lines, .. } => lines.len(),
                _ => 0,
            }
    }

    /// Whether later rounds cannot be decoded without it.
    pub fn is_lasting(&self) -> bool {
        !matches!(
            self,
            Self::Block(_)
                | Self::DeepStack { .. }
                | Self::Sample(_)
                | Self::KernelTime { .. }
                | Self::CpuTime { .. }
                | Self::Scheduled { .. }
                | Self::Started { .. }
                | Self::Reading(_)
                | Self::Note { .. }
        )
    }
}

/// Some of one thread's probe records and API messages, in order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Block {
    pub task: Task,
    /// Tells apart threads with the same ids, as before and after `exec`.
    pub stream: u32,
    /// The process that loaded the program: this one, or one that it was forked from.
    pub origin: u32,
    /// Whether the thread's functions were to be ignored when its stream began.
    pub is_muted: bool,
    /// A bit for each API that has messages in it.
    pub apis: u32,
    /// As [`crate::Packer`] writes them.
    pub bytes: Bytes,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Function {
    pub id: u32,
    pub name: FunctionName,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum FunctionName {
    /// The name as it is to be shown.
    Label(String),
    /// A symbol that may be mangled. If it is empty, the function goes by its file's name and its link address.
    Symbol {
        symbol: Bytes,
        file_name: String,
        address: u64,
        is_local: bool,
    },
    /// A Python function, and one that the program has named itself.
    Python(PythonFrame),
    PythonLabel(String),
}

/// Equal as long as a file has the same contents, and on every host that sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileIdentity {
    inode: u64,
    len: u64,
    modified: (i64, i64),
}

impl FileIdentity {
    pub fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), len: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }

    /// Whether `now` is this very file, with other contents.
    pub fn is_overwritten_by(self, now: Self) -> bool {
        self.inode == now.inode && self != now
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CodeFile {
    pub path: Bytes,
    /// `None` if the file could not be opened.
    pub identity: Option<FileIdentity>,
    /// The file as capture opened it, which outlasts its being deleted or replaced. A stored log has only the path.
    #[serde(skip)]
    pub contents: Option<Arc<MappedFile>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum CodeSource {
    /// It is in no file.
    Generated,
    File(CodeFile),
    /// The kernel's own library, which is in no file either.
    Vdso(Bytes),
    /// Our probes for a file. A stored log lacks their plan.
    Trampolines {
        original: CodeFile,
        #[serde(skip)]
        plan: Option<Arc<MappedFile>>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CodeMapping {
    pub addresses: Range<LoadedAddress>,
    pub offset: u64,
    pub source: CodeSource,
}

/// The instruction, stack and frame pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
}

/// What made a sample be taken.
#[derive(Clone, Serialize, Deserialize)]
pub enum SampleCause {
    /// Perf's clock.
    Clock { period_ns: u64 },
    /// The thread's own timer, which goes by the scheduler's tick and so may find that several periods have passed.
    /// Its copies of the stack refer only to each other.
    Timer { periods: u32, period_ns: u64 },
    /// With `is_trigger`, it is the event that the user samples on.
    Counter { name: Cow<'static, str>, amount: u64, is_trigger: bool },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StackSample {
    pub task: Task,
    pub time: Nanos,
    pub cause: SampleCause,
    pub registers: Registers,
    pub is_in_kernel: bool,
    pub cpu: u32,
    /// It starts at the stack pointer.
    pub copy: StackCopy,
    pub python: PythonStack,
}

/// The Python frames of a thread.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PythonStack {
    /// As `omnitrace_cpython` writes them. There are none for a thread that does not run Python.
    pub entries: Bytes,
    /// They were read a moment after the native stack, and that had changed by then.
    pub is_late: bool,
}

/// An `omnitrace_cpython::Definition`.
#[derive(Clone, Serialize, Deserialize)]
pub struct PythonFrame {
    pub id: u64,
    pub line: u32,
    pub first_line: Option<u32>,
    pub function: Box<str>,
    pub file: Box<str>,
}

/// A thread's `schedstat`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub running_ns: u64,
    /// Ready to run, but without a CPU.
    pub queued_ns: u64,
    /// How often it has been given a CPU.
    pub turns: u64,
}

impl Schedule {
    pub fn since(self, before: Self) -> Self {
        Self {
            running_ns: self.running_ns.saturating_sub(before.running_ns),
            queued_ns: self.queued_ns.saturating_sub(before.queued_ns),
            turns: self.turns.saturating_sub(before.turns),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum ThreadState {
    Running,
    /// Blocked where it was last found.
    StillBlocked,
    /// We may not see where it is blocked.
    Hidden,
    /// `system_call` is `None` in a page fault, or when the thread has been stopped. The copy starts at the stack pointer.
    Blocked {
        system_call: Option<i64>,
        instruction_pointer: u64,
        copy: StackCopy,
        python: PythonStack,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CounterValue {
    pub owner: Owner,
    pub category: Cow<'static, str>,
    /// A thread's counters have only what they count here. Decode adds the thread's number.
    pub name: Cow<'static, str>,
    pub unit: Cow<'static, str>,
    pub time: Nanos,
    pub value: f64,
}
