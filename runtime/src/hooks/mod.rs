//! The in-process half of each traced API. A hook sends numbers and bytes, which its decoder in `apis/` interprets.

mod catches;
mod collectives;
mod cuda;
mod exits;
mod forwarding;
mod itt;
mod kept;
mod kokkos;
mod kokkos_search;
mod markers;
mod mpi;
mod news;
mod nvtx;
mod openmp;
mod pausing;
mod regions;
mod rocm;
mod roctx;
mod sending;
mod thread_state;
mod threads;
mod user;

pub use sending::{begin, end, note, send};
pub use thread_state::ThreadState;
pub use threads::begin_thread;
pub use user::{call_user_api, is_muted};

use crate::binding::{self, find};
use crate::loader::LinkMap;
use crate::x86_64::imports;
use crate::{confinement, exec, python, shared_memory, signals};
use core::ffi::{CStr, c_char};
use omnitrace_apis::{Switch, Switches};
use omnitrace_events::NoteKind;

/// The libraries that have hooks.
struct Library {
    /// For a note, if `bind` fails.
    title: &'static str,
    /// A symbol that only the real library defines.
    marker: &'static CStr,
    /// It runs under the loader's lock, when the library may not even be relocated, so it must not call it.
    bind: fn(&'static LinkMap) -> Option<()>,
}

const LIBRARIES: &[Library] = &[
    Library { title: "MPI", marker: c"PMPI_Init", bind: mpi::bind },
    Library { title: "pthread", marker: c"__pthread_get_minstack", bind: threads::bind },
    Library { title: "signal", marker: c"__pthread_get_minstack", bind: signals::bind },
    Library { title: "signal", marker: c"gnu_get_libc_version", bind: signals::bind },
    Library { title: "seccomp", marker: c"gnu_get_libc_version", bind: confinement::bind },
    Library { title: "longjmp", marker: c"gnu_get_libc_version", bind: catches::bind },
    Library { title: "catch", marker: c"__cxa_begin_catch", bind: catches::bind },
    Library { title: "exec", marker: c"gnu_get_libc_version", bind: exec::bind },
    Library { title: "OpenMP", marker: c"GOMP_barrier", bind: openmp::bind_gomp },
    Library { title: "OpenMP", marker: c"__kmpc_fork_call", bind: openmp::bind_ompt },
    Library { title: "OpenMP", marker: c"__tgt_register_lib", bind: openmp::bind_offloading },
    Library { title: "Kokkos", marker: c"gnu_get_libc_version", bind: kokkos_search::bind },
    Library { title: "user API", marker: user::CONFIGURE[0], bind: user::bind },
    Library { title: "user API", marker: user::CONFIGURE[1], bind: user::bind },
    Library { title: "LIKWID", marker: c"likwid_markerStartRegion", bind: markers::bind },
    Library { title: "Caliper", marker: c"cali_init", bind: markers::bind },
    Library { title: "HIP", marker: rocm::hip::MARKER, bind: rocm::hip::bind },
    Library { title: "HIP", marker: rocm::hip::OLD_MARKER, bind: rocm::hip::bind },
    Library { title: "HSA", marker: rocm::hsa::MARKER, bind: rocm::hsa::bind },
    Library { title: "rocprofiler-sdk", marker: rocm::sdk::MARKER, bind: rocm::sdk::bind },
    Library { title: "rocprofiler-sdk", marker: rocm::sdk::SDK_MARKER, bind: rocm::sdk::bind_sdk },
    Library { title: "RCCL or NCCL", marker: c"ncclCommInitRank", bind: collectives::bind },
    Library { title: "ROCTx", marker: roctx::OLD_MARKER, bind: roctx::bind },
    Library { title: "ROCTx", marker: roctx::NEW_MARKER, bind: roctx::bind },
    Library { title: "CUPTI", marker: cuda::CUPTI_MARKER, bind: cuda::bind_rivals },
    Library { title: "CUDA runtime", marker: cuda::RUNTIME_MARKER, bind: cuda::bind_runtime },
    Library { title: "Python", marker: omnitrace_cpython::MARKER, bind: python::bind },
    Library { title: "_exit", marker: c"gnu_get_libc_version", bind: exits::bind },
];

fn switches() -> Switches {
    shared_memory::arena().map_or(Switches::NONE, |arena| Switches::load(arena.header))
}

pub fn is_on(switch: Switch) -> bool {
    switches().has(switch)
}

/// Unlike [`crate::loader::variable`], it sees what the program has set itself. It is empty if there is none.
fn present_variable(name: &CStr) -> &[u8] {
    type Get = Option<extern "C" fn(*const c_char) -> *const c_char>;
    // SAFETY: that is the signature of `getenv`, which gives null or a C string.
    unsafe {
        core::mem::transmute::<usize, Get>(imports::get_variable()).map_or(&[], |get| regions::text(get(name.as_ptr())))
    }
}

pub fn bind(new_files: impl Iterator<Item = &'static LinkMap> + Clone) {
    for file in new_files.clone() {
        for Library { title, marker, bind } in LIBRARIES {
            if find(file, marker).is_some() && bind(file).is_none() {
                note(NoteKind::Skipped, format_args!("{title} calls, as its library could not be hooked."));
            }
        }
    }
    binding::redirect_bound_references(new_files);
}
