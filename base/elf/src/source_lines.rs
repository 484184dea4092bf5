//! From addresses to source files and lines, through DWARF.

use crate::{Image, SharedBytes};
use gimli::{Dwarf, DwarfSections, EndianReader, EndianSlice, LittleEndian, Reader};
use object::{CompressionFormat, Object, ObjectSection};
use std::borrow::Cow;
use std::path::Path;

/// Location lists are large and say nothing about lines.
fn is_needed(section: gimli::SectionId) -> bool {
    !section.name().starts_with(".debug_loc")
}

/// A file's DWARF, decompressed.
pub struct DebugSections<'a>(DwarfSections<Cow<'a, [u8]>>);

impl<'a> DebugSections<'a> {
    /// From the file itself or else its separate debug file, if either has any.
    pub fn load(image: &Image<'a>, debug: Option<&Image<'a>>) -> Option<Self> {
        let image = [Some(image), debug].into_iter().flatten().find(|image| image.elf.has_debug_symbols())?;
        let load = |id: gimli::SectionId| {
            let section = image.elf.section_by_name(id.name()).filter(|_| is_needed(id));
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
        calls(&self.0, address).pop()?.1
    }
}

/// A function's symbol, and the place in it.
type Call<'a> = (Vec<u8>, Option<SourcePlace<'a>>);

fn calls<'a, R: Reader>(context: &'a addr2line::Context<R>, address: u64) -> Vec<Call<'a>> {
    let Ok(mut frames) = context.find_frames(address).skip_all_loads() else { return Vec::new() };
    let place = |at: addr2line::Location<'a>| {
        Some(SourcePlace { file: at.file?, line: at.line.unwrap_or(0), column: at.column.unwrap_or(0) })
    };
    let mut found = Vec::new();
    while let Ok(Some(frame)) = frames.next() {
        let symbol = frame.function.and_then(|function| Some(function.name.to_slice().ok()?.into_owned()));
        found.push((symbol.unwrap_or_default(), frame.location.and_then(place)));
    }
    found
}

/// Like [`SourceLines`], but it keeps its file alive itself.
pub struct SharedLines(addr2line::Context<EndianReader<LittleEndian, SharedBytes>>);

impl SharedLines {
    /// `None` if the file has no DWARF, or has it compressed and that is not `worth_inflating`.
    pub fn load(file: &SharedBytes, worth_inflating: bool) -> Option<Self> {
        let image = Image::parse(file).ok().filter(|image| image.elf.has_debug_symbols())?;
        let whole = EndianReader::new(file.clone(), LittleEndian);
        let load = |id: gimli::SectionId| {
            let Some(section) = image.elf.section_by_name(id.name()).filter(|_| is_needed(id)) else {
                return Ok(whole.range(0..0));
            };
            let range = section.compressed_file_range().map_err(drop)?;
            match range.format {
                CompressionFormat::None => section
                    .data()
                    .map(|data| whole.range(range.offset as usize..range.offset as usize + data.len()))
                    .map_err(drop),
                _ if worth_inflating => section
                    .uncompressed_data()
                    .map(|data| EndianReader::new(SharedBytes::new(data.into_owned()), LittleEndian))
                    .map_err(drop),
                _ => Err(()),
            }
        };
        addr2line::Context::from_dwarf(Dwarf::load(load).ok()?).ok().map(Self)
    }

    /// The functions that `address` is in, from the innermost that was inlined to the one that it was inlined into.
    pub fn calls(&self, address: u64) -> Vec<Call<'_>> {
        calls(&self.0, address)
    }
}
