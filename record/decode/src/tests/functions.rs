//! Probes' records become the calls that made them.

use super::*;
use omnitrace_events::category;
use omnitrace_events::record::Tag;
use omnitrace_log::{Function, FunctionName, Probe};

const FUNCTIONS: u32 = 20;
const THREADS: u32 = 9;

fn name(id: u32) -> Name {
    Name::new(category::HOST, &format!("f{id}"))
}

pub(super) fn definitions() -> impl Iterator<Item = Record> {
    (1..=FUNCTIONS).map(|id| Record::Function(Function { id, name: FunctionName::Label(format!("f{id}")) }))
}

/// A thread that calls and returns at random, and now and then throws an exception.
#[derive(Default)]
struct Caller {
    frames: Vec<u32>,
    time: u64,
    expected: Vec<(u64, Name, Turn)>,
}

impl Caller {
    fn step(&mut self, random: &mut fastrand::Rng) -> Probe {
        self.time += random.u64(..100) << [0, 0, 0, 14][random.usize(..4)];
        let (time, depth) = (self.time, self.frames.len());
        let probe = |depth: usize, id, kind| Probe {
            time: Nanos(time),
            stack: 0x7fff_0000_0000 - 64 * depth as u64,
            tag: Tag::new(id, kind),
        };
        if depth > 3 && random.u8(..) == 0 {
            let catcher = random.usize(..depth - 1);
            self.expected.extend(self.frames.drain(catcher + 1..).rev().map(|id| (time, name(id), Turn::Unwound)));
            let resumed = probe(catcher, self.frames[catcher], Tag::RESUME);
            Probe { stack: resumed.stack - 32, ..resumed }
        } else if let Some(id) = self.frames.pop_if(|_| random.usize(..24) < depth) {
            self.expected.push((time, name(id), Turn::End));
            probe(depth - 1, id, Tag::EXIT)
        } else {
            let id = random.u32(1..=FUNCTIONS);
            self.frames.push(id);
            self.expected.push((time, name(id), Turn::Begin));
            probe(depth, id, Tag::ENTRY)
        }
    }
}

type ExpectedEdges = Vec<(u64, Name, Turn)>;

pub(super) fn random_run(seed: u64, most_per_block: usize) -> (Vec<Round>, Vec<ExpectedEdges>) {
    let (mut random, mut packer) = (fastrand::Rng::with_seed(seed), Packer::default());
    let mut callers: Vec<_> = (0..THREADS).map(|_| Caller::default()).collect();
    let mut rounds = vec![introductions(THREADS), round(0, definitions())];
    for _ in 0..6 {
        let blocks = (1..).zip(&mut callers).map(|(tid, caller)| {
            let count = random.usize(1..most_per_block);
            let mut probes = std::iter::repeat_with(|| caller.step(&mut random)).take(count);
            packer.probes(count, || probes.next());
            block(thread(tid), &mut packer)
        });
        rounds.push(round(0, blocks));
    }
    let finish = |Caller { frames, time, mut expected }| {
        expected.extend(frames.into_iter().rev().map(|id| (time, name(id), Turn::Unfinished)));
        expected
    };
    (rounds, callers.into_iter().map(finish).collect())
}

#[test]
fn the_calls_are_the_same_on_one_core_and_on_all() {
    for (seed, cores) in [(1, 1), (2, usize::MAX), (3, usize::MAX)] {
        let (rounds, expected) = random_run(seed, 9000);
        let decoded = Decoded::by(|decoder| {
            decoder.cores = cores;
            rounds.iter().for_each(|round| decoder.decode(round));
        });
        (1..).zip(expected).for_each(|(tid, expected)| assert!(decoded.calls(thread(tid)) == expected));
        assert_eq!(decoded.notes, [""; 0]);
    }
}

#[test]
fn decoding_goes_on_from_a_checkpoint_with_the_functions_that_were_open() {
    let ((rounds, expected), mut checkpoint) = (random_run(4, 300), Vec::new());
    let (earlier, later) = rounds.split_at(5);
    let before = Decoded::by(|decoder| {
        earlier.iter().for_each(|round| decoder.decode(round));
        checkpoint = decoder.checkpoint();
    });
    let lasting = earlier.iter().flat_map(|round| &round.records).filter(|record| record.is_lasting());
    let after = Decoded::by(|decoder| {
        decoder.resume(&Vec::from_iter(lasting.cloned()), &checkpoint);
        later.iter().for_each(|round| decoder.decode(round));
    });
    assert!(checkpoint.iter().any(|thread| !thread.frames.is_empty()));
    for state in checkpoint {
        let (mut joined, open) = (before.calls(state.task), state.frames.len());
        joined.truncate(joined.len() - open);
        joined.extend(&after.calls(state.task)[open..]);
        assert!(joined == expected[state.task.tid as usize - 1]);
        assert!(after.tracks[&Track::Calls(state.task)][..open].iter().all(|(_, facts)| *facts == [Fact::Resumed]));
    }
}
