//! Follows each send and receive from its start to its completion, and draws its end of the arrow.

use super::communicators::Communicator;
use super::inbox::{Inbox, Ticket};
use super::{Arrival, Envelope, NOBODY};
use crate::{Promise, Timeline};
use omnitrace_events::{Fact, Nanos};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The other end of messages.
#[derive(Clone)]
pub struct Channel {
    /// `None` if it was not seen to be made.
    pub communicator: Option<Arc<Communicator>>,
    pub envelope: Envelope,
}

impl Channel {
    pub fn peer(&self) -> Option<i32> {
        self.communicator.as_ref()?.world_rank(self.envelope.rank)
    }

    /// Counts a message as sent, and returns the id of its arrow.
    pub fn send(&self) -> Option<u64> {
        let (communicator, peer) = (self.communicator.as_ref()?, self.peer()?);
        let ordinal = *communicator.traffic().sent.entry(self.envelope).and_modify(|n| *n += 1).or_insert(1) - 1;
        Some(communicator.flow(communicator.own_rank, peer, self.envelope.tag, ordinal))
    }

    /// A message that was counted did not go out after all.
    pub fn take_back(&self) {
        if let Some(communicator) = &self.communicator {
            communicator.traffic().sent.entry(self.envelope).and_modify(|n| *n = n.saturating_sub(1));
        }
    }

    pub fn post(&self) -> Option<Receive> {
        let post = |communicator: &Arc<Communicator>| communicator.traffic().inbox.post(self.envelope);
        (self.envelope.rank != NOBODY)
            .then(|| Receive { ticket: self.communicator.as_ref().map(post), channel: self.clone() })
    }
}

/// One that has been posted.
pub struct Receive {
    pub channel: Channel,
    /// It has one if its communicator is known.
    ticket: Option<Ticket>,
}

impl Receive {
    fn change(&self, timeline: &mut Timeline, change: impl FnOnce(&mut Inbox<Promise>, Ticket)) {
        if let Some((communicator, ticket)) = self.channel.communicator.as_ref().zip(self.ticket) {
            change_inbox(communicator, timeline, |inbox| change(inbox, ticket));
        }
    }

    pub fn doubt(&self, timeline: &mut Timeline) {
        self.change(timeline, Inbox::doubt);
    }

    pub fn withdraw(self, timeline: &mut Timeline) {
        self.change(timeline, Inbox::withdraw);
    }

    pub fn abandon(self, timeline: &mut Timeline) {
        self.change(timeline, Inbox::abandon);
    }

    /// The arrow ends at the edge with this promise. Returns where the message came from.
    pub fn complete(self, from: Envelope, promise: Promise, timeline: &mut Timeline) -> Channel {
        if self.ticket.is_some() {
            timeline.promises.add_debt(promise);
        }
        self.change(timeline, |inbox, ticket| inbox.complete(ticket, from, promise));
        Channel { envelope: from, ..self.channel }
    }
}

/// Also draws the arrows of the receives that this settles.
pub fn change_inbox(communicator: &Communicator, timeline: &mut Timeline, change: impl FnOnce(&mut Inbox<Promise>)) {
    let inbox = &mut communicator.traffic().inbox;
    change(inbox);
    for (promise, from, ordinal) in inbox.matched.drain(..) {
        if let Some((source, ordinal)) = communicator.world_rank(from.rank).zip(ordinal) {
            let flow = communicator.flow(source, communicator.own_rank, from.tag, ordinal);
            timeline.promises.facts(promise).add(Fact::FlowIn(flow));
        }
        if !timeline.promises.pay(promise) || ordinal.is_none() {
            timeline.note_once(
                "Unmatched: some MPI receives have no arrow. A wildcard receive that was posted before them was freed, \
                 or completed far later, so which messages they got is not known.",
            );
        }
    }
}

/// What a persistent request does each time that it is started.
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
    pub plan: Option<Plan>,
    /// These two are there while it is active.
    pub send: Option<Channel>,
    pub receive: Option<Receive>,
    pub is_cancelling: bool,
    /// For one whose status says nothing: the size of its buffer.
    pub assumed_bytes: Option<u64>,
}

impl Request {
    /// Returns where its message came from and how long that was, if it got one.
    pub fn complete(&mut self, arrival: Arrival, promise: Promise, timeline: &mut Timeline) -> Option<(Channel, u64)> {
        let (send, receive) = (self.send.take(), self.receive.take());
        // The status of a send need not be filled in otherwise.
        if std::mem::take(&mut self.is_cancelling) && arrival.bytes_and_cancelled & Arrival::CANCELLED != 0 {
            send.iter().for_each(Channel::take_back);
            receive?.withdraw(timeline);
            return None;
        }
        let receive = receive?;
        let (from, bytes) = match self.assumed_bytes {
            Some(bytes) => (receive.channel.envelope, bytes),
            None => (arrival.from, arrival.bytes_and_cancelled & !Arrival::CANCELLED),
        };
        if from.rank < 0 || from.tag < 0 {
            receive.abandon(timeline);
            return None;
        }
        Some((receive.complete(from, promise, timeline), bytes))
    }

    pub fn free(&mut self, timeline: &mut Timeline) {
        self.plan = None;
        self.send = None;
        match self.receive.take() {
            Some(receive) if self.is_cancelling => receive.withdraw(timeline),
            Some(receive) => receive.abandon(timeline),
            None => {}
        }
    }

    fn is_over(&self) -> bool {
        self.plan.is_none() && self.send.is_none() && self.receive.is_none()
    }
}

#[derive(Default)]
pub struct Requests {
    by_handle: FxHashMap<u64, Request>,
    /// A wait frees a handle before it returns, and another thread may get that in between.
    superseded: FxHashMap<u64, Request>,
}

impl Requests {
    pub fn insert(&mut self, handle: u64, request: Request) {
        self.superseded.extend(self.by_handle.insert(handle, request).map(|earlier| (handle, earlier)));
    }

    /// Works on the request that had this handle at `time`.
    pub fn change<R>(&mut self, handle: u64, time: Nanos, change: impl FnOnce(&mut Request) -> R) -> Option<R> {
        let is_current = self.by_handle.get(&handle).is_some_and(|request| request.made <= time);
        let table = if is_current { &mut self.by_handle } else { &mut self.superseded };
        let request = table.get_mut(&handle)?;
        let result = change(request);
        if request.is_over() {
            table.remove(&handle);
        }
        Some(result)
    }
}
