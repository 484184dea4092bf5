//! What each kind of slice waits for, or ends the wait for. Arrows need no role: they say it themselves.

use omnitrace_events::Name;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Work,
    /// A thread's whole life, outside which it has nothing to do.
    Life,
    /// It waits for the last to arrive at its `object`, which may be used again and again.
    Barrier,
    /// It waits for a release of its `object`.
    Acquire,
    ReleaseAtBegin,
    ReleaseAtEnd,
    Task,
    TaskWait,
    /// A send may wait for its receive, and a collective for its members.
    Mpi,
    /// It only starts a send or a collective, and waits for nobody.
    MpiStart,
    GpuWait,
}

pub fn role(name: Name) -> Role {
    let (category, text) = (name.category(), name.text());
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let is =
        |construct: &str| text.strip_prefix(construct).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    match category {
        "pthread" if text == "start_thread" => Role::Life,
        "pthread" if has(&["barrier"]) => Role::Barrier,
        "pthread" if has(&["unlock", "signal", "broadcast"]) => Role::ReleaseAtBegin,
        "pthread" if has(&["lock", "cond"]) && !has(&["try", "join"]) => Role::Acquire,
        "ompt" if is("omp barrier") => Role::Barrier,
        "ompt" if is("omp critical wait") || is("omp ordered wait") || is("omp set lock") => Role::Acquire,
        "ompt" if is("omp unset lock") => Role::ReleaseAtBegin,
        "ompt" if is("omp critical") || is("omp ordered") => Role::ReleaseAtEnd,
        "ompt" if is("omp task") => Role::Task,
        "ompt" if is("omp taskwait") || is("omp taskgroup wait") || is("omp taskloop") => Role::TaskWait,
        "ompt" if is("omp target") => Role::GpuWait,
        "mpi" if text.starts_with("MPI_I") && !text.starts_with("MPI_In") || has(&["MPI_Ineighbor", "MPI_Start"]) => {
            Role::MpiStart
        }
        "mpi" => Role::Mpi,
        "rocm_hip" | "rocm_hsa" | "cuda_runtime" | "cuda_driver" => {
            let blocks = has(&["Synchronize", "signal_wait"]) || has(&["Memcpy", "Memset", "Free"]) && !has(&["Async"]);
            if blocks { Role::GpuWait } else { Role::Work }
        }
        _ => Role::Work,
    }
}
