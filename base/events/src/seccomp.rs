//! Works out what a seccomp filter will do to a system call, before the program installs it.

/// The kernel's `struct sock_filter`: one instruction of classic BPF.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    constant: u32,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allowed,
    /// The call returns an error.
    Fails,
    /// The thread is killed, gets a signal or is stopped, or the filter is beyond us.
    Harms,
}

/// A filter may branch at every instruction, so this limits the search.
const MOST_STEPS: u32 = 1 << 16;
const DEEPEST: u32 = 32;

struct Search<'a> {
    filter: &'a [Instruction],
    /// The first two words of `struct seccomp_data`. The others hold the arguments, which may be anything.
    known_words: [u32; 2],
    steps: u32,
}

impl Search<'_> {
    /// The worst outcome from `position` on. The accumulator is `None` while it holds an argument.
    fn run(&mut self, mut position: usize, mut accumulator: Option<u32>, depth: u32) -> Option<Verdict> {
        const LOAD: u16 = 0x20;
        const AND: u16 = 0x54;
        const JUMP: u16 = 0x05;
        const RETURN: u16 = 0x06;
        loop {
            let Instruction { code, if_true, if_false, constant } = *self.filter.get(position)?;
            (position, self.steps) = (position + 1, self.steps.checked_sub(1)?);
            let holds: fn(u32, u32) -> bool = match code {
                LOAD | AND | JUMP => {
                    match code {
                        LOAD => accumulator = self.known_words.get(constant as usize / 4).copied(),
                        AND => accumulator = accumulator.map(|value| value & constant),
                        _ => position += constant as usize,
                    }
                    continue;
                }
                RETURN => return Some(verdict_of(constant)),
                0x15 => |value, constant| value == constant,
                0x25 => |value, constant| value > constant,
                0x35 => |value, constant| value >= constant,
                0x45 => |value, constant| value & constant != 0,
                _ => return None,
            };
            let [taken, not_taken] = [if_true, if_false].map(|offset| position + usize::from(offset));
            let Some(value) = accumulator else {
                let depth = depth.checked_sub(1)?;
                return Some(self.run(taken, None, depth)?.max(self.run(not_taken, None, depth)?));
            };
            position = if holds(value, constant) { taken } else { not_taken };
        }
    }
}

fn verdict_of(result: u32) -> Verdict {
    const ALLOW: u32 = 0x7fff;
    const LOG: u32 = 0x7ffc;
    const ERRNO: u32 = 0x0005;
    match result >> 16 {
        ALLOW | LOG => Verdict::Allowed,
        ERRNO => Verdict::Fails,
        _ => Verdict::Harms,
    }
}

/// The worst that `filter` does to the system call with this number, whatever its arguments.
pub fn worst_verdict(filter: &[Instruction], architecture: u32, number: u32) -> Verdict {
    let mut search = Search { filter, known_words: [number, architecture], steps: MOST_STEPS };
    search.run(0, Some(0), DEEPEST).unwrap_or(Verdict::Harms)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instruction((code, if_true, if_false, constant): (u16, u8, u8, u32)) -> Instruction {
        Instruction { code, if_true, if_false, constant }
    }

    #[test]
    fn a_call_gets_the_worst_that_any_arguments_would() {
        // It allows call 1, fails call 2 if its first argument is 7, and kills for all others.
        let filter = [
            (0x20, 0, 0, 0),
            (0x15, 4, 0, 1),
            (0x15, 0, 4, 2),
            (0x20, 0, 0, 16),
            (0x15, 0, 1, 7),
            (6, 0, 0, 0x5_0001),
            (6, 0, 0, 0x7fff_0000),
            (6, 0, 0, 0),
        ];
        let verdicts = [1, 2, 3].map(|number| worst_verdict(&filter.map(instruction), 0, number));
        assert_eq!(verdicts, [Verdict::Allowed, Verdict::Fails, Verdict::Harms]);
    }

    #[test]
    fn a_filter_without_a_way_to_allow_allows_nothing() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let mut any = || {
                (
                    *random.choice(&[0x20, 0x54, 5, 6, 0x15, 0x45, 9]).unwrap(),
                    random.u8(..3),
                    random.u8(..3),
                    random.u32(..24),
                )
            };
            let filter = Vec::from_iter(std::iter::repeat_with(|| instruction(any())).take(300));
            assert_eq!(worst_verdict(&filter, 0, 1), Verdict::Harms);
        }
    }
}
