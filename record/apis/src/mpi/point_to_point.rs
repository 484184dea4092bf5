//! Follows each send and receive from its start to its completion, and draws its end of the arrow.

use super::communicators::{Communicator, CommunicatorId, Communicators};
use super::inbox::{Inbox, Ticket};
use super::{Arrival, Envelope, NOBODY};
use crate::{Promise, Target, Timeline};
use omnitrace_events::{Fact, Nanos};
use rustc_hash::FxHashMap;

/// The other end of messages.
#[derive(Clone, Copy)]
pub struct Channel {
    /// `None` if it was not seen to be made.
    pub communicator: Option<CommunicatorId>,
    pub envelope: Envelope,
}

impl Channel {
    #[inline]
    pub fn peer(self, all: &Communicators) -> Option<i32> {
        all[self.communicator?].world_rank(self.envelope.rank)
    }

    /// Counts messages as sent, and returns the id of the first one's arrow.
    #[inline]
    pub fn send(self, messages: u64, all: &mut Communicators) -> Option<u64> {
        let communicator = &mut all[self.communicator?];
        let peer = communicator.world_rank(self.envelope.rank)?;
        let count = communicator.sent.entry(self.envelope).or_default();
        let ordinal = std::mem::replace(count, count.wrapping_add(messages));
        communicator.flow(communicator.own_rank, peer, self.envelope.tag, ordinal)
    }

    /// A message that was counted did not go out after all.
    pub fn take_back(self, all: &mut Communicators) {
        if let Some(communicator) = self.communicator {
            all[communicator].sent.entry(self.envelope).and_modify(|count| *count = count.saturating_sub(1));
        }
    }

    /// Posts one receive that stands for so many.
    #[inline]
    pub fn post(self, messages: u64, all: &mut Communicators) -> Option<Receive> {
        let post = |communicator| all[communicator].inbox.post(self.envelope, messages);
        (self.envelope.rank != NOBODY).then(|| Receive { ticket: self.communicator.map(post), channel: self })
    }
}

/// One that has been posted.
#[derive(Clone, Copy)]
pub struct Receive {
    pub channel: Channel,
    /// It has one if its communicator is known.
    ticket: Option<Ticket>,
}

/// The ordinal of a receive's message may be known only later. The end of its call, if there is one, waits for that.
pub type Receives = Inbox<Option<Promise>>;

impl Receive {
    /// `change` is [`Inbox::doubt`], [`Inbox::withdraw`] or [`Inbox::abandon`].
    pub fn change(self, change: fn(&mut Receives, Ticket), all: &mut Communicators, timeline: &mut Timeline) {
        if let Some((communicator, ticket)) = self.channel.communicator.zip(self.ticket) {
            change(&mut all[communicator].inbox, ticket);
            draw_late_arrows(&mut all[communicator], timeline);
        }
    }

    /// The arrow ends at `target`. Returns where the message came from.
    #[inline]
    pub fn complete(
        self,
        from: Envelope,
        target: &mut Target,
        all: &mut Communicators,
        timeline: &mut Timeline,
    ) -> Channel {
        if let Some((communicator, ticket)) = self.channel.communicator.zip(self.ticket) {
            let communicator = &mut all[communicator];
            let wait = || timeline.promise(target).inspect(|&promise| timeline.promises.add_debt(promise));
            if let Some(ordinal) = communicator.inbox.complete(ticket, from, wait) {
                draw_arrow(communicator, from, ordinal, *target, timeline);
            }
            if !communicator.inbox.matched.is_empty() {
                draw_late_arrows(communicator, timeline);
            }
        }
        Channel { envelope: from, ..self.channel }
    }
}

#[inline]
fn draw_arrow(
    communicator: &Communicator,
    from: Envelope,
    ordinal: Option<u64>,
    target: Target,
    timeline: &mut Timeline,
) {
    let Some(ordinal) = ordinal else { return note_unmatched(timeline) };
    let source = communicator.world_rank(from.rank);
    if let Some(flow) = source.and_then(|source| communicator.flow(source, communicator.own_rank, from.tag, ordinal)) {
        timeline.facts(target).add(Fact::FlowIn(flow));
    }
}

/// Draws the arrows of the receives whose ordinals have just become known.
pub fn draw_late_arrows(communicator: &mut Communicator, timeline: &mut Timeline) {
    for (promise, from, ordinal) in std::mem::take(&mut communicator.inbox.matched) {
        let Some(promise) = promise else { continue };
        draw_arrow(communicator, from, ordinal, Target::Promised(promise), timeline);
        if !timeline.promises.pay(promise) {
            note_unmatched(timeline);
        }
    }
}

#[cold]
fn note_unmatched(timeline: &mut Timeline) {
    timeline.note_once(
        "Unmatched: some MPI receives have no arrow. A wildcard receive that was posted before them was freed, or \
         completed far later, so which messages they got is not known.",
    );
}

/// What a persistent request does each time that it is started.
#[derive(Clone, Copy)]
pub struct Plan {
    pub to: Option<Channel>,
    pub from: Option<Channel>,
    /// The bytes that are counted at the start.
    pub sent: u64,
    pub received: u64,
}

#[derive(Default)]
pub struct Request {
    pub made: Nanos,
    pub plan: Option<Box<Plan>>,
    /// These two are there while it is active.
    pub send: Option<Channel>,
    pub receive: Option<Receive>,
    pub is_cancelling: bool,
    /// For one whose status says nothing: the size of its buffer.
    pub assumed_bytes: Option<u64>,
}

impl Request {
    /// Returns where its message came from and how long that was, if it got one.
    #[inline(always)]
    pub fn complete(
        &mut self,
        mut arrival: Arrival,
        target: &mut Target,
        all: &mut Communicators,
        timeline: &mut Timeline,
    ) -> Option<(Channel, u64)> {
        let (send, receive) = (self.send.take(), self.receive.take());
        // The status of a send need not be filled in otherwise.
        if std::mem::take(&mut self.is_cancelling) && arrival.bytes_and_cancelled & Arrival::CANCELLED != 0 {
            send.iter().for_each(|send| send.take_back(all));
            receive?.change(Inbox::withdraw, all, timeline);
            return None;
        }
        let receive = receive?;
        if let Some(bytes) = self.assumed_bytes {
            (arrival.from, arrival.bytes_and_cancelled) = (receive.channel.envelope, bytes);
        }
        let Some(bytes) = arrival.bytes() else {
            receive.change(Inbox::abandon, all, timeline);
            return None;
        };
        Some((receive.complete(arrival.from, target, all, timeline), bytes))
    }

    pub fn free(&mut self, all: &mut Communicators, timeline: &mut Timeline) {
        (self.plan, self.send) = (None, None);
        let change = if self.is_cancelling { Inbox::withdraw } else { Inbox::abandon };
        self.receive.take().into_iter().for_each(|receive| receive.change(change, all, timeline));
    }

    fn is_over(&self) -> bool {
        self.plan.is_none() && self.send.is_none() && self.receive.is_none()
    }

    fn channels(&self) -> impl Iterator<Item = Channel> {
        let planned = self.plan.iter().flat_map(|plan| [plan.to, plan.from]);
        planned.chain([self.send, self.receive.map(|receive| receive.channel)]).flatten()
    }
}

/// Libraries use their handles again and again, so a request that is over keeps its entry while there are few.
const KEPT_ENTRIES: usize = 1024;

#[derive(Default)]
pub struct Requests {
    by_handle: FxHashMap<u64, Request>,
    /// A wait frees a handle before it returns, and another thread may get that in between.
    superseded: FxHashMap<u64, Request>,
}

impl Requests {
    #[inline(always)]
    pub fn insert(&mut self, handle: u64, request: Request) {
        let place = self.by_handle.entry(handle).or_default();
        if !place.is_over() {
            self.superseded.insert(handle, std::mem::take(place));
        }
        *place = request;
    }

    /// The request that is to have been made at `time`, or the persistent one that has this handle.
    pub fn started(&mut self, handle: u64, time: Nanos) -> &mut Request {
        if self.by_handle.get(&handle).is_none_or(|request| request.plan.is_none()) {
            self.insert(handle, Request { made: time, ..Request::default() });
        }
        self.by_handle.entry(handle).or_default()
    }

    /// Works on the request that had this handle at `time`.
    #[inline]
    pub fn change<R>(&mut self, handle: u64, time: Nanos, change: impl FnOnce(&mut Request) -> R) -> Option<R> {
        let has_few = self.by_handle.len() <= KEPT_ENTRIES;
        let (is_current, request) = match self.by_handle.get_mut(&handle) {
            Some(request) if request.made <= time && !request.is_over() => (true, request),
            _ => (false, self.superseded.get_mut(&handle)?),
        };
        let result = change(request);
        if request.is_over() && !(is_current && has_few) {
            if is_current { &mut self.by_handle } else { &mut self.superseded }.remove(&handle);
        }
        Some(result)
    }

    pub fn channels(&self) -> impl Iterator<Item = Channel> {
        self.by_handle.values().chain(self.superseded.values()).flat_map(Request::channels)
    }
}
