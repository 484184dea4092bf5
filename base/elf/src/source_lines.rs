//! From addresses to source files and lines, through DWARF.

use crate::debug_file::find_shared_dwarf;
use crate::{DebugFile, Elf, MappedFile, SharedBytes};
use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, EndianReader, LittleEndian, Reader as _, SectionId};
use object::{CompressionFormat, Object, ObjectSection};
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

type Reader = EndianReader<LittleEndian, SharedBytes>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourcePlace<'a> {
    pub file: &'a str,
    pub line: u32,
    pub column: u32,
}

/// A function's symbol, and the place in it.
type Call<'a> = (Vec<u8>, Option<SourcePlace<'a>>);

/// A section that the file lacks is empty. `None` if it is damaged, or compressed and not `worth_inflating`.
pub fn section_bytes(file: &SharedBytes, elf: &Elf<'_>, name: &str, worth_inflating: bool) -> Option<SharedBytes> {
    let Some(section) = elf.section_by_name(name) else { return Some(SharedBytes::default()) };
    match section.compressed_file_range().ok()?.format {
        CompressionFormat::None => Some(file.share(section.data().ok()?)),
        _ => worth_inflating.then(|| Some(SharedBytes::new(section.uncompressed_data().ok()?.into_owned())))?,
    }
}

/// Gives gimli the sections of a file, by what `name_of` calls them.
fn sections<'a>(
    file: &'a SharedBytes,
    name_of: fn(SectionId) -> Option<&'static str>,
    worth_inflating: bool,
) -> Option<impl Fn(SectionId) -> gimli::Result<Reader> + 'a> {
    let elf = Elf::parse(file).ok()?;
    Some(move |id| {
        // Location lists are large and say nothing about lines. A package's index refers to them all the same.
        let name = name_of(id).filter(|name| ![".debug_loc", ".debug_loclists"].contains(name));
        let bytes = name.map_or(Some(SharedBytes::default()), |name| section_bytes(file, &elf, name, worth_inflating));
        bytes.map(|bytes| Reader::new(bytes, LittleEndian)).ok_or(gimli::Error::Io)
    })
}

pub struct SourceLines {
    context: addr2line::Context<Reader>,
    /// That of the program or library.
    path: PathBuf,
    /// The `.dwp` file beside it.
    package: OnceCell<Option<DwarfPackage<Reader>>>,
}

impl SourceLines {
    /// From the file at `path` or else its debug file. `None` if neither has DWARF, or if that is compressed and not
    /// `worth_inflating`.
    pub fn load(file: &SharedBytes, path: &Path, debug: Option<&DebugFile>, worth_inflating: bool) -> Option<Self> {
        let load = |(file, own_path): (&SharedBytes, &Path)| {
            let elf = Elf::parse(file).ok().filter(|elf| elf.has_debug_symbols())?;
            let mut dwarf = Dwarf::load(sections(file, |id| Some(id.name()), worth_inflating)?).ok()?;
            if let Some(shared) = find_shared_dwarf(&elf, own_path) {
                dwarf.load_sup(sections(&shared.bytes, |id| Some(id.name()), worth_inflating)?).ok()?;
            }
            addr2line::Context::from_dwarf(dwarf).ok()
        };
        let debug = debug.and_then(|debug| Some((&debug.bytes, debug.path.as_deref()?)));
        let context = [(file, path)].into_iter().chain(debug).find_map(load)?;
        Some(Self { context, path: path.to_owned(), package: OnceCell::new() })
    }

    /// Finishes a look-up, for which `-gsplit-dwarf` may have left a unit in another file.
    fn complete<L: LookupContinuation<Buf = Reader>>(&self, mut result: LookupResult<L>) -> L::Output {
        loop {
            match result {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    result =
                        continuation.resume(self.packaged_unit(&load).or_else(|| self.loose_unit(&load)).map(Arc::new))
                }
            }
        }
    }

    fn packaged_unit(&self, wanted: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let load = || {
            let file = SharedBytes::new(MappedFile::open(&self.path.with_added_extension("dwp")).ok()?);
            let empty = Reader::new(SharedBytes::default(), LittleEndian);
            DwarfPackage::load(sections(&file, SectionId::dwo_name, true)?, empty).ok()
        };
        self.package.get_or_init(load).as_ref()?.find_cu(wanted.dwo_id, &wanted.parent).ok()?
    }

    /// From a `.dwo` file where the compiler left it, or beside the program.
    fn loose_unit(&self, wanted: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let path_of = |text: &Reader| PathBuf::from(OsStr::from_bytes(text.bytes()));
        let (folder, name) =
            (wanted.comp_dir.as_ref().map(path_of).unwrap_or_default(), path_of(wanted.path.as_ref()?));
        [folder.join(&name), self.path.with_file_name(name.file_name()?)].iter().find_map(|path| {
            let file = SharedBytes::new(MappedFile::open(path).ok()?);
            let mut dwarf = Dwarf::load(sections(&file, SectionId::dwo_name, true)?).ok()?;
            dwarf.make_dwo(&wanted.parent);
            let is_meant = |header| dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(wanted.dwo_id));
            let mut headers = dwarf.units();
            std::iter::from_fn(|| headers.next().ok()?).any(is_meant).then_some(dwarf)
        })
    }

    /// The source file that was compiled into the code at `address`. Unlike a place, this takes no line tables.
    pub fn unit(&self, address: u64) -> Option<String> {
        let unit = self.complete(self.context.find_dwarf_and_unit(address))?;
        let text = |text: &Reader| text.to_string_lossy().map(|text| text.into_owned()).ok();
        let folder = unit.comp_dir.as_ref().and_then(text).unwrap_or_default();
        Some(Path::new(&folder).join(text(unit.name.as_ref()?)?).to_string_lossy().into_owned())
    }

    /// The place in the function that contains `address`: for inlined code, the outermost call.
    pub fn place(&self, address: u64) -> Option<SourcePlace<'_>> {
        self.calls(address).pop()?.1
    }

    /// The functions that `address` is in, from the innermost that was inlined to the one that it was inlined into.
    pub fn calls<'a>(&'a self, address: u64) -> Vec<Call<'a>> {
        let Ok(mut frames) = self.complete(self.context.find_frames(address)) else { return Vec::new() };
        let place = |at: addr2line::Location<'a>| {
            Some(SourcePlace { file: at.file?, line: at.line.unwrap_or(0), column: at.column.unwrap_or(0) })
        };
        let mut found = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            let symbol = frame.function.map(|function| function.name.bytes().to_vec());
            found.push((symbol.unwrap_or_default(), frame.location.and_then(place)));
        }
        found
    }
}
