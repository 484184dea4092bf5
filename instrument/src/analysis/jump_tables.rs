//! Finds where switches and computed gotos can lead.
//!
//! There is no data-flow analysis to get wrong: every address that a body mentions is tried as a table, and read
//! for as long as its entries point at instructions. Taking too much only rules out some patches.

use super::bodies::Body;
use super::marks::{CASE, Marks};
use crate::x86_64::survey::Survey;
use bytemuck::pod_read_unaligned;
use omnitrace_elf::Image;

const READINGS_FOR_ANY_BODY: usize = 1 << 12;
/// A run of zeroes reads as a table of any length, so no more entries than this are looked at to explain a jump.
const MOST_EXPLAINING_ENTRIES: usize = 1 << 12;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    I8,
    U8,
    I16,
    U16,
    I32,
    I64,
}

impl Entry {
    const ALL: [Self; 6] = [Self::I8, Self::U8, Self::I16, Self::U16, Self::I32, Self::I64];

    fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 => 4,
            Self::I64 => 8,
        }
    }

    fn read(self, bytes: &[u8]) -> i64 {
        match self {
            Self::I8 => (bytes[0] as i8).into(),
            Self::U8 => bytes[0].into(),
            Self::I16 => pod_read_unaligned::<i16>(bytes).into(),
            Self::U16 => pod_read_unaligned::<u16>(bytes).into(),
            Self::I32 => pod_read_unaligned::<i32>(bytes).into(),
            Self::I64 => pod_read_unaligned(bytes),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub address: u64,
    /// From `address` to the end of its section.
    bytes: &'a [u8],
    /// What the entries are added to: zero, the table's own address, or a label.
    base: u64,
    entry: Entry,
}

/// Which of a body's computed jumps its tables can account for.
#[derive(Clone, Copy, Default)]
pub struct Explained {
    pub switches: bool,
    pub from_labels: bool,
}

impl Table<'_> {
    pub fn counts_from_label(&self) -> bool {
        self.base != 0 && self.base != self.address
    }

    /// Any text reads as such a table, so it is no evidence of where another ends, or of what belongs to a function.
    pub fn is_narrow(&self) -> bool {
        self.entry.bytes() < 4
    }

    /// The targets, up to `limit` or the first entry that is none.
    fn targets(&self, marks: &Marks, body: &Body<'_>, limit: u64) -> impl Iterator<Item = u64> {
        let bytes = &self.bytes[..self.bytes.len().min((limit - self.address) as usize)];
        (bytes.chunks_exact(self.entry.bytes()).map(|entry| self.base.wrapping_add_signed(self.entry.read(entry))))
            .take_while(|target| {
                marks.is_instruction(*target) && (!self.is_narrow() || body.addresses().contains(target))
            })
    }
}

/// Each address is tried with each label, so a body in which that would take far longer than its size warrants gets no
/// probes. Code that nothing describes, as all that GHC makes, can be one body of megabytes.
pub fn has_too_many_labels(body: &Body<'_>, survey: &Survey) -> bool {
    survey.has_indirect_jump && survey.addresses.len() * survey.labels.len() > READINGS_FOR_ANY_BODY + body.bytes.len()
}

/// The tables of one body. All instructions must have been marked.
pub fn candidates<'a>(image: &Image<'a>, marks: &Marks, body: &Body<'_>, survey: &Survey) -> Vec<Table<'a>> {
    let is_plausible = |table: &Table<'_>| {
        let mut targets = table.targets(marks, body, u64::MAX);
        // Code often looks like one entry by chance, so a table among code has to be more convincing.
        match (marks.is_instruction(table.address), table.is_narrow()) {
            (true, true) => false,
            (false, false) => targets.next().is_some(),
            _ => targets.take(2).filter(|target| body.addresses().contains(target)).count() == 2,
        }
    };
    let absolute = |&address| Table { address, bytes: image.bytes_at(address), base: 0, entry: Entry::I64 };
    let mut tables: Vec<_> = survey.absolute_tables.iter().map(absolute).filter(is_plausible).collect();
    let labels = if survey.has_indirect_jump && !has_too_many_labels(body, survey) { &survey.labels[..] } else { &[] };
    for &address in &survey.addresses {
        // A switch counts from its table. `goto *(&&label + offsets[i])` counts from a label, in any type.
        let switches = [Entry::I32, Entry::I64].map(|entry| (address, entry));
        let gotos = labels.iter().flat_map(|&label| Entry::ALL.map(|entry| (label, entry)));
        let bytes = image.bytes_at(address);
        let readings = switches.into_iter().chain(gotos).map(|(base, entry)| Table { address, bytes, base, entry });
        tables.extend(readings.filter(is_plausible));
    }
    tables
}

/// A chance table costs nothing as a source of targets, but must not be taken for the one that a jump uses.
pub fn explained(marks: &Marks, body: &Body<'_>, tables: &[Table<'_>]) -> Explained {
    let mut found = Explained::default();
    for table in tables.iter().filter(|table| table.base != 0 && table.entry.bytes() > 1) {
        let mut inside = table
            .targets(marks, body, u64::MAX)
            .take(MOST_EXPLAINING_ENTRIES)
            .filter(|target| body.addresses().contains(target));
        match table.counts_from_label() {
            true if found.from_labels => {}
            true => found.from_labels = inside.next().is_some_and(|first| inside.take(256).any(|other| other != first)),
            false => found.switches = found.switches || inside.next().is_some(),
        }
    }
    found
}

/// Marks and returns the targets. `all_starts` is sorted, and keeps a table from running into the next.
pub fn mark(marks: &Marks, body: &Body<'_>, tables: &[Table<'_>], all_starts: &[u64]) -> Vec<u64> {
    let limit =
        |table: &Table<'_>| all_starts.get(all_starts.partition_point(|&start| start <= table.address)).copied();
    let mut targets: Vec<_> =
        tables.iter().flat_map(|table| table.targets(marks, body, limit(table).unwrap_or(u64::MAX))).collect();
    targets.sort_unstable();
    targets.dedup();
    targets.iter().for_each(|&target| marks.set(target, CASE));
    targets
}
