//! Finds where switches and computed gotos can lead.
//!
//! There is no data-flow analysis to get wrong: every address that a body mentions is tried as a table, and read
//! for as long as its entries point at instructions. Taking too much only rules out some patches.

use super::bodies::Body;
use super::marks::{CASE, Marks};
use crate::x86_64::survey::Survey;
use omnitrace_elf::Image;

#[derive(Clone, Copy)]
pub struct Table {
    pub address: u64,
    /// What the 32-bit entries are added to. `None` for a table of whole addresses.
    pub base: Option<u64>,
}

impl Table {
    /// The targets, up to `limit` or the first entry that is none.
    pub fn targets<'a>(self, image: &Image<'a>, marks: &'a Marks, limit: u64) -> impl Iterator<Item = u64> + use<'a> {
        let bytes = image.bytes_at(self.address);
        let bytes = &bytes[..bytes.len().min((limit - self.address) as usize)];
        let targets = bytes.chunks_exact(if self.base.is_some() { 4 } else { 8 }).map(move |entry| match self.base {
            Some(base) => base.wrapping_add_signed(bytemuck::pod_read_unaligned::<i32>(entry).into()),
            None => bytemuck::pod_read_unaligned(entry),
        });
        targets.take_while(|&target| marks.is_instruction(target))
    }
}

/// The tables of one body. All instructions must have been marked.
pub fn candidates(image: &Image<'_>, marks: &Marks, body: &Body<'_>, survey: &Survey) -> Vec<Table> {
    let mut tables: Vec<_> = survey.absolute_tables.iter().map(|&address| Table { address, base: None }).collect();
    for &address in &survey.addresses {
        // A switch counts from its table. `goto *(&&label + offsets[i])` counts from a label.
        let labels = survey.labels.iter().filter(|_| survey.has_indirect_jump).take(8);
        tables.extend([&address].into_iter().chain(labels).map(|&base| Table { address, base: Some(base) }));
    }
    tables.retain(|table| {
        let mut targets = table.targets(image, marks, u64::MAX);
        // Code often looks like one entry by chance, so a table among code has to be more convincing.
        match marks.is_instruction(table.address) {
            true => targets.take(2).filter(|target| body.addresses().contains(target)).count() == 2,
            false => targets.next().is_some(),
        }
    });
    tables
}

/// Marks and returns the targets. `all_starts` is sorted, and keeps a table from running into the next.
pub fn mark(image: &Image<'_>, marks: &Marks, tables: &[Table], all_starts: &[u64]) -> Vec<u64> {
    let limit = |table: &Table| all_starts.get(all_starts.partition_point(|&start| start <= table.address)).copied();
    let mut targets: Vec<_> =
        tables.iter().flat_map(|table| table.targets(image, marks, limit(table).unwrap_or(u64::MAX))).collect();
    targets.sort_unstable();
    targets.dedup();
    targets.iter().for_each(|&target| marks.set(target, CASE));
    targets
}
