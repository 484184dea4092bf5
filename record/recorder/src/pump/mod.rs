//! The loop that turns everything that is reported or drained into one stream of events.

mod sample_filter;
mod tasks;

pub use sample_filter::{SampleFilter, Wish};
pub use tasks::Tasks;

use crate::drain::{Doorbell, Drain};
use crate::output::coverage::Block;
use crate::plans::Report;
use crate::process::is_running;
use crate::sinks::Sinks;
use omnitrace_analysis::{count, thread_counter};
use omnitrace_events::{Event, Nanos, Note, NoteKind, Owner, Reading, Sample, Sink, Task};
use omnitrace_sampling::{Observation, now, until_shared_tick};
use std::collections::BTreeSet;
use std::sync::mpsc;

/// While perf keeps the news. Each waking costs the program its caches, and threads that fill chunks quickly wake us.
const LONGEST_SLEEP_NS: u64 = 250_000_000;
const LONGEST_SLEEP_WITHOUT_PERF_NS: u64 = 20_000_000;
/// Looking for dead threads takes a system call for each, so with many it is done less often.
const ROLL_CALL_NS_PER_THREAD: u64 = 50_000;

pub enum Message {
    Observed(Vec<Observation>),
    Reported(Report),
    /// Hand the timers' samples to the observer, and answer.
    Collect(mpsc::Sender<()>),
    /// Record or pause from now on, and answer.
    Switch {
        is_recording: bool,
        done: mpsc::Sender<()>,
    },
    /// The recording ended at this time, and everything about it has been sent.
    Finish {
        time: Nanos,
        has_program_ended: bool,
    },
}

pub struct Pump {
    pub drain: Drain,
    pub doorbell: Doorbell,
    pub sinks: Sinks,
    pub tasks: Tasks,
    /// Whether perf tells us of threads and programs. If not, we have to look.
    pub has_perf: bool,
    /// Whether threads sample themselves, so that their last samples come by way of the observer.
    pub has_timers: bool,
    pub expects_joins: bool,
    pub has_any_joined: bool,
    pub is_recording: bool,
    pub flush_interval_ns: u64,
    pub sample_filter: SampleFilter,
    pub lost_samples: u64,
}

/// What is left when the pump has stopped.
pub struct Pumped {
    pub sinks: Sinks,
    pub processes: u64,
    pub threads: u64,
    pub blocks: Vec<Block>,
    /// Whether any process has outlived the program.
    pub has_survivors: bool,
}

impl Pump {
    /// For a run that is recorded in windows.
    pub fn start_switching(&mut self, is_recording: bool, start: Nanos) {
        let windows = self.sinks.windows.get_or_insert_default();
        match is_recording {
            true => windows.open(start),
            false => self.switch(false, start),
        }
    }

    pub fn run(mut self, inbox: &mpsc::Receiver<Message>) -> Pumped {
        let next_flush = |interval_ns| Nanos(until_shared_tick(interval_ns) + now().0);
        let (mut flush_due, mut roll_call_due, mut early) = (next_flush(self.flush_interval_ns), now(), None);
        loop {
            for message in early.take().into_iter().chain(inbox.try_iter().take(64)) {
                match message {
                    Message::Observed(observations) => self.observe(observations),
                    Message::Reported(report) => self.hear(report),
                    Message::Collect(done) => {
                        self.collect();
                        let _ = done.send(());
                    }
                    Message::Switch { is_recording, done } => {
                        self.switch(is_recording, now());
                        let _ = done.send(());
                    }
                    Message::Finish { time, has_program_ended } => return self.finish(time, has_program_ended),
                }
            }
            self.collect();
            let is_busy = self.drain.read(&mut self.sinks);
            let time = now();
            if time >= roll_call_due {
                roll_call_due = Nanos(time.0 + self.call_the_roll());
            }
            if time >= flush_due {
                if !self.has_perf {
                    self.tasks.refresh_names(&mut self.sinks);
                }
                self.sinks.flush(time);
                flush_due = next_flush(self.flush_interval_ns);
            }
            if !is_busy {
                let longest_ns = if self.has_perf { LONGEST_SLEEP_NS } else { LONGEST_SLEEP_WITHOUT_PERF_NS };
                self.doorbell.sleep(until_shared_tick(longest_ns).min(flush_due.since(now())), || {
                    early = inbox.try_recv().ok();
                    early.is_some()
                });
            }
        }
    }

    /// `time` is later than every event so far.
    fn switch(&mut self, is_recording: bool, time: Nanos) {
        let windows = self.sinks.windows.get_or_insert_default();
        if std::mem::replace(&mut self.is_recording, is_recording) != is_recording {
            self.drain.pause((!is_recording).then_some(time));
            // Probes that were ignored until a moment ago belong before the window.
            if is_recording { windows.open(now()) } else { windows.close(time) }
        }
    }

    fn collect(&mut self) {
        self.drain.collect(&mut self.sinks, |task, sinks| self.tasks.introduce(task, sinks));
    }

    /// Reads most of a thread's last records in rounds of the usual size.
    fn catch_up(&mut self, task: Task) {
        for _ in 0..self.drain.rounds_behind(task) {
            self.drain.read(&mut self.sinks);
            self.collect();
        }
    }

    fn end_thread(&mut self, task: Task, time: Nanos) {
        self.catch_up(task);
        if self.drain.end_thread(task, time, &mut self.sinks) {
            self.forget(task, time);
            self.sample_filter.end_thread(task);
        }
    }

    fn forget(&mut self, task: Task, time: Nanos) {
        if self.tasks.is_last_of_its_process(task) {
            self.drain.end_process(task.pid, time, &mut self.sinks);
        }
        self.tasks.end(task, &mut self.sinks);
    }

    /// Ends the threads that perf did not tell us about, and says when to do so again.
    fn call_the_roll(&mut self) -> u64 {
        let (dead, time) = (self.tasks.find_dead(self.has_perf || self.has_timers), now());
        self.collect();
        dead.into_iter().for_each(|task| self.end_thread(task, time));
        (self.tasks.all().len() as u64 * ROLL_CALL_NS_PER_THREAD).max(if self.has_perf {
            1_000_000_000
        } else if self.has_timers {
            200_000_000
        } else {
            10_000_000
        })
    }

    fn observe(&mut self, observations: Vec<Observation>) {
        // A thread announces its chunks before it dies.
        self.collect();
        for observation in observations {
            let (tasks, sinks) = (&mut self.tasks, &mut self.sinks);
            match observation {
                Observation::Started { task, parent } => tasks.started(task, parent, sinks),
                Observation::Renamed { task, name } => tasks.rename(task, name, sinks),
                Observation::Executed { pid, name, time } => {
                    self.drain.end_frames_before(Task::main_thread(pid), time, sinks);
                    tasks.executed(pid, name, sinks);
                    tasks.count_join(pid, self.expects_joins.into(), sinks);
                }
                Observation::Loaded { pid, file_name } => tasks.complete_name(pid, file_name, sinks),
                Observation::Ended { task, time } => self.end_thread(task, time),
                Observation::Sample { task, time, weight_ns, stack, is_inferred, is_waiting } => {
                    let sample = Sample { task, time, weight_ns, stack: &stack, is_inferred };
                    if let Some(sample) = self.sample_filter.keep(sample, tasks.number(task, sinks), is_waiting) {
                        sinks.accept(Event::Sample(sample));
                    }
                }
                Observation::Counted { task, time, metric, amount, stack } => {
                    tasks.introduce(task, sinks);
                    sinks.accept(Event::Counted { task, time, metric, amount, stack: &stack });
                }
                Observation::ThreadReading { task, what, unit, time, value } if tasks.has_process(task.pid) => {
                    let name = thread_counter(what, tasks.number(task, sinks));
                    sinks.accept(Event::Reading(Reading { owner: Owner::Thread(task), name, unit, time, value }));
                }
                Observation::Note(text) => sinks.note(&Note::remark(text)),
                Observation::Reading(reading) if reading.owner.pid().is_none_or(|pid| tasks.has_process(pid)) => {
                    sinks.accept(Event::Reading(reading))
                }
                Observation::Reading(_) | Observation::ThreadReading { .. } => {}
                Observation::Lost(records) => self.lost_samples += records,
            }
        }
    }

    fn hear(&mut self, report: Report) {
        match report {
            Report::Joined { pid, .. } if self.has_perf => self.tasks.count_join(pid, -1, &mut self.sinks),
            Report::Joined { pid, time } => {
                self.has_any_joined = true;
                self.collect();
                self.drain.end_frames_before(Task::main_thread(pid), time, &mut self.sinks);
                self.tasks.look_at_new_program(pid, &mut self.sinks);
            }
            Report::Note(note) => self.sinks.note(&note),
        }
    }

    fn finish(mut self, time: Nanos, has_program_ended: bool) -> Pumped {
        self.drain.close();
        self.collect();
        let survivors: BTreeSet<_> = self
            .tasks
            .all()
            .into_iter()
            .filter(|&task| has_program_ended && is_running(task))
            .map(|task| task.pid)
            .collect();
        self.tasks.all().into_iter().for_each(|task| self.catch_up(task));
        for task in self.tasks.all() {
            self.drain.finish(task, time, &mut self.sinks);
            self.forget(task, time);
        }
        if self.has_timers && !self.has_any_joined {
            self.sinks.note(&Note::remark("There are no stack samples: timers cannot be put in a static or setuid program. Allow perf_event_open."));
        }
        let losses = self.drain.losses();
        let unjoined: Vec<_> = self.tasks.unjoined.keys().take(5).map(String::as_str).collect();
        let unjoined = format!(
            "processes could not be given probes, only samples ({}): they are static or setuid, or lost LD_PRELOAD or OMNITRACE_RECORDER",
            unjoined.join(", ")
        );
        for (kind, amount, what) in [
            (
                NoteKind::Lost,
                losses.records,
                "probe records found no buffer: there were more live threads than buffers, `ulimit -v` left no room for one, or a vfork child made them",
            ),
            (
                NoteKind::Lost,
                losses.damaged_records,
                "probe records were damaged: the program wrote over the shared buffers",
            ),
            (
                NoteKind::Lost,
                self.lost_samples + losses.samples,
                "samples or thread events found their buffer full; a lower frequency helps",
            ),
            (
                NoteKind::Skipped,
                losses.processes.into(),
                "processes were forked into another pid namespace, where probes are off",
            ),
            (NoteKind::Skipped, self.tasks.unjoined.values().sum(), &unjoined),
            (
                NoteKind::CutShort,
                survivors.len() as u64,
                "processes outlived the program, and were recorded only until it ended",
            ),
        ] {
            if amount > 0 {
                self.sinks.note(&Note::new(kind, format!("{} {what}.", count(amount))));
            }
        }
        Pumped {
            processes: self.tasks.process_count,
            threads: self.tasks.thread_count,
            blocks: self.drain.blocks(),
            has_survivors: !survivors.is_empty(),
            sinks: self.sinks,
        }
    }
}
