//! Keeps track of a process's handles, and gives each call its arguments and arrows.

use super::communicators::{CommunicatorId, Communicators};
use super::counters::Counters;
use super::inbox::Inbox;
use super::message::{Addresses, MpiMessage, items};
use super::point_to_point::{Channel, Plan, Receive, Request, Requests, draw_late_arrows};
use super::tally::{Effect, Route};
use super::{ANY, Arrival, Birth, CALLER, Class, Envelope, Function, Kind, Lineage, NOBODY, Outcome, Pattern, World};
use crate::{FlowKind, Target, Timeline};
use omnitrace_events::{Fact, Facts, Nanos, key};
use rustc_hash::FxHashMap;

/// What a call's end needs from its begin.
#[derive(Clone, Copy)]
pub struct Call {
    begun: Nanos,
    communicator: Option<CommunicatorId>,
    addresses: Addresses,
    /// The send that has been counted, and the receive that has been posted.
    send: Option<Channel>,
    receive: Option<Receive>,
}

impl Call {
    fn channel(&self, envelope: Envelope) -> Channel {
        Channel { communicator: self.communicator, envelope }
    }
}

/// The channels of a call that works on any number of requests. Only one's peer fits among its arguments.
#[derive(Default)]
struct Channels {
    count: u64,
    latest: Option<Channel>,
}

impl Channels {
    fn add(&mut self, channel: Channel) {
        (self.count, self.latest) = (self.count + 1, Some(channel));
    }
}

pub struct Interpreter {
    communicators: Communicators,
    requests: Requests,
    /// What a matching probe has taken, by the message's handle.
    messages: FxHashMap<u64, Receive>,
    counters: Counters,
}

impl Interpreter {
    pub fn new(has_whole_history: bool) -> Self {
        let (requests, messages, counters) = Default::default();
        Self { communicators: Communicators::new(has_whole_history), requests, messages, counters }
    }

    /// `current` is the call that the message's thread is in. The facts go to `target`, whose first debt this pays if it
    /// is a promise.
    #[inline(always)]
    pub fn interpret(
        &mut self,
        current: &mut Option<Call>,
        message: &MpiMessage<'_>,
        mut target: Target,
        timeline: &mut Timeline,
    ) {
        if message.is_begin {
            current.iter().for_each(|abandoned| self.undo(abandoned, timeline));
            let call = Call {
                begun: message.time,
                communicator: None,
                addresses: message.addresses(),
                send: None,
                receive: None,
            };
            self.begin(current.insert(call), message, target, timeline);
        } else if let Some(call) = current {
            self.end(call, message, &mut target, timeline);
            *current = None;
        }
        if let Target::Promised(promise) = target {
            timeline.promises.pay(promise);
        }
    }

    /// Ends a round, at which the threads are in these `calls`.
    pub fn settle<'a>(&mut self, calls: impl Iterator<Item = &'a Call>, timeline: &mut Timeline) {
        self.counters.flush(timeline);
        let matched = self.messages.values().map(|receive| receive.channel);
        let in_calls = calls.map(|call| call.communicator);
        let in_use = self.requests.channels().chain(matched).map(|channel| channel.communicator).chain(in_calls);
        self.communicators.drop_freed(in_use.flatten());
    }

    #[cold]
    fn undo(&mut self, call: &Call, timeline: &mut Timeline) {
        call.send.iter().for_each(|send| send.take_back(&mut self.communicators));
        call.receive.iter().for_each(|receive| receive.change(Inbox::withdraw, &mut self.communicators, timeline));
    }

    #[inline]
    fn add_communicator(&self, facts: &mut Facts<'_>, communicator: Option<CommunicatorId>) {
        if let Some(communicator) = communicator {
            facts.unsigned(key!("communicator"), self.communicators[communicator].identity);
        }
    }

    /// Adds as much as is known, under the names for a call's only peer or for the second of two.
    #[inline(always)]
    fn add_peer(&self, facts: &mut Facts<'_>, channel: Channel, is_second: bool) {
        let Envelope { rank, tag } = channel.envelope;
        if let Some(peer) = channel.peer(&self.communicators) {
            facts.integer(if is_second { key!("source") } else { key!("peer") }, peer);
        }
        if tag >= 0 && rank != NOBODY {
            facts.integer(if is_second { key!("source_tag") } else { key!("tag") }, tag);
        }
    }

    fn add_channels(&self, facts: &mut Facts<'_>, channels: Channels) {
        match channels.latest {
            None => {}
            Some(only) if channels.count == 1 => {
                self.add_communicator(facts, only.communicator);
                self.add_peer(facts, only, false);
            }
            Some(_) => _ = facts.unsigned(key!("messages"), channels.count),
        }
    }

    #[inline(never)]
    fn begin(&mut self, call: &mut Call, message: &MpiMessage<'_>, target: Target, timeline: &mut Timeline) {
        let (Function { kind, signature, .. }, time, all) = (message.function, message.time, &mut self.communicators);
        match signature.subject {
            Some((_, Class::Message)) => {
                call.receive = self.messages.remove(&message.value);
                call.communicator = call.receive.and_then(|receive| receive.channel.communicator);
            }
            Some((_, class)) => {
                call.communicator = all.get(class, message.value);
                if *kind == Kind::Free {
                    all.free(class, message.value);
                }
            }
            None => {}
        }
        match kind {
            // A poll's end has what is known of it.
            _ if matches!(target, Target::Nowhere) => {}
            Kind::Start => self.start(message, target, timeline),
            Kind::Cancel => message.list().for_each(|handle| {
                self.requests.change(handle, time, |request| {
                    request.is_cancelling = true;
                    request.receive.iter().for_each(|receive| receive.change(Inbox::doubt, all, timeline));
                });
            }),
            Kind::FreeRequest => {
                message.list().for_each(|handle| _ = self.requests.change(handle, time, |it| it.free(all, timeline)));
            }
            Kind::Finalise => {
                for communicator in all.iter_mut() {
                    communicator.inbox.stop_waiting();
                    draw_late_arrows(communicator, timeline);
                }
            }
            Kind::Complete => {}
            _ => self.address(call, message.function, &mut timeline.facts(target)),
        }
    }

    /// What is known at the begin goes there, so that a call that hangs has it too.
    #[inline]
    fn address(&mut self, call: &mut Call, function: &Function, facts: &mut Facts<'_>) {
        let Function { kind, signature, .. } = function;
        self.add_communicator(facts, call.communicator);
        let to = signature.destination.map(|_| call.channel(call.addresses.to));
        let from = signature.source.map(|_| call.channel(call.addresses.from));
        if let Some(communicator) = call.communicator.filter(|_| function.is_collective()) {
            let communicator = &mut self.communicators[communicator];
            if let Some(sequence) = communicator.count_collectives(1) {
                facts.unsigned(key!("sequence"), sequence);
            }
            facts.integer(key!("size"), communicator.size() as i64);
            let root = to.and_then(|to| match to.envelope.rank {
                CALLER => Some(communicator.own_rank),
                rank => communicator.world_rank(rank),
            });
            return root.into_iter().for_each(|root| _ = facts.integer(key!("root"), root));
        }
        if let Some(to) = to {
            self.add_peer(facts, to, false);
        }
        if let Some(from) = from.or(call.receive.map(|matched| matched.channel)) {
            self.add_peer(facts, from, to.is_some());
        }
        if *kind == Kind::Transfer && !signature.makes(Class::PersistentRequest) {
            if let Some(flow) = to.and_then(|to| to.send(1, &mut self.communicators)) {
                facts.add(Fact::FlowOut(flow));
            }
            call.send = to;
            call.receive = call.receive.or_else(|| from?.post(1, &mut self.communicators));
        }
    }

    #[inline(never)]
    fn start(&mut self, message: &MpiMessage<'_>, target: Target, timeline: &mut Timeline) {
        let (mut channels, mut bytes, all) = (Channels::default(), None::<u64>, &mut self.communicators);
        for handle in message.list() {
            self.requests.change(handle, message.time, |request| {
                let Some(&Plan { to, from, sent, received }) = request.plan.as_deref() else { return };
                if let Some(flow) = to.and_then(|to| to.send(1, all)) {
                    timeline.facts(target).add(Fact::FlowOut(flow));
                }
                (request.send, request.receive) = (to, from.and_then(|from| from.post(1, all)));
                to.into_iter().chain(from).for_each(|channel| channels.add(channel));
                self.counters.add_sent(to.and_then(|to| to.peer(all)), 1, sent, message.time, timeline);
                self.counters.add_received(None, 0, received, message.time, timeline);
                if from.is_none() {
                    bytes = Some(bytes.unwrap_or(0).wrapping_add(sent.max(received)));
                }
            });
        }
        let mut facts = timeline.facts(target);
        self.add_channels(&mut facts, channels);
        bytes.into_iter().for_each(|bytes| _ = facts.unsigned(key!("bytes"), bytes));
    }

    /// `None` if the message makes no sense.
    #[inline(never)]
    fn end(
        &mut self,
        call: &Call,
        message: &MpiMessage<'_>,
        target: &mut Target,
        timeline: &mut Timeline,
    ) -> Option<()> {
        let Function { kind, signature, .. } = message.function;
        if message.outcome != Outcome::Done {
            timeline.facts(*target).integer(key!("failed"), 1);
        }
        if message.outcome == Outcome::Refused {
            self.undo(call, timeline);
            return Some(());
        }
        if call.communicator.is_none() && signature.subject.is_some_and(|(_, class)| class != Class::Message) {
            timeline.note_once(
                "Unmatched: some MPI calls have no peer and no arrow. Their communicator came from a session or a \
                 parent job, or was made within another MPI call or before the recording began.",
            );
        }
        match *kind {
            Kind::Initialise => self.initialise(message, *target, timeline)?,
            Kind::Transfer => self.end_transfer(call, message, target, timeline)?,
            Kind::Probe => self.end_probe(call, message, &mut timeline.facts(*target))?,
            Kind::Complete => self.complete(call, message, target, timeline),
            Kind::Create(lineage) => {
                _ = timeline.facts(*target).unsigned(key!("created"), self.create(call, message, lineage)?);
            }
            Kind::Collective(_) if signature.makes(Class::PersistentRequest) => {
                let (sent, received) = message.volumes()?;
                let plan = Some(Plan { to: None, from: None, sent, received }.into());
                self.requests.insert(message.value, Request { made: message.time, plan, ..Request::default() });
            }
            Kind::Collective(Pattern::Barrier) => {}
            Kind::Collective(_) | Kind::Access { .. } | Kind::Io { .. } => {
                let (sent, received) = message.volumes()?;
                timeline.facts(*target).unsigned(key!("bytes"), sent.max(received));
                if !matches!(kind, Kind::Io { .. }) {
                    self.counters.add_moved(sent, received, message.time, timeline);
                }
            }
            Kind::Plain | Kind::Finalise | Kind::Start | Kind::Cancel | Kind::FreeRequest | Kind::Free => {}
        }
        Some(())
    }

    #[cold]
    fn initialise(&mut self, message: &MpiMessage<'_>, target: Target, timeline: &mut Timeline) -> Option<()> {
        let (job, world) = message.split_last::<World>()?;
        timeline.facts(target).integer(key!("rank"), world.rank).integer(key!("size"), world.size);
        // A job of one may have had no launcher, and needs nobody to agree.
        let own = (world.size == 1).then(|| timeline.flow(FlowKind::MpiJob, 0));
        self.communicators.start((job, world.size, own), world)
    }

    /// Returns the identity of what was made.
    #[cold]
    fn create(&mut self, call: &Call, message: &MpiMessage<'_>, lineage: Lineage) -> Option<u64> {
        let signature = &message.function.signature;
        if lineage == Lineage::Duplicate {
            return Some(self.communicators.duplicate(call.communicator?, signature.made?.1, message.value));
        }
        let (ranks, Birth { handle, local_size }) = message.split_last::<Birth>().filter(|(_, it)| it.handle != 0)?;
        let parent = call.communicator.filter(|_| lineage != Lineage::Union);
        let tag = signature.send_tag.map_or(0, |_| call.addresses.to.tag.wrapping_add(1));
        self.communicators.derive(parent, tag, handle, items(ranks).collect(), local_size as usize)
    }

    #[inline]
    fn end_transfer(
        &mut self,
        call: &Call,
        message: &MpiMessage<'_>,
        target: &mut Target,
        timeline: &mut Timeline,
    ) -> Option<()> {
        let (signature, (sent, capacity), time) = (&message.function.signature, message.volumes()?, message.time);
        let sends = signature.destination.is_some();
        if signature.makes(Class::PersistentRequest) {
            let to = signature.destination.map(|_| call.channel(call.addresses.to));
            let from = signature.source.map(|_| call.channel(call.addresses.from));
            let plan = Some(Plan { to, from, sent, received: 0 }.into());
            self.requests.insert(message.value, Request { made: time, plan, ..Request::default() });
            timeline.facts(*target).unsigned(key!("capacity"), sent.max(capacity));
            return Some(());
        }
        let mut request = Request { made: time, send: call.send, receive: call.receive, ..Request::default() };
        let mut received = 0;
        if signature.makes(Class::Request) {
            // MPICH leaves the status of `MPI_Isendrecv` empty.
            request.assumed_bytes = sends.then_some(capacity);
            self.requests.insert(message.value, request);
        } else if signature.status.is_some()
            && let Some((channel, bytes)) =
                request.complete(message.arrival()?, target, &mut self.communicators, timeline)
        {
            received = bytes;
            self.counters.add_received(channel.peer(&self.communicators), 1, bytes, time, timeline);
            if signature.source.is_some() {
                self.add_peer(&mut timeline.facts(*target), unforeseen(channel, call.addresses.from), sends);
            }
        }
        if let Some(to) = call.send {
            self.counters.add_sent(to.peer(&self.communicators), 1, sent, time, timeline);
        }
        match signature.makes(Class::Request) && !sends {
            true => timeline.facts(*target).unsigned(key!("capacity"), capacity),
            false => timeline.facts(*target).unsigned(key!("bytes"), sent.wrapping_add(received)),
        };
        Some(())
    }

    fn end_probe(&mut self, call: &Call, message: &MpiMessage<'_>, facts: &mut Facts<'_>) -> Option<()> {
        let (arrival, wanted) = (message.arrival()?, call.addresses.from);
        let channel = call.channel(if wanted.rank == NOBODY { wanted } else { arrival.from });
        if message.function.signature.makes(Class::Message) {
            self.messages.extend(channel.post(1, &mut self.communicators).map(|receive| (message.value, receive)));
        }
        match message.function.is_poll() {
            true => self.add_channels(facts, Channels { count: 1, latest: Some(channel) }),
            false => self.add_peer(facts, unforeseen(channel, wanted), false),
        }
        Some(())
    }

    /// For the request that had the arrival's handle at `begun`. Returns what [`Request::complete`] does.
    #[inline]
    fn arrive(
        &mut self,
        arrival: Arrival,
        (begun, time): (Nanos, Nanos),
        target: &mut Target,
        timeline: &mut Timeline,
    ) -> Option<(Channel, u64)> {
        let complete = |request: &mut Request| request.complete(arrival, target, &mut self.communicators, timeline);
        let (channel, bytes) = self.requests.change(arrival.request, begun, complete)??;
        self.counters.add_received(channel.peer(&self.communicators), 1, bytes, time, timeline);
        Some((channel, bytes))
    }

    #[inline(never)]
    fn complete(&mut self, call: &Call, message: &MpiMessage<'_>, target: &mut Target, timeline: &mut Timeline) {
        let (mut channels, mut bytes) = (Channels::default(), 0u64);
        for arrival in message.list() {
            if let Some((channel, more)) = self.arrive(arrival, (call.begun, message.time), target, timeline) {
                channels.add(channel);
                bytes = bytes.wrapping_add(more);
            }
        }
        if channels.count > 0 {
            self.add_channels(timeline.facts(*target).unsigned(key!("bytes"), bytes), channels);
        }
    }

    /// Catches up with the calls that capture has only added up, the last of which ended at `time`.
    pub fn apply(&mut self, effects: &[Effect], time: Nanos, timeline: &mut Timeline) {
        for &effect in effects {
            let all = &mut self.communicators;
            let channel =
                |(handle, envelope): Route| Channel { communicator: all.get(Class::Communicator, handle), envelope };
            match effect {
                Effect::Sent { to, messages, bytes } => {
                    let to = channel(to);
                    to.send(messages, all);
                    self.counters.add_sent(to.peer(all), messages, bytes, time, timeline);
                }
                Effect::Received { from, messages, bytes } => {
                    let from = channel(from);
                    if let Some(receive) = from.post(messages, all) {
                        receive.complete(from.envelope, &mut Target::Nowhere, all, timeline);
                    }
                    self.counters.add_received(from.peer(all), messages, bytes, time, timeline);
                }
                Effect::Posted { request, from, time } => {
                    self.requests.started(request, time).receive = channel(from).post(1, all);
                }
                Effect::Completed { arrival, time: begun } => {
                    self.arrive(arrival, (begun, time), &mut Target::Nowhere, timeline);
                }
                Effect::Sending { request, to } => self.requests.started(request, time).send = Some(channel(to)),
                Effect::Collectives { class, handle, calls } => {
                    all.get(class, handle).into_iter().for_each(|known| _ = all[known].count_collectives(calls));
                }
                Effect::Moved { sent, received } => self.counters.add_moved(sent, received, time, timeline),
                Effect::Polled { .. } => {}
            }
        }
    }
}

/// What the call's begin could not tell of where its message came from.
fn unforeseen(channel: Channel, wanted: Envelope) -> Channel {
    let new = |wanted: i32, found: i32| if wanted == ANY { found } else { ANY };
    let envelope =
        Envelope { rank: new(wanted.rank, channel.envelope.rank), tag: new(wanted.tag, channel.envelope.tag) };
    Channel { envelope, ..channel }
}
