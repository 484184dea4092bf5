//! Events that are kept for later: those that wait for their rank's turn, and the instalments of its profile.

use omnitrace_events::{Event, Name, Nanos, Note, Reading, RunningTotals, RunningTraffic, Sink, Task};

pub enum HeldEvent {
    Process { pid: u32, parent: u32, name: String },
    Thread { task: Task, number: u32, name: String },
    Reading(Reading),
    Throttled(Name, Nanos),
    Note(Note, Nanos),
}

impl HeldEvent {
    /// `None` for the kinds that are never held.
    pub fn of(event: Event<'_>) -> Option<Self> {
        match event {
            Event::Process { pid, parent, name } => Some(Self::Process { pid, parent, name: name.to_owned() }),
            Event::Thread { task, number, name } => Some(Self::Thread { task, number, name: name.to_owned() }),
            Event::Reading(reading) => Some(Self::Reading(reading)),
            Event::Throttled { name, time } => Some(Self::Throttled(name, time)),
            Event::Note { time, note } => Some(Self::Note(note.clone(), time)),
            _ => None,
        }
    }

    pub fn as_event(&self) -> Event<'_> {
        match *self {
            Self::Process { pid, parent, ref name } => Event::Process { pid, parent, name },
            Self::Thread { task, number, ref name } => Event::Thread { task, number, name },
            Self::Reading(reading) => Event::Reading(reading),
            Self::Throttled(name, time) => Event::Throttled { name, time },
            Self::Note(ref note, time) => Event::Note { time, note },
        }
    }
}

/// A profile's instalments, added up. Those of a long run would make up most of a merged file.
#[derive(Default)]
pub struct ProfileSums {
    pub totals: RunningTotals,
    pub traffic: RunningTraffic,
}

impl ProfileSums {
    /// Says whether the event was an instalment.
    pub fn take(&mut self, event: Event<'_>) -> bool {
        match event {
            Event::Totals(totals) => totals.iter().for_each(|total| self.totals.add(total.task, total)),
            Event::Traffic(traffic) => traffic.iter().for_each(|&peer| self.traffic.add(peer)),
            _ => return false,
        }
        true
    }

    pub fn send(&self, sink: &mut dyn Sink) {
        sink.accept(Event::Totals(self.totals.as_slice()));
        sink.accept(Event::Traffic(&self.traffic.to_vec()));
    }
}
