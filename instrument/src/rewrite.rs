//! A rewritten file is the original with its plan added as a section that is not loaded.
//!
//! The runtime applies the plan when the file is loaded under `omnitrace-run`. Anywhere else the code is the
//! original's, so it runs at full speed, and a debugger's breakpoint cannot land in the middle of a patch.

use crate::link::{code_segments, pages};
use anyhow::{Context, Result, bail, ensure};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as Le, Object, ObjectSection, U16, U32, U64, elf, pod};
use omnitrace_elf::Image;
use omnitrace_events::plan::{Header, OLDEST_VERSION, PAGE, Plan, PlanError, VERSION};
use std::io::Write;
use xxhash_rust::xxh3::xxh3_64;

const SECTION: &str = ".omnitrace";
const SETTINGS_SECTION: &str = ".omnitrace.settings";

const AGAIN: &str = "run `omnitrace-instrument` on it again";

/// The plan in a rewritten file, with its checksum. Tools that edit ELF files may leave it unaligned.
pub fn embedded_plan<'a>(image: &Image<'a>) -> Option<&'a [u8]> {
    image.elf.section_by_name(SECTION)?.data().ok()
}

/// Takes the checksum off an [`embedded_plan`]. The plan holds code, which would run with any damage to it.
pub fn verified_plan(embedded: &[u8]) -> Result<&[u8]> {
    if let Some((plan, _)) = embedded.split_last_chunk().filter(|(plan, sum)| xxh3_64(plan).to_le_bytes() == **sum) {
        return Ok(plan);
    }
    // Older plans have no checksum. One in format 2 ends with its code, which is as long as its header says.
    let header = embedded.get(..size_of::<Header>()).map(bytemuck::pod_read_unaligned::<Header>);
    let lacks_checksum = |header: Header| match header.version {
        VERSION => false,
        OLDEST_VERSION => embedded.len().wrapping_sub(header.code_bytes as usize).is_multiple_of(PAGE),
        _ => true,
    };
    ensure!(header.is_some_and(lacks_checksum), "its probes are damaged; {AGAIN}");
    Ok(embedded)
}

/// The settings that were baked into a rewritten file.
pub fn embedded_settings<'a>(image: &Image<'a>) -> Option<&'a [u8]> {
    image.elf.section_by_name(SETTINGS_SECTION)?.data().ok()
}

/// Parses a plan from outside, and makes sure that it is sound and touches only the code of `image`.
pub fn checked_plan<'a>(bytes: &'a [u8], image: &Image<'_>) -> Result<Plan<'a>> {
    let plan = match Plan::parse(bytes).and_then(|plan| plan.check().map(|()| plan)) {
        Ok(plan) => plan,
        Err(PlanError::Damaged) => bail!("its probes are damaged; {AGAIN}"),
        Err(PlanError::OtherVersion(version)) => {
            let release = if version < VERSION { "an older" } else { "a newer" };
            bail!("its probes are in format {version}, from {release} release; {AGAIN}")
        }
    };
    let code: Vec<_> = code_segments(image).iter().map(pages).collect();
    let is_code = plan.segments.iter().all(|segment| {
        let start = plan.address(segment.offset.into()).0;
        code.iter().any(|pages| pages.start <= start && start.saturating_add(segment.len.into()) <= pages.end)
    });
    ensure!(is_code, "it has changed since its probes were planned; {AGAIN}");
    Ok(plan)
}

/// Writes `image` with `plan` in it, in place of any that it had.
pub fn write_rewritten(image: &Image<'_>, plan: &[u8], output: &mut impl Write) -> Result<()> {
    write_with_section(image, SECTION, &[plan, &xxh3_64(plan).to_le_bytes()], output)
}

/// Writes `image` with `settings` in it, in place of any that it had.
pub fn write_with_settings(image: &Image<'_>, settings: &[u8], output: &mut impl Write) -> Result<()> {
    write_with_section(image, SETTINGS_SECTION, &[settings], output)
}

/// What follows the last byte that the file's headers account for. Bundlers put their payload there, and find it again
/// from the end of the file or from the end of its table of sections.
fn appended_data<'a>(image: &Image<'a>) -> &'a [u8] {
    let (header, sections) = (image.elf.elf_header(), image.elf.elf_section_table());
    let table = (header.e_shoff(Le), (sections.len() * size_of::<elf::SectionHeader64<Le>>()) as u64);
    let segments = image.elf.elf_program_headers().iter().map(|segment| segment.file_range(Le));
    let ranges = sections.iter().filter_map(|section| section.file_range(Le)).chain(segments).chain([table]);
    let end = ranges.map(|(start, len)| start.saturating_add(len)).max().unwrap_or(0);
    image.elf.data().get(end as usize..).unwrap_or_default()
}

/// The original stays where it is, and its appended data is repeated at the new end.
fn write_with_section(image: &Image<'_>, name: &str, contents: &[&[u8]], output: &mut impl Write) -> Result<()> {
    let (original, contents_len) = (image.elf.data(), contents.iter().map(|part| part.len()).sum::<usize>());
    let mut header = *image.elf.elf_header();
    let table = image.elf.elf_section_table();
    let mut sections: Vec<_> = table.iter().copied().collect();
    ensure!(sections.len() < 0xff00 - 1, "it has more than 65,278 sections, which is the limit");

    let names_index = header.shstrndx(Le, original)? as usize;
    let names_header = sections.get_mut(names_index).context("its sections have no names")?;
    let mut names = names_header.data(Le, original)?.to_vec();
    let name_at = names.len() as u32;
    names.extend(name.bytes().chain([0]));
    let contents_at = (original.len() + names.len()).next_multiple_of(8);
    let table_at = (contents_at + contents_len).next_multiple_of(8);
    names_header.sh_offset = U64::new(Le, original.len() as u64);
    names_header.sh_size = U64::new(Le, names.len() as u64);

    let section = elf::SectionHeader64 {
        sh_name: U32::new(Le, name_at),
        sh_type: U32::new(Le, elf::SHT_PROGBITS),
        sh_flags: U64::new(Le, elf::SectionFlags(0)),
        sh_addr: U64::new(Le, 0),
        sh_offset: U64::new(Le, contents_at as u64),
        sh_size: U64::new(Le, contents_len as u64),
        sh_link: U32::new(Le, 0),
        sh_info: U32::new(Le, 0),
        sh_addralign: U64::new(Le, 8),
        sh_entsize: U64::new(Le, 0),
    };
    match table.section_by_name(Le, name.as_bytes()) {
        Some((index, _)) => sections[index.0] = section,
        None => sections.push(section),
    }
    header.e_shoff = U64::new(Le, table_at as u64);
    header.e_shnum = U16::new(Le, sections.len() as u16);

    names.resize(contents_at - original.len(), 0);
    let (header, padding) = (pod::bytes_of(&header), &[0; 8][..table_at - contents_at - contents_len]);
    let (before, after) = ([header, &original[header.len()..], &names], [padding, pod::bytes_of_slice(&sections)]);
    for part in before.iter().chain(contents).chain(&after).chain([&appended_data(image)]) {
        output.write_all(part)?;
    }
    Ok(())
}
