//! Names, call paths and stack frames as small numbers, shared by every source and sink in the process.

use crate::{LinkAddress, Role};
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::sync::{LazyLock, Mutex};

/// The frame in which a sample is while its thread runs a probe.
pub const PROBE_FRAME: &str = "[omnitrace probe]";

/// The categories that scripts filter by.
pub mod category {
    /// Instrumented functions.
    pub const HOST: &str = "host";
    /// Timed Python functions.
    pub const PYTHON: &str = "python";
    /// Functions seen in stack samples.
    pub const SAMPLED: &str = "timer_sampling";
    /// The same, when samples are taken on an event's overflow.
    pub const OVERFLOW: &str = "overflow_sampling";
    /// Process metrics.
    pub const METRIC: &str = "process_sampling";
    /// What the tracer itself did to the program.
    pub const TRACER: &str = "omnitrace";
    /// The names of slices' arguments.
    pub const ARGUMENT: &str = "argument";
    /// Their values, and the names of lanes.
    pub const TEXT: &str = "text";
    /// Kernels, copies, fills and barriers are in categories that start so.
    pub const DEVICE_PREFIX: &str = "device_";
    /// The names of the lanes that show GPUs' queues.
    pub const GPU_QUEUE: &str = "gpu_queue";
    /// Paths of files.
    pub const FILE: &str = "file";
    /// In the profile, a GPU. Its self time is how long a process kept it busy, its inclusive time runs from the first
    /// work to the last, and its total is the process's life.
    pub const GPU_USE: &str = "gpu_use";

    /// Whether its names are functions whose calls are timed.
    pub fn is_timed(category: &str) -> bool {
        category == HOST || category == PYTHON
    }

    pub fn is_sampled(category: &str) -> bool {
        category == SAMPLED || category == OVERFLOW
    }
}

/// Gives equal values equal numbers, counting from zero.
struct Interner<T> {
    numbers: FxHashMap<T, u32>,
    values: Vec<T>,
}

impl<T: Copy + Eq + Hash> Interner<T> {
    fn new() -> Mutex<Self> {
        Mutex::new(Self { numbers: FxHashMap::default(), values: Vec::new() })
    }

    fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

/// A name's category, text and role.
type NameParts<'a> = (&'a str, &'a str, Role);

static NAMES: LazyLock<Mutex<Interner<NameParts>>> = LazyLock::new(Interner::new);
static PATHS: LazyLock<Mutex<Interner<(CallPath, Name)>>> = LazyLock::new(Interner::new);
static FRAMES: LazyLock<Mutex<Interner<FrameInfo>>> = LazyLock::new(Interner::new);

/// A text in a category, with a [`Role`]. Two names that differ only in their roles are different names.
///
/// Names are never freed: there are no more of them than functions that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(u32);

impl Name {
    pub fn new(category: &str, text: &str) -> Self {
        Self::with_role(category, text, Role::Plain)
    }

    pub fn with_role(category: &str, text: &str, role: Role) -> Self {
        Self::find(category, text, role).unwrap_or_else(|| {
            let both: &'static str = [category, text].concat().leak();
            let (category, text) = both.split_at(category.len());
            Self(NAMES.lock().unwrap().number((category, text, role)))
        })
    }

    /// The name, if it has been made before.
    pub fn find(category: &str, text: &str, role: Role) -> Option<Self> {
        let names = NAMES.lock().unwrap();
        let numbers: &FxHashMap<NameParts, u32> = &names.numbers;
        numbers.get(&(category, text, role)).copied().map(Self)
    }

    /// A dense index, for tables.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn category(self) -> &'static str {
        NAMES.lock().unwrap().values[self.index()].0
    }

    pub fn text(self) -> &'static str {
        NAMES.lock().unwrap().values[self.index()].1
    }

    pub fn role(self) -> Role {
        NAMES.lock().unwrap().values[self.index()].2
    }
}

/// The names on a stack, outermost first. Paths are never freed, so whoever makes them keeps their number bounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallPath(u32);

impl CallPath {
    /// The path was not kept: the call tree had no room for it, or the trace has no call tree.
    pub const FOLDED: Self = Self(0);
    /// The empty stack.
    pub const ROOT: Self = Self(1);
    const SPECIAL: u32 = 2;

    pub fn then(self, name: Name) -> Self {
        Self(PATHS.lock().unwrap().number((self, name)) + Self::SPECIAL)
    }

    /// The same, unless it would be a new path and there are `most` already.
    pub fn then_within(self, name: Name, most: usize) -> Option<Self> {
        let mut paths = PATHS.lock().unwrap();
        let has_room = paths.values.len() < most || paths.numbers.contains_key(&(self, name));
        has_room.then(|| Self(paths.number((self, name)) + Self::SPECIAL))
    }

    /// The rest, and the innermost name.
    pub fn split_last(self) -> Option<(Self, Name)> {
        Some(PATHS.lock().unwrap().values[self.0.checked_sub(Self::SPECIAL)? as usize])
    }

    /// Outermost first.
    pub fn names(self) -> Vec<Name> {
        let steps = std::iter::successors(self.split_last(), |(rest, _)| rest.split_last());
        let mut names: Vec<_> = steps.map(|(_, name)| name).collect();
        names.reverse();
        names
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameInfo {
    pub function: Name,
    /// The path of the executable or library.
    pub module: Name,
    pub address: LinkAddress,
    /// The source file and line.
    pub source: Option<(Name, u32)>,
}

/// One entry of a sampled stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    number: u32,
    function: Name,
}

impl Frame {
    pub fn new(info: FrameInfo) -> Self {
        Self { number: FRAMES.lock().unwrap().number(info), function: info.function }
    }

    /// A dense index, for tables.
    pub fn index(self) -> usize {
        self.number as usize
    }

    pub fn function(self) -> Name {
        self.function
    }

    pub fn info(self) -> FrameInfo {
        FRAMES.lock().unwrap().values[self.index()]
    }
}

/// A value for each name, at the cost of one indexed load.
pub struct NameTable<T>(Vec<T>);

impl<T> Default for NameTable<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone + Default> NameTable<T> {
    #[inline]
    pub fn entry(&mut self, name: Name) -> &mut T {
        if name.index() >= self.0.len() {
            self.grow(name);
        }
        &mut self.0[name.index()]
    }

    /// By [`Name::index`], as far as there are entries.
    pub fn as_slice(&self) -> &[T] {
        &self.0
    }

    #[cold]
    fn grow(&mut self, name: Name) {
        self.0.resize(name.index() + 1, T::default());
    }
}
