//! Finds the file that a stripped one's symbols and DWARF were moved to, in the places where gdb looks.

use crate::{Image, MappedFile};
use object::Object;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// `path` is where `image` was read from.
pub fn find_debug_file(image: &Image<'_>, path: &Path) -> Option<MappedFile> {
    let build_id = image.elf.build_id().ok().flatten();
    let link = image.elf.gnu_debuglink().ok().flatten();
    let mut candidates: Vec<PathBuf> = Vec::new();
    if let Some([first, rest @ ..]) = build_id {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        candidates.push(format!("{SYSTEM_FOLDER}/.build-id/{first:02x}/{rest}.debug").into());
    }
    if let (Some((name, _)), Ok(path)) = (link, path.canonicalize()) {
        let (name, folder) = (OsStr::from_bytes(name), path.parent()?);
        let mirrored = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").ok()?);
        let beside = [folder, &folder.join(".debug"), &mirrored].map(|folder| folder.join(name));
        candidates.extend(beside.into_iter().filter(|candidate| *candidate != path));
    }
    // A debug file left from another build would put wrong names on everything.
    let is_same_build = |file: &MappedFile| match build_id {
        Some(_) => Image::parse(file).is_ok_and(|debug| debug.elf.build_id().ok().flatten() == build_id),
        None => link.is_some_and(|(_, checksum)| checksum == crc32fast::hash(file)),
    };
    candidates.iter().filter_map(|candidate| MappedFile::open(candidate).ok()).find(is_same_build)
}
