//! Which of the runtime's hooks are wanted.

use omnitrace_apis::{DecoderConfig, Switch, Switches, kokkos};
use omnitrace_events::{Note, NoteKind};
use omnitrace_gpu_devices::Vendor;
use omnitrace_settings::{Component, RocmBackend, RocmDomain, Settings};

pub fn switches(settings: &Settings) -> Switches {
    let has = |component| settings.components.contains(&component);
    let markers = [RocmDomain::Roctx, RocmDomain::MarkerApi, RocmDomain::MarkerCoreApi];
    let wanted = [
        (Switch::PythonCalls, settings.python_calls == Some(true)),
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
    wanted.into_iter().chain(rocm_switches(settings)).filter(|&(_, is_on)| is_on).map(|(switch, _)| switch).collect()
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
pub fn rocm_note(settings: &Settings) -> Option<Note> {
    use RocmDomain::*;
    let lacking =
        [ScratchMemory, MemoryAllocation, PageMigration, KfdEvents, HsaFinalizeExtApi, RocdecodeApi, RocjpegApi];
    let asked = settings.rocm_domains.iter().filter(|domain| lacking.contains(domain));
    let words = Vec::from_iter(asked.map(|domain| domain.word()));
    (!words.is_empty()).then(|| {
        Note::new(NoteKind::Skipped, format!("these ROCm domains, which are not supported: {}.", words.join(", ")))
    })
}

pub fn decoder_config(settings: &Settings) -> DecoderConfig {
    let (prefix, longest_label) = (settings.kokkosp_prefix.clone(), settings.kokkosp_name_length_max as usize);
    DecoderConfig { kokkos: kokkos::Naming { prefix: prefix.unwrap_or_default(), longest_label }, lacks_history: false }
}
