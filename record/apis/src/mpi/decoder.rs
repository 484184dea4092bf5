//! Begins and ends the slices, and hands the messages of all threads to the interpreter in the order of their times:
//! one thread may wait for another's request, or send after it on the same channel.
//!
//! Most processes call MPI on one thread only. Their messages are in order already, and are interpreted as they come.

use super::interpreter::{Call, Interpreter};
use super::message::MpiMessage;
use super::tally::Effect;
use super::{CALLBACK, EFFECTS, FUNCTIONS, Function, LARGE, Outcome, POLL_SPACING_NS};
use crate::{Decoder, Target, Timeline};
use omnitrace_events::message::{Message, Phase};
use omnitrace_events::{Name, Nanos, key};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::LazyLock;

/// The usual and the large form of each function.
static NAMES: LazyLock<Vec<[Name; 2]>> = LazyLock::new(|| {
    let names = |function: &Function| {
        ["", "_c"].map(|form| Name::with_role("mpi", &format!("MPI_{}{form}", function.name), function.role()))
    };
    FUNCTIONS.iter().map(names).collect()
});

#[inline]
pub fn name(operation: u16) -> Option<Name> {
    Some(NAMES.get(usize::from(operation % LARGE))?[usize::from(operation & LARGE != 0)])
}

/// A message that has outlived its block.
struct Kept {
    message: MpiMessage<'static>,
    payload: SmallVec<[u8; 64]>,
}

impl Kept {
    fn new(message: &MpiMessage<'_>) -> Self {
        Self { message: MpiMessage { payload: &[], ..*message }, payload: SmallVec::from_slice(message.payload) }
    }

    fn message(&self) -> MpiMessage<'_> {
        MpiMessage { payload: &self.payload, ..self.message }
    }
}

enum Queued {
    Call(u32, Kept, Target),
    Effects(Vec<Effect>),
    Callback(u32, Phase),
}

/// Sets the state of a call aside at the begin of a callback within it, and brings that back at the end.
fn switch<T: Default>(current: &mut T, interrupted: &mut Vec<T>, phase: Phase) {
    match phase {
        Phase::Begin => interrupted.push(std::mem::take(current)),
        _ => *current = interrupted.pop().unwrap_or_default(),
    }
}

#[derive(Default)]
struct Thread {
    is_in_call: bool,
    /// The begin of that call, if it is a poll. The interpreter only gets those that find something.
    poll: Option<Kept>,
    /// Since the last that found something.
    failed_polls: u64,
    shown_poll: Nanos,
    /// The call that it is in, as far as the interpreter has got.
    call: Option<Call>,
    /// Those fields, for the calls that callbacks have interrupted.
    interrupted_polls: Vec<Option<Kept>>,
    interrupted_calls: Vec<Option<Call>>,
}

/// The threads that use MPI. Most processes have only one, which needs no look-up.
#[derive(Default)]
struct Threads {
    all: Vec<(u32, Thread)>,
    /// By thread id, its place in `all`.
    places: FxHashMap<u32, usize>,
}

impl Threads {
    #[inline(always)]
    fn place(&mut self, tid: u32) -> usize {
        if self.all.first().is_some_and(|first| first.0 == tid) { 0 } else { self.look_up(tid) }
    }

    #[inline(never)]
    fn look_up(&mut self, tid: u32) -> usize {
        *self.places.entry(tid).or_insert_with(|| {
            self.all.push((tid, Thread::default()));
            self.all.len() - 1
        })
    }

    #[inline(always)]
    fn get(&mut self, tid: u32) -> &mut Thread {
        let place = self.place(tid);
        &mut self.all[place].1
    }

    fn remove(&mut self, tid: u32) {
        if let Some(place) = self.places.remove(&tid) {
            self.all.swap_remove(place);
            self.places.extend(self.all.get(place).map(|moved| (moved.0, place)));
        }
    }
}

pub struct MpiDecoder {
    threads: Threads,
    /// The messages of this round, if several threads have sent any.
    queue: Vec<(Nanos, Queued)>,
    interpreter: Interpreter,
}

impl MpiDecoder {
    /// Unless it `has_whole_history`, the ordinals of messages and collectives are unknown.
    pub fn new(has_whole_history: bool) -> Self {
        Self { threads: Threads::default(), queue: Vec::new(), interpreter: Interpreter::new(has_whole_history) }
    }

    #[inline(always)]
    fn interpret(&mut self, message: &MpiMessage<'_>, target: Target, timeline: &mut Timeline) {
        match &mut self.threads.all[..] {
            [(_, only)] => self.interpreter.interpret(&mut only.call, message, target, timeline),
            _ => self.enqueue(message, target, timeline),
        }
    }

    #[inline(never)]
    fn enqueue(&mut self, message: &MpiMessage<'_>, mut target: Target, timeline: &mut Timeline) {
        timeline.promise(&mut target);
        self.queue.push((message.time, Queued::Call(timeline.task().tid, Kept::new(message), target)));
    }

    #[cold]
    fn take_callback(&mut self, Message { phase, time, .. }: Message<'_>, tid: u32) {
        let is_alone = self.threads.all.len() == 1;
        let thread = self.threads.get(tid);
        thread.is_in_call = phase != Phase::Begin;
        switch(&mut thread.poll, &mut thread.interrupted_polls, phase);
        match is_alone {
            true => switch(&mut thread.call, &mut thread.interrupted_calls, phase),
            false => self.queue.push((time, Queued::Callback(tid, phase))),
        }
    }

    #[inline(never)]
    fn take_effects(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        let effects: Vec<Effect> = postcard::from_bytes(message.payload).ok()?;
        let thread = self.threads.get(timeline.task().tid);
        for effect in &effects {
            if let &Effect::Polled { has_found, failed } = effect {
                thread.failed_polls = failed.wrapping_add(if has_found { 0 } else { thread.failed_polls });
            }
        }
        match self.threads.all.len() {
            1 => self.interpreter.apply(&effects, message.time, timeline),
            _ => self.queue.push((message.time, Queued::Effects(effects))),
        }
        Some(())
    }
}

impl Decoder for MpiDecoder {
    fn expect_thread(&mut self, tid: u32) {
        self.threads.place(tid);
    }

    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        if message.operation == EFFECTS {
            return self.take_effects(message, timeline);
        } else if message.operation == CALLBACK {
            self.take_callback(message, timeline.task().tid);
            return Some(());
        }
        let (call, name) = (MpiMessage::new(&message)?, name(message.operation)?);
        let thread = self.threads.get(timeline.task().tid);
        let was_in_call = std::mem::replace(&mut thread.is_in_call, call.is_begin);
        if call.is_begin {
            // An error handler has left that call by an exception or `longjmp`.
            if was_in_call {
                timeline.end().integer(key!("failed"), 1);
                thread.poll = None;
            }
            timeline.begin(name);
            match call.function.is_poll() {
                true => thread.poll = Some(Kept::new(&call)),
                false => self.interpret(&call, Target::Latest, timeline),
            }
            return Some(());
        }
        // Without a begin, this is a child that was forked within the call.
        if !was_in_call {
            return Some(());
        }
        let mut facts = timeline.end_named(name);
        if call.outcome == Outcome::NotYet {
            let is_repeat = thread.failed_polls > 0 && call.time.since(thread.shown_poll) < POLL_SPACING_NS;
            thread.shown_poll = if is_repeat { thread.shown_poll } else { call.time };
            (thread.failed_polls, thread.poll) = (thread.failed_polls.wrapping_add(1), None);
            facts.integer(key!("found"), 0);
            if is_repeat {
                facts.integer(key!("repeated_poll"), 1);
            }
            return Some(());
        }
        if thread.poll.is_some() {
            if thread.failed_polls > 0 {
                facts.unsigned(key!("failed_polls_before"), std::mem::take(&mut thread.failed_polls));
            }
            let begin = thread.poll.take()?;
            self.interpret(&begin.message(), Target::Nowhere, timeline);
        }
        self.interpret(&call, Target::Latest, timeline);
        Some(())
    }

    fn settle(&mut self, timeline: &mut Timeline) {
        self.queue.sort_by_key(|&(time, _)| time);
        for (time, queued) in self.queue.drain(..) {
            match queued {
                Queued::Call(tid, kept, target) => {
                    self.interpreter.interpret(&mut self.threads.get(tid).call, &kept.message(), target, timeline)
                }
                Queued::Callback(tid, phase) => {
                    let thread = self.threads.get(tid);
                    switch(&mut thread.call, &mut thread.interrupted_calls, phase);
                }
                Queued::Effects(effects) => self.interpreter.apply(&effects, time, timeline),
            }
        }
        let calls = self.threads.all.iter().flat_map(|(_, it)| it.interrupted_calls.iter().chain([&it.call]));
        self.interpreter.settle(calls.flatten(), timeline);
    }

    fn end_thread(&mut self, tid: u32, _: &mut Timeline) {
        self.threads.remove(tid);
    }
}
