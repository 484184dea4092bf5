//! Keeps track of a process's handles, and gives each call its arguments and arrows.

use super::communicators::{Communicator, Communicators};
use super::counters::Counters;
use super::inbox::Inbox;
use super::point_to_point::{Channel, Plan, Receive, Request, Requests, change_inbox};
use super::{ANY, Address, Arrival, Birth, CALLER, Class, Envelope, Function, Kind, Lineage};
use super::{NOBODY, Outcome, Pattern, Volumes, World};
use crate::{FlowKind, Promise, Timeline};
use bytemuck::Pod;
use omnitrace_events::{Fact, Facts, Nanos, key};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// A begin or an end.
pub struct Entry {
    pub tid: u32,
    pub time: Nanos,
    pub function: &'static Function,
    pub is_begin: bool,
    pub outcome: Outcome,
    pub value: u64,
    pub preface: Vec<u8>,
    pub payload: SmallVec<[u8; 64]>,
    /// The begin of a poll has none.
    pub promise: Option<Promise>,
}

struct Addresses {
    to: Envelope,
    from: Envelope,
}

struct Ending {
    made: u64,
    sent: u64,
    received: u64,
}

impl Entry {
    fn addresses(&self) -> Addresses {
        let (signature, mut given) = (&self.function.signature, items::<Address>(&self.payload));
        let nowhere = Envelope { rank: NOBODY, tag: ANY };
        let mut take = |place: Option<u8>| place.and_then(|_| given.next()).map_or(nowhere, |given| given.envelope);
        Addresses { to: take(signature.destination.or(signature.send_tag)), from: take(signature.source) }
    }

    fn ending(&self) -> Option<Ending> {
        let (sent, received) = self.read::<Volumes>(0)?.sent_and_received();
        Some(Ending { made: self.value, sent, received })
    }

    fn read<T: Pod>(&self, offset: usize) -> Option<T> {
        Some(bytemuck::pod_read_unaligned(self.payload.get(offset..offset + size_of::<T>())?))
    }

    fn list<T: Pod>(&self) -> impl Iterator<Item = T> {
        items(&self.preface).chain(items(&self.payload))
    }
}

fn items<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// What a call's end needs from its begin.
struct Call {
    begun: Nanos,
    communicator: Option<Arc<Communicator>>,
    addresses: Addresses,
    /// The send that has been counted, and the receive that has been posted.
    send: Option<Channel>,
    receive: Option<Receive>,
}

impl Call {
    fn channel(&self, envelope: Envelope) -> Channel {
        Channel { communicator: self.communicator.clone(), envelope }
    }

    fn undo(self, timeline: &mut Timeline) {
        self.send.iter().for_each(Channel::take_back);
        self.receive.into_iter().for_each(|receive| receive.withdraw(timeline));
    }
}

fn add_communicator(facts: &mut Facts<'_>, communicator: &Option<Arc<Communicator>>) {
    if let Some(communicator) = communicator {
        facts.unsigned(key!("communicator"), communicator.identity);
    }
}

/// Adds as much as is known, under the names for a call's only peer or for the second of two.
fn add_peer(facts: &mut Facts<'_>, channel: &Channel, is_second: bool) {
    let keys = if is_second { [key!("source"), key!("source_tag")] } else { [key!("peer"), key!("tag")] };
    let Envelope { rank, tag } = channel.envelope;
    for (key, value) in keys.into_iter().zip([channel.peer(), (tag >= 0 && rank != NOBODY).then_some(tag)]) {
        value.into_iter().for_each(|value| _ = facts.integer(key, value));
    }
}

type Channels = SmallVec<[Channel; 8]>;

/// For a call that works on any number of requests: only one's peer fits among its arguments.
fn add_channels(facts: &mut Facts<'_>, channels: &[Channel]) {
    match channels {
        [] => {}
        [only] => {
            add_communicator(facts, &only.communicator);
            add_peer(facts, only, false);
        }
        _ => _ = facts.unsigned(key!("messages"), channels.len() as u64),
    }
}

#[derive(Default)]
pub struct Interpreter {
    communicators: Communicators,
    requests: Requests,
    /// What a matching probe has taken, by the message's handle.
    messages: FxHashMap<u64, Receive>,
    /// By thread.
    calls: FxHashMap<u32, Option<Call>>,
    pub counters: Counters,
}

impl Interpreter {
    pub fn interpret(&mut self, entry: &Entry, timeline: &mut Timeline) {
        if entry.is_begin {
            self.take_call(entry.tid).into_iter().for_each(|abandoned| abandoned.undo(timeline));
            let call = self.begin(entry, timeline);
            *self.calls.entry(entry.tid).or_default() = Some(call);
        } else if let Some((call, promise)) = self.take_call(entry.tid).zip(entry.promise) {
            self.end(call, entry, promise, timeline);
        }
        entry.promise.into_iter().for_each(|promise| _ = timeline.promises.pay(promise));
    }

    fn take_call(&mut self, tid: u32) -> Option<Call> {
        self.calls.get_mut(&tid)?.take()
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.calls.remove(&tid);
    }

    fn begin(&mut self, entry: &Entry, timeline: &mut Timeline) -> Call {
        let Function { kind, signature, .. } = entry.function;
        let addresses = entry.addresses();
        let mut call = Call { begun: entry.time, communicator: None, addresses, send: None, receive: None };
        match signature.subject {
            Some((_, Class::Message)) => {
                call.receive = self.messages.remove(&entry.value);
                call.communicator = call.receive.as_ref().and_then(|receive| receive.channel.communicator.clone());
            }
            Some((_, class)) => {
                call.communicator = self.communicators.get(class, entry.value);
                if *kind == Kind::Free {
                    self.communicators.free(class, entry.value);
                }
            }
            None => {}
        }
        let Some(promise) = entry.promise else { return call };
        match kind {
            Kind::Start => self.start(entry, promise, timeline),
            Kind::Cancel => entry.list().for_each(|handle| {
                self.requests.change(handle, entry.time, |request| {
                    request.is_cancelling = true;
                    request.receive.iter().for_each(|receive| receive.doubt(timeline));
                });
            }),
            Kind::FreeRequest => {
                entry.list().for_each(|handle| _ = self.requests.change(handle, entry.time, |it| it.free(timeline)));
            }
            _ if entry.function.name == "Finalize" => self
                .communicators
                .all()
                .for_each(|communicator| change_inbox(communicator, timeline, Inbox::stop_waiting)),
            _ => Self::address(&mut call, entry.function, &mut timeline.promises.facts(promise)),
        }
        call
    }

    /// What is known at the begin goes there, so that a call that hangs has it too.
    fn address(call: &mut Call, function: &Function, facts: &mut Facts<'_>) {
        let Function { kind, signature, .. } = function;
        add_communicator(facts, &call.communicator);
        let to = signature.destination.map(|_| call.channel(call.addresses.to));
        let from = signature.source.map(|_| call.channel(call.addresses.from));
        if let Some(communicator) = call.communicator.as_ref().filter(|_| function.is_collective()) {
            let mut traffic = communicator.traffic();
            facts.unsigned(key!("sequence"), traffic.collectives).integer(key!("size"), communicator.size() as i64);
            traffic.collectives += 1;
            let root =
                to.and_then(|to| if to.envelope.rank == CALLER { Some(communicator.own_rank) } else { to.peer() });
            return root.into_iter().for_each(|root| _ = facts.integer(key!("root"), root));
        }
        to.iter().for_each(|to| add_peer(facts, to, false));
        from.iter().for_each(|from| add_peer(facts, from, to.is_some()));
        call.receive.iter().for_each(|matched| add_peer(facts, &matched.channel, false));
        if *kind == Kind::Transfer && !signature.makes(Class::PersistentRequest) {
            to.iter().filter_map(Channel::send).for_each(|flow| _ = facts.add(Fact::FlowOut(flow)));
            call.send = to;
            call.receive = call.receive.take().or_else(|| from?.post());
        }
    }

    fn start(&mut self, entry: &Entry, promise: Promise, timeline: &mut Timeline) {
        let (mut facts, mut channels) = (timeline.promises.facts(promise), Channels::new());
        let (mut sent, mut received, mut bytes) = (0u64, 0u64, None::<u64>);
        for handle in entry.list() {
            self.requests.change(handle, entry.time, |request| {
                let Some(plan) = &request.plan else { return };
                plan.to.iter().filter_map(Channel::send).for_each(|flow| _ = facts.add(Fact::FlowOut(flow)));
                (request.send, request.receive) = (plan.to.clone(), plan.from.as_ref().and_then(Channel::post));
                channels.extend(plan.to.iter().chain(&plan.from).cloned());
                (sent, received) = (sent.wrapping_add(plan.sent), received.wrapping_add(plan.received));
                if plan.from.is_none() {
                    bytes = Some(bytes.unwrap_or(0).wrapping_add(plan.sent.max(plan.received)));
                }
            });
        }
        add_channels(&mut facts, &channels);
        bytes.into_iter().for_each(|bytes| _ = facts.unsigned(key!("bytes"), bytes));
        self.counters.add(sent, received, entry.time, timeline);
    }

    /// `None` if the entry makes no sense.
    fn end(&mut self, call: Call, entry: &Entry, promise: Promise, timeline: &mut Timeline) -> Option<()> {
        let Function { kind, signature, .. } = entry.function;
        if entry.outcome != Outcome::Done {
            timeline.promises.facts(promise).integer(key!("failed"), 1);
        }
        if entry.outcome == Outcome::Refused {
            call.undo(timeline);
            return Some(());
        }
        if call.communicator.is_none() && signature.subject.is_some_and(|(_, class)| class != Class::Message) {
            timeline.note_once(
                "Unmatched: some MPI calls have no peer and no arrow. Their communicator came from a session or a \
                 parent job, or was made within another MPI call or before the recording began.",
            );
        }
        let mut facts = timeline.promises.facts(promise);
        match *kind {
            Kind::Initialise => {
                let world: World = entry.read(0)?;
                facts.integer(key!("rank"), world.rank).integer(key!("size"), world.size);
                // A job of one may have had no launcher, and needs nobody to agree.
                let own = (world.size == 1).then(|| timeline.flow(FlowKind::MpiJob, 0));
                self.communicators = Communicators::start((&entry.preface, world.size, own), world)?;
            }
            Kind::Transfer => self.end_transfer(call, entry, promise, timeline)?,
            Kind::Probe => self.end_probe(call, entry, &mut facts)?,
            Kind::Complete => self.complete(call, entry, promise, timeline),
            Kind::Create(lineage) => {
                let identity = if lineage == Lineage::Duplicate {
                    let parent = call.communicator?;
                    self.communicators.duplicate(&parent, signature.made?.1, entry.value)
                } else {
                    let Birth { handle, local_size } = entry.read(0).filter(|birth: &Birth| birth.handle != 0)?;
                    let (parent, ranks) =
                        (call.communicator.filter(|_| lineage != Lineage::Union), items(&entry.preface));
                    let tag = signature.send_tag.map_or(0, |_| call.addresses.to.tag.wrapping_add(1));
                    self.communicators.derive(parent, tag, handle, ranks.collect(), local_size as usize)?
                };
                facts.unsigned(key!("created"), identity);
            }
            Kind::Collective(_) if signature.makes(Class::PersistentRequest) => {
                let Ending { made, sent, received } = entry.ending()?;
                let plan = Some(Plan { to: None, from: None, sent, received });
                self.requests.insert(made, Request { made: entry.time, plan, ..Request::default() });
            }
            Kind::Collective(Pattern::Barrier) => {}
            Kind::Collective(_) | Kind::Access { .. } | Kind::Io { .. } => {
                let Ending { sent, received, .. } = entry.ending()?;
                facts.unsigned(key!("bytes"), sent.max(received));
                if !matches!(kind, Kind::Io { .. }) {
                    self.counters.add(sent, received, entry.time, timeline);
                }
            }
            Kind::Plain | Kind::Start | Kind::Cancel | Kind::FreeRequest | Kind::Free => {}
        }
        Some(())
    }

    fn end_transfer(&mut self, call: Call, entry: &Entry, promise: Promise, timeline: &mut Timeline) -> Option<()> {
        let (signature, ending) = (&entry.function.signature, entry.ending()?);
        let (sends, mut request) =
            (signature.destination.is_some(), Request { made: entry.time, ..Request::default() });
        let sent = ending.sent;
        if signature.makes(Class::PersistentRequest) {
            let to = signature.destination.map(|_| call.channel(call.addresses.to));
            let from = signature.source.map(|_| call.channel(call.addresses.from));
            request.plan = Some(Plan { to, from, sent, received: 0 });
            self.requests.insert(ending.made, request);
            timeline.promises.facts(promise).unsigned(key!("capacity"), ending.sent.max(ending.received));
            return Some(());
        }
        (request.send, request.receive) = (call.send, call.receive);
        let mut received = 0;
        if signature.makes(Class::Request) {
            // MPICH leaves the status of `MPI_Isendrecv` empty.
            request.assumed_bytes = sends.then_some(ending.received);
            self.requests.insert(ending.made, request);
        } else if signature.status.is_some()
            && let Some((channel, bytes)) = request.complete(entry.read(size_of::<Volumes>())?, promise, timeline)
        {
            received = bytes;
            if signature.source.is_some() {
                add_peer(&mut timeline.promises.facts(promise), &unforeseen(channel, call.addresses.from), sends);
            }
        }
        let (key, bytes) = if signature.makes(Class::Request) && !sends {
            (key!("capacity"), ending.received)
        } else {
            (key!("bytes"), sent.wrapping_add(received))
        };
        timeline.promises.facts(promise).unsigned(key, bytes);
        self.counters.add(sent, received, entry.time, timeline);
        Some(())
    }

    fn end_probe(&mut self, call: Call, entry: &Entry, facts: &mut Facts<'_>) -> Option<()> {
        let (ending, arrival) = (entry.ending()?, entry.read::<Arrival>(size_of::<Volumes>())?);
        let channel = call.channel(if call.addresses.from.rank == NOBODY { call.addresses.from } else { arrival.from });
        if entry.function.signature.makes(Class::Message) {
            self.messages.extend(channel.post().map(|receive| (ending.made, receive)));
        }
        if entry.function.is_poll() {
            add_channels(facts, &[channel]);
        } else {
            add_peer(facts, &unforeseen(channel, call.addresses.from), false);
        }
        Some(())
    }

    fn complete(&mut self, call: Call, entry: &Entry, promise: Promise, timeline: &mut Timeline) {
        let (mut channels, mut bytes) = (Channels::new(), 0u64);
        for arrival in entry.list::<Arrival>() {
            let complete = |request: &mut Request| request.complete(arrival, promise, timeline);
            if let Some((channel, more)) = self.requests.change(arrival.request, call.begun, complete).flatten() {
                channels.push(channel);
                bytes = bytes.wrapping_add(more);
            }
        }
        if !channels.is_empty() {
            add_channels(timeline.promises.facts(promise).unsigned(key!("bytes"), bytes), &channels);
            self.counters.add(0, bytes, entry.time, timeline);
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
