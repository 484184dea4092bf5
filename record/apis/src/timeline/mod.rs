//! What a decoder can draw for its process. Whatever has no time of its own happens at that of the current message,
//! on the thread that sent it.

mod lanes;
mod promises;
mod region_stack;
mod texts;
mod thread;

pub use region_stack::{Meant, Scope};

pub use promises::{Promise, Promises};
pub use thread::{Sender, Step, ThreadTimeline};

use lanes::Lanes;
use omnitrace_events::gpu::Runtime;
use omnitrace_events::{
    Detail, Event, Facts, FrameInfo, LoadedAddress, Name, Nanos, Note, Owner, PeerTraffic, Reading, Role, Sink, Task,
};
use std::sync::Arc;
use texts::Texts;

/// Finds the function at an address in a sender's code.
pub type Locator = Arc<dyn Fn(Sender, LoadedAddress) -> Option<FrameInfo> + Send + Sync>;

/// The edge that facts are about.
#[derive(Clone, Copy)]
pub enum Target {
    /// The one that the current message has just made.
    Latest,
    Promised(Promise),
    /// There is none, and the facts are dropped.
    Nowhere,
}

pub struct Timeline {
    /// The sender's, for as long as its message is being decoded.
    pub(crate) thread: Box<ThreadTimeline>,
    pub promises: Promises,
    pub(crate) lanes: Lanes,
    readings: Vec<Reading>,
    traffic: Vec<PeerTraffic>,
    notes: Vec<Note>,
    texts: Texts,
    locator: Locator,
    dropped_details: Vec<Detail>,
}

impl Timeline {
    pub(crate) fn new(thread: ThreadTimeline, locator: Locator) -> Self {
        let (promises, lanes, readings, traffic, notes, texts, dropped_details) = Default::default();
        Self { thread: thread.into(), promises, lanes, readings, traffic, notes, texts, locator, dropped_details }
    }

    #[inline]
    pub fn task(&self) -> Task {
        self.thread.sender.task
    }

    #[inline]
    pub fn time(&self) -> Nanos {
        self.thread.time
    }

    /// Begins a slice among the thread's calls. It ends, at the latest, with the function that it began in.
    #[inline]
    pub fn begin(&mut self, name: Name) -> Facts<'_> {
        self.thread.begin(name)
    }

    /// Ends the innermost such slice of this API, if there is one.
    pub fn end(&mut self) -> Facts<'_> {
        self.thread.end(None)
    }

    /// Ends the innermost with this name, and any that an exception has left open inside it.
    #[inline]
    pub fn end_named(&mut self, name: Name) -> Facts<'_> {
        self.thread.end(Some(name))
    }

    #[inline(always)]
    pub fn facts(&mut self, target: Target) -> Facts<'_> {
        match target {
            Target::Latest => self.thread.latest_facts(),
            Target::Promised(promise) => self.promises.facts(promise),
            Target::Nowhere => {
                self.dropped_details.clear();
                Facts::about(0, &mut self.dropped_details)
            }
        }
    }

    /// Holds the edge back so that it can get facts after the current message. A new promise starts with one debt.
    pub fn promise(&mut self, target: &mut Target) -> Option<Promise> {
        if matches!(target, Target::Latest) {
            let promise = self.promises.make(self.task().tid);
            self.thread.latest_facts().add(promise.mark());
            *target = Target::Promised(promise);
        }
        if let Target::Promised(promise) = *target { Some(promise) } else { None }
    }

    /// Says whether the functions that the thread enters from now on are ignored.
    pub fn mute(&mut self, is_muted: bool) {
        self.thread.steps.push(Step::Mute(is_muted));
    }

    /// Begins a region, which may outlive the function that it began in.
    pub fn push_region(&mut self, name: Name, scope: Option<Scope>) -> Facts<'_> {
        self.thread.regions.push(name, scope, self.thread.time)
    }

    /// Ends the thread's innermost region that `is_meant`. Those inside it go on in new slices.
    pub fn pop_region(&mut self, meant: Meant) -> Option<Facts<'_>> {
        self.thread.regions.pop(meant, self.thread.time)
    }

    /// An instalment of what the process has exchanged with a rank.
    pub fn traffic(&mut self, traffic: PeerTraffic) {
        self.traffic.push(PeerTraffic { pid: self.task().pid, ..traffic });
    }

    /// Adds a whole slice to one of the process's lanes. They may come in any order, and overlap.
    pub fn span(&mut self, lane: Name, name: Name, begin: Nanos, end: Nanos) -> Facts<'_> {
        self.lanes.add(lane, name, begin, end)
    }

    /// Starts a slice on a lane that any thread may stop. `id` is unique within the lane.
    pub fn start_range(&mut self, lane: Name, id: u64, name: Name) {
        self.lanes.start_range(lane, id, name, self.time());
    }

    pub fn stop_range(&mut self, lane: Name, id: u64) {
        self.lanes.stop_range(lane, id, self.time());
    }

    /// A value on one of the process's counter tracks.
    pub fn reading(&mut self, name: Name, unit: &'static str, value: f64) {
        self.reading_at(name, unit, self.time(), value);
    }

    pub fn reading_at(&mut self, name: Name, unit: &'static str, time: Nanos, value: f64) {
        self.readings.push(Reading { owner: Owner::Process(self.task().pid), name, unit, time, value });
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
        self.thread.flow(kind, number)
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
        (self.locator)(self.thread.sender, address)
    }

    /// Sends what belongs to no one thread.
    pub(crate) fn send_rest(&mut self, sink: &mut dyn Sink) {
        self.promises.release(self.task().pid, sink);
        self.lanes.send(self.task().pid, sink);
        self.readings.drain(..).for_each(|reading| sink.accept(Event::Reading(reading)));
        if !self.traffic.is_empty() {
            sink.accept(Event::Traffic(&std::mem::take(&mut self.traffic)));
        }
        self.notes.drain(..).for_each(|note| sink.accept(Event::Note { time: self.thread.time, note: &note }));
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
