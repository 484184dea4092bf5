//! The ends of threads, and of the whole recording.

use super::Rounds;
use crate::probes::FunctionCount;
use crate::process::is_running;
use omnitrace_analysis::count;
use omnitrace_events::{Nanos, Note, NoteKind, Task};
use omnitrace_log::Record;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

/// Perf's clock and the probes' agree to within this.
const CLOCK_ERROR_NS: u64 = 100_000;
/// A program that runs for less may well have no samples.
const SHORTEST_SAMPLED_NS: u64 = 50_000_000;

/// What is known of a recording besides its log.
pub struct Captured {
    pub processes: u64,
    pub threads: u64,
    /// By id, as far as any has fired.
    pub counts: Vec<FunctionCount>,
    /// Whether any process has outlived the program.
    pub has_survivors: bool,
}

impl Rounds {
    /// Adds the round's blocks, and then the ends of these threads, which were gone before it was packed.
    pub(super) fn end_threads(&mut self, mut ended: Vec<(Task, Nanos)>, time: Nanos) {
        // A stream with later records is some other thread's, or another program's after `exec`.
        ended.retain(|&(task, end)| self.streams.latest(task).since(end) <= CLOCK_ERROR_NS);
        self.finish_threads(&ended, time);
    }

    fn finish_threads(&mut self, ended: &[(Task, Nanos)], time: Nanos) {
        ended.iter().for_each(|&(task, _)| self.streams.finish(task));
        self.add_blocks(time);
        for &(task, end) in ended {
            self.samples.end_thread(task);
            if self.tasks.end(task, end, &mut self.records) {
                self.streams.end_process(task.pid);
                self.samples.with_python(|python| python.forget_process(task.pid));
            }
        }
    }

    pub(super) fn finish(mut self, end: Nanos, has_program_ended: bool) -> Captured {
        self.arena.0.close();
        // The second round has the last chunks of the threads whose ends the first has heard of.
        let time = self.gather(false);
        self.send(time);
        let time = self.gather(true);
        let left = self.tasks.all();
        let survivors = left.iter().filter(|&&task| has_program_ended && is_running(task));
        let survivors: BTreeSet<_> = survivors.map(|task| task.pid).collect();
        self.finish_threads(&Vec::from_iter(left.into_iter().map(|task| (task, end))), time);
        self.records.extend(self.samples.period_ns().map(|_| Record::CpuTime { total_ns: self.samples.cpu_time_ns() }));
        self.note_losses(survivors.len() as u64);
        self.send(time);
        let Self { tasks, probes, .. } = self;
        let (processes, threads, has_survivors) = (tasks.process_count, tasks.thread_count, !survivors.is_empty());
        Captured { processes, threads, counts: probes.into_counts(), has_survivors }
    }

    fn note_losses(&mut self, survivors: u64) {
        if self.has_timers && !self.has_any_joined && self.samples.cpu_time_ns() > SHORTEST_SAMPLED_NS {
            self.note(Note::remark(
                "There are no stack samples: neither timers nor ptrace could reach the program. Allow perf_event_open.",
            ));
        }
        for (reason, programs) in std::mem::take(&mut self.tasks.unjoined) {
            let names = Vec::from_iter(programs.keys().take(5).map(String::as_str)).join(", ");
            let amount = count(programs.values().sum());
            let text = format!("{amount} processes could not be given probes, only samples ({names}): {reason}.");
            self.note(Note::new(NoteKind::Skipped, text));
        }
        let header = self.arena.0.arena.header;
        for (kind, amount, what) in [
            (
                NoteKind::Lost,
                header.lost_records.load(Relaxed),
                "probe records found no buffer: there were more live threads than buffers, `ulimit -v` left no room for \
                 one, or a vfork child made them",
            ),
            (
                NoteKind::Lost,
                self.probes.damaged_records,
                "probe records were damaged: the program wrote over the shared buffers",
            ),
            (
                NoteKind::Lost,
                self.lost_samples.saturating_add(header.lost_samples.load(Relaxed)),
                "samples or thread events found their buffer full; a lower frequency helps",
            ),
            (
                NoteKind::Skipped,
                header.lost_processes.load(Relaxed).into(),
                "processes were forked into another pid namespace, where probes are off",
            ),
            (NoteKind::CutShort, survivors, "processes outlived the program, and were recorded only until it ended"),
        ] {
            if amount > 0 {
                self.note(Note::new(kind, format!("{} {what}.", count(amount))));
            }
        }
    }
}
