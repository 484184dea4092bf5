//! Turns what perf and the service have to say into records.

use super::{Report, Rounds};
use crate::polling::GeneratedSymbols;
use crate::python::define_frames;
use crate::samples::News;
use omnitrace_analysis::count;
use omnitrace_events::{Nanos, Note, Task};
use omnitrace_log::{CodeMapping, CodeSource, Record};
use omnitrace_sampling::{Mapping, memory_maps, now};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;

/// Without perf, the mappings of a process that is being sampled are read for at most one part in so many of a core.
const MAPPING_PARTS: u64 = 200;
/// A program moves its own code soon after its start, whereas a compiler at run time maps code without end.
const MOST_SEARCHES_FOR_COPIES: u32 = 16;

impl Rounds {
    pub(super) fn take_news(&mut self) {
        let (timer_samples, ends_segment) = (std::mem::take(&mut self.streams.timer_samples), self.ends_segment());
        let parents: Vec<_> = timer_samples.iter().map(|(task, sample, _)| (task.pid, sample.parent)).collect();
        let news = self.samples.take_news(timer_samples, ends_segment);
        while let Ok(report) = self.reports.try_recv() {
            self.take_report(report);
        }
        if !self.has_perf {
            parents.into_iter().for_each(|(pid, parent)| self.follow_sampled_process(pid, parent));
        }

        // By thread, the lowest stack pointer of its samples whose stacks go on beyond their copies.
        let mut deep = FxHashMap::<Task, u64>::default();
        for (_, news) in &news {
            if let News::Sample { sample, is_deep: true } = news {
                deep.entry(sample.task)
                    .and_modify(|sp| *sp = sample.registers.sp.min(*sp))
                    .or_insert(sample.registers.sp);
            }
        }
        let (mut sampled_pids, lost_before) = (Vec::new(), self.lost_samples);
        for (time, news) in news {
            if let News::Sample { sample, .. } = &news {
                let task = sample.task;
                self.tasks.introduce(task, &mut self.records);
                define_frames(task.pid, &sample.python, &mut self.tasks, &mut self.records);
                if let Some(process) = self.tasks.process(task.pid).filter(|_| !sampled_pids.contains(&task.pid))
                    && let Some(symbols) = &mut process.generated_symbols
                {
                    sampled_pids.push(task.pid);
                    self.records.extend(symbols.read_on(task.pid));
                }
                if let Some(thread) = self.tasks.thread(task) {
                    self.samples.count(sample, thread.start);
                    let address = deep.remove(&task);
                    self.records
                        .extend(address.and_then(|address| self.deep_stacks.read(task, address, &mut thread.stack)));
                }
            }
            self.take_one(time, news);
        }
        self.samples.with_python(|python| std::mem::take(&mut python.notes)).into_iter().for_each(|it| self.note(it));
        // The records that were lost may have told of mappings.
        if self.lost_samples > lost_before {
            Vec::from_iter(self.tasks.pids()).into_iter().for_each(|pid| self.read_mappings(pid));
        }
        if let Some(period_ns) = self.samples.adjust_rate(now(), self.polling.is_full) {
            self.note(Note::remark(format!(
                "To keep the cost of samples low, for some of the run each thread was sampled only {} times a second. \
                 -f keeps one rate.",
                count(1_000_000_000 / period_ns)
            )));
        }
        self.arena.0.arena.header.timer_period_ns.store(self.samples.period_ns().unwrap_or(0), Relaxed);
    }

    pub(super) fn note(&mut self, note: Note) {
        self.records.push(Record::Note { time: now(), note });
    }

    fn take_one(&mut self, time: Nanos, news: News) {
        let (tasks, records) = (&mut self.tasks, &mut self.records);
        match news {
            News::Sample { sample, .. } => records.push(Record::Sample(sample)),
            News::Mapped { pid, mapping } => {
                tasks.note_mapped_file(pid, &mapping, records);
                let mapping = self.describe(pid, &mapping, None);
                self.records.push(Record::Mapped { pid, mapping });
            }
            News::Named { task, name, by_exec: true } => {
                tasks.executed(task.pid, name, records);
                tasks.count_join(task.pid, self.expects_joins.into(), records);
                self.executed(task.pid, time);
            }
            News::Named { task, name, .. } => tasks.rename(task, name, records),
            News::Started { task, parent } => {
                // Its id was another thread's a moment ago.
                self.unwatched.remove(&task.tid);
                self.ended.retain(|&(ended, _)| ended != task);
                tasks.started(task, parent, time, records);
            }
            News::Ended(task) => {
                self.check_end(task);
                self.ended.push((task, time));
            }
            News::Lost(records) => self.lost_samples += records,
        }
    }

    pub(super) fn executed(&mut self, pid: u32, time: Nanos) {
        // If another thread made the call, the main one ended and that has its id now.
        self.ended.retain(|&(ended, _)| ended != Task::main_thread(pid));
        self.unwatched.remove(&pid);
        self.samples.with_python(|python| python.forget_process(pid));
        self.streams.pool().forget_taker(Task::main_thread(pid));
        self.records.push(Record::Executed { pid, time });
    }

    fn take_report(&mut self, report: Report) {
        match report {
            Report::Joined { pid, .. } if self.has_perf => self.tasks.count_join(pid, -1, &mut self.records),
            Report::Joined { pid, time } => {
                self.has_any_joined = true;
                self.tasks.look_at_new_program(pid, &mut self.records);
                self.executed(pid, time);
            }
            Report::Mappings(pid, mappings) => self.remap(pid, &mappings),
            Report::File(file) => self.files.add_file(*file),
            Report::Trampolines(trampolines) => self.files.add_trampolines(*trampolines),
            Report::Note(note) => self.note(note),
            Report::Sample(task, sample, stack) => {
                self.has_any_joined = true;
                self.streams.timer_samples.push((task, sample, stack));
            }
        }
    }

    /// `maps` has all of the process's mappings, if they have been read.
    fn describe(&mut self, pid: u32, mapping: &Mapping, maps: Option<&[Mapping]>) -> CodeMapping {
        let pids = &self.tasks.lineage(pid);
        let described = self.files.describe(mapping, pids);
        let Some(process) = self.tasks.process(pid) else { return described };
        if GeneratedSymbols::is_jitdump(mapping) {
            process.generated_symbols.get_or_insert_default().follow_jitdump(mapping, pids);
        }
        if !matches!(described.source, CodeSource::Generated) {
            return described;
        }
        process.generated_symbols.get_or_insert_default();
        process.searches_for_copies = process.searches_for_copies.saturating_add(1);
        let read =
            (maps.is_none() && process.searches_for_copies <= MOST_SEARCHES_FOR_COPIES).then(|| memory_maps(pid).ok());
        let maps = maps.or(read.as_ref().and_then(Option::as_deref));
        maps.and_then(|maps| self.files.describe_copy(mapping, maps, pids)).unwrap_or(described)
    }

    fn remap(&mut self, pid: u32, mappings: &[Mapping]) {
        let code: Vec<_> = mappings.iter().filter(|mapping| mapping.is_code).cloned().collect();
        self.tasks.introduce_process(pid, &mut self.records);
        if let Some(process) = self.tasks.process(pid).filter(|process| !code.is_empty() && process.listed_code != code)
        {
            process.listed_code.clone_from(&code);
            let mappings = code.iter().map(|mapping| self.describe(pid, mapping, Some(mappings))).collect();
            self.records.push(Record::Remapped { pid, mappings });
        }
    }

    /// Learns what perf would have told of a process's code.
    pub(super) fn read_mappings(&mut self, pid: u32) {
        self.remap(pid, &memory_maps(pid).unwrap_or_default());
    }

    /// For a process that has sampled itself. Nobody tells us of its forks, or of the code that it generates.
    fn follow_sampled_process(&mut self, pid: u32, parent: u32) {
        self.tasks.introduce_process(pid, &mut self.records);
        let Some(process) = self.tasks.process(pid).filter(|process| now() >= process.mappings_due) else { return };
        if process.listed_code.is_empty() {
            // A forked child may be gone already, but it had what its parent has.
            self.records.push(Record::Forked { parent, child: pid });
        }
        let start = now();
        self.read_mappings(pid);
        let due = Nanos(start.0 + MAPPING_PARTS * now().since(start));
        self.tasks.process(pid).into_iter().for_each(|process| process.mappings_due = due);
    }

    /// Without perf, nobody tells us of threads or of their names.
    pub(super) fn look_around(&mut self, reads_names: bool) {
        if now() >= self.polling.due() {
            Vec::from_iter(self.tasks.pids())
                .into_iter()
                .for_each(|pid| self.tasks.look_for_threads(pid, &mut self.records));
        }
        if reads_names {
            self.tasks.refresh_names(&mut self.records);
        }
    }
}
