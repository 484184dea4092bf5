//! Weaves a thread's Python frames into its native stack, and folds the interpreter's own frames away.

use super::walk::{marker, own_code};
use omnitrace_cpython::{Entry, entries, is_library};
use omnitrace_events::{Frame, FrameInfo, LinkAddress, Name, Role, category};
use omnitrace_log::{PythonFrame, PythonStack};
use rustc_hash::FxHashMap;
use std::path::Path;

/// Stands for the module of every Python frame, whose file is that of its source.
const MODULE: &str = "[python]";
/// How the names start that `python -X perf` gives its trampolines.
pub const TRAMPOLINE: &str = "py::";
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

/// One process's, by their ids.
pub type PythonFrames = FxHashMap<u64, Frame>;

/// Gives Python's functions their names, and their lines frames.
pub struct PythonNames {
    category: &'static str,
    /// The file that has each name.
    files: FxHashMap<&'static str, Name>,
    frames: FxHashMap<(Name, u32), Frame>,
}

impl PythonNames {
    pub fn new(category: &'static str) -> Self {
        Self { category, files: FxHashMap::default(), frames: FxHashMap::default() }
    }

    /// It is like `Block.forward [train.py]`. The second file to have the same one gets its whole path.
    pub fn function(&mut self, PythonFrame { first_line, function, file: path, .. }: &PythonFrame) -> Name {
        let role = if is_library(function, path) { Role::Plain } else { Role::OwnPython };
        let (file, place) = (Name::new(category::FILE, path), first_line.filter(|_| &**function != "<module>"));
        let place = place.map(|line| format!(":{line}")).unwrap_or_default();
        let name = |shown: &str| Name::with_role(self.category, &format!("{function} [{shown}{place}]"), role);
        let parts = if path.ends_with("/__init__.py") || path.ends_with("/__main__.py") { 2 } else { 1 };
        let short = name(&path[path.rmatch_indices('/').nth(parts - 1).map_or(0, |(at, _)| at + 1)..]);
        if *self.files.entry(short.text()).or_insert(file) == file { short } else { name(path) }
    }

    pub fn frame(&mut self, frame @ PythonFrame { line, file, .. }: &PythonFrame) -> Frame {
        let (function, file) = (self.function(frame), Name::new(category::FILE, file));
        // Perfetto tells the frames of a module apart by their addresses.
        let (module, address) = (Name::new(category::FILE, MODULE), address_of(function, *line));
        let new = || Frame::new(FrameInfo { function, module, address, source: Some((file, *line)) });
        *self.frames.entry((function, *line)).or_insert_with(new)
    }
}

/// It is the same in every rank of a job.
fn address_of(function: Name, line: u32) -> LinkAddress {
    use std::hash::BuildHasher;
    LinkAddress(rustc_hash::FxBuildHasher.hash_one((function.text(), line)) >> 8)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Evaluator,
    /// The interpreter's other code.
    Interpreter,
    /// The C library, which is what starts the interpreter and its threads.
    System,
    /// The interpreter waits on no condition variable but the GIL's.
    ConditionWait,
    /// Our own library, which may come between any two frames.
    Hook,
    Other,
}

/// Whether the file has the name of Python's executable or library.
pub fn is_interpreters_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let version = name.strip_prefix(b"lib").unwrap_or(name).strip_prefix(b"python");
    version.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"3"))
}

fn kind_of(frame: Frame) -> Kind {
    let FrameInfo { function, module, .. } = frame.info();
    let (name, file) = (function.text(), module.text().rsplit('/').next().unwrap_or_default());
    let is_pythons_file = is_interpreters_file(file.as_ref());
    match () {
        () if frame == own_code(function.category()) => Kind::Hook,
        () if name.starts_with(EVALUATOR) => Kind::Evaluator,
        () if is_pythons_file || ["Py", "_Py", TRAMPOLINE].iter().any(|start| is_api(name, start)) => Kind::Interpreter,
        () if name.contains("pthread_cond_") && name.contains("wait") => Kind::ConditionWait,
        () if ["libc.so", "libc-2", "libpthread"].iter().any(|start| file.starts_with(start)) => Kind::System,
        () => Kind::Other,
    }
}

/// Where a program has the interpreter linked in, only their names tell its functions from the program's. Extensions have
/// names like `PyInit_x` and `PyArray_Sum`, which stay.
fn is_api(name: &str, start: &str) -> bool {
    const FAMILIES: [&str; 5] = ["Eval_", "Object_", "Function_", "Run_", "Vectorcall_"];
    name.strip_prefix(start).is_some_and(|rest| start == TRAMPOLINE || FAMILIES.iter().any(|it| rest.starts_with(it)))
}

/// The frames that one native call of the evaluator runs.
struct Group {
    /// Innermost first.
    frames: Vec<Frame>,
    /// In that call's part of the native stack, or zero.
    address: u64,
}

/// A native stack, innermost first.
pub struct Native<'a> {
    pub frames: &'a [Frame],
    /// The index of the first frame whose part of the stack has an address. `None` beyond the frames that were found.
    pub frame_at: &'a dyn Fn(u64) -> Option<usize>,
    pub is_whole: bool,
}

pub struct Woven {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub is_whole: bool,
}

pub struct Weaver {
    /// By the frames' indices.
    kinds: Vec<Option<Kind>>,
    collecting: Frame,
    pub waiting_for_lock: Frame,
    /// The interpreter, where it runs no Python: as it starts and ends.
    interpreter: Frame,
    unknown: Frame,
}

impl Weaver {
    pub fn new(category: &str) -> Self {
        let [collecting, waiting_for_lock, interpreter, unknown] =
            ["[garbage collection]", "[waiting: GIL]", "[Python interpreter]", "[unknown]"]
                .map(|it| marker(category, it));
        Self { kinds: Vec::new(), collecting, waiting_for_lock, interpreter, unknown }
    }

    fn kind(&mut self, frame: Frame) -> Kind {
        self.kinds.resize(self.kinds.len().max(frame.index() + 1), None);
        *self.kinds[frame.index()].get_or_insert_with(|| kind_of(frame))
    }

    /// Innermost first. Also says whether the outermost frame is among them.
    fn groups(&self, stack: &PythonStack, known: &PythonFrames) -> (Vec<Group>, bool) {
        let (mut groups, mut frames, mut is_whole) = (Vec::new(), Vec::new(), false);
        for entry in entries(&stack.entries) {
            match entry {
                Entry::Frame(id) => frames.push(known.get(&id).copied().unwrap_or(self.unknown)),
                Entry::NativeCall(address) => groups.push(Group { frames: std::mem::take(&mut frames), address }),
                Entry::End => is_whole = true,
                Entry::Collecting | Entry::Definition(_) => {}
            }
        }
        groups.extend((!frames.is_empty()).then_some(Group { frames, address: u64::MAX }));
        (groups, is_whole)
    }

    /// For each group, the index of the native frame that it comes just inside of.
    fn places(groups: &[Group], native: &Native<'_>, kinds: &[Kind]) -> Vec<usize> {
        let evaluators = Vec::from_iter((0..kinds.len()).filter(|&index| kinds[index] == Kind::Evaluator));
        // The innermost call may not have its frame yet, or have no name, so calls are counted from the outside if possible.
        let extra = if native.is_whole { evaluators.len() as isize - groups.len() as isize } else { 0 };
        let innermost = kinds.iter().position(|kind| matches!(kind, Kind::Evaluator | Kind::Interpreter));
        let outermost = evaluators.last().copied().or(innermost).filter(|_| native.is_whole).unwrap_or(kinds.len());
        let mut least = innermost.unwrap_or(kinds.len());
        let place = |(index, group): (usize, &Group)| {
            let found = match (group.address, index.checked_add_signed(extra)) {
                (0, None) => Some(0),
                (0, Some(index)) => evaluators.get(index).copied(),
                (address, _) => (native.frame_at)(address),
            };
            least = least.max(found.unwrap_or(outermost));
            least
        };
        groups.iter().enumerate().map(place).collect()
    }

    pub fn weave(&mut self, native: Native<'_>, stack: &PythonStack, known: &PythonFrames) -> Woven {
        let kinds = Vec::from_iter(native.frames.iter().map(|&frame| self.kind(frame)));
        let is_interpreter = |index: usize| matches!(kinds.get(index), Some(Kind::Evaluator | Kind::Interpreter));
        let (groups, has_outermost) = self.groups(stack, known);
        let places = Self::places(&groups, &native, &kinds);
        let mut frames = Vec::with_capacity(native.frames.len());

        // The inner native frames of a late stack may be those of a call that Python has returned from since.
        let mut start = if stack.is_late { places.first().copied().unwrap_or(0) } else { 0 };
        if let Some(caller) = (start..kinds.len()).find(|&it| is_interpreter(it))
            && kinds[start..caller].iter().rfind(|&&kind| kind != Kind::Hook) == Some(&Kind::ConditionWait)
        {
            frames.push(self.waiting_for_lock);
            start = caller;
        }
        let last_own = kinds.iter().rposition(|&kind| kind == Kind::Other).map_or(0, |last| last + 1);
        let has_python = groups.iter().any(|group| !group.frames.is_empty());
        // Further out there is only what started the interpreter, unless a program has that embedded.
        let outermost = (0..kinds.len()).position(is_interpreter).unwrap_or(kinds.len());
        let outermost_group = places.last().copied().filter(|_| has_python);
        let end = outermost_group.unwrap_or(outermost).max(last_own).min(kinds.len());
        // What the collector calls is inside it, and the line that has set it off is outside.
        let mut collecting = (entries(&stack.entries).next() == Some(Entry::Collecting)).then_some(self.collecting);
        let mut groups = groups.into_iter().zip(places).peekable();
        for index in start..end {
            while let Some((group, _)) = groups.next_if(|&(_, place)| place <= index) {
                frames.extend(collecting.take().into_iter().chain(group.frames));
            }
            if !is_interpreter(index) {
                frames.push(native.frames[index]);
            }
        }
        frames.extend(collecting.into_iter().chain(groups.flat_map(|(group, _)| group.frames)));
        if !has_python && (0..kinds.len()).any(is_interpreter) {
            frames.push(self.interpreter);
        }
        Woven { frames, is_whole: has_outermost && (has_python || native.is_whole) }
    }
}
