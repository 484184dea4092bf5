//! The rank files' events as one stream: one rank after the other, named, on one clock, and with ids of their own.

use crate::held_events::{HeldEvent, ProfileSums};
use crate::ids::Ids;
use crate::notes::{Notes, describe_ranges};
use crate::rank_filter::{RankEnding, RankFilter};
use crate::run::{Job, RankFile};
use crate::survey::Timing;
use crate::turns;
use omnitrace_events::{Event, Name, Nanos, Note, NoteKind, Origin, Owner, Reading, Sink};
use omnitrace_perfetto::{Ending, Scope, read, read_on_one_thread};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::RangeInclusive;
use std::path::Path;

/// This many ranks have their profiles read side by side, and are in memory at once.
const PROFILES_AT_ONCE: usize = 32;

/// One of a host's machine-wide counters, which each of its ranks has recorded.
struct HostCounter {
    name: Name,
    /// The time for which earlier ranks have given its values.
    covered: RangeInclusive<Nanos>,
    /// The same with the present rank.
    covering: RangeInclusive<Nanos>,
}

/// How a rank appears in the job's stream.
pub struct RankTitle {
    pub origin: Origin,
    /// What goes before its processes' names.
    pub label: String,
    number: u32,
    host: Name,
}

/// What lasts from one rank to the next: the notes and the hosts' counters, which several ranks may have.
#[derive(Default)]
pub struct Joint {
    notes: Notes,
    host_counters: FxHashMap<Name, FxHashMap<Name, HostCounter>>,
    latest: Nanos,
    has_faults: bool,
}

impl Joint {
    /// Passes an event from the rank's [`RankFilter`] on, unless an earlier rank had it or it has to wait for the end.
    pub fn join(&mut self, rank: &RankTitle, event: Event<'_>, sink: &mut dyn Sink) {
        match event {
            Event::Reading(reading) if reading.owner == Owner::Machine => {
                self.machine_reading(rank.host, reading, sink)
            }
            Event::Note { time, note } => self.notes.add(note, time, rank.number),
            _ => sink.accept(event),
        }
    }

    fn machine_reading(&mut self, host: Name, reading: Reading, sink: &mut dyn Sink) {
        let Reading { name, time, .. } = reading;
        let counter = self.host_counters.entry(host).or_default().entry(name).or_insert_with(|| {
            let name = Name::with_role(name.category(), &format!("{} on {}", name.text(), host.text()), name.role());
            HostCounter { name, covered: Nanos(u64::MAX)..=Nanos(0), covering: time..=time }
        });
        if !counter.covered.contains(&time) {
            counter.covering = time.min(*counter.covering.start())..=time.max(*counter.covering.end());
            sink.accept(Event::Reading(Reading { name: counter.name, ..reading }));
        }
    }

    pub fn end_rank(&mut self, rank: &RankTitle, RankEnding { latest, fault }: RankEnding) {
        for counter in self.host_counters.entry(rank.host).or_default().values_mut() {
            counter.covered = counter.covering.clone();
        }
        self.latest = self.latest.max(latest);
        if let Some(fault) = fault {
            self.notes.add(&fault, self.latest, rank.number);
            self.has_faults = true;
        }
    }

    /// Ends the stream with all of the job's notes, the last of which are `more`.
    pub fn finish(self, job: &Job, more: &[Note], sink: &mut dyn Sink) -> Ending {
        sink.accept(Event::Origin(job.origin()));
        self.notes.send(job.files.len(), sink);
        let missing = Some(job.missing_ranks()).filter(|missing| !missing.is_empty()).map(|missing| {
            let text = format!("{} of {} left no trace in this folder.", describe_ranges(missing), job.rank_count());
            Note::new(NoteKind::Missing, text)
        });
        missing.iter().chain(more).for_each(|note| sink.accept(Event::Note { time: self.latest, note }));
        sink.accept(Event::End);
        if self.has_faults { Ending::CutOff } else { Ending::Whole }
    }
}

fn read_profile(path: &Path) -> (Vec<HeldEvent>, ProfileSums, anyhow::Result<Ending>) {
    let (mut events, mut sums) = (Vec::new(), ProfileSums::default());
    let mut hold = |event: Event<'_>| {
        if !sums.take(event) {
            events.extend(HeldEvent::of(event));
        }
    };
    let outcome =
        File::open(path).map_err(Into::into).and_then(|file| read_on_one_thread(file, Scope::Profile, &mut hold));
    (events, sums, outcome)
}

impl Job {
    /// That of the whole job.
    pub(crate) fn origin(&self) -> Origin {
        Origin { rank: None, ..self.files[0].origin }
    }

    /// One for each file.
    pub(crate) fn titles(&self) -> Vec<RankTitle> {
        let has_several_hosts = self.host_count() > 1;
        let title = |(&RankFile { rank, .. }, host): (&RankFile, Name)| {
            let place = if has_several_hosts { format!(" on {}", host.text()) } else { String::new() };
            let origin = Origin { host: host.text(), rank: Some(rank), ..self.origin() };
            RankTitle { origin, label: format!("rank {}{place}", rank.number), number: rank.number, host }
        };
        self.files.iter().zip(self.hosts()).map(title).collect()
    }

    /// Each file's host. Of two that have one name but not one clock, the second is `NAME#2`.
    fn hosts(&self) -> Vec<Name> {
        let mut clocks_by_name = BTreeMap::<_, Vec<_>>::new();
        let host = |&RankFile { origin: Origin { host, clock, .. }, .. }: &RankFile| {
            let clocks = clocks_by_name.entry(host).or_default();
            let index = clocks.iter().position(|&known| known == clock).unwrap_or_else(|| {
                clocks.push(clock);
                clocks.len() - 1
            });
            let text = if index == 0 { host.to_owned() } else { format!("{host}#{}", index + 1) };
            Name::new(omnitrace_events::category::TEXT, &text)
        };
        self.files.iter().map(host).collect()
    }

    pub fn host_count(&self) -> usize {
        self.hosts().into_iter().collect::<FxHashSet<_>>().len()
    }

    fn missing_ranks(&self) -> Vec<RangeInclusive<u32>> {
        let numbers = || self.files.iter().map(|file| file.rank.number);
        let starts = [0].into_iter().chain(numbers().map(|number| number.saturating_add(1)));
        let gaps = starts.zip(numbers().chain([self.rank_count()])).filter(|(start, end)| start < end);
        gaps.map(|(start, end)| start..=end - 1).collect()
    }

    /// Whatever is missing from the files, or wrong with them, becomes a note. Only then is the ending not whole.
    pub fn read(&self, scope: Scope, sink: &mut dyn Sink) -> Ending {
        if scope != Scope::Profile {
            return self.join(self.timing(), sink, |path, sink| read(File::open(path)?, scope, sink));
        }
        let chunks = self.files.chunks(PROFILES_AT_ONCE);
        let mut profiles = chunks.flat_map(|files| turns::map(files.len(), |index| read_profile(&files[index].path)));
        self.join(&self.timing_by_wall_clocks(), sink, |_, sink| {
            let (events, sums, outcome) = profiles.next().expect("each file has one");
            events.iter().for_each(|event| sink.accept(event.as_event()));
            sums.send(sink);
            outcome
        })
    }

    /// `send` gives the events of each file in turn.
    fn join(
        &self,
        timing: &Timing,
        sink: &mut dyn Sink,
        mut send: impl FnMut(&Path, &mut dyn Sink) -> anyhow::Result<Ending>,
    ) -> Ending {
        let (mut joint, ids) = (Joint::default(), Ids::default());
        sink.accept(Event::Origin(self.origin()));
        for (index, (RankFile { path, .. }, title)) in self.files.iter().zip(self.titles()).enumerate() {
            sink.accept(Event::Origin(title.origin));
            let mut join = |event: Event<'_>| joint.join(&title, event, sink);
            let mut filter =
                RankFilter::new(title.label.clone(), ids.for_rank(&[]), timing.correction(index), &mut join);
            let outcome = send(path, &mut filter);
            let ending = filter.finish(path, outcome);
            joint.end_rank(&title, ending);
        }
        joint.finish(self, &timing.notes, sink)
    }
}
