//! From addresses to source files and lines, through DWARF.

use crate::Image;
use gimli::{DwarfSections, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};
use std::borrow::Cow;
use std::path::Path;

/// A file's DWARF, decompressed.
pub struct DebugSections<'a>(DwarfSections<Cow<'a, [u8]>>);

impl<'a> DebugSections<'a> {
    /// From the file itself or else its separate debug file, if either has any.
    pub fn load(image: &Image<'a>, debug: Option<&Image<'a>>) -> Option<Self> {
        let image = [Some(image), debug].into_iter().flatten().find(|image| image.elf.has_debug_symbols())?;
        let load = |id: gimli::SectionId| {
            // Location lists are large and say nothing about lines.
            let section = image.elf.section_by_name(id.name()).filter(|_| !id.name().starts_with(".debug_loc"));
            section.map_or(Ok(Cow::default()), |section| section.uncompressed_data())
        };
        DwarfSections::load(load).ok().map(Self)
    }

    pub fn lines(&self) -> Option<SourceLines<'_>> {
        let dwarf = self.0.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
        addr2line::Context::from_dwarf(dwarf).ok().map(SourceLines)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourcePlace<'a> {
    pub file: &'a str,
    pub line: u32,
    pub column: u32,
}

pub struct SourceLines<'a>(addr2line::Context<EndianSlice<'a, LittleEndian>>);

impl SourceLines<'_> {
    /// The source file that was compiled into the code at `address`. Unlike a place, this takes no line tables.
    pub fn unit(&self, address: u64) -> Option<String> {
        let unit = self.0.find_dwarf_and_unit(address).skip_all_loads()?;
        let folder = unit.comp_dir.map(|folder| folder.to_string_lossy()).unwrap_or_default();
        Some(Path::new(&*folder).join(&*unit.name?.to_string_lossy()).to_string_lossy().into_owned())
    }

    /// The place in the function that contains `address`: for inlined code, the outermost call.
    pub fn place(&self, address: u64) -> Option<SourcePlace<'_>> {
        let mut frames = self.0.find_frames(address).skip_all_loads().ok()?;
        let location = std::iter::from_fn(|| frames.next().ok()?).last()?.location?;
        Some(SourcePlace {
            file: location.file?,
            line: location.line.unwrap_or(0),
            column: location.column.unwrap_or(0),
        })
    }
}
