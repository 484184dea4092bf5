//! Finds the functions that end by jumping to code without probes, as one whose last statement calls the C library does.
//!
//! That code returns straight to the caller, and return addresses are never touched. So the caller gets a probe where
//! the call returns, and the function's slice lasts until that fires.

use crate::analysis::Analysis;
use crate::analysis::marks::INDIRECT;
use crate::x86_64::survey::{Reference, Via};

/// Functions that return a second time or from another stack, when the frames entered meanwhile have been left.
const RESUMING: [&[u8]; 11] = [
    b"swapcontext",
    b"setjmp",
    b"_setjmp",
    b"sigsetjmp",
    b"__sigsetjmp",
    b"getcontext",
    b"vfork",
    b"jump_fcontext",
    b"ontop_fcontext",
    b"co_switch",
    b"coro_transfer",
];
/// A chain of tail calls is followed this far.
const LONGEST_CHAIN: usize = 4;

#[derive(Clone, Copy, Default)]
struct Facts {
    is_timed: bool,
    /// It, or a function that it jumps to, is timed and may jump to code that is not.
    returns_unseen: bool,
    /// It may return from another stack.
    resumes: bool,
    /// Some timed function of this file calls it, or one that jumps to it.
    has_timed_caller: bool,
    has_other_callers: bool,
}

/// By function.
pub struct TailCalls(Vec<Facts>);

impl TailCalls {
    pub fn find(analysis: &Analysis<'_>, is_timed: impl Fn(usize) -> bool) -> Self {
        let references = |index: usize| analysis.surveys_of(&analysis.functions[index]).flat_map(|it| &it.references);
        let own_facts = |(index, function)| {
            let leaves = |jump: &Reference| {
                let is_own = || analysis.is_in(function, jump.target);
                jump.via != Via::Call && !analysis.function_at(jump.target).map_or_else(is_own, &is_timed)
            };
            let has = |quality: fn(&_) -> bool| analysis.surveys_of(function).any(quality);
            Facts {
                is_timed: is_timed(index),
                returns_unseen: is_timed(index)
                    && (references(index).any(leaves) || has(|it| it.has_indirect_tail_call)),
                resumes: has(|it| it.loads_stack_pointer && !it.has_call)
                    || references(index).any(|jump| jump.via != Via::Call && is_resuming_import(analysis, jump.target)),
                has_timed_caller: false,
                has_other_callers: analysis.marks.has(analysis.entry_body(function).start, INDIRECT)
                    || analysis.symbol(function).is_some_and(|symbol| symbol.is_exported),
            }
        };
        let (mut all, mut jumps) = (Vec::from_iter(analysis.functions.iter().enumerate().map(own_facts)), Vec::new());
        for from in 0..all.len() {
            for (to, via) in references(from).filter_map(|it| Some((analysis.function_at(it.target)?, it.via))) {
                match (via, all[from].is_timed) {
                    (Via::Call, true) => all[to].has_timed_caller = true,
                    (Via::Call, false) => all[to].has_other_callers = true,
                    _ => jumps.push((from, to)),
                }
            }
        }
        for &(from, to) in std::iter::repeat_n(&jumps, LONGEST_CHAIN).flatten() {
            all[from].returns_unseen |= all[to].returns_unseen;
            all[from].resumes |= all[to].resumes;
            all[to].has_timed_caller |= all[from].has_timed_caller;
            all[to].has_other_callers |= all[from].has_other_callers;
        }
        Self(all)
    }

    fn of(&self, analysis: &Analysis<'_>, address: u64) -> Facts {
        analysis.function_at(address).map(|index| self.0[index]).unwrap_or_default()
    }

    /// Whether a call of `target` may return from another stack, or a second time.
    pub fn resumes(&self, analysis: &Analysis<'_>, target: u64) -> bool {
        is_resuming_import(analysis, target) || self.of(analysis, target).resumes
    }

    /// Whether a call of `target` needs a probe where it returns.
    pub fn needs_return_probe(&self, analysis: &Analysis<'_>, target: u64) -> bool {
        let facts = self.of(analysis, target);
        facts.returns_unseen && !facts.resumes
    }

    /// For a jump of `function` to `target`, which is zero if it is not known: `Some` if a caller may see the return,
    /// with whether every caller will.
    pub fn is_return_seen(&self, analysis: &Analysis<'_>, function: usize, target: u64) -> Option<bool> {
        let Facts { returns_unseen, resumes, has_timed_caller, has_other_callers, .. } = self.0[function];
        (returns_unseen && !resumes && has_timed_caller && !self.of(analysis, target).is_timed)
            .then_some(!has_other_callers)
    }
}

fn is_resuming_import(analysis: &Analysis<'_>, target: u64) -> bool {
    analysis.imports.get(&target).is_some_and(|name| RESUMING.contains(name))
}
