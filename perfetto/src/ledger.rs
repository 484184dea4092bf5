//! The profile and the notes, which travel in the trace so that a report needs nothing else.

use crate::messages::{Ledger, LedgerName, LedgerNote, LedgerThrottle, LedgerTotal};
use omnitrace_events::{Event, Name, NameTable, Nanos, Sink, Sums, Task, Total};

#[derive(Default)]
pub struct LedgerEncoder {
    numbers: NameTable<Option<u32>>,
    name_count: u32,
    pub pending: Ledger,
}

impl LedgerEncoder {
    fn number(&mut self, name: Name) -> u32 {
        *self.numbers.entry(name).get_or_insert_with(|| {
            self.pending.names.push(LedgerName { category: name.category().to_owned(), text: name.text().to_owned() });
            self.name_count += 1;
            self.name_count - 1
        })
    }

    pub fn add_totals(&mut self, totals: &[Total]) {
        for &Total { task: Task { pid, tid }, name, metric, sums: Sums { calls, total_ns, self_ns } } in totals {
            let (name, metric) = (self.number(name), metric.map(|metric| self.number(metric)));
            self.pending.totals.push(LedgerTotal { metric, pid, tid, name, calls, total_ns, self_ns });
        }
    }

    pub fn add_throttled(&mut self, name: Name, time: Nanos) {
        let name = self.number(name);
        self.pending.throttled.push(LedgerThrottle { name, time: time.0 });
    }

    pub fn add_note(&mut self, text: &str, time: Nanos) {
        self.pending.notes.push(LedgerNote { text: text.to_owned(), time: time.0 });
    }
}

#[derive(Default)]
pub struct LedgerDecoder {
    names: Vec<Name>,
}

impl LedgerDecoder {
    /// `None` if the ledger refers to a name that was never defined.
    pub fn replay(&mut self, ledger: &Ledger, sink: &mut dyn Sink) -> Option<()> {
        self.names.extend(ledger.names.iter().map(|name| Name::new(&name.category, &name.text)));
        let name = |number: u32| self.names.get(number as usize).copied();
        let totals =
            ledger.totals.iter().map(|&LedgerTotal { pid, tid, name: number, calls, total_ns, self_ns, metric }| {
                let metric = metric.map_or(Some(None), |metric| name(metric).map(Some))?;
                Some(Total {
                    task: Task { pid, tid },
                    name: name(number)?,
                    metric,
                    sums: Sums { calls, total_ns, self_ns },
                })
            });
        sink.accept(Event::Totals(&totals.collect::<Option<Vec<_>>>()?));
        for throttle in &ledger.throttled {
            sink.accept(Event::Throttled { name: name(throttle.name)?, time: Nanos(throttle.time) });
        }
        for note in &ledger.notes {
            sink.accept(Event::Note { time: Nanos(note.time), text: &note.text });
        }
        Some(())
    }
}
