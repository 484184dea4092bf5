//! Works out from the texts of a trace in format 1, 2 or 3 what later formats store as fields.
//!
//! This is the only place that takes a name or a note apart. It describes what released versions wrote, so it does not
//! follow changes to today's names.

use omnitrace_events::gpu::{BuiltInOperation, Queue, Runtime};
use omnitrace_events::{Name, Note, NoteKind, Role, category};

pub const LAST_VERSION: u32 = 3;

/// Such a note starts with the words of its kind.
pub fn note(sentence: &str) -> Note {
    let of_kind = |&kind: &NoteKind| Some(Note::new(kind, sentence.strip_prefix(kind.opening())?));
    let mut kinds = NoteKind::ALL.iter().filter(|&&kind| kind != NoteKind::Remark);
    kinds.find_map(of_kind).unwrap_or_else(|| Note::remark(sentence))
}

/// For a lane with a title such as `HIP Activity Device 0, Queue 1 (0000:03:00.0)`.
pub fn queue(title: &str) -> Option<Queue> {
    let (runtime, rest) = title.split_once(" Activity Device ")?;
    let (device, rest) = rest.split_once(", Queue ")?;
    let (id, pci_address) = rest.strip_suffix(')')?.split_once(" (")?;
    Some(Queue {
        runtime: Runtime::ALL.into_iter().find(|known| known.title() == runtime)?,
        device: device.parse().ok()?,
        pci_address: Name::new(category::TEXT, pci_address),
        id: id.parse().ok()?,
    })
}

/// For a counter with a name such as `Thread CPU time [2] (S)`.
pub fn thread_number_of_counter(name: &str) -> Option<u32> {
    name.strip_prefix("Thread ")?.strip_suffix("] (S)")?.rsplit_once('[')?.1.parse().ok()
}

pub fn role_of_counter(name: &str) -> Role {
    if name.contains("(S)") { Role::SampledCounter } else { Role::Plain }
}

/// A kernel that is called like a copy, a fill or a barrier cannot be told from one.
pub fn role_of_slice(category: &str, text: &str) -> Role {
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let is =
        |construct: &str| text.strip_prefix(construct).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    match category {
        category::HOST => Role::of_function(text),
        "pthread" if text == "start_thread" => Role::Life,
        "pthread" if has(&["barrier"]) => Role::Barrier,
        "pthread" if has(&["join"]) && !has(&["try"]) => Role::Join,
        "pthread" if has(&["unlock", "signal", "broadcast"]) => Role::ReleaseAtBegin,
        "pthread" if has(&["mutex"]) && !has(&["try"]) => Role::AcquireMutex,
        "pthread" if has(&["lock", "cond"]) && !has(&["try"]) => Role::Acquire,
        "ompt" if is("omp barrier") => Role::Barrier,
        "ompt" if is("omp critical wait") || is("omp ordered wait") || is("omp set lock") => Role::Acquire,
        "ompt" if is("omp unset lock") => Role::ReleaseAtBegin,
        "ompt" if is("omp critical") || is("omp ordered") => Role::ReleaseAtEnd,
        "ompt" if is("omp task") => Role::Task,
        "ompt" if is("omp taskwait") || is("omp taskgroup wait") || is("omp taskloop") => Role::TaskWait,
        "ompt" if is("omp target") => Role::GpuWait,
        "mpi" if is("MPI_Probe") || is("MPI_Mprobe") => Role::Probe,
        "mpi" if is("MPI_Iprobe") || is("MPI_Improbe") => Role::ProbePoll,
        "mpi" if has(&["MPI_Test", "MPI_Win_test", "MPI_Request_get_status", "MPI_Parrived"]) => Role::TestPoll,
        "mpi" if is("MPI_Abort") => Role::Plain,
        "mpi" if text.starts_with("MPI_I") && !text.starts_with("MPI_In") || has(&["MPI_Ineighbor", "MPI_Start"]) => {
            Role::MpiStart
        }
        "mpi" => Role::Mpi,
        "rocm_hip" | "rocm_hsa" | "cuda_runtime" | "cuda_driver" => {
            let blocks = has(&["Synchronize", "signal_wait"]) || has(&["Memcpy", "Memset", "Free"]) && !has(&["Async"]);
            if blocks { Role::GpuWait } else { Role::Plain }
        }
        "device_hip" | "device_hsa" | "device_cuda" => {
            let operation = BuiltInOperation::ALL.into_iter().find(|operation| operation.text() == text);
            operation.map_or(Role::GpuKernel, BuiltInOperation::role)
        }
        _ => Role::Plain,
    }
}

#[test]
fn a_kind_is_the_whole_start_of_a_note() {
    for (sentence, kind) in [
        ("Cut off: the recorder was killed.", NoteKind::CutOff),
        ("The timeline is off, so the trace holds only the profile.", NoteKind::NoTimeline),
        ("This overview leaves out 5 slices.", NoteKind::Overview),
        ("LostAndFound has no probes: it is static.", NoteKind::Remark),
    ] {
        assert_eq!((note(sentence).kind, &*note(sentence).to_string()), (kind, sentence));
    }
}
