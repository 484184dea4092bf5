//! AMD's two management libraries: where they are, and the habits that they share.

mod amd_smi;
mod rocm_smi;
pub mod sysfs;

#[allow(non_camel_case_types, dead_code, unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    pub mod amd_smi;
    pub mod amd_smi_24;
    pub mod rocm_smi;
}

use crate::PciAddress;
use crate::sensors::{Candidate, Gpus};
use anyhow::Result;
use std::path::{Path, PathBuf};

/// Set to 1, it keeps amd-smi's lock within the process. The usual one is shared by the whole host, where a recorder that
/// is stopped or killed while it holds the lock would hold up every other user of the library.
pub const PRIVATE_LOCK_VARIABLE: &str = "RSMI_MUTEX_THREAD_ONLY";

struct Library {
    name: &'static str,
    /// What has followed the name in some release. The bare name may be installed only with the headers.
    suffixes: &'static [&'static str],
    start: fn(&Path) -> Result<Gpus>,
}

const LIBRARIES: [Library; 2] = [
    Library { name: "libamd_smi.so", suffixes: &["", ".27", ".26", ".25", ".24", ".23", ".0"], start: amd_smi::start },
    Library { name: "librocm_smi64.so", suffixes: &["", ".1", ".7", ".6"], start: rocm_smi::start },
];

/// The empty folder stands for the loader's path.
fn candidates_in(folder: PathBuf) -> impl Iterator<Item = Candidate> {
    LIBRARIES.iter().flat_map(move |&Library { name, suffixes, start }| {
        let paths = suffixes.iter().map(|suffix| folder.join(format!("{name}{suffix}")));
        let found =
            paths.filter_map(|path| if folder == Path::new("") { Some(path) } else { path.canonicalize().ok() });
        Vec::from_iter(found.map(|path| Candidate { path, start }))
    })
}

/// Where ROCm's libraries may be installed, in the order to try.
pub fn rocm_library_folders() -> impl Iterator<Item = PathBuf> {
    // An empty one would stand for the working folder.
    let named = std::env::var_os("ROCM_PATH").filter(|root| !root.is_empty());
    let roots = named.into_iter().chain(["/opt/rocm".into()]);
    roots.flat_map(|root| ["lib", "lib64"].map(|folder| Path::new(&root).join(folder)))
}

pub fn candidates(mapped: &[PathBuf]) -> Vec<Candidate> {
    let is_rocm = |path: &&PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("libamdhip64") || name.starts_with("libhsa-runtime64")
    };
    let beside = mapped.iter().filter(is_rocm).filter_map(|path| Some(path.parent()?.to_owned()));
    rocm_library_folders().chain([PathBuf::new()]).chain(beside).flat_map(candidates_in).collect()
}

/// The status that a call returns, and what it wrote. It gets room to spare, since structures grow from release to
/// release.
///
/// # Safety
/// `T` consists of integers and pointers, and `call` writes nothing but a `T` of some release.
unsafe fn answer<T>(call: impl FnOnce(*mut T) -> u32) -> (u32, T) {
    const WORDS: usize = 256;
    const { assert!(size_of::<T>() <= size_of::<[u64; WORDS]>() && align_of::<T>() <= align_of::<u64>()) };
    let mut room = [0u64; WORDS];
    let status = call(room.as_mut_ptr().cast());
    // SAFETY: `room` is large and aligned enough for a `T`, and by the caller's promise any bytes are one.
    (status, unsafe { room.as_ptr().cast::<T>().read() })
}

/// What a call wrote, if it succeeded.
///
/// # Safety
/// As for [`answer`].
unsafe fn ask<T>(call: impl FnOnce(*mut T) -> u32) -> Option<T> {
    // SAFETY: the caller's promise.
    let (status, value) = unsafe { answer(call) };
    (status == 0).then_some(value)
}

/// "Not available" is all ones, in the width that the firmware's table has and not that of the field.
fn available(value: impl TryInto<u64>) -> Option<f64> {
    let value = value.try_into().ok()?;
    (![u16::MAX.into(), u32::MAX.into(), u64::MAX].contains(&value)).then_some(value as f64)
}

fn megahertz(levels_in_hertz: &[u64], count: u32, current: u32) -> Option<f64> {
    Some(available(*levels_in_hertz.get(..count as usize)?.get(current as usize)?)? / 1e6)
}

fn address(bdf_id: u64) -> PciAddress {
    PciAddress { domain: (bdf_id >> 32) as u32, location: bdf_id as u16 }
}
