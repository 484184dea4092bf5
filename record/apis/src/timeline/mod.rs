//! What a decoder can draw for its process. Whatever has no time of its own happens at that of the current message,
//! on the thread that sent it.

mod lanes;
mod promises;
mod region_stacks;
mod texts;

pub use promises::{Promise, Promises};

use crate::{Api, Sender};
use lanes::Lanes;
use omnitrace_events::gpu::Runtime;
use omnitrace_events::{
    Detail, Event, Facts, FrameInfo, LoadedAddress, Name, Nanos, Note, Owner, Reading, Role, Sink, Task,
};
use region_stacks::RegionStacks;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use texts::Texts;

/// Finds the function at an address in a sender's code.
pub type Locator = Arc<dyn Fn(Sender, LoadedAddress) -> Option<FrameInfo> + Send + Sync>;

/// A change to the thread's stack of calls.
#[derive(Clone, Copy)]
pub enum Step {
    Begin(Name),
    /// Ends the innermost call of the message's API, or the innermost with this name.
    End(Option<Name>),
    Mute(bool),
}

/// The end of a call that some other thread's message has told of.
pub struct LateEnd {
    pub task: Task,
    pub api: Api,
    pub name: Name,
    pub time: Nanos,
}

pub struct Timeline {
    sender: Sender,
    time: Nanos,
    /// What the current message does to its thread's calls.
    pub steps: Vec<Step>,
    /// With indices into `steps`.
    pub step_details: Vec<Detail>,
    pub promises: Promises,
    pub(crate) late_ends: Vec<LateEnd>,
    pub(crate) regions: RegionStacks,
    pub(crate) lanes: Lanes,
    readings: Vec<Reading>,
    notes: Vec<Note>,
    texts: Texts,
    locator: Locator,
    /// Random, so that no two processes have the same flows, whatever their hosts.
    first_flow: u64,
}

impl Timeline {
    pub(crate) fn new(sender: Sender, locator: Locator) -> Self {
        let (time, steps, step_details, late_ends, promises, regions, lanes, readings, notes, texts) =
            Default::default();
        let first_flow = RandomState::new().hash_one(sender.task);
        Self {
            sender,
            time,
            steps,
            step_details,
            promises,
            late_ends,
            regions,
            lanes,
            readings,
            notes,
            texts,
            locator,
            first_flow,
        }
    }

    pub(crate) fn start_message(&mut self, sender: Sender, time: Nanos) {
        (self.sender, self.time) = (sender, time);
        self.steps.clear();
        self.step_details.clear();
    }

    pub fn task(&self) -> Task {
        self.sender.task
    }

    pub fn time(&self) -> Nanos {
        self.time
    }

    fn step(&mut self, step: Step) -> Facts<'_> {
        self.steps.push(step);
        Facts::about(self.steps.len() - 1, &mut self.step_details)
    }

    /// Begins a slice among the thread's calls. It ends, at the latest, with the function that it began in.
    pub fn begin(&mut self, name: Name) -> Facts<'_> {
        self.step(Step::Begin(name))
    }

    /// Ends the innermost such slice of this API, if there is one.
    pub fn end(&mut self) -> Facts<'_> {
        self.step(Step::End(None))
    }

    /// Ends the innermost with this name, and any that an exception has left open inside it.
    pub fn end_named(&mut self, name: Name) -> Facts<'_> {
        self.step(Step::End(Some(name)))
    }

    /// Says whether the functions that the thread enters from now on are ignored.
    pub fn mute(&mut self, is_muted: bool) {
        self.steps.push(Step::Mute(is_muted));
    }

    /// Ends a call of a thread that has sent nothing since `time`. Only for a decoder's `settle` and `end_late`.
    pub fn end_late(&mut self, tid: u32, api: Api, name: Name, time: Nanos) {
        self.late_ends.push(LateEnd { task: Task { tid, ..self.sender.task }, api, name, time });
    }

    /// Begins a region, which may outlive the function that it began in.
    pub fn push_region(&mut self, name: Name) -> Facts<'_> {
        self.regions.push(self.sender.task.tid, name, self.time)
    }

    /// Ends the thread's innermost region that `is_meant`. Those inside it go on in new slices.
    pub fn pop_region(&mut self, is_meant: impl Fn(Name) -> bool) -> Option<Facts<'_>> {
        self.regions.pop(self.sender.task.tid, is_meant, self.time)
    }

    /// Adds a whole slice to one of the process's lanes. They may come in any order, and overlap.
    pub fn span(&mut self, lane: Name, name: Name, begin: Nanos, end: Nanos) -> Facts<'_> {
        self.lanes.add(lane, name, begin, end)
    }

    /// Starts a slice on a lane that any thread may stop. `id` is unique within the lane.
    pub fn start_range(&mut self, lane: Name, id: u64, name: Name) {
        self.lanes.start_range(lane, id, name, self.time);
    }

    pub fn stop_range(&mut self, lane: Name, id: u64) {
        self.lanes.stop_range(lane, id, self.time);
    }

    /// A value on one of the process's counter tracks.
    pub fn reading(&mut self, name: Name, unit: &'static str, value: f64) {
        self.reading_at(name, unit, self.time, value);
    }

    pub fn reading_at(&mut self, name: Name, unit: &'static str, time: Nanos, value: f64) {
        self.readings.push(Reading { owner: Owner::Process(self.sender.task.pid), name, unit, time, value });
    }

    /// A sentence for the summary.
    pub fn note(&mut self, note: Note) {
        self.notes.push(note);
    }

    /// A remark that may be called for again and again. The summary has each sentence once.
    pub fn note_once(&mut self, text: &str) {
        if !self.notes.iter().any(|known| known.text == text) {
            self.note(Note::remark(text));
        }
    }

    /// The id of a flow within the process. `number` has 48 bits, and each `kind` numbers its own.
    pub fn flow(&self, kind: FlowKind, number: u64) -> u64 {
        self.first_flow.wrapping_add((kind as u64) << 48).wrapping_add(number)
    }

    /// A name that the program chose.
    pub fn name(&mut self, category: &'static str, text: &[u8]) -> Name {
        self.name_with_role(category, text, Role::Plain)
    }

    pub fn name_with_role(&mut self, category: &'static str, text: &[u8], role: Role) -> Name {
        self.texts.name(category, role, text, |text| String::from_utf8_lossy(text).into_owned(), &mut self.notes)
    }

    /// The same for a symbol, which may be mangled.
    pub fn symbol(&mut self, category: &'static str, symbol: &[u8]) -> Name {
        self.texts.name(category, Role::Plain, symbol, omnitrace_elf::demangle, &mut self.notes)
    }

    /// The name of the GPU kernel with this symbol.
    pub fn kernel(&mut self, runtime: Runtime, symbol: &[u8]) -> Name {
        self.texts.name(runtime.category(), Role::GpuKernel, symbol, omnitrace_elf::demangle, &mut self.notes)
    }

    /// The function, and with debug information the line, at an address. It is slow, so keep the answer.
    pub fn locate(&self, address: LoadedAddress) -> Option<FrameInfo> {
        (self.locator)(self.sender, address)
    }

    /// Sends what belongs to no one thread.
    pub(crate) fn send_rest(&mut self, sink: &mut dyn Sink) {
        self.promises.release(self.sender.task.pid, sink);
        self.lanes.send(self.sender.task.pid, sink);
        self.readings.drain(..).for_each(|reading| sink.accept(Event::Reading(reading)));
        self.notes.drain(..).for_each(|note| sink.accept(Event::Note { time: self.time, note: &note }));
    }
}

#[derive(Clone, Copy)]
pub enum FlowKind {
    OpenMpTeam,
    OpenMpTask,
    ThreadStart,
    ThreadEnd,
    MpiJob,
    GpuLaunch,
}
