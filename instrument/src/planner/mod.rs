//! The planner's steps in order: analyse, select, lay out, link.

mod placer;

use crate::analysis::Analysis;
use crate::candidate::{Candidate, base_name};
use crate::inventory::{Entry, Inventory};
use crate::link::{self, Tally};
use crate::selection::{Label, Selection, Wish};
use crate::sites::{Extent, Subject};
use crate::tail_calls::TailCalls;
use crate::{Reason, support};
use anyhow::{Result, ensure};
use omnitrace_elf::{Image, Namesakes, SourceLines, Symbol};
use omnitrace_events::plan::Function;
use placer::Placer;
use rayon::prelude::*;

/// Every process pays for the trampolines' size, in memory and at start-up, so larger files get compact probes.
const MOST_INLINED_FUNCTIONS: usize = 16_000;

/// What became of a function.
type Verdict = Result<Wish, Reason>;

pub struct Planned {
    /// In the format of [`omnitrace_events::plan`].
    pub plan: Vec<u8>,
    pub inventory: Inventory,
}

/// The file to plan for.
pub struct Input<'a> {
    pub image: &'a Image<'a>,
    pub debug: Option<&'a Image<'a>>,
    pub lines: Option<&'a SourceLines>,
    pub path: &'a str,
}

/// `progress` is told of each step as it starts.
pub fn plan(input: &Input<'_>, selection: &Selection, progress: &dyn Fn(&'static str)) -> Result<Planned> {
    support::check(input.image)?;
    progress("finding functions");
    let analysis = Analysis::new(input.image, input.debug)?;
    let (lines, namesakes) = (input.lines, Namesakes::find(input.image, input.debug));
    progress("selecting functions");
    let candidates: Vec<_> = (analysis.functions.iter())
        .map(|function| {
            let address = analysis.entry_body(function).start;
            let source =
                lines.filter(|_| selection.label.file || selection.label.line).and_then(|lines| lines.place(address));
            Candidate {
                analysis: &analysis,
                function,
                file_path: input.path,
                unit: lines.and_then(|lines| lines.unit(address)),
                source,
                qualifier: namesakes.qualifier(address),
            }
        })
        .collect();
    // The C library's start-up files bring their own records, for `_start` and an empty function.
    let is_bare = |candidate: &Candidate<'_>| {
        let does_nothing = || candidate.instructions().all(|text| ["ret", "endbr64"].contains(&&*text));
        candidate.symbol().is_empty() && (candidate.is_start_up_code() || does_nothing())
    };
    ensure!(
        !input.image.is_executable() || !candidates.iter().all(is_bare),
        "its code has neither symbols nor unwind records, so its functions cannot be found; \
         do not strip it, or build it with -fasynchronous-unwind-tables"
    );
    let segments = link::code_segments(input.image);
    let is_patchable = |&part: &usize| {
        // Doors and slots may use the padding after a body, which is in the same section.
        let section = input.image.section_at(analysis.bodies[part].start).map(|section| section.addresses());
        section.is_some_and(|section| {
            segments.iter().any(|segment| segment.start <= section.start && section.end <= segment.end)
        })
    };
    let defects: Vec<_> = (analysis.functions.iter())
        .map(|function| function.defect.or((!function.parts.iter().all(is_patchable)).then_some(Reason::WritableCode)))
        .collect();
    let decide = |(candidate, defect): (&Candidate<'_>, &Option<Reason>)| {
        selection.decide(candidate).and_then(|wish| defect.map_or(Ok(wish), Err))
    };
    let wishes: Vec<_> = candidates.par_iter().zip(&defects).map(decide).collect();

    progress("placing probes");
    let may_inline = wishes.iter().flatten().count() <= MOST_INLINED_FUNCTIONS;
    let tail_calls = &TailCalls::find(&analysis, |function| wishes[function].is_ok_and(|wish| wish.trace));
    let placer = Placer { may_inline, analysis: &analysis, tail_calls, defects: &defects, wishes: &wishes };
    let (pieces, verdicts) = placer.place_all();
    let count = |is_so: fn(Reason) -> bool| verdicts.iter().filter(|verdict| verdict.is_err_and(is_so)).count() as u32;
    let tally = Tally {
        probed: verdicts.iter().flatten().count() as u32,
        unselected: count(Reason::is_by_choice),
        unsafe_to_probe: count(Reason::is_for_safety),
    };
    let plan = link::link(&analysis, pieces, tally, |subject, names| {
        let is_wanted = verdicts[subject.function].is_ok_and(|wish| wish.is_wanted);
        describe(subject, &candidates[subject.function], selection.label, lines, names)
            | if is_wanted && subject.extent != Extent::ReturnSites { Function::WANTED } else { 0 }
    })?;
    progress("listing functions");
    let entries = candidates
        .par_iter()
        .zip(verdicts)
        .map(|(candidate, verdict)| Entry::new(candidate, verdict, selection))
        .collect();
    Ok(Planned { plan, inventory: Inventory { entries } })
}

/// Any planning in `work` is done on threads that have ended when this returns.
pub fn with_passing_threads<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    Ok(rayon::ThreadPoolBuilder::new().build_scoped(|thread| thread.run(), |pool| pool.install(work))?)
}

/// The plan for a file that [`crate::calls_hooks`].
pub fn plan_for_hooks(image: &Image<'_>, debug: Option<&Image<'_>>) -> Result<Vec<u8>> {
    let analysis = Analysis::new(image, debug)?;
    let tally = Tally { probed: analysis.functions.len() as u32, unselected: 0, unsafe_to_probe: 0 };
    let namesakes = Namesakes::find(image, debug);
    link::link(&analysis, vec![crate::hooks::piece(&analysis)], tally, |subject, names| {
        let own = analysis.function_at(subject.address).and_then(|index| analysis.symbol(&analysis.functions[index]));
        let symbol = analysis.imports.get(&subject.address).copied().or(own.map(|own| own.name)).unwrap_or_default();
        if namesakes.qualifier(subject.address).is_some() {
            names.extend(namesakes.qualify(omnitrace_elf::demangle(symbol), subject.address).as_bytes());
            return Function::HOOKED | Function::LABELLED;
        }
        names.extend(symbol);
        Function::HOOKED | locality(own)
    })
}

fn locality(symbol: Option<Symbol<'_>>) -> u32 {
    if symbol.is_some_and(|symbol| symbol.binding == object::elf::STB_LOCAL) { Function::LOCAL } else { 0 }
}

/// Appends the subject's name and returns its flags.
fn describe(
    subject: &Subject,
    candidate: &Candidate<'_>,
    label: Label,
    lines: Option<&SourceLines>,
    names: &mut Vec<u8>,
) -> u32 {
    let place = |address: u64| lines?.place(address).filter(|place| place.line != 0);
    let (name, flags) = match &subject.extent {
        // Most functions never run, so demangling is left to the recorder.
        Extent::Function if label == Label::default() && candidate.qualifier.is_none() => {
            names.extend(candidate.symbol());
            return locality(candidate.analysis.symbol(candidate.function));
        }
        Extent::ReturnSites => return Function::RETURN_SITES,
        Extent::Function => (candidate.label(label), Function::LABELLED),
        Extent::Loop { number, addresses } => {
            let places = addresses.iter().filter_map(|&address| place(address)).map(|place| (place.line, place.column));
            let extent = match places.clone().min().zip(places.max()) {
                Some((from, to)) => format!("{{{},{}}}-{{{},{}}}", from.0, from.1, to.0, to.1),
                None => format!("loop#{number}"),
            };
            (format!("{} [{extent}]", candidate.label(label)), Function::LABELLED)
        }
        Extent::Block => {
            let source = place(subject.address).map(|place| format!("{}:{}", base_name(place.file), place.line));
            (format!("{}\0{}\0{}", candidate.name(), candidate.module(), source.unwrap_or_default()), Function::BLOCK)
        }
    };
    names.extend(name.as_bytes());
    flags
}
