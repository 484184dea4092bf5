//! Real interpreters are read by the end-to-end tests. Here memory and entries are rubbish.

use crate::layout::{LAYOUTS, OLDEST};
use crate::{Entry, Interpreter, KnownFrames, Memory, Reader, ThreadFinder, entries};
use bytemuck::Zeroable;
use std::collections::HashSet;

const START: u64 = 0x10000;
const BYTES: u64 = 16 << 10;
const CODE_TYPE: u64 = START + 64;

struct Rubbish(Vec<u8>);

impl Memory for Rubbish {
    fn read(&self, pieces: &[[u64; 2]], bytes: &mut [u8]) -> usize {
        let piece =
            |&[address, len]: &[u64; 2]| self.0.get(address.checked_sub(START)? as usize..)?.get(..len as usize);
        let all = Vec::from_iter(pieces.iter().map_while(piece)).concat();
        bytes[..all.len()].copy_from_slice(&all);
        all.len()
    }
}

impl KnownFrames for HashSet<u64> {
    fn has(&self, id: u64) -> bool {
        self.contains(&id)
    }

    fn add(&mut self, id: u64) {
        self.insert(id);
    }
}

/// Most of its words could be pointers, so that a walk gets far.
fn rubbish(random: &mut fastrand::Rng) -> Rubbish {
    let word = |_| match random.u8(..10) {
        0..4 => START + 8 * random.u64(..BYTES / 8),
        4..6 => CODE_TYPE,
        6 => 0x64,
        7 | 8 => random.u64(..40),
        _ => random.u64(..),
    };
    Rubbish((0..BYTES / 8).map(word).flat_map(u64::to_le_bytes).collect())
}

#[test]
fn any_memory_gives_entries_that_define_their_frames_first() {
    let (mut random, mut scratch, mut frames) = (fastrand::Rng::with_seed(1), Box::new(Zeroable::zeroed()), 0);
    for (layout, minor_version) in LAYOUTS.iter().zip(OLDEST..).cycle().take(900) {
        let interpreter = Interpreter { minor_version, layout, runtime: START, code_type: CODE_TYPE };
        let (memory, mut known, mut defined) = (rubbish(&mut random), HashSet::new(), HashSet::new());
        ThreadFinder::default().find(&interpreter, &mut Reader::new(&memory, &mut scratch), random.bool().then_some(1));
        for state in (START..START + BYTES).step_by(16) {
            let mut bytes = vec![0; random.usize(..400)];
            let len = interpreter.write_stack(&mut Reader::new(&memory, &mut scratch), state, &mut known, &mut bytes);
            for entry in entries(&bytes[..len]) {
                match entry {
                    Entry::Definition(definition) => assert!(defined.insert(definition.id)),
                    Entry::Frame(id) => frames += defined.get(&id).map(|_| 1).expect("it has been defined"),
                    _ => {}
                }
            }
        }
        assert_eq!(known, defined);
    }
    assert!(frames > 10, "{frames}");
}

#[test]
fn any_bytes_give_no_more_entries_than_they_have_tags() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let bytes = Vec::from_iter((0..random.usize(..64)).map(|_| random.u8(..7) * random.u8(..2)));
        assert!(entries(&bytes).count() <= bytes.iter().filter(|&&byte| byte != 0).count());
    }
}
