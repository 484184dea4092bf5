//! What each id in a probe's tag stands for, and whether its exits can still be expected.

use omnitrace_elf::{function_name, qualify_across_files};
use omnitrace_events::arena::IGNORED_CAPACITY;
use omnitrace_events::record::Tag;
use omnitrace_events::{Name, Nanos, Role, category};
use omnitrace_log::{Function, FunctionName};
use omnitrace_sampling::unwinding::CodeMap;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    /// It has no slices: it is a block of code, or no function at all.
    #[default]
    Untimed,
    Timed(Name),
    Throttled(Name),
}

#[derive(Clone)]
pub struct Functions {
    by_id: Vec<State>,
    /// When the present pause began.
    pub paused_since: Option<Nanos>,
    /// By id, modulo [`IGNORED_CAPACITY`], as the probes have it. It is empty until one is ignored.
    is_ignored: Vec<bool>,
}

impl Default for Functions {
    fn default() -> Self {
        const { assert!(Tag::WAIT_ID == 0) };
        let by_id = vec![State::Timed(Name::new(category::TRACER, "waiting for the recorder"))];
        Self { by_id, paused_since: None, is_ignored: Vec::new() }
    }
}

impl Functions {
    /// A Python function gets the name that its samples have.
    pub fn define(&mut self, &Function { id, ref name }: &Function, code: &mut CodeMap) {
        let native = |text: &str| Name::with_role(category::HOST, text, Role::of_function(text));
        let name = match name {
            FunctionName::Label(label) => native(label),
            FunctionName::Python(frame) => Name::new(category::PYTHON, code.python_names.function(frame).text()),
            FunctionName::PythonLabel(label) => Name::new(category::PYTHON, label),
            FunctionName::Symbol { symbol, file_name, address, is_local } => {
                let name = function_name(symbol, file_name, *address);
                native(&if *is_local { qualify_across_files(name, symbol, file_name) } else { name })
            }
        };
        if id < Tag::ID_LIMIT {
            self.by_id.resize(self.by_id.len().max(id as usize + 1), State::Untimed);
            self.by_id[id as usize] = State::Timed(name);
        }
    }

    #[inline(always)]
    pub fn by_id(&self) -> &[State] {
        &self.by_id
    }

    pub fn name(&self, id: u32) -> Option<Name> {
        if let Some(&State::Timed(name)) = self.by_id.get(id as usize) { Some(name) } else { None }
    }

    /// Ignores the id's records from now on, and gives its name if it had slices.
    pub fn throttle(&mut self, id: u32) -> Option<Name> {
        self.name(id).inspect(|&name| self.by_id[id as usize] = State::Throttled(name))
    }

    /// Undoes [`Self::throttle`].
    pub fn restore(&mut self, id: u32) {
        if let Some(state @ &mut State::Throttled(name)) = self.by_id.get_mut(id as usize) {
            *state = State::Timed(name);
        }
    }

    pub fn ignore(&mut self, id: u32) {
        self.is_ignored.resize(IGNORED_CAPACITY, false);
        self.is_ignored[id as usize % IGNORED_CAPACITY] = true;
    }

    pub fn is_paused_at(&self, time: Nanos) -> bool {
        self.paused_since.is_some_and(|since| since <= time)
    }

    /// Whether a call that is open at `time` will never report its exit.
    pub fn is_unseen(&self, id: u32, time: Nanos) -> bool {
        let is_ignored = id < Tag::ID_LIMIT && self.is_ignored.get(id as usize % IGNORED_CAPACITY) == Some(&true);
        matches!(self.by_id.get(id as usize), Some(State::Throttled(_))) || is_ignored && self.is_paused_at(time)
    }
}
