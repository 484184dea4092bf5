//! Begins and ends the slices, and hands the messages of all threads to the interpreter in the order of their times:
//! one thread may wait for another's request, or send after it on the same channel.

use super::interpreter::{Entry, Interpreter};
use super::{FUNCTIONS, Function, LARGE, Outcome, PREFACE};
use crate::{Decoder, Message, Timeline};
use omnitrace_events::message::Phase;
use omnitrace_events::{Name, Nanos, key};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::LazyLock;

/// While polls find nothing, the timeline shows one of them this often.
const POLL_SPACING_NS: u64 = 10_000_000;
const LONGEST_PREFACE: usize = 1 << 28;

/// The usual and the large form of each function.
static NAMES: LazyLock<Vec<[Name; 2]>> = LazyLock::new(|| {
    let names = |function: &Function| {
        ["", "_c"].map(|form| Name::with_role("mpi", &format!("MPI_{}{form}", function.name), function.role()))
    };
    FUNCTIONS.iter().map(names).collect()
});

#[derive(Default)]
struct Thread {
    preface: Vec<u8>,
    is_in_call: bool,
    /// The begin of that call, if it is a poll. The interpreter only gets those that find something.
    poll: Option<Entry>,
    latest: Nanos,
    /// Since the last that found something.
    failed_polls: u64,
    shown_poll: Nanos,
}

#[derive(Default)]
pub struct MpiDecoder {
    threads: FxHashMap<u32, Thread>,
    queue: Vec<Entry>,
    latest: Nanos,
    /// No message from before this is still to come.
    settled: Nanos,
    interpreter: Interpreter,
}

impl MpiDecoder {
    fn interpret_until(&mut self, time: Nanos, timeline: &mut Timeline) {
        if !self.queue.is_sorted_by_key(|entry| entry.time) {
            self.queue.sort_by_key(|entry| entry.time);
        }
        let due = ..self.queue.partition_point(|entry| entry.time <= time);
        self.queue[due].iter().for_each(|entry| self.interpreter.interpret(entry, timeline));
        self.queue.drain(due);
        self.interpreter.counters.flush(timeline);
    }
}

impl Decoder for MpiDecoder {
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        let (tid, time) = (timeline.task().tid, timeline.time());
        let thread = self.threads.entry(tid).or_default();
        (thread.latest, self.latest) = (time, self.latest.max(time));
        if message.operation == PREFACE {
            return (thread.preface.len() < LONGEST_PREFACE).then(|| thread.preface.extend(message.payload));
        }
        let (function, is_begin) = (Function::of(message.operation)?, message.phase == Phase::Begin);
        let name = NAMES[usize::from(message.operation % LARGE)][usize::from(message.operation & LARGE != 0)];
        let (outcome, value) = (Outcome::of(message.operation), message.value);
        let preface = std::mem::take(&mut thread.preface);
        let entry = |promise| {
            let payload = SmallVec::from_slice(message.payload);
            Entry { tid, time, function, is_begin, outcome, value, preface, payload, promise }
        };
        let (was_in_call, poll) = (std::mem::replace(&mut thread.is_in_call, is_begin), thread.poll.take());
        if is_begin {
            // An error handler has left that call by an exception or `longjmp`.
            if was_in_call {
                timeline.end().integer(key!("failed"), 1);
            }
            if function.is_poll() {
                thread.poll = Some(entry(None));
                timeline.begin(name);
            } else {
                let promise = timeline.promises.make(tid);
                timeline.begin(name).add(promise.mark());
                self.queue.push(entry(Some(promise)));
            }
            return Some(());
        }
        // Without a begin, this is a child that was forked within the call.
        if !was_in_call {
            return Some(());
        }
        if outcome == Outcome::NotYet {
            let is_repeat = thread.failed_polls > 0 && time.since(thread.shown_poll) < POLL_SPACING_NS;
            thread.shown_poll = if is_repeat { thread.shown_poll } else { time };
            thread.failed_polls += 1;
            let mut facts = timeline.end_named(name);
            facts.integer(key!("found"), 0);
            if is_repeat {
                facts.integer(key!("repeated_poll"), 1);
            }
            return Some(());
        }
        let promise = timeline.promises.make(tid);
        let mut facts = timeline.end_named(name);
        if let Some(begin) = poll {
            self.queue.push(begin);
            if thread.failed_polls > 0 {
                facts.unsigned(key!("failed_polls_before"), std::mem::take(&mut thread.failed_polls));
            }
        }
        facts.add(promise.mark());
        self.queue.push(entry(Some(promise)));
        Some(())
    }

    fn settle(&mut self, timeline: &mut Timeline) {
        let time = std::mem::replace(&mut self.settled, self.latest);
        self.interpret_until(time, timeline);
    }

    fn end_thread(&mut self, tid: u32, timeline: &mut Timeline) {
        if let Some(thread) = self.threads.remove(&tid) {
            self.interpret_until(thread.latest, timeline);
            self.interpreter.end_thread(tid);
        }
    }
}
