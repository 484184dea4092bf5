//! Gets perf's events back into processes that a setuid program has started, such as a container's starter.
//!
//! The kernel takes the events from a process that gains privileges, and tells us that it has ended. Once it or a
//! descendant runs as the user again, they can be opened anew.

use super::Rounds;
use omnitrace_events::{Note, Task};
use omnitrace_sampling::now;
use omnitrace_sampling::procfs::{State, children_of};

impl Rounds {
    /// perf has told of the thread's end.
    pub(super) fn check_end(&mut self, task: Task) {
        // After an `exec` by another thread, that one has the main thread's id, and has kept its events.
        let is_last = task.is_main_thread() && self.tasks.is_only_thread(task, &self.ended);
        if is_last && State::of(task).is_some_and(|state| !state.is_exiting()) {
            self.unwatched.insert(task.pid);
            self.note(Note::remark(
                "Not sampled: a setuid program, for as long as it had its privileges. What it started as the user was \
                 sampled, but for its first moments.",
            ));
        }
    }

    pub(super) fn watch_again(&mut self) {
        let mut waiting = Vec::from_iter(self.unwatched.drain());
        while let Some(pid) = waiting.pop() {
            let (task, children) = (Task::main_thread(pid), children_of(pid));
            // The children that it forks from now on inherit whatever it gets.
            if self.samples.watch(pid) {
                self.ended.retain(|&(ended, _)| ended != task);
                self.tasks.look_at_new_program(pid, &mut self.records);
                self.executed(pid, now());
                self.take_in(pid);
                self.watched_again.insert(pid);
            } else if State::of(task).is_some_and(|state| !state.is_exiting()) {
                self.unwatched.insert(pid);
            }
            let is_new = |child: &u32| !(self.watched_again.contains(child) || self.unwatched.contains(child));
            waiting
                .extend(Vec::from_iter(children.into_iter().filter(is_new).filter(|child| !waiting.contains(child))));
        }
        if self.unwatched.is_empty() {
            self.watched_again.clear();
        }
    }

    /// Learns what perf would have told of a process that was running already.
    pub(super) fn take_in(&mut self, pid: u32) {
        self.tasks.look_for_threads(pid, &mut self.records);
        self.read_mappings(pid);
    }
}
