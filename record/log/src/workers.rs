//! Threads that share out the work of one round, each on a CPU of its own.
//!
//! On a full node, work that one thread does for all is lost on every core, as the program's threads wait for the one
//! that was held up. So the work is handed to all CPUs at the same moment. A general pool cannot do that: where no core
//! is idle, the kernel wakes its threads wherever they last ran, and they spin for a while before they sleep again.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use std::cell::Cell;
use std::sync::{Arc, Mutex, OnceLock, mpsc};

pub struct Job<T> {
    /// An index into [`Workers::cpus`]. No two jobs of one call have the same.
    pub worker: usize,
    pub work: Box<dyn FnOnce() -> T + Send>,
}

/// Some of a call's jobs, of which the receiver does the first and hands on the others.
struct Share<T> {
    jobs: Vec<Job<T>>,
    is_pinned: bool,
    results: Arc<Mutex<Vec<T>>>,
    /// The caller wakes once, when the last of these is dropped.
    _done: mpsc::Sender<()>,
}

struct Team<T> {
    name: &'static str,
    cpus: Vec<usize>,
    /// Each thread starts with its first job, and lives as long as the process. `None` if there was none to be had.
    inboxes: Vec<OnceLock<Option<mpsc::Sender<Share<T>>>>>,
}

pub struct Workers<T>(Arc<Team<T>>);

impl<T: Send + 'static> Workers<T> {
    /// One for each CPU that the calling thread may use.
    pub fn new(name: &'static str) -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let mut cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        cpus.resize(cpus.len().max(1), 0);
        Self(Arc::new(Team { name, inboxes: cpus.iter().map(|_| OnceLock::new()).collect(), cpus }))
    }

    pub fn count(&self) -> usize {
        self.0.cpus.len()
    }

    /// The worker on that CPU, or else some worker.
    pub fn on_cpu(&self, cpu: usize) -> usize {
        self.0.cpus.binary_search(&cpu).unwrap_or(cpu % self.count())
    }

    /// Returns the results in any order. Unless the workers are pinned, the kernel is free to give them idle cores.
    pub fn run(&self, mut jobs: Vec<Job<T>>, is_pinned: bool) -> Vec<T> {
        let (count, here) = (jobs.len(), self.on_cpu(sched_getcpu()));
        if let Some(own) = jobs.iter().position(|job| job.worker == here) {
            jobs.swap(0, own);
        }
        let (results, (_done, all_done)) = (Arc::new(Mutex::new(Vec::new())), mpsc::channel());
        self.0.hand_over(Share { jobs, is_pinned, results: Arc::clone(&results), _done });
        let _ = all_done.recv();
        let results = std::mem::take(&mut *results.lock().unwrap());
        assert_eq!(results.len(), count, "a worker has failed");
        results
    }
}

impl<T: Send + 'static> Team<T> {
    fn hand_over(self: &Arc<Self>, share: Share<T>) {
        let Some(&Job { worker, .. }) = share.jobs.first() else { return };
        match self.inboxes[worker].get_or_init(|| self.spawn(worker)) {
            Some(inbox) => drop(inbox.send(share)),
            None => self.work_off(share),
        }
    }

    /// Each thread wakes a few others, so that no one of them has to wake all.
    fn work_off(self: &Arc<Self>, mut share: Share<T>) {
        while share.jobs.len() > 1 {
            let jobs = share.jobs.split_off(share.jobs.len().div_ceil(2));
            let (results, _done) = (Arc::clone(&share.results), share._done.clone());
            self.hand_over(Share { jobs, is_pinned: share.is_pinned, results, _done });
        }
        let result = share.jobs.pop().map(|job| (job.work)());
        share.results.lock().unwrap().extend(result);
    }

    fn spawn(self: &Arc<Self>, worker: usize) -> Option<mpsc::Sender<Share<T>>> {
        let ((inbox, shares), team) = (mpsc::channel::<Share<T>>(), Arc::clone(self));
        let serve = move || {
            // A new thread has the CPUs of the worker that started it.
            let was_pinned = Cell::new(None);
            for share in shares {
                if was_pinned.replace(Some(share.is_pinned)) != Some(share.is_pinned) {
                    let mut allowed = CpuSet::new();
                    let cpus = if share.is_pinned { &team.cpus[worker..=worker] } else { &team.cpus };
                    cpus.iter().for_each(|&cpu| allowed.set(cpu));
                    let _ = sched_setaffinity(None, &allowed);
                }
                team.work_off(share);
            }
        };
        std::thread::Builder::new().name(format!("{}-{worker}", self.name)).spawn(serve).ok().map(|_| inbox)
    }
}

#[test]
fn every_job_is_done_once_and_pinned_ones_on_their_own_cpus() {
    let workers = Workers::new("test");
    for is_pinned in [true, false, true] {
        let jobs = (0..workers.count()).map(|worker| Job { worker, work: Box::new(move || (worker, sched_getcpu())) });
        let mut results = workers.run(jobs.collect(), is_pinned);
        results.sort_unstable();
        assert!(results.iter().map(|result| result.0).eq(0..workers.count()));
        assert!(results.iter().all(|&(worker, cpu)| !is_pinned || workers.on_cpu(cpu) == worker));
    }
}
