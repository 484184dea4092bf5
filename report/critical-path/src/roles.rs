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
    /// Its arrow says for which thread it waited.
    Join,
    Sleep,
    ReleaseAtBegin,
    ReleaseAtEnd,
    Task,
    TaskWait,
    /// A send may wait for its receive, and a collective for its members.
    Mpi,
    /// It only starts a send or a collective, and waits for nobody.
    MpiStart,
    /// It waits for a message, whose arrow leads to a later call.
    Probe,
    /// The same without waiting, unless it is repeated.
    ProbePoll,
    /// It completes requests that need no waiting for.
    TestPoll,
    GpuWait,
}

impl Role {
    pub fn is_poll(self) -> bool {
        matches!(self, Self::ProbePoll | Self::TestPoll)
    }
}

pub fn role(name: Name) -> Role {
    let (category, text) = (name.category(), name.text());
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let is =
        |construct: &str| text.strip_prefix(construct).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    match category {
        "pthread" if text == "start_thread" => Role::Life,
        "pthread" if has(&["barrier"]) => Role::Barrier,
        "pthread" if has(&["join"]) && !has(&["try"]) => Role::Join,
        "pthread" if has(&["unlock", "signal", "broadcast"]) => Role::ReleaseAtBegin,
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
        "mpi" if is("MPI_Abort") => Role::Work,
        "mpi" if text.starts_with("MPI_I") && !text.starts_with("MPI_In") || has(&["MPI_Ineighbor", "MPI_Start"]) => {
            Role::MpiStart
        }
        "mpi" => Role::Mpi,
        "rocm_hip" | "rocm_hsa" | "cuda_runtime" | "cuda_driver" => {
            let blocks = has(&["Synchronize", "signal_wait"]) || has(&["Memcpy", "Memset", "Free"]) && !has(&["Async"]);
            if blocks { Role::GpuWait } else { Role::Work }
        }
        _ if has(&["sleep"]) => Role::Sleep,
        _ => Role::Work,
    }
}
