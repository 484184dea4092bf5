//! What the runtime's hooks need from the recorder: which are wanted, and whose code an address is in.

use crate::session::variable;
use omnitrace_apis::{Locator, Sender, Switch, kokkos, names_another_tool};
use omnitrace_events::LoadedAddress;
use omnitrace_gpu_devices::Vendor;
use omnitrace_sampling::{Mapping, locate, memory_maps};
use omnitrace_settings::{Component, RocmBackend, RocmDomain, Settings};
use rustc_hash::FxHashMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

/// The bits of [`omnitrace_events::arena::Header::switches`].
pub fn switches(settings: &Settings) -> u64 {
    let has = |component| settings.components.contains(&component);
    let markers = [RocmDomain::Roctx, RocmDomain::MarkerApi, RocmDomain::MarkerCoreApi];
    let wanted = [
        (Switch::Mpi, settings.use_mpi),
        (Switch::OpenMp, settings.use_ompt),
        (Switch::Kokkos, settings.use_kokkosp),
        (Switch::KokkosDeepCopies, settings.use_kokkosp && settings.kokkosp_deep_copy),
        (Switch::Threads, settings.trace_threads),
        (Switch::Joins, settings.trace_thread_join),
        (Switch::Barriers, settings.trace_thread_barriers),
        (Switch::ConditionWaits, settings.trace_thread_condition_waits),
        (Switch::MutexLocks, settings.trace_thread_locks),
        (Switch::ReadWriteLocks, settings.trace_thread_rw_locks),
        (Switch::SpinLocks, settings.trace_thread_spin_locks),
        (Switch::Markers, settings.use_markers),
        (Switch::StartMuted, settings.init_enabled == Some(false)),
        (Switch::StartUnmuted, settings.init_enabled == Some(true)),
        (Switch::ToRoctx, has(Component::Roctx)),
        (Switch::ToNvtx, has(Component::Nvtx)),
        (Switch::ToIttTasks, has(Component::IttTasks)),
        (Switch::ToIttFrames, has(Component::IttFrames)),
        (Switch::ToLikwid, has(Component::Likwid)),
        (Switch::ToCaliper, has(Component::Caliper)),
        (Switch::ToTau, has(Component::Tau)),
        (Switch::ToCrayPat, has(Component::CrayPat)),
        (Switch::Collectives, settings.use_rcclp),
        (Switch::Cuda, settings.use_cuda),
        (Switch::CudaQueries, settings.cuda_queries),
        (Switch::Nvtx, settings.use_nvtx),
        (Switch::Roctx, settings.use_roctx && has_rocm_domain(settings, &markers) != Some(false)),
    ];
    wanted.into_iter().chain(rocm_switches(settings)).filter(|&(_, is_on)| is_on).map(|(switch, _)| switch.bit()).sum()
}

/// Without a list of domains, the other settings decide alone.
fn has_rocm_domain(settings: &Settings, domains: &[RocmDomain]) -> Option<bool> {
    (!settings.rocm_domains.is_empty()).then(|| domains.iter().any(|domain| settings.rocm_domains.contains(domain)))
}

fn rocm_switches(settings: &Settings) -> impl Iterator<Item = (Switch, bool)> {
    use RocmDomain::*;
    let has = |domains: &[RocmDomain]| has_rocm_domain(settings, domains);
    let [kernels, copies] = [KernelDispatch, MemoryCopy].map(|domain| has(&[domain]) != Some(false));
    let wanted = [
        (Switch::HipCalls, settings.hip_api && has(&[HipApi, HipRuntimeApi, HipCompilerApi]) != Some(false)),
        (Switch::HipKernels, settings.hip_activity && kernels),
        (Switch::HipCopies, settings.hip_activity && copies),
        (Switch::HsaCalls, settings.hsa_api || has(&[HsaApi, HsaCoreApi, HsaAmdExtApi, HsaImageExtApi]) == Some(true)),
        (Switch::HsaKernels, settings.hsa_activity && kernels),
        (Switch::WithRocprofiler, settings.rocm_backend == RocmBackend::Sdk),
        (Switch::WithoutRocprofiler, settings.rocm_backend == RocmBackend::Hooks),
    ];
    (settings.use_rocm && Vendor::Amd.is_present()).then_some(wanted).into_iter().flatten()
}

/// For what is asked of ROCm and cannot be recorded.
pub fn rocm_note(settings: &Settings) -> Option<String> {
    use RocmDomain::*;
    let lacking =
        [ScratchMemory, MemoryAllocation, PageMigration, KfdEvents, HsaFinalizeExtApi, RocdecodeApi, RocjpegApi];
    let asked = settings.rocm_domains.iter().filter(|domain| lacking.contains(domain));
    let words = Vec::from_iter(asked.map(|domain| domain.word()));
    (!words.is_empty()).then(|| format!("Skipped: these ROCm domains, which are not supported: {}.", words.join(", ")))
}

/// The variables through which libraries find their one tool, each with what is lost if another tool has it.
const TOOL_VARIABLES: &[(Switch, &str, &str)] = &[
    (Switch::Markers, "INTEL_LIBITTNOTIFY64", "ITT ranges"),
    (Switch::Cuda, "CUDA_INJECTION64_PATH", "CUDA calls and the GPU's work"),
    (Switch::Nvtx, "NVTX_INJECTION64_PATH", "NVTX ranges"),
];

/// Names the runtime as the libraries' tool. Returns a note for each that the user has given to another.
pub fn offer_as_tool(runtime: &Path, switches: u64, command: &mut Command) -> Vec<String> {
    let mut notes = Vec::new();
    for (_, name, what) in TOOL_VARIABLES.iter().filter(|(switch, ..)| switches & switch.bit() != 0) {
        match variable(command, name)
            .filter(|tool| !tool.is_empty() && Path::new(tool).file_name() != runtime.file_name())
        {
            Some(_) => {
                notes.push(format!("Skipped: {what}, as {name} gives them to another tool. Unset it to record them."))
            }
            None => _ = command.env(name, runtime),
        }
    }
    // Only the process can tell whether another tool costs it anything, so it makes that note itself.
    let is_taken = |list: OsString| names_another_tool(list.as_encoded_bytes(), b':');
    if switches & Switch::OpenMp.bit() != 0 && !variable(command, "OMP_TOOL_LIBRARIES").is_some_and(is_taken) {
        command.env("OMP_TOOL_LIBRARIES", runtime);
    }
    notes
}

/// Tells the decoders what the settings say about their slices' names.
pub fn set_naming(settings: &Settings) {
    let (prefix, longest_label) = (settings.kokkosp_prefix.clone(), settings.kokkosp_name_length_max as usize);
    kokkos::NAMING.get_or_init(|| kokkos::Naming { prefix: prefix.unwrap_or_default(), longest_label });
}

/// Each process's code as it was when the process last told of new files. It may be gone when its messages are read.
#[derive(Clone, Default)]
pub struct CodeMaps(Arc<Mutex<FxHashMap<u32, Vec<Mapping>>>>);

impl CodeMaps {
    /// `lowest` are all the mappings up to some address. What is known above it stays.
    pub fn set(&self, pid: u32, lowest: &[Mapping]) {
        let mut processes = self.0.lock().unwrap();
        let known = processes.entry(pid).or_default();
        known.retain(|mapping| lowest.last().is_none_or(|last| mapping.addresses.start >= last.addresses.end));
        known.extend(lowest.iter().filter(|mapping| mapping.is_code).cloned());
    }

    pub fn forget(&self, pid: u32) {
        self.0.lock().unwrap().remove(&pid);
    }

    fn mapping(&self, sender: Sender, address: LoadedAddress) -> Option<Mapping> {
        let among =
            |mappings: &Vec<Mapping>| mappings.iter().find(|mapping| mapping.addresses.contains(&address)).cloned();
        let known = [sender.task.pid, sender.origin].iter().find_map(|pid| among(self.0.lock().unwrap().get(pid)?));
        known.or_else(|| among(&memory_maps(sender.task.pid).ok()?))
    }

    pub fn locator(&self) -> Locator {
        let maps = self.clone();
        Arc::new(move |sender, address| locate(&maps.mapping(sender, address)?, address))
    }
}
