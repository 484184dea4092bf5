//! Adds up what the calls that capture leaves out do to a thread's requests and channels.
//!
//! Arrows join sends and receives by their ordinals, so the decoder must count every message, whether or not it sees
//! the call. Before each call that is written, it is told the [`Effect`]s of those that were not. Anything unusual, such
//! as an error or a request that is unknown here, is simply written.

use super::message::MpiMessage;
use super::{
    Arrival, Class, EFFECTS, Envelope, FUNCTIONS, Function, Kind, LARGE, NOBODY, Outcome, POLL_SPACING_NS, Pattern,
};
use crate::Api;
use omnitrace_events::Nanos;
use omnitrace_events::message::{Message, Phase};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::LazyLock;

/// The tables are written out, or forgotten, at this size. A program can put a counter in its tags.
const MOST_ENTRIES: usize = 1 << 14;

/// A communicator's handle, with a rank in it and a tag.
pub type Route = (u64, Envelope);

/// The payload of [`EFFECTS`] is a list of these.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Effect {
    Sent {
        to: Route,
        messages: u64,
        bytes: u64,
    },
    /// The receives were posted after all that the decoder has been told of.
    Received {
        from: Route,
        messages: u64,
        bytes: u64,
    },
    /// A receive has been posted, and has yet to complete.
    Posted {
        request: u64,
        from: Route,
        time: Nanos,
    },
    /// A receive that the decoder knows as posted has completed.
    Completed {
        arrival: Arrival,
        time: Nanos,
    },
    /// A send that has been counted is about to be cancelled.
    Sending {
        request: u64,
        to: Route,
    },
    Collectives {
        class: Class,
        handle: u64,
        calls: u64,
    },
    /// The bytes of collectives and of one-sided calls.
    Moved {
        sent: u64,
        received: u64,
    },
    /// With `has_found`, a poll found something before those that failed.
    Polled {
        has_found: bool,
        failed: u64,
    },
}

#[derive(Clone, Copy)]
enum Request {
    /// Its completion changes nothing. It stays in the table, as Open MPI gives all finished sends the same handle.
    Plain(Option<Route>),
    /// The number is that of its place in [`Tally::receives`], from which it may have been written since.
    Receive(u64),
}

struct Receive {
    request: u64,
    from: Route,
    time: Nanos,
    /// The length of its message, once `from` says where that came from.
    bytes: Option<u64>,
}

/// What a persistent request does each time that it is started.
#[derive(Clone, Copy)]
enum Plan {
    Send(Route, u64),
    Receive(Route),
}

/// By row, whether a function can be added up and has no bearing on polls or plans.
struct Ordinary(&'static [bool]);

impl Default for Ordinary {
    fn default() -> Self {
        static ROWS: LazyLock<Vec<bool>> = LazyLock::new(|| {
            let is_ordinary = |it: &Function| Tally::may_add_up(it) && !it.is_poll() && it.kind != Kind::FreeRequest;
            FUNCTIONS.iter().map(is_ordinary).collect()
        });
        Self(&ROWS)
    }
}

#[derive(Default)]
pub struct Tally {
    ordinary: Ordinary,
    requests: FxHashMap<u64, Request>,
    plans: FxHashMap<u64, Plan>,
    /// The route of the persistent request that is being made.
    planned: Option<Route>,
    /// In the order in which they were posted, from the first that has not completed.
    receives: VecDeque<Receive>,
    first_receive: u64,
    sent: FxHashMap<Route, (u64, u64)>,
    received: FxHashMap<Route, (u64, u64)>,
    collectives: FxHashMap<(Class, u64), u64>,
    moved: (u64, u64),
    /// These go before the totals, as they are about earlier requests.
    singles: Vec<Effect>,
    polls: (bool, u64),
    has_effects: bool,
    forgets_requests: bool,
    /// When the latest failed poll was written, unless one has found something since.
    shown_poll: Option<Nanos>,
}

/// The key is nearly always there, and a plain look-up then takes half the time of an `entry` or an `insert`.
#[inline(always)]
fn update<K: Hash + Eq, V: Copy>(table: &mut FxHashMap<K, V>, key: K, first: V, change: impl FnOnce(V) -> V) {
    match table.get_mut(&key) {
        Some(value) => *value = change(*value),
        None => _ = table.insert(key, change(first)),
    }
}

#[inline(always)]
fn count(table: &mut FxHashMap<Route, (u64, u64)>, route: Route, bytes: u64) {
    update(table, route, (0, 0), |(messages, all_bytes)| (messages + 1, all_bytes.wrapping_add(bytes)));
}

impl Tally {
    /// Whether its calls can be added up at all.
    #[inline(always)]
    pub fn may_add_up(Function { kind, signature, .. }: &Function) -> bool {
        let makes = signature.made.map(|(_, class)| class);
        let is_usual = matches!(makes, None | Some(Class::Request)) && !signature.is_subject_indirect;
        match kind {
            Kind::Transfer => is_usual && (makes.is_none() || signature.destination.and(signature.source).is_none()),
            Kind::Initialise | Kind::Finalise | Kind::Create(_) | Kind::Free | Kind::Cancel => false,
            _ => is_usual,
        }
    }

    /// Whether the operation is that of an [`Ordinary`] function, and tells of no failure.
    #[inline(always)]
    pub fn is_ordinary(&self, operation: u16) -> bool {
        self.ordinary.0.get(usize::from(operation % LARGE)) == Some(&true) && Outcome::of(operation) == Outcome::Done
    }

    /// If so, writing the messages of ordinary functions changes nothing here.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !self.has_effects && self.requests.is_empty()
    }

    #[inline(always)]
    pub fn has_effects(&self) -> bool {
        self.has_effects
    }

    pub fn has_open_receives(&self) -> bool {
        !self.receives.is_empty()
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.sent.len() + self.received.len() + self.receives.len() + self.singles.len() > MOST_ENTRIES
    }

    #[inline(always)]
    pub fn is_repeated_poll(&self, end: &MpiMessage<'_>) -> bool {
        end.outcome == Outcome::NotYet && self.shown_poll.is_some_and(|shown| end.time.since(shown) < POLL_SPACING_NS)
    }

    #[inline(always)]
    fn send(&mut self, to: Route, bytes: u64) {
        if to.1.rank != NOBODY {
            count(&mut self.sent, to, bytes);
        }
    }

    #[inline(always)]
    fn post(&mut self, request: u64, from: Route, time: Nanos) {
        let mut state = Request::Plain(None);
        if from.1.rank != NOBODY {
            state = Request::Receive(self.first_receive + self.receives.len() as u64);
            self.receives.push_back(Receive { request, from, time, bytes: None });
        }
        self.set_request(request, state);
    }

    #[inline(always)]
    fn set_request(&mut self, request: u64, state: Request) {
        update(&mut self.requests, request, state, |_| state);
    }

    #[inline(always)]
    fn count_completed_receives(&mut self) {
        while let Some(&Receive { from, bytes: Some(bytes), .. }) = self.receives.front() {
            count(&mut self.received, from, bytes);
            self.receives.pop_front();
            self.first_receive += 1;
        }
    }

    /// `None` if the call has to be written after all, in which case nothing has changed. Otherwise gives what its
    /// argument `bytes` would have been. Threads share requests and channels, so unless the thread `is_alone` in using
    /// MPI, only polls that find nothing are added up.
    #[inline(always)]
    pub fn add_up(&mut self, begin: &MpiMessage<'_>, end: &MpiMessage<'_>, is_alone: bool) -> Option<Option<u64>> {
        let function = end.function;
        if end.outcome == Outcome::NotYet {
            (self.polls.1, self.has_effects) = (self.polls.1 + 1, true);
            self.shown_poll.get_or_insert(end.time);
            return Some(None);
        }
        (is_alone && end.outcome == Outcome::Done && Self::may_add_up(function)).then_some(())?;
        let bytes = match function.kind {
            Kind::Transfer => self.transfer(begin, end)?,
            Kind::Complete => self.complete(end, begin.time)?,
            Kind::Start => self.start(begin)?,
            Kind::FreeRequest => {
                let is_plain = |request| matches!(self.requests.get(&request), Some(Request::Plain(_)));
                begin.list().all(|request| is_plain(request) && !self.plans.contains_key(&request)).then_some(None)?
            }
            Kind::Collective(_) | Kind::Access { .. } | Kind::Io { .. } => self.move_data(begin, end)?,
            _ => None,
        };
        if function.is_poll() {
            (self.polls, self.shown_poll) = ((true, 0), None);
        }
        self.has_effects = true;
        Some(bytes)
    }

    #[inline(always)]
    fn transfer(&mut self, begin: &MpiMessage<'_>, end: &MpiMessage<'_>) -> Option<Option<u64>> {
        let (signature, addresses, (sent, _)) = (&end.function.signature, begin.addresses(), end.volumes()?);
        let (to, from) = ((begin.value, addresses.to), (begin.value, addresses.from));
        let mut received = 0;
        if signature.makes(Class::Request) {
            if signature.source.is_some() {
                self.post(end.value, from, end.time);
                return Some(None);
            }
            self.set_request(end.value, Request::Plain(Some(to)));
        } else if addresses.from.rank != NOBODY {
            let arrival = end.arrival()?;
            received = arrival.bytes()?;
            let from = (begin.value, arrival.from);
            self.receives.push_back(Receive { request: 0, from, time: end.time, bytes: Some(received) });
            self.count_completed_receives();
        }
        self.send(to, sent);
        Some(Some(sent.wrapping_add(received)))
    }

    #[inline(always)]
    fn complete(&mut self, end: &MpiMessage<'_>, begun: Nanos) -> Option<Option<u64>> {
        let is_understood = |arrival: Arrival| match self.requests.get(&arrival.request) {
            Some(Request::Receive(_)) => arrival.bytes().is_some(),
            known => known.is_some(),
        };
        for arrival in end.list() {
            is_understood(arrival).then_some(())?;
        }
        let mut all_bytes = None;
        for arrival in end.list::<Arrival>() {
            let Some(state @ &mut Request::Receive(number)) = self.requests.get_mut(&arrival.request) else { continue };
            *state = Request::Plain(None);
            all_bytes = Some(arrival.bytes()?.wrapping_add(all_bytes.unwrap_or(0)));
            match number.checked_sub(self.first_receive).and_then(|place| self.receives.get_mut(place as usize)) {
                Some(receive) => (receive.from.1, receive.bytes) = (arrival.from, arrival.bytes()),
                None => self.singles.push(Effect::Completed { arrival, time: begun }),
            }
        }
        self.count_completed_receives();
        Some(all_bytes)
    }

    fn start(&mut self, begin: &MpiMessage<'_>) -> Option<Option<u64>> {
        begin.list().all(|request| self.plans.contains_key(&request)).then_some(())?;
        let mut all_bytes = None;
        for request in begin.list() {
            match self.plans[&request] {
                Plan::Receive(from) => self.post(request, from, begin.time),
                Plan::Send(to, bytes) => {
                    self.send(to, bytes);
                    self.set_request(request, Request::Plain(Some(to)));
                    all_bytes = Some(bytes.wrapping_add(all_bytes.unwrap_or(0)));
                }
            }
        }
        Some(all_bytes)
    }

    #[inline(always)]
    fn move_data(&mut self, begin: &MpiMessage<'_>, end: &MpiMessage<'_>) -> Option<Option<u64>> {
        let (Function { kind, signature, .. }, (sent, received)) = (end.function, end.volumes()?);
        if let Some((_, class)) = signature.subject.filter(|_| end.function.is_collective()) {
            update(&mut self.collectives, (class, begin.value), 0, |calls| calls + 1);
        }
        if signature.makes(Class::Request) {
            self.set_request(end.value, Request::Plain(None));
        }
        if !matches!(kind, Kind::Io { .. }) {
            self.moved = (self.moved.0.wrapping_add(sent), self.moved.1.wrapping_add(received));
        }
        Some((*kind != Kind::Collective(Pattern::Barrier)).then_some(sent.max(received)))
    }

    /// Comes before the begin of a call that can never be added up.
    pub fn prepare_for(&mut self, begin: &MpiMessage<'_>) {
        for request in begin.list().filter(|_| begin.function.kind == Kind::Cancel) {
            if let Some(Request::Plain(Some(to))) = self.requests.remove(&request) {
                self.singles.push(Effect::Sending { request, to });
                self.has_effects = true;
            }
        }
    }

    /// Calls are written one by one again, for which it is cheaper to know no requests than to keep track of them.
    #[inline(always)]
    pub fn forget_requests_once_written(&mut self) {
        self.forgets_requests = true;
    }

    /// The message goes to the log, after the effects so far.
    #[inline(always)]
    pub fn note_written(&mut self, message: &MpiMessage<'_>) {
        let Function { kind, signature, .. } = message.function;
        if message.outcome == Outcome::NotYet {
            self.shown_poll = Some(message.time);
        } else if !message.is_begin && self.shown_poll.is_some() && message.function.is_poll() {
            self.shown_poll = None;
        }
        let forgets_requests = std::mem::take(&mut self.forgets_requests);
        if !self.requests.is_empty() {
            self.forget_requests(message, forgets_requests);
        }
        if matches!(kind, Kind::Free | Kind::FreeRequest) || signature.makes(Class::PersistentRequest) {
            self.update_plans(message);
        }
    }

    /// The decoder now knows more than we do about the requests in a message that is written.
    #[inline(never)]
    fn forget_requests(&mut self, message: &MpiMessage<'_>, forgets_all: bool) {
        match message.function.kind {
            _ if forgets_all || self.requests.len() > MOST_ENTRIES => self.requests.clear(),
            Kind::Complete => {
                for Arrival { request, .. } in message.list() {
                    if let Some(Request::Receive(_)) = self.requests.get(&request) {
                        self.requests.remove(&request);
                    }
                }
            }
            Kind::Start | Kind::FreeRequest => message.list().for_each(|request| _ = self.requests.remove(&request)),
            _ if !message.is_begin => _ = self.requests.remove(&message.value),
            _ => {}
        }
    }

    #[inline(never)]
    fn update_plans(&mut self, message: &MpiMessage<'_>) {
        let sends = message.function.signature.destination.is_some();
        match (message.function.kind, message.is_begin) {
            // A request outlives the handle of its communicator, which may then come to stand for another.
            (Kind::Free, true) => {
                self.plans.retain(|_, (Plan::Send(route, _) | Plan::Receive(route))| route.0 != message.value);
            }
            (Kind::FreeRequest, _) => message.list().for_each(|request| _ = self.plans.remove(&request)),
            (Kind::Transfer, true) => {
                let addresses = message.addresses();
                self.planned = Some((message.value, if sends { addresses.to } else { addresses.from }));
            }
            (Kind::Transfer, false) if let Some((route, (sent, _))) = self.planned.take().zip(message.volumes()) => {
                self.plans.insert(message.value, if sends { Plan::Send(route, sent) } else { Plan::Receive(route) });
            }
            _ => {}
        }
    }

    pub fn write_effects(&mut self, time: Nanos, write: &mut dyn FnMut(&Message<'_>)) {
        if !std::mem::take(&mut self.has_effects) {
            return;
        }
        let ((sent, received), (has_found, failed)) =
            (std::mem::take(&mut self.moved), std::mem::take(&mut self.polls));
        let mut effects = vec![Effect::Moved { sent, received }, Effect::Polled { has_found, failed }];
        effects.extend(self.sent.drain().map(|(to, (messages, bytes))| Effect::Sent { to, messages, bytes }));
        effects.append(&mut self.singles);
        let received =
            self.received.drain().map(|(from, (messages, bytes))| Effect::Received { from, messages, bytes });
        let collectives =
            self.collectives.drain().map(|((class, handle), calls)| Effect::Collectives { class, handle, calls });
        effects.extend(received.chain(collectives));
        self.first_receive += self.receives.len() as u64;
        effects.extend(self.receives.drain(..).map(|Receive { request, from, time, bytes }| match bytes {
            Some(bytes) => Effect::Received { from, messages: 1, bytes },
            None => Effect::Posted { request, from, time },
        }));
        let payload = &postcard::to_stdvec(&effects).expect("writing to memory does not fail");
        write(&Message { api: Api::Mpi as u8, phase: Phase::Other, operation: EFFECTS, time, value: 0, payload });
    }
}
