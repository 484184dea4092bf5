//! Groups bodies into functions: a cold part belongs to the function that jumps to it.

use super::bodies::{Body, index_at};
use super::jump_tables::has_too_many_labels;
use super::marks::{ADDRESS_TAKEN, CALLED, CASE, DATA, JUMPED_TO, Marks, NAMED};
use crate::Reason;
use crate::x86_64::survey::{Reference, Survey, Via};
use rayon::prelude::*;

pub struct Function {
    /// Indices of its bodies. The first holds the entry.
    pub parts: Vec<usize>,
    pub defect: Option<Reason>,
}

/// What the jumps into a body suggest about it.
#[derive(Clone, Copy, Default)]
struct Evidence {
    parent: Option<usize>,
    has_several_parents: bool,
    /// Some jump into it would be odd for a tail call.
    looks_like_part: bool,
}

fn is_named_cold(body: &Body<'_>) -> bool {
    let is_cold = |name: &[u8]| name.split(|&byte| byte == b'.').skip(1).any(|suffix| suffix == b"cold");
    body.symbol.is_some_and(|symbol| is_cold(symbol.name))
}

fn cannot_be_called(body: &Body<'_>) -> bool {
    body.unwind.is_some_and(|record| !record.starts_like_a_function)
}

/// LLVM gives the name `.cold.N` to real functions, which are called.
fn may_be_part(body: &Body<'_>, marks: &Marks) -> bool {
    // In a file that is not position-independent, a jump table looks like a list of function pointers.
    let is_pointed_at = marks.has(body.start, ADDRESS_TAKEN) && !marks.has(body.start, CASE);
    let is_known_entry =
        marks.has(body.start, CALLED) || !is_named_cold(body) && (body.symbol.is_some() || is_pointed_at);
    !body.is_gap() && (cannot_be_called(body) || !is_known_entry)
}

/// `cases` has each body's jump table targets. Marks the jumps between functions.
pub fn group(bodies: &[Body<'_>], surveys: &[Survey], cases: &[Vec<u64>], marks: &Marks) -> Vec<Function> {
    let jumps = |body: usize| surveys[body].references.iter().filter(|reference| reference.via != Via::Call);
    let mut evidence = vec![Evidence::default(); bodies.len()];
    for from in 0..bodies.len() {
        let direct = jumps(from).map(|&Reference { target, via, .. }| (target, via == Via::Branch));
        let cases =
            cases[from].iter().filter(|case| !bodies[from].addresses().contains(case)).map(|&case| (case, true));
        for (target, is_conditional) in direct.chain(cases) {
            let Some(to) = index_at(bodies, target) else { continue };
            let into_middle = target != bodies[to].start;
            // A part jumps back into its parent, which does not make the parent a part.
            let is_return_trip = cannot_be_called(&bodies[from]) || is_named_cold(&bodies[from]);
            evidence[to].looks_like_part |= !is_return_trip && (into_middle || is_conditional);
            if !is_return_trip && *evidence[to].parent.get_or_insert(from) != from {
                evidence[to].has_several_parents = true;
            }
        }
    }
    let parent_of = |index: usize| {
        let (body, found) = (&bodies[index], evidence[index]);
        let jumps_back = |parent: usize| {
            jumps(index)
                .any(|jump| jump.target != bodies[parent].start && bodies[parent].addresses().contains(&jump.target))
        };
        let is_part = may_be_part(body, marks)
            && (cannot_be_called(body)
                || is_named_cold(body)
                || found.looks_like_part
                || found.parent.is_some_and(jumps_back));
        found.parent.filter(|&parent| is_part && !found.has_several_parents && !bodies[parent].is_gap())
    };
    // Of two bodies that claim each other, the cold one is the first: linkers put cold code ahead of the rest.
    let parent_of = |index: usize| {
        parent_of(index).filter(|&parent| parent_of(parent).is_none_or(|grand| grand == index && index < parent))
    };

    let mut functions = Vec::new();
    let mut owner = vec![usize::MAX; bodies.len()];
    for (index, body) in bodies.iter().enumerate().filter(|&(index, body)| !body.is_gap() && parent_of(index).is_none())
    {
        let is_fragment = cannot_be_called(body) || is_named_cold(body) && may_be_part(body, marks);
        owner[index] = functions.len();
        functions.push(Function { parts: vec![index], defect: is_fragment.then_some(Reason::Fragment) });
    }
    for index in 0..bodies.len() {
        if let Some(function) = parent_of(index).map(|parent| owner[parent]).filter(|&function| function != usize::MAX)
        {
            owner[index] = function;
            functions[function].parts.push(index);
        }
    }

    (0..bodies.len()).into_par_iter().for_each(|from| {
        for jump in jumps(from) {
            if index_at(bodies, jump.target).is_some_and(|to| owner[to] != owner[from]) {
                marks.set(jump.target, JUMPED_TO);
            }
        }
    });
    functions.par_iter_mut().for_each(|function| {
        let defect = |&part: &usize| {
            let (body, survey) = (&bodies[part], &surveys[part]);
            let by_size = has_too_many_labels(body, survey).then_some(Reason::TooManyLabels);
            let as_stub = is_stub_for_checks(body, survey, bodies).then_some(Reason::Fragment);
            body.defect.or(survey.defect).or(by_size).or(as_stub).or_else(|| misuse(body, marks))
        };
        function.defect = function.defect.or_else(|| function.parts.iter().find_map(defect));
    });
    functions
}

/// `-fsanitize=cfi` gives a function's name to a jump in a table, and calls the function itself `NAME.cfi`.
fn is_stub_for_checks(body: &Body<'_>, survey: &Survey, bodies: &[Body<'_>]) -> bool {
    let [jump] = survey.references[..] else { return false };
    let real_name = || bodies[index_at(bodies, jump.target)?].symbol?.name.strip_suffix(b".cfi");
    jump.via == Via::Jump && body.symbol.is_some_and(|symbol| Some(symbol.name) == real_name())
}

/// Whether anything treats the body's bytes as other than the instructions that we read there.
fn misuse(body: &Body<'_>, marks: &Marks) -> Option<Reason> {
    body.addresses().filter(|&address| marks.has(address, DATA | NAMED)).find_map(|address| {
        match marks.has(address, DATA) {
            true => Some(Reason::DataInCode),
            false => (!marks.is_instruction(address)).then_some(Reason::JumpIntoInstruction),
        }
    })
}
