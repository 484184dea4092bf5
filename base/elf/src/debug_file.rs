//! Finds the file that a stripped one's symbols and DWARF were moved to, in the places where gdb looks.

use crate::{Image, MappedFile, SharedBytes};
use object::{Object, ObjectSection};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";
/// A table of symbols that is larger than this when unpacked is taken to be damaged.
const LARGEST_PACKED_TABLE: u64 = 256 << 20;

pub struct DebugFile {
    pub bytes: SharedBytes,
    /// Both are `None` for symbols that were packed into the stripped file itself.
    pub path: Option<PathBuf>,
    pub metadata: Option<Metadata>,
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where debuginfod's clients keep what they have downloaded. We ask no server ourselves.
fn debuginfod_caches() -> impl Iterator<Item = PathBuf> {
    let under = |variable: &str, rest: &str| Some(Path::new(&std::env::var_os(variable)?).join(rest));
    let folders = [
        under("DEBUGINFOD_CACHE_PATH", ""),
        under("XDG_CACHE_HOME", "debuginfod_client"),
        under("HOME", ".cache/debuginfod_client"),
        under("HOME", ".debuginfod_client_cache"),
    ];
    folders.into_iter().flatten()
}

fn paths_for_build_id(build_id: &[u8]) -> impl Iterator<Item = PathBuf> + use<> {
    let (id, (first, rest)) = (hexadecimal(build_id), build_id.split_at(build_id.len().min(1)));
    let packaged = format!("{SYSTEM_FOLDER}/.build-id/{}/{}.debug", hexadecimal(first), hexadecimal(rest));
    [packaged.into()].into_iter().chain(debuginfod_caches().map(move |cache| cache.join(&id).join("debuginfo")))
}

fn first_that(is_meant: impl Fn(&[u8]) -> bool, mut paths: impl Iterator<Item = PathBuf>) -> Option<DebugFile> {
    paths.find_map(|path| {
        let file = MappedFile::open(&path).ok().filter(|file| is_meant(file))?;
        Some(DebugFile { metadata: Some(file.metadata().clone()), path: Some(path), bytes: SharedBytes::new(file) })
    })
}

/// A debug file that is left from another build would put wrong names on everything.
fn has_build_id(file: &[u8], build_id: &[u8]) -> bool {
    crate::Elf::parse(file).is_ok_and(|elf| elf.build_id() == Ok(Some(build_id)))
}

/// `path` is where `image` was read from.
pub fn find_debug_file(image: &Image<'_>, path: &Path) -> Option<DebugFile> {
    let (build_id, link) = (image.elf.build_id().ok().flatten(), image.elf.gnu_debuglink().ok().flatten());
    let linked = || {
        let (name, path) = (OsStr::from_bytes(link?.0), path.canonicalize().ok()?);
        let folder = path.parent()?;
        let mirrored = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").ok()?);
        let beside = [folder, &folder.join(".debug"), &mirrored].map(|folder| folder.join(name));
        Some(beside.into_iter().filter(move |candidate| *candidate != path))
    };
    let is_same_build = |file: &[u8]| match build_id {
        Some(build_id) => has_build_id(file, build_id),
        None => link.is_some_and(|(_, checksum)| checksum == crc32fast::hash(file)),
    };
    let candidates = build_id.into_iter().flat_map(paths_for_build_id).chain(linked().into_iter().flatten());
    first_that(is_same_build, candidates).or_else(|| packed_symbols(image))
}

/// Fedora and RHEL strip each file down to this section, which is an ELF file with the local symbols, in xz.
fn packed_symbols(image: &Image<'_>) -> Option<DebugFile> {
    let (packed, mut bytes) = (image.elf.section_by_name(".gnu_debugdata")?.data().ok()?, Vec::new());
    lzma_rust2::XzReader::new(packed, false).take(LARGEST_PACKED_TABLE).read_to_end(&mut bytes).ok()?;
    Some(DebugFile { bytes: SharedBytes::new(bytes), path: None, metadata: None })
}

/// The file into which `dwz` has moved what the DWARF at `path` has in common with other files.
pub(crate) fn find_shared_dwarf(elf: &crate::Elf<'_>, path: &Path) -> Option<DebugFile> {
    let (name, build_id) = elf.gnu_debugaltlink().ok()??;
    let named = path.canonicalize().ok().map(|path| path.with_file_name("").join(OsStr::from_bytes(name)));
    first_that(|file| has_build_id(file, build_id), named.into_iter().chain(paths_for_build_id(build_id)))
}
