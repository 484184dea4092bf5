//! Joins pieces into one plan.

use crate::analysis::Analysis;
use crate::piece::{Piece, PiecePatch};
use crate::sites::Subject;
use crate::x86_64::emit::{ALIGNMENT, INT3};
use crate::x86_64::probe::{ROUTINE_AT, routine};
use anyhow::{Result, ensure};
use bytemuck::cast_slice;
use object::read::elf::ProgramHeader;
use object::{LittleEndian as Le, elf};
use omnitrace_elf::Image;
use omnitrace_events::plan::{self, Function, Header, PAGE, Patch, Probe, Row, Segment, add_to_u32};
use omnitrace_events::record::Tag;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The addresses of the code that can be patched: what is mapped readable and runnable, and not writable.
pub fn code_segments(image: &Image<'_>) -> Vec<Range<u64>> {
    let is_code =
        |flags: elf::ProgramFlags| flags.contains(elf::PF_X) && flags.contains(elf::PF_R) && !flags.contains(elf::PF_W);
    let segments = image.segments(elf::PT_LOAD).filter(|segment| is_code(segment.p_flags(Le)));
    segments.map(|segment| segment.p_vaddr(Le)..segment.p_vaddr(Le).saturating_add(segment.p_filesz(Le))).collect()
}

pub fn pages(addresses: &Range<u64>) -> Range<u64> {
    let page = PAGE as u64;
    addresses.start / page * page..addresses.end.saturating_add(page - 1) / page * page
}

/// What became of the file's functions.
pub struct Tally {
    pub probed: u32,
    pub unselected: u32,
    pub unsafe_to_probe: u32,
}

/// `describe` gives each subject's name and flags.
pub fn link(
    analysis: &Analysis<'_>,
    pieces: Vec<Piece>,
    tally: Tally,
    mut describe: impl FnMut(&Subject, &mut Vec<u8>) -> u32,
) -> Result<Vec<u8>> {
    let segments: Vec<_> = code_segments(analysis.image).iter().map(pages).collect();
    let text_start = segments.iter().map(|segment| segment.start).min().unwrap_or(0);
    let offset = |address: u64| address.wrapping_sub(text_start) as i64;
    let mut reach = 0..segments.iter().map(|segment| offset(segment.end)).max().unwrap_or(0);

    let (mut code, mut functions, mut names) = (vec![0; ROUTINE_AT], Vec::new(), Vec::new());
    let (mut fixups, mut rows, mut patches, mut redirections) =
        (Vec::new(), Vec::new(), Vec::new(), FxHashMap::default());
    let mut probes = Vec::new();
    code.reserve(pieces.iter().map(|piece| piece.code.len() + ALIGNMENT).sum::<usize>() + PAGE);
    rows.reserve(pieces.iter().map(|piece| piece.rows.len()).sum::<usize>() + 64);
    for mut piece in [routine()].into_iter().chain(pieces) {
        code.resize(code.len().next_multiple_of(ALIGNMENT), INT3);
        let (base, first_subject) = (code.len() as u32, functions.len());
        piece.to_start.iter().for_each(|&at| add_to_u32(&mut piece.code[at as usize..], base.wrapping_neg()));
        piece.probes.iter().for_each(|probe| {
            add_to_u32(&mut piece.code[probe.tag_at as usize..], Tag::new(first_subject as u32, 0).0)
        });
        code.extend(&piece.code);
        rows.extend(piece.rows.iter().map(|row| Row {
            position: base + row.position,
            offset: offset(row.address) as i32,
            kind: row.kind,
            stack_shift: row.stack_shift,
        }));
        piece.probes.sort_by_key(|probe| probe.subject);
        // Every subject has a probe.
        for (subject, own) in piece.subjects.iter().zip(piece.probes.chunk_by(|a, b| a.subject == b.subject)) {
            let (name_start, first_probe) = (names.len() as u32, probes.len() as u32);
            let flags = describe(subject, &mut names);
            probes.extend(own.iter().map(|it| Probe {
                position: base + it.position,
                tag_at: (it.tag_at - it.position) as u16,
                len: (it.end - it.position) as u16,
            }));
            let (name, probes) = ([name_start, names.len() as u32], [first_probe, probes.len() as u32]);
            functions.push(Function { offset: offset(subject.address) as u32, name, patches: [0; 2], probes, flags });
        }
        fixups.extend(piece.fixups.into_iter().map(|fixup| (base, fixup)));
        patches.extend(piece.patches.into_iter().map(|patch| PiecePatch {
            leads_to: patch.leads_to.map(|position| base + position),
            subject: first_subject + patch.subject,
            ..patch
        }));
        redirections
            .extend(piece.redirections.iter().map(|it| (it.entry, (base + it.position, first_subject + it.subject))));
    }

    let mut fixup_positions = Vec::with_capacity(fixups.len());
    for (base, fixup) in fixups {
        let redirected = redirections.get(&fixup.target).filter(|_| fixup.is_jump);
        let target = redirected.map_or(offset(fixup.target), |&(position, _)| position.into());
        let displacement = (target as u32).wrapping_sub(base + fixup.end);
        code[(base + fixup.position) as usize..][..4].copy_from_slice(&displacement.to_le_bytes());
        if redirected.is_none() {
            fixup_positions.push(base + fixup.position);
            reach = reach.start.min(target)..reach.end.max(target);
        }
    }
    let span = reach.end.saturating_sub(reach.start).saturating_add(code.len() as i64);
    ensure!(
        reach.start <= 0 && (0..1 << 31).contains(&span),
        "its code and data span more than 2 GiB, which is the limit"
    );
    redirect_callers(analysis, &redirections, &mut patches);

    patches.sort_by_key(|patch| patch.subject);
    let mut first = 0;
    for own in patches.chunk_by(|a, b| a.subject == b.subject) {
        functions[own[0].subject].patches = [first, first + own.len() as u32];
        first += own.len() as u32;
    }
    let patches: Vec<_> =
        patches.iter().map(|patch| finish_patch(analysis.image, patch, offset(patch.address) as u32)).collect();
    let segments = segments
        .iter()
        .map(|pages| Segment { offset: offset(pages.start) as u32, len: (pages.end - pages.start) as u32 });
    let segments: Vec<_> = segments.collect();
    let header = Header {
        magic: plan::MAGIC,
        version: plan::VERSION,
        segments: segments.len() as u32,
        text_start,
        reach: [reach.start, reach.end],
        probed: tally.probed,
        unselected: tally.unselected,
        unsafe_to_probe: tally.unsafe_to_probe,
        functions: functions.len() as u32,
        patches: patches.len() as u32,
        probes: probes.len() as u32,
        fixups: fixup_positions.len() as u32,
        rows: rows.len() as u32,
        name_bytes: names.len() as u32,
        code_bytes: code.len() as u32,
    };
    let tables = [
        cast_slice(&segments),
        cast_slice(&functions),
        cast_slice(&patches),
        cast_slice(&probes),
        cast_slice(&fixup_positions),
        cast_slice(&rows),
        &names[..],
    ];
    let mut bytes = Vec::with_capacity(tables.iter().map(|table| table.len()).sum::<usize>() + 2 * PAGE + code.len());
    bytes.extend(bytemuck::bytes_of(&header));
    tables.iter().for_each(|table| bytes.extend(*table));
    bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
    bytes.extend(code);
    Ok(bytes)
}

/// Points the calls and jumps to redirected entries at their stubs.
fn redirect_callers(
    analysis: &Analysis<'_>,
    redirections: &FxHashMap<u64, (u32, usize)>,
    patches: &mut Vec<PiecePatch>,
) {
    if redirections.is_empty() {
        return;
    }
    patches.sort_by_key(|patch| patch.address);
    let mut added = Vec::new();
    for reference in analysis.surveys.iter().flat_map(|survey| &survey.references) {
        let Some(&(position, subject)) = redirections.get(&reference.target) else { continue };
        let address = reference.end - 4;
        let overlapping = patches.partition_point(|patch| patch.end() <= address)
            ..patches.partition_point(|patch| patch.address < reference.end);
        if overlapping.is_empty() {
            added.push(PiecePatch {
                address,
                bytes: Default::default(),
                leads_to: Some(position),
                subject,
                is_removable: false,
            });
        }
        // The instruction has moved, and its copy is redirected. The original must not come back.
        patches[overlapping].iter_mut().for_each(|patch| patch.is_removable = false);
    }
    patches.extend(added);
}

fn finish_patch(image: &Image<'_>, patch: &PiecePatch, offset: u32) -> Patch {
    let len = (patch.end() - patch.address) as usize;
    let mut finished = Patch { offset, len: len as u16, flags: 0, new: [0; 6], old: [0; 6] };
    finished.old[..len].copy_from_slice(&image.bytes_at(patch.address)[..len]);
    finished.new[..patch.bytes.len()].copy_from_slice(&patch.bytes);
    if let Some(position) = patch.leads_to {
        finished.new[len - 4..len].copy_from_slice(&position.wrapping_sub(offset + len as u32).to_le_bytes());
        finished.flags |= Patch::LEAVES_FILE;
    }
    if patch.is_removable {
        finished.flags |= Patch::REMOVABLE;
    }
    finished
}
