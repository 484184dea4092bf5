//! A rewritten file is the original with its plan added as a section that is not loaded.
//!
//! The runtime applies the plan when the file is loaded under `omnitrace-run`. Anywhere else the code is the
//! original's, so it runs at full speed, and a debugger's breakpoint cannot land in the middle of a patch.

use crate::link::{code_segments, pages};
use anyhow::{Context, Result, bail, ensure};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as Le, Object, ObjectSection, U16, U32, U64, elf, pod};
use omnitrace_elf::Image;
use omnitrace_events::plan::{Plan, PlanError, VERSION};
use std::io::Write;

const SECTION: &str = ".omnitrace";
const SETTINGS_SECTION: &str = ".omnitrace.settings";

/// The plan in a rewritten file. Tools that edit ELF files may leave it unaligned.
pub fn embedded_plan<'a>(image: &Image<'a>) -> Option<&'a [u8]> {
    image.elf.section_by_name(SECTION)?.data().ok()
}

/// The settings that were baked into a rewritten file.
pub fn embedded_settings<'a>(image: &Image<'a>) -> Option<&'a [u8]> {
    image.elf.section_by_name(SETTINGS_SECTION)?.data().ok()
}

/// Parses a plan from outside, and makes sure that it is sound and touches only the code of `image`.
pub fn checked_plan<'a>(bytes: &'a [u8], image: &Image<'_>) -> Result<Plan<'a>> {
    const AGAIN: &str = "run `omnitrace-instrument` on it again";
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
    write_with_section(image, SECTION, plan, output)
}

/// Writes `image` with `settings` in it, in place of any that it had.
pub fn write_with_settings(image: &Image<'_>, settings: &[u8], output: &mut impl Write) -> Result<()> {
    write_with_section(image, SETTINGS_SECTION, settings, output)
}

fn write_with_section(image: &Image<'_>, name: &str, contents: &[u8], output: &mut impl Write) -> Result<()> {
    let original = image.elf.data();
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
    let table_at = (contents_at + contents.len()).next_multiple_of(8);
    names_header.sh_offset = U64::new(Le, original.len() as u64);
    names_header.sh_size = U64::new(Le, names.len() as u64);

    let section = elf::SectionHeader64 {
        sh_name: U32::new(Le, name_at),
        sh_type: U32::new(Le, elf::SHT_PROGBITS),
        sh_flags: U64::new(Le, elf::SectionFlags(0)),
        sh_addr: U64::new(Le, 0),
        sh_offset: U64::new(Le, contents_at as u64),
        sh_size: U64::new(Le, contents.len() as u64),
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
    let (header, padding) = (pod::bytes_of(&header), &[0; 8][..table_at - contents_at - contents.len()]);
    for part in [header, &original[header.len()..], &names, contents, padding, pod::bytes_of_slice(&sections)] {
        output.write_all(part)?;
    }
    Ok(())
}
