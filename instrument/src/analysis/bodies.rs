//! Cuts the code sections into bodies, by symbols and unwind records.

use crate::Reason;
use crate::x86_64::code_copies::measured_ranges;
use crate::x86_64::survey::Survey;
use omnitrace_elf::{Image, Section, Symbol, UnwindRecord};
use rayon::prelude::*;
use std::ops::Range;

/// A run of code: a function, a cold part of one, or what lies between them.
pub struct Body<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    pub symbol: Option<Symbol<'a>>,
    pub unwind: Option<UnwindRecord>,
    pub defect: Option<Reason>,
}

impl Body<'_> {
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn addresses(&self) -> Range<u64> {
        self.start..self.end()
    }

    /// Padding, a PLT, or code that nothing describes. It gets no probes, but its branches count.
    pub fn is_gap(&self) -> bool {
        self.symbol.is_none() && self.unwind.is_none()
    }
}

pub fn is_plt(section: &Section<'_>) -> bool {
    section.name.starts_with(b".plt") || section.name == b".iplt"
}

/// The bodies tile every code section, in address order. Both lists come in address order too.
pub fn find<'a>(image: &Image<'a>, symbols: &[Symbol<'a>], records: &[UnwindRecord]) -> Vec<Body<'a>> {
    let symbols = symbols.iter().map(|symbol| (symbol.address, symbol.size, Some(*symbol), None));
    let records =
        records.iter().map(|record| (record.start, record.end.saturating_sub(record.start), None, Some(*record)));
    let mut claims: Vec<_> = symbols.chain(records.filter(|claim| claim.1 > 0)).collect();
    claims.sort_by_key(|claim| claim.0);

    let mut bodies = Vec::new();
    for section in image.sections.iter().filter(|section| section.is_code) {
        let Range { start: mut done, end: section_end } = section.addresses();
        let body = |addresses: Range<u64>| Body {
            start: addresses.start,
            bytes: &section.bytes
                [(addresses.start - section.address) as usize..(addresses.end - section.address) as usize],
            symbol: None,
            unwind: None,
            defect: None,
        };
        let below = |address| claims.partition_point(|claim| claim.0 < address);
        let inside = if is_plt(section) { &[] } else { &claims[below(done)..below(section_end)] };
        let mut groups = inside.chunk_by(|a, b| a.0 == b.0).peekable();
        let mut claimed_until = done;
        while let Some(group) = groups.next() {
            let start = group[0].0;
            let next_start = groups.peek().map_or(section_end, |next| next[0].0);
            // Assembly often has no sizes: such a function runs to the next one.
            let size = group.iter().map(|claim| claim.1).max().filter(|&size| size > 0);
            let end = size.map_or(next_start, |size| start.saturating_add(size));
            bodies.extend((done < start).then(|| body(done..start)));
            done = end.min(next_start);
            bodies.push(Body {
                symbol: group.iter().find_map(|claim| claim.2),
                unwind: group.iter().find_map(|claim| claim.3),
                defect: (start < claimed_until || end > next_start).then_some(Reason::Overlapping),
                ..body(start..done)
            });
            claimed_until = claimed_until.max(end);
        }
        bodies.extend((done < section_end).then(|| body(done..section_end)));
    }
    bodies
}

pub fn index_at(bodies: &[Body<'_>], address: u64) -> Option<usize> {
    let index = bodies.partition_point(|body| body.start <= address).checked_sub(1)?;
    (address < bodies[index].end()).then_some(index)
}

/// Gives a defect to the bodies that the program may run from a copy. `code` is the span of all bodies.
pub fn mark_copied(bodies: &mut [Body<'_>], surveys: &[Survey], code: &Range<u64>) {
    let is_in_code = |address: &&u64| (code.start..=code.end).contains(address);
    let measurers = bodies.par_iter().zip(surveys).filter(|(_, it)| it.addresses.iter().filter(is_in_code).count() > 1);
    // A function's own labels are subtracted for computed jumps, and the span of the whole file for profilers.
    let is_of_others = |body: &Body<'_>, range: &Range<u64>| {
        code.contains(&range.start)
            && range.end <= code.end
            && !range.contains(&body.start)
            && !body.addresses().contains(&range.start)
    };
    let ranges =
        measurers.flat_map_iter(|(body, _)| measured_ranges(body).into_iter().filter(|it| is_of_others(body, it)));
    for range in ranges.collect::<Vec<_>>() {
        let first = bodies.partition_point(|body| body.end() <= range.start);
        let copied = bodies[first..].iter_mut().take_while(|body| body.start < range.end);
        copied.for_each(|body| body.defect = Some(Reason::Copied));
    }
    // V8 has the length of its built-in functions as a number, and copies them next to the code that it generates.
    let is_built_in =
        |body: &&mut Body<'_>| body.unwind.is_none() && body.symbol.is_some_and(|it| it.name.starts_with(b"Builtins_"));
    bodies.iter_mut().filter(is_built_in).for_each(|body| body.defect = Some(Reason::Copied));
}
