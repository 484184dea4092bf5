//! What a message does to the thread that sent it.

use super::FlowKind;
use super::region_stack::RegionStack;
use omnitrace_events::message::Message;
use omnitrace_events::{Detail, Edge, Facts, Name, Nanos, Task};

/// Who sent a message.
#[derive(Clone, Copy)]
pub struct Sender {
    pub task: Task,
    /// See [`omnitrace_events::arena::Label::origin`].
    pub origin: u32,
}

/// A change to the thread's stack of calls.
#[derive(Clone, Copy)]
pub enum Step {
    Begin(Name),
    /// Ends the innermost call of the message's API, or the innermost with this name.
    End(Option<Name>),
    Mute(bool),
}

pub struct ThreadTimeline {
    pub(crate) sender: Sender,
    /// Of the current message.
    pub(crate) time: Nanos,
    pub(crate) first_flow: u64,
    /// What the current message does.
    pub steps: Vec<Step>,
    /// The edge that the first of those is expected to make.
    first_edge: usize,
    /// Those of all the edges of its calls that have not been sent.
    pub details: Vec<Detail>,
    pub(crate) regions: RegionStack,
}

impl ThreadTimeline {
    pub(crate) fn new(sender: Sender, first_flow: u64) -> Self {
        let (time, steps, first_edge, details, regions) = Default::default();
        Self { sender, time, first_flow, steps, first_edge, details, regions }
    }

    #[inline(always)]
    pub(crate) fn start_message(&mut self, message: &Message<'_>, first_edge: usize) {
        (self.time, self.first_edge) = (message.time, first_edge);
        self.steps.clear();
    }

    /// Those of the current message's latest step.
    #[inline(always)]
    pub(crate) fn latest_facts(&mut self) -> Facts<'_> {
        Facts::about((self.first_edge + self.steps.len()).saturating_sub(1), &mut self.details)
    }

    #[inline(always)]
    pub(crate) fn begin(&mut self, name: Name) -> Facts<'_> {
        self.steps.push(Step::Begin(name));
        self.latest_facts()
    }

    #[inline(always)]
    pub(crate) fn end(&mut self, name: Option<Name>) -> Facts<'_> {
        self.steps.push(Step::End(name));
        self.latest_facts()
    }

    /// The id of a flow within the process. `number` has 48 bits, and each `kind` numbers its own.
    #[inline(always)]
    pub(crate) fn flow(&self, kind: FlowKind, number: u64) -> u64 {
        self.first_flow.wrapping_add((kind as u64) << 48).wrapping_add(number)
    }

    #[inline(always)]
    pub fn region_count(&self) -> usize {
        self.regions.edge_count()
    }

    /// The edges of its regions that have not been sent.
    pub fn region_edges(&mut self) -> &[Edge] {
        self.regions.edges()
    }
}
