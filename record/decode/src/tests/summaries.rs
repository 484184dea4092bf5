//! Leaving calls out changes no total, and nothing about the calls that stay.

use super::*;
use bytemuck::{bytes_of, cast_slice};
use omnitrace_analysis::Profiler;
use omnitrace_apis::Api;
use omnitrace_apis::mpi::{ANY, Address, Arrival, Envelope, FUNCTIONS, Outcome, PREFACE, Volumes, World};
use omnitrace_apis::openmp::Construct;
use omnitrace_apis::summary::{Budget, LONG_CALL_NS, ProcessSummary, Summariser};
use omnitrace_events::message::{Message, Phase};
use omnitrace_events::{CallPath, Detail, DetailWindows, Sums};

const WORLD: u64 = 0x44;

/// What one thread sends.
struct Script {
    random: fastrand::Rng,
    time: u64,
    messages: Vec<(Message<'static>, Vec<u8>)>,
}

impl Script {
    fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), time: 0, messages: Vec::new() }
    }

    fn send(&mut self, api: Api, phase: Phase, operation: u16, value: u64, payload: &[u8]) {
        self.time += if self.random.u32(..400) == 0 { 2 * LONG_CALL_NS } else { self.random.u64(1..20_000) };
        let message = Message { api: api as u8, phase, operation, time: Nanos(self.time), value, payload: &[] };
        self.messages.push((message, payload.to_vec()));
    }

    /// Each of `begin` and `end` is a value and a payload.
    fn mpi(&mut self, name: &str, begin: (u64, &[u8]), outcome: Outcome, end: (u64, &[u8])) {
        let row = FUNCTIONS.iter().position(|function| function.name == name).unwrap() as u16;
        self.send(Api::Mpi, Phase::Begin, row, begin.0, begin.1);
        if name == "Init" {
            self.send(Api::Mpi, Phase::Other, PREFACE, 0, b"job");
        }
        self.send(Api::Mpi, Phase::End, outcome.added_to(row), end.0, end.1);
    }

    fn decoded(&self, budget: Option<Budget>) -> Decoded {
        let (mut summariser, mut packer) = (Summariser::new(ProcessSummary::new(budget)), Packer::default());
        let (mut rounds, mut random) = (vec![introductions(1)], fastrand::Rng::with_seed(self.time));
        let mut messages = self.messages.iter().map(|(message, payload)| Message { payload, ..*message }).peekable();
        while let Some(mut message) = messages.next() {
            let (write, is_quick) = (&mut |it: &Message<'_>| packer.message(it), random.u32(..8) > 0);
            if is_quick && summariser.lets_through(message.head(), message.time) {
                write(&message);
            } else if is_quick
                && summariser.may_add_up_at_once(&message)
                && let Some(end) = messages.next_if(|end| summariser.add_up_at_once(&message, end, write))
            {
                message = end;
            } else {
                summariser.accept(&message, write).unwrap();
            }
            let is_last = messages.peek().is_none();
            if is_last || random.u32(..300) == 0 {
                summariser.end_round(message.time, is_last || random.u32(..4) == 0, write);
                rounds.push(round(message.time.0, [block(MAIN, &mut packer)]));
            }
        }
        Decoded::of(&rounds)
    }

    fn check(&self) {
        let budget = Budget::new(2000, DetailWindows { wall_offset_ns: 0 }, Nanos(0));
        let [whole, bounded] = [None, Some(budget)].map(|budget| self.decoded(budget));
        assert_eq!(totals(&whole), totals(&bounded));
        assert_eq!(whole.traffic.to_vec(), bounded.traffic.to_vec());
        assert_eq!((&whole.notes, &bounded.notes), (&vec![], &vec![]));
        let (all, kept) = (slices(&whole), slices(&bounded));
        assert!(kept.len() < all.len() / 3, "{} of {}", kept.len(), all.len());
        kept.iter().for_each(|(span, facts)| assert_eq!(facts, &all[span], "{span:?}"));
        assert!(all.keys().all(|span| span.1 - span.0 < LONG_CALL_NS || kept.contains_key(span)));
    }
}

type Figures = (Sums, BTreeMap<u16, u64>);

fn totals(decoded: &Decoded) -> BTreeMap<(CallPath, &'static str, Option<&'static str>), Figures> {
    let mut all = BTreeMap::<_, Figures>::new();
    let (mut profiler, track) = (Profiler::default(), Track::Calls(MAIN));
    for (edge, facts) in &decoded.tracks[&track] {
        let details = &Vec::from_iter(facts.iter().map(|&fact| Detail { edge: 0, fact }));
        profiler.accept(Event::Slices { track, edges: &[*edge], details });
    }
    for total in profiler.take_totals() {
        let (sums, counts) = all.entry((total.caller, total.name.text(), total.metric.map(Name::text))).or_default();
        *sums += total.sums;
        total.spread.histogram.iter().for_each(|&(bucket, count)| *counts.entry(bucket).or_default() += count);
    }
    all
}

/// The facts of each slice that is no stand-in, by its begin, its end and its name.
fn slices(decoded: &Decoded) -> BTreeMap<(u64, u64, &'static str), Vec<Fact>> {
    let (mut open, mut all) = (Vec::new(), BTreeMap::new());
    for (edge, facts) in &decoded.tracks[&Track::Calls(MAIN)] {
        if edge.turn == Turn::Begin {
            open.push((edge.time.0, facts));
        } else if let Some((begin, first_facts)) = open.pop() {
            let facts = [first_facts, facts].into_iter().flatten().copied();
            if !facts.clone().any(|fact| matches!(fact, Fact::Omitted(_))) {
                // Which of many failed polls are shown is a matter of chance.
                let is_kept = |fact: &Fact| !matches!(fact, Fact::Argument(key, _) if key.text() == "repeated_poll");
                all.insert((begin, edge.time.0, edge.name.text()), facts.filter(is_kept).collect());
            }
        }
    }
    all
}

#[test]
fn mpi_calls_that_stay_have_the_same_arrows_and_all_are_counted_by_peer() {
    for seed in 0..12 {
        let (mut script, mut random) = (Script::new(seed), fastrand::Rng::with_seed(seed));
        let world = World { handle: WORLD, self_handle: 0x45, rank: 1, size: 4 };
        script.mpi("Init", (0, &[]), Outcome::Done, (0, bytes_of(&world)));
        let mut pending = Vec::<Arrival>::new();
        for _ in 0..20_000 {
            let (envelope, bytes) = (Envelope { rank: random.i32(0..4), tag: random.i32(0..2) }, random.u64(..9000));
            let (address, volumes) = (Address { envelope, padding: 0 }, Volumes::new(bytes, 0));
            let (to, sent, room) = ((WORLD, bytes_of(&address)), bytes_of(&volumes), Volumes::new(0, 9000));
            let request = (1..).find(|&free| pending.iter().all(|it| it.request != free)).unwrap();
            let arrival = Arrival { request, bytes_and_cancelled: bytes, from: envelope };
            match random.usize(..8) {
                0 => script.mpi("Send", to, Outcome::Done, (0, sent)),
                1 => script.mpi("Recv", to, Outcome::Done, (0, &[bytes_of(&room), bytes_of(&arrival)].concat())),
                2 => script.mpi("Allreduce", (WORLD, &[]), Outcome::Done, (0, bytes_of(&Volumes::new(8, 8)))),
                3 => {
                    script.mpi("Isend", to, Outcome::Done, (request, sent));
                    pending.push(Arrival { from: Envelope { rank: ANY, tag: ANY }, ..arrival });
                }
                4 => {
                    script.mpi("Irecv", to, Outcome::Done, (request, bytes_of(&room)));
                    pending.push(arrival);
                }
                5 => script.mpi("Testsome", (0, &[]), Outcome::NotYet, (0, &[])),
                _ => {
                    random.shuffle(&mut pending);
                    let done = pending.split_off(random.usize(..=pending.len()));
                    let name = ["Waitall", "Testsome"][random.usize(..2)];
                    script.mpi(name, (0, &[]), Outcome::Done, (0, cast_slice(&done)));
                }
            }
        }
        script.check();
    }
}

#[test]
fn nested_openmp_constructs_have_the_same_totals_under_the_same_callers() {
    for seed in 0..12 {
        let (mut script, mut random) = (Script::new(seed), fastrand::Rng::with_seed(seed));
        for region in 1..3000 {
            let mut send =
                |phase, construct: Construct, value| script.send(Api::OpenMp, phase, construct as u16, value, &[]);
            send(Phase::Begin, Construct::Parallel, region);
            send(Phase::Begin, Construct::Share, region);
            for _ in 0..random.usize(..4) {
                let inner = [Construct::Loop, Construct::Single, Construct::Taskwait][random.usize(..3)];
                send(Phase::Begin, inner, 0);
                if inner == Construct::Taskwait || random.bool() {
                    send(Phase::End, inner, 0);
                }
                send(Phase::Begin, Construct::Barrier, 0);
                send(Phase::End, Construct::Barrier, 0);
            }
            send(Phase::End, Construct::Parallel, region);
        }
        script.check();
    }
}
