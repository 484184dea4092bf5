//! Which of a running program's files get probes.

use crate::Selection;
use crate::selection::any_match;
use object::elf;
use omnitrace_elf::{Image, MappedFile};
use std::collections::HashMap;
use std::ops::Deref;
use std::path::Path;

/// Libraries under these are the system's, and are left alone unless asked for.
const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr", "/opt"];

/// The names of the C library and of compiler, MPI and GPU runtimes, without versions; `*` ends those of families.
/// Their calls are traced in other ways or not at all, and they are full of code that must not be moved.
const RUNTIMES: &str = "ld ld-linux* ld-musl* libc libm libmvec libdl libpthread librt libutil libresolv libnss_* \
    libomnitrace* libstdc++ libc++ libc++abi libgcc_s libunwind libunwind-* libatomic libquadmath libgfortran \
    libflang libflangrti libflang_rt* libFortranRuntime libFortranDecimal libifcore libifcoremt libifport \
    libimf libsvml libirng libintlc libgomp libgomp-plugin-* libomp libomp5 libompd libompstub libomptarget* libiomp5 \
    libiompstubs5 libasan libtsan libubsan liblsan libhwasan libclang_rt* libstd \
    libmpi libmpi_mpifh* libmpi_usempi* libmpi_cxx libmpi_java libmpi_ilp64 libmpi_gtl_* libmpi_cray libmpi_gnu* \
    libmpi_intel libmpi_nvidia libmpi_amd libmpi_aocc libmpi_ibm* libmpi_abi libmpich* libmpicxx libmpifort* \
    libopen-pal libopen-rte libpmi libpmi2 libpmix libmca_* mca_* libucp libucs libucs_* libuct libuct_* libucm \
    libucm_* libfabric libamdhip64 libhiprtc libhiprtc-builtins libhsa-* libhsakmt libamd_comgr libamd_smi \
    librocm_smi64 librocprofiler* librocprof-* libroctracer64 libroctracer_tool libroctx64 librccl librccl-net* libdrm \
    libdrm_* libcuda libcudart libcudadebugger libcupti libnvidia-* libnvrtc libnvrtc-builtins libnvJitLink \
    libnvToolsExt libnccl libnccl-net*";

/// The libraries that come with those runtimes, such as those in which Open MPI's idle threads wait.
/// They count as the system's wherever they are installed.
const VENDORS_LIBRARIES: &str = "librocblas libhipblas* librocsolver libhipsolver librocsparse libhipsparse* librocfft* \
    libhipfft* librocrand libhiprand librocalution* libhiptensor libMIOpen libmigraphx* libaotriton* librocm-* \
    libamdocl* libcublas* libcudnn* libcufft* libcurand libcusolver* libcusparse* libcutensor* libcufile* libnpp* \
    libnvblas libnvjpeg libnvperf_* libnvshmem* libnvvm libmkl_* libsycl libze_* libOpenCL libevent_core* \
    libevent_pthreads* libhwloc";

fn is_runtime(path: &Path) -> bool {
    is_among(path, RUNTIMES)
}

fn is_among(path: &Path, names: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.split(".so").next().unwrap_or_default();
    // As in libc-2.28.so, or with the hash that Rust and Python's wheels add.
    let is_version = |rest: &str| {
        rest.starts_with(['-', '.'])
            && rest.contains(|letter: char| letter.is_ascii_digit())
            && rest.chars().all(|letter| letter.is_ascii_hexdigit() || "-.".contains(letter))
    };
    names.split_ascii_whitespace().any(|known| match known.strip_suffix('*') {
        Some(family) => name.starts_with(family),
        None => name.strip_prefix(known).is_some_and(|rest| rest.is_empty() || is_version(rest)),
    })
}

/// How a file is tied to others.
#[derive(Default)]
pub struct Links {
    is_vendors: bool,
    /// Those that others may need it by.
    names: Vec<Vec<u8>>,
    needed: Vec<Vec<u8>>,
}

impl Links {
    pub fn of(path: &Path) -> Self {
        let read = || {
            let file = MappedFile::open(path).ok()?;
            let image = Image::parse(&file).ok()?;
            let file_name = path.file_name()?.as_encoded_bytes();
            Some(Self {
                is_vendors: is_runtime(path) || is_among(path, VENDORS_LIBRARIES),
                names: image.dynamic_names(elf::DT_SONAME).chain([file_name]).map(Vec::from).collect(),
                needed: image.dynamic_names(elf::DT_NEEDED).map(Vec::from).collect(),
            })
        };
        read().unwrap_or_default()
    }
}

/// Of files that were loaded together, the indices of those that only vendors' libraries need.
pub fn only_for_vendors(files: &[impl Deref<Target = Links>]) -> Vec<usize> {
    let by_name: HashMap<_, _> =
        files.iter().enumerate().flat_map(|(index, file)| file.names.iter().map(move |name| (name, index))).collect();
    let reached = |is_start: &dyn Fn(usize) -> bool, through_vendors: bool| {
        let mut is_reached: Vec<_> = (0..files.len()).map(is_start).collect();
        let mut waiting: Vec<_> = (0..files.len()).filter(|&index| is_reached[index]).collect();
        while let Some(index) = waiting.pop() {
            let needed = files[index].needed.iter().filter_map(|name| by_name.get(name).copied());
            let needed = needed.filter(|&next| through_vendors || !files[next].is_vendors);
            waiting.extend(needed.filter(|&next| !std::mem::replace(&mut is_reached[next], true)));
        }
        is_reached
    };
    let is_for_vendors = reached(&|index| files[index].is_vendors, true);
    let is_for_program = reached(&|index| !is_for_vendors[index], false);
    (0..files.len()).filter(|&index| !is_for_program[index]).collect()
}

impl Selection {
    pub const SYSTEM_LIBRARY: &str = "in a system library, which --module-include takes";

    pub fn includes(&self, path: &Path) -> bool {
        any_match(&self.modules.include, &path.to_string_lossy())
    }

    fn asks_for(&self, path: &Path) -> bool {
        self.includes(path) || any_match(&self.modules.restrict, &path.to_string_lossy())
    }

    /// Whether the user has named a library that is never taken.
    pub fn asks_in_vain_for(&self, path: &Path) -> bool {
        let is_ours = is_among(path, "libomnitrace*");
        self.asks_for(path)
            && is_runtime(path)
            && !is_ours
            && !any_match(&self.modules.exclude, &path.to_string_lossy())
    }

    /// Why not to plan for a library that a traced process has loaded from `path`, if there is a reason.
    pub fn reason_to_skip(&self, path: &Path, is_for_vendors: bool) -> Option<&'static str> {
        let is_systems = is_for_vendors
            || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
            || is_among(path, VENDORS_LIBRARIES);
        let (text, is_asked_for) = (path.to_string_lossy(), self.asks_for(path));
        let reasons = [
            (!path.is_absolute(), "not in a file"),
            (is_runtime(path), "in the C library or a compiler, MPI or GPU runtime"),
            (self.only.is_some(), "--mode sampling times only the main function"),
            (any_match(&self.modules.exclude, &text), "matches --module-exclude"),
            (!is_asked_for && is_systems, Self::SYSTEM_LIBRARY),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}

#[test]
fn mpis_helpers_are_the_systems_wherever_they_are() {
    let paths = ["/home/a/env/lib/libevent_core-2.1.so.7", "/usr/lib/libz.so.1", "/home/a/env/lib/libsolver.so"];
    let system = Some(Selection::SYSTEM_LIBRARY);
    assert_eq!(paths.map(|path| Selection::default().reason_to_skip(path.as_ref(), false)), [system, system, None]);
}
