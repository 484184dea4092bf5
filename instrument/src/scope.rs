//! Which of a running program's files get probes.

use crate::Selection;
use crate::selection::any_match;
use std::path::Path;

/// Libraries under these are the system's, and are left alone unless asked for.
const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr", "/opt"];

/// The starts of the names of the C library and of compiler, MPI and GPU runtimes. Their calls are traced in other
/// ways or not at all, and they are full of code that must not be moved.
const RUNTIMES: &str = "ld- libc.so libc-2 libm.so libm-2 libmvec libdl libpthread librt.so librt-2 libutil libresolv libnss_ \
    libomnitrace libstdc++ libc++ libgcc_s libunwind libatomic libquadmath libgfortran libflang libFortran libifcore libifport \
    libimf libsvml libirng libintlc libgomp libomp libiomp libasan libtsan libubsan liblsan libhwasan libclang_rt libstd- \
    libmpi libopen-pal libopen-rte libpmi libmca_ mca_ libucp libucs libuct libucm libfabric \
    libamdhip libhiprtc libhsa libamd_comgr libamd_smi librocm_smi librocprof libroctracer libroctx librccl libdrm \
    libcuda libcupti libnvidia libnvrtc libnvJitLink libnvToolsExt libnccl";

impl Selection {
    pub const SYSTEM_LIBRARY: &str = "in a system library, which --module-include takes";

    /// Why not to plan for a library that a traced process has loaded from `path`, if there is a reason.
    pub fn reason_to_skip(&self, path: &Path) -> Option<&'static str> {
        let (text, name) = (path.to_string_lossy(), path.file_name().unwrap_or_default().to_string_lossy());
        let is_asked_for = any_match(&self.modules.include, &text) || any_match(&self.modules.restrict, &text);
        let reasons = [
            (!path.is_absolute(), "not in a file"),
            (
                RUNTIMES.split_whitespace().any(|start| name.starts_with(start)),
                "in the C library or a compiler, MPI or GPU runtime",
            ),
            (self.only.is_some(), "--mode sampling times only the main function"),
            (any_match(&self.modules.exclude, &text), "matches --module-exclude"),
            (!is_asked_for && SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)), Self::SYSTEM_LIBRARY),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}
