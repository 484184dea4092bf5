//! A trace again, of what the filters leave.

use crate::Export;
use omnitrace_events::{Event, Nanos, Origin, Sink};
use omnitrace_perfetto::TraceWriter;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;

pub struct Perfetto {
    writer: TraceWriter,
    window: RangeInclusive<Nanos>,
    has_ranks: bool,
}

impl Perfetto {
    /// Notes from outside `window` move to its edges, as the UI would otherwise open on the whole run.
    pub fn new(file: File, window: RangeInclusive<Nanos>) -> io::Result<Self> {
        Ok(Self { writer: TraceWriter::new(file)?, window, has_ranks: false })
    }
}

impl Sink for Perfetto {
    fn accept(&mut self, event: Event<'_>) {
        if let Event::Origin(origin @ Origin { rank: Some(_), .. }) = event
            && !std::mem::replace(&mut self.has_ranks, true)
        {
            // A file that starts with a rank's origin would be taken for that rank's own, if it lay in the job's folder.
            self.writer.accept(Event::Origin(Origin { rank: None, ..origin }));
            self.writer.order_processes();
        }
        let within = |time: Nanos| time.max(*self.window.start()).min(*self.window.end());
        self.writer.accept(match event {
            Event::Note { time, note } => Event::Note { time: within(time), note },
            Event::Throttled { time, name } => Event::Throttled { time: within(time), name },
            _ => event,
        });
        self.writer.wait_for_room();
    }
}

impl Export for Perfetto {
    fn finish(self: Box<Self>) -> io::Result<Vec<String>> {
        self.writer.finish().map(|_| Vec::new())
    }
}
