//! Finds CUPTI: the copy that the program has loaded, or ships beside its CUDA runtime, or else the machine's.

use super::imports::{DRIVER_VERSION, ENVIRONMENT, OPEN, OPEN_ERROR, bind_others};
use crate::binding::find;
use crate::hooks::regions::text;
use crate::loader::{LinkMap, loaded_files, with_steady_files};
use crate::short_text::ShortText;
use core::ffi::CStr;

pub const CUPTI_MARKER: &CStr = c"cuptiActivityGetNextRecord";

/// Newest first, each with the least version of the driver that it works with.
const RELEASES: [(&[u8], u32); 2] = [(b"libcupti.so.13", 13_000), (b"libcupti.so.12", 12_000)];
/// From the folder of the CUDA runtime: in NVIDIA's and conda's packages, in the wheels of CUDA 12, and in toolkits.
const FROM_RUNTIME: [&[u8]; 4] =
    [b"/", b"/../../cuda_cupti/lib/", b"/../extras/CUPTI/lib64/", b"/../../../extras/CUPTI/lib64/"];
const FROM_TOOLKIT: [&[u8]; 2] = [b"/lib64/", b"/extras/CUPTI/lib64/"];

type Path = ShortText<4096>;

/// It stays loaded for good. glibc's handle of a file is its link map.
fn open(path: &Path) -> Option<&'static LinkMap> {
    const RTLD_LAZY: i32 = 1;
    let file = OPEN.get()?(path.c_string().as_ptr(), RTLD_LAZY);
    // The program's next `dlerror` is not to be about this.
    OPEN_ERROR.get()?();
    file
}

fn open_in(root: &[u8], folders: &[&[u8]], names: impl Iterator<Item = &'static [u8]>) -> Option<&'static LinkMap> {
    let mut paths = names.flat_map(|name| folders.iter().map(move |folder| [root, folder, name]));
    paths.find_map(|parts| open(&Path::of(&parts)))
}

pub fn open_cupti() -> Option<&'static LinkMap> {
    let (loaded, runtime) = with_steady_files(|| {
        let path_of = |marker| {
            let file = loaded_files().find(|file| find(file, marker).is_some())?;
            // SAFETY: it is the loader's name for a file that is still loaded.
            Some(Path::of(&[unsafe { text(file.name) }]))
        };
        bind_others(loaded_files()).then(|| (path_of(CUPTI_MARKER), path_of(super::RUNTIME_MARKER)))
    })??;
    if let Some(path) = loaded {
        return open(&path);
    }
    let mut driver = 0;
    DRIVER_VERSION.get()?(&mut driver);
    let names = RELEASES.into_iter().filter(|&(_, least)| driver >= least).map(|(name, _)| name);
    let beside_runtime = || {
        let path = runtime.as_ref()?.bytes();
        open_in(&path[..path.iter().rposition(|&byte| byte == b'/')?], &FROM_RUNTIME, names.clone())
    };
    let in_toolkit = |variable: &CStr| {
        // SAFETY: it is null, or a value in the environment.
        let root = unsafe { text(ENVIRONMENT.get()?(variable.as_ptr())) };
        root.starts_with(b"/").then(|| open_in(root, &FROM_TOOLKIT, names.clone()))?
    };
    beside_runtime()
        .or_else(|| open_in(b"", &[b""], names.clone()))
        .or_else(|| [c"CUDA_HOME", c"CUDA_PATH"].into_iter().find_map(in_toolkit))
        .or_else(|| open_in(b"/usr/local/cuda", &FROM_TOOLKIT, names.clone()))
}
