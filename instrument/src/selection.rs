//! Which functions get probes. The first rule that decides wins.

use crate::Reason;
use crate::candidate::Candidate;
use regex::Regex;

/// Without a size limit from the user, a function with no loop and no call needs this many instructions. Anything
/// shorter is over in less time than its probes take.
const SMALL_LEAF_INSTRUCTIONS: u32 = 64;

/// What the C library and the compiler add to every file. `_start` never returns, and the rest do nothing.
const START_UP_CODE: [&str; 9] = [
    "_start",
    "_init",
    "_fini",
    "frame_dummy",
    "register_tm_clones",
    "deregister_tm_clones",
    "__do_global_dtors_aux",
    "_dl_relocate_static_pie",
    "call_gmon_start",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    #[default]
    None,
    Function,
    BasicBlock,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SizeLimit {
    pub instructions: Option<u32>,
    pub bytes: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Patterns {
    pub include: Vec<Regex>,
    pub exclude: Vec<Regex>,
    pub restrict: Vec<Regex>,
}

/// What a function's name is followed by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub file: bool,
    pub line: bool,
    pub arguments: bool,
    pub return_type: bool,
}

/// The user's wishes. Its `Debug` form tells one set of wishes from another.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub size: SizeLimit,
    /// For functions with a loop. What it leaves open is taken from `size`.
    pub loop_size: SizeLimit,
    pub functions: Patterns,
    pub modules: Patterns,
    /// Take the functions that call one of these.
    pub callees: Vec<Regex>,
    pub excluded_instructions: Vec<Regex>,
    /// Take the functions that call through a pointer.
    pub dynamic_callsites: bool,
    /// The linkages and visibilities to take, by name; all if empty.
    pub linkages: Vec<String>,
    pub visibilities: Vec<String>,
    pub loops: bool,
    pub coverage: Coverage,
    /// Only count for coverage, and time nothing.
    pub coverage_only: bool,
    /// Take this function alone.
    pub only: Option<String>,
    pub label: Label,
    /// Put the functions' instructions in the inventory.
    pub list_instructions: bool,
}

/// What a selected function is to get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wish {
    pub trace: bool,
    pub loops: bool,
    pub coverage: Coverage,
    /// The user asked for it by name.
    pub is_wanted: bool,
}

pub(crate) fn any_match(patterns: &[Regex], text: &str) -> bool {
    patterns.iter().any(|pattern| pattern.is_match(text))
}

impl Selection {
    /// Whether no option has a say in the plan.
    pub fn is_default(&self) -> bool {
        format!("{:?}", Self { list_instructions: false, ..self.clone() }) == format!("{:?}", Self::default())
    }

    pub(crate) fn decide(&self, candidate: &Candidate<'_>) -> Result<Wish, Reason> {
        let wish =
            |is_wanted| Ok(Wish { trace: !self.coverage_only, loops: self.loops, coverage: self.coverage, is_wanted });
        let is_named = |patterns: &[Regex]| {
            !patterns.is_empty()
                && (any_match(patterns, &candidate.name()) || any_match(patterns, &candidate.label(self.label)))
        };
        let is_in =
            |patterns: &[Regex]| any_match(patterns, candidate.module()) || any_match(patterns, candidate.file_path);
        let reject_if = |is_so: bool, reason: Reason| if is_so { Err(reason) } else { Ok(()) };

        let symbol = candidate.symbol();
        reject_if(
            candidate.is_start_up_code() || START_UP_CODE.iter().any(|name| name.as_bytes() == symbol),
            Reason::StartUpCode,
        )?;
        reject_if(is_in(&self.modules.exclude), Reason::ExcludedModule)?;
        reject_if(is_named(&self.functions.exclude), Reason::ExcludedFunction)?;
        let excluded = &self.excluded_instructions;
        reject_if(
            !excluded.is_empty() && candidate.instructions().any(|text| any_match(excluded, &text)),
            Reason::ExcludedInstruction,
        )?;
        if let Some(only) = &self.only {
            return reject_if(candidate.name() != *only, Reason::NotInRestriction).and_then(|()| wish(true));
        }
        if self.dynamic_callsites && candidate.has(|survey| survey.has_indirect_call) {
            return wish(false);
        }
        if !self.modules.restrict.is_empty() || !self.functions.restrict.is_empty() {
            let is_named = is_named(&self.functions.restrict);
            let is_outside = !self.modules.restrict.is_empty() && !is_in(&self.modules.restrict);
            reject_if(is_outside || !self.functions.restrict.is_empty() && !is_named, Reason::NotInRestriction)?;
            return wish(is_named);
        }
        if is_named(&self.functions.include) {
            return wish(true);
        }
        // A pattern for the file's own path only says to take the file; one for a source file takes all that is in it.
        let is_source_included = candidate.unit.is_some() && any_match(&self.modules.include, candidate.module());
        if is_source_included
            || !self.callees.is_empty() && candidate.callees().any(|name| any_match(&self.callees, &name))
        {
            return wish(false);
        }
        let is_listed = |list: &[String], word: &str| list.is_empty() || list.iter().any(|listed| listed == word);
        reject_if(
            !is_listed(&self.linkages, candidate.linkage()) || !is_listed(&self.visibilities, candidate.visibility()),
            Reason::Linkage,
        )?;
        self.check_size(candidate).and_then(|()| wish(false))
    }

    /// `None` for a Python function that is left out, and otherwise whether it has been asked for by name.
    pub fn decide_on_python(&self, function: &str, file: &str) -> Option<bool> {
        let admits = |patterns: &Patterns, text: &str| {
            !any_match(&patterns.exclude, text) && (patterns.restrict.is_empty() || any_match(&patterns.restrict, text))
        };
        let is_named = !self.functions.restrict.is_empty() || any_match(&self.functions.include, function);
        (admits(&self.functions, function) && admits(&self.modules, file)).then_some(is_named)
    }

    fn check_size(&self, candidate: &Candidate<'_>) -> Result<(), Reason> {
        let has_loop = candidate.has(|survey| survey.has_loop);
        let own = if has_loop { self.loop_size } else { SizeLimit::default() };
        let (instructions, bytes) = (own.instructions.or(self.size.instructions), own.bytes.or(self.size.bytes));
        if candidate.instruction_count() < instructions.unwrap_or(0) || candidate.bytes() < bytes.unwrap_or(0).into() {
            return Err(Reason::TooSmall);
        }
        let has_own_limits = instructions.or(bytes).is_some() || self.coverage != Coverage::None;
        let is_leaf = !has_loop && !candidate.has(|survey| survey.has_call);
        if !has_own_limits && is_leaf && candidate.instruction_count() < SMALL_LEAF_INSTRUCTIONS {
            return Err(Reason::SmallLeaf);
        }
        Ok(())
    }
}
