//! What became of each function of a file. It is a protobuf message so that it can be cached beside the plan.

use crate::Reason;
use crate::candidate::Candidate;
use crate::selection::{Coverage, Label, Selection, Wish};
use prost::Message;
use std::collections::BTreeMap;
use std::io::{self, Write};

#[derive(Clone, PartialEq, Message)]
pub struct Inventory {
    /// In address order.
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(uint32, tag = "3")]
    pub instruction_count: u32,
    #[prost(string, tag = "4")]
    pub linkage: String,
    #[prost(string, tag = "5")]
    pub visibility: String,
    #[prost(string, tag = "6")]
    pub module: String,
    #[prost(string, tag = "7")]
    pub name: String,
    /// Empty if it is the same as the name.
    #[prost(string, tag = "8")]
    label: String,
    /// Why it has no probes; empty if it has.
    #[prost(string, tag = "9")]
    pub reason: String,
    /// It was selected, but cannot be probed safely.
    #[prost(bool, tag = "10")]
    pub is_unsafe: bool,
    #[prost(bool, tag = "11")]
    pub overlaps: bool,
    #[prost(bool, tag = "12")]
    pub is_timed: bool,
    #[prost(bool, tag = "13")]
    pub is_counted: bool,
    #[prost(string, repeated, tag = "14")]
    pub instructions: Vec<String>,
}

impl Entry {
    pub(crate) fn new(candidate: &Candidate<'_>, verdict: Result<Wish, Reason>, selection: &Selection) -> Self {
        Self {
            address: candidate.address(),
            bytes: candidate.bytes(),
            instruction_count: candidate.instruction_count(),
            linkage: candidate.linkage().to_owned(),
            visibility: candidate.visibility().to_owned(),
            module: candidate.module().to_owned(),
            name: candidate.name(),
            label: if selection.label == Label::default() && candidate.qualifier.is_none() {
                String::new()
            } else {
                candidate.label(selection.label)
            },
            reason: verdict.err().map(|reason| reason.to_string()).unwrap_or_default(),
            is_unsafe: verdict.is_err_and(Reason::is_for_safety),
            overlaps: candidate.function.defect == Some(Reason::Overlapping),
            is_timed: verdict.is_ok_and(|wish| wish.trace),
            is_counted: verdict.is_ok_and(|wish| wish.coverage != Coverage::None),
            instructions: if selection.list_instructions { candidate.instructions().collect() } else { Vec::new() },
        }
    }

    /// A function that was never looked at, because its whole file was left alone.
    pub fn of_skipped_file(name: &str, module: &str, address: u64, reason: &str) -> Self {
        Self { address, name: name.to_owned(), module: module.to_owned(), reason: reason.to_owned(), ..Self::default() }
    }

    pub fn label(&self) -> &str {
        if self.label.is_empty() { &self.name } else { &self.label }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    Available,
    Instrumented,
    Excluded,
    Overlapping,
    Coverage,
}

/// How [`List::print`] names what it lists.
#[derive(Clone, Copy)]
pub enum Naming {
    Modules,
    Functions { labelled: bool },
    Pairs { labelled: bool },
}

impl List {
    pub const ALL: [Self; 5] = [Self::Available, Self::Instrumented, Self::Excluded, Self::Overlapping, Self::Coverage];

    pub fn name(self) -> &'static str {
        match self {
            Self::Available => "available",
            Self::Instrumented => "instrumented",
            Self::Excluded => "excluded",
            Self::Overlapping => "overlapping",
            Self::Coverage => "coverage",
        }
    }

    pub(crate) fn has(self, entry: &Entry) -> bool {
        match self {
            Self::Available => true,
            Self::Instrumented => entry.is_timed,
            Self::Excluded => !entry.reason.is_empty(),
            Self::Overlapping => entry.overlaps,
            Self::Coverage => entry.is_counted,
        }
    }

    pub fn of(self, inventories: &[Inventory]) -> impl Iterator<Item = &Entry> + Clone {
        inventories.iter().flat_map(|inventory| &inventory.entries).filter(move |entry| self.has(entry))
    }

    /// One line for each module or function, with its number of instructions and any reason for leaving it out.
    pub fn print(self, inventories: &[Inventory], naming: Naming, output: &mut impl Write) -> io::Result<()> {
        let (labelled, with_module) = match naming {
            Naming::Functions { labelled } => (labelled, false),
            Naming::Pairs { labelled } => (labelled, true),
            Naming::Modules => {
                let mut counts = BTreeMap::<&str, u64>::new();
                self.of(inventories)
                    .for_each(|entry| *counts.entry(&entry.module).or_default() += u64::from(entry.instruction_count));
                return counts.iter().try_for_each(|(module, count)| {
                    writeln!(output, "[{}] [{}][{count}]", self.name(), one_line(module))
                });
            }
        };
        self.of(inventories).try_for_each(|entry| {
            let module = if with_module { format!("[{}] --> ", one_line(&entry.module)) } else { String::new() };
            let name = one_line(if labelled { entry.label() } else { &entry.name });
            let reason = if entry.reason.is_empty() { String::new() } else { format!(" ({})", entry.reason) };
            writeln!(output, "[{}] {module}[{name}][{}]{reason}", self.name(), entry.instruction_count)
        })
    }
}

/// Symbols and paths may hold any byte.
pub(crate) fn one_line(text: &str) -> std::borrow::Cow<'_, str> {
    // Unlike `any`, this looks at many bytes at a time.
    let has_controls = text.bytes().fold(false, |has, byte| has | byte.is_ascii_control());
    if has_controls { text.escape_debug().to_string().into() } else { text.into() }
}
