//! A program can write over its buffers, and a disk over a log.

use super::*;
use omnitrace_apis::Api;
use omnitrace_apis::summary::{Budget, ProcessSummary, Summariser};
use omnitrace_events::DetailWindows;
use omnitrace_events::message::{Message, Phase};

/// Small numbers get furthest into a decoder, so most of the garbage is made of them.
#[test]
fn whatever_is_sent_the_tracks_nest_and_are_in_order() {
    let (mut random, mut packer) = (fastrand::Rng::with_seed(6), Packer::default());
    for turn in 0..3 * Api::COUNT {
        let (api, threads) = ((turn / 3) as u8, 1 + turn as u32 % 2);
        let budget = (turn % 3 > 0).then(|| Budget::new(0, DetailWindows { wall_offset_ns: 0 }, Nanos(0)));
        let (process, mut rounds) = (ProcessSummary::new(budget), vec![introductions(threads)]);
        let mut summarisers: Vec<_> = (0..threads).map(|_| Summariser::new(Arc::clone(&process))).collect();
        for end in (100..20_000).step_by(100) {
            let blocks = (1..).zip(&mut summarisers).map(|(tid, summariser)| {
                for time in (end - 100..end).map(Nanos) {
                    let mut number = || random.u64(..) >> [0, 48, 56, 61, 62, 63][random.usize(..6)];
                    let (operation, value, phase) = (number() as u16, number() % (1 << 48), number());
                    let payload = &Vec::from_iter((0..number() % 40).flat_map(|_| (number() as u32).to_le_bytes()));
                    let phase = [Phase::Begin, Phase::End, Phase::Other][phase as usize % 3];
                    let message = Message { api, phase, operation, time, value, payload };
                    summariser.accept(&message, &mut |message| packer.message(message));
                }
                summariser.end_round(Nanos(end), false, &mut |message| packer.message(message));
                block(thread(tid), &mut packer)
            });
            rounds.push(round(end, blocks));
        }
        Decoded::of(&rounds);
    }
}

#[test]
fn a_damaged_block_is_noted_and_the_other_threads_are_whole() {
    let (mut random, mut noted) = (fastrand::Rng::with_seed(7), 0);
    for seed in 0..60 {
        let (mut rounds, expected) = functions::random_run(seed, 200);
        let Record::Block(block) = &mut rounds[random.usize(2..8)].records[0] else { unreachable!() };
        let mut bytes = block.bytes.to_vec();
        (0..5).for_each(|_| bytes[random.usize(..block.bytes.len())] = [255, random.u8(..)][random.usize(..2)]);
        block.bytes = bytes.into();
        let decoded = Decoded::of(&rounds);
        (1..).zip(expected).skip(1).for_each(|(tid, expected)| assert!(decoded.calls(thread(tid)) == expected));
        noted += usize::from(decoded.notes.iter().any(|note| note.contains("made no sense")));
    }
    assert!(noted > 10, "{noted}");
}

#[test]
fn records_in_any_order_give_tracks_that_nest() {
    let mut random = fastrand::Rng::with_seed(8);
    for seed in 0..60 {
        let (mut rounds, _) = functions::random_run(seed, 50);
        for _ in 0..12 {
            let (task, time, ids) = (thread(random.u32(..4)), Nanos(random.u64(..1 << 24)), vec![random.u32(..30)]);
            let strays = [
                Record::ThreadEnd { task, time },
                Record::Thread { task, number: 0, name: String::new() },
                Record::Executed { pid: task.tid, time },
                Record::Throttled { ids: ids.clone(), time },
                Record::Ignored { ids },
                Record::Switched { is_recording: random.bool(), time },
                Record::Forked { parent: 1, child: task.tid },
            ];
            let records = &mut rounds[random.usize(1..8)].records;
            records.insert(random.usize(..=records.len()), strays[random.usize(..strays.len())].clone());
        }
        assert!(!Decoded::of(&rounds).tracks.is_empty());
    }
}
