//! What selection and the reports can ask about a function.

use crate::analysis::Analysis;
use crate::analysis::functions::Function;
use crate::selection::Label;
use crate::x86_64::survey::{self, Survey};
use object::elf;
use omnitrace_elf::{SourcePlace, Spelling, demangle_as, function_name};

pub struct Candidate<'a> {
    pub analysis: &'a Analysis<'a>,
    pub function: &'a Function,
    pub file_path: &'a str,
    /// Its compilation unit.
    pub unit: Option<String>,
    /// Only looked up for labels.
    pub source: Option<SourcePlace<'a>>,
    /// What tells it from other functions of its name, if the file has any.
    pub qualifier: Option<&'a str>,
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl<'a> Candidate<'a> {
    pub fn address(&self) -> u64 {
        self.analysis.entry_body(self.function).start
    }

    /// Empty in a stripped file.
    pub fn symbol(&self) -> &'a [u8] {
        self.analysis.symbol(self.function).map_or(&[], |symbol| symbol.name)
    }

    pub fn name(&self) -> String {
        function_name(self.symbol(), base_name(self.file_path), self.address())
    }

    /// `[return ]name[(arguments)][ [file:line]]`
    pub fn label(&self, label: Label) -> String {
        let name = match self.symbol() {
            [] => self.name(),
            symbol => demangle_as(symbol, Spelling { parameters: label.arguments, return_type: label.return_type }),
        };
        match (self.source, label.file, label.line) {
            (Some(place), true, true) => format!("{name} [{}:{}]", base_name(place.file), place.line),
            (Some(place), true, false) => format!("{name} [{}]", base_name(place.file)),
            (Some(place), false, true) => format!("{name} [{}]", place.line),
            _ => self.qualifier.map(|qualifier| format!("{name} [{qualifier}]")).unwrap_or(name),
        }
    }

    /// Its source file where that is known, and else the file that it is in.
    pub fn module(&self) -> &str {
        self.unit.as_deref().unwrap_or(self.file_path)
    }

    pub fn bytes(&self) -> u64 {
        self.function.parts.iter().map(|&part| self.analysis.bodies[part].bytes.len() as u64).sum()
    }

    pub fn instruction_count(&self) -> u32 {
        self.analysis.surveys_of(self.function).map(|survey| survey.instructions).sum()
    }

    pub fn instructions(&self) -> impl Iterator<Item = String> + '_ {
        self.function.parts.iter().flat_map(|&part| survey::disassemble(&self.analysis.bodies[part]))
    }

    pub fn linkage(&self) -> &'static str {
        match self.analysis.symbol(self.function).map(|symbol| symbol.binding) {
            Some(elf::STB_GLOBAL) => "global",
            Some(elf::STB_WEAK) => "weak",
            Some(elf::STB_GNU_UNIQUE) => "unique",
            _ => "local",
        }
    }

    pub fn visibility(&self) -> &'static str {
        match self.analysis.symbol(self.function).map(|symbol| symbol.visibility) {
            Some(elf::STV_HIDDEN) => "hidden",
            Some(elf::STV_PROTECTED) => "protected",
            Some(elf::STV_INTERNAL) => "internal",
            _ => "default",
        }
    }

    pub fn has(&self, quality: impl Fn(&Survey) -> bool) -> bool {
        self.analysis.surveys_of(self.function).any(quality)
    }

    /// Whether it is where the process starts, or where signal handlers return to.
    pub fn is_start_up_code(&self) -> bool {
        let body = self.analysis.entry_body(self.function);
        body.start == self.analysis.image.entry() && self.analysis.image.is_executable()
            || body.unwind.is_some_and(|record| record.is_signal_return)
    }

    /// The names of the functions that it calls directly, in this file or through the PLT.
    pub fn callees(&self) -> impl Iterator<Item = String> + '_ {
        let references = self.analysis.surveys_of(self.function).flat_map(|survey| &survey.references);
        references.filter_map(|reference| {
            let own = self
                .analysis
                .function_at(reference.target)
                .and_then(|callee| self.analysis.symbol(&self.analysis.functions[callee]));
            let symbol =
                own.map(|symbol| symbol.name).or_else(|| self.analysis.imports.get(&reference.target).copied())?;
            Some(omnitrace_elf::demangle(symbol))
        })
    }
}
