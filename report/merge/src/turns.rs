//! Works on a job's files in parallel, and puts the results together in the files' order.
//!
//! A thread takes no further file until its last has had its turn, so memory and descriptors go by the threads.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// Each holds a file, its stacks and a block, and the file system sets the pace before more would help.
const MOST_THREADS: usize = 16;

/// One file's access to what all of them add to.
pub struct Turn<'a, S> {
    index: usize,
    /// With the index whose turn it is.
    shared: &'a Mutex<(usize, S)>,
    has_passed: &'a Condvar,
    held: Option<MutexGuard<'a, (usize, S)>>,
}

impl<S> Turn<'_, S> {
    fn hold(&mut self) -> &mut (usize, S) {
        // A panic reaches the caller when the threads are joined, and until then the others must not wait forever.
        self.held.get_or_insert_with(|| {
            let shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
            let mut outcome = Ok(shared);
            loop {
                let shared = outcome.unwrap_or_else(PoisonError::into_inner);
                if shared.0 == self.index {
                    return shared;
                }
                outcome = self.has_passed.wait(shared);
            }
        })
    }

    /// Waits until the work on all earlier files is over. Later ones then wait until the work on this one is.
    pub fn wait(&mut self) -> &mut S {
        &mut self.hold().1
    }
}

impl<S> Drop for Turn<'_, S> {
    fn drop(&mut self) {
        self.hold().0 += 1;
        self.held = None;
        self.has_passed.notify_all();
    }
}

/// Runs `work` for each index below `count`, and returns what has become of the `state`.
pub fn in_turns<S: Send>(count: usize, state: S, work: impl Fn(usize, &mut Turn<'_, S>) + Sync) -> S {
    let (shared, has_passed, next) = (Mutex::new((0, state)), Condvar::new(), AtomicUsize::new(0));
    let serve = || {
        for index in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&index| index < count) {
            work(index, &mut Turn { index, shared: &shared, has_passed: &has_passed, held: None });
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(count);
    std::thread::scope(|scope| {
        // Where no thread is to be had, this one does it all.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().name("merge".into()).spawn_scoped(scope, serve)));
        serve();
    });
    shared.into_inner().unwrap_or_else(PoisonError::into_inner).1
}

/// What `work` returns for each index below `count`.
pub fn map<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    in_turns(count, Vec::with_capacity(count), |index, turn| {
        let result = work(index);
        turn.wait().push(result);
    })
}
