//! The path as tables.

use crate::walk::STEP;
use crate::{Clipped, Step};
use omnitrace_analysis::{Layout, Table, count, duration, percent, shortened};
use omnitrace_events::{Name, category};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::io::{self, Write};

/// The time in a step that no slice covers: code without probes, or the wait for a thread or a kernel to start.
const ELSEWHERE: &str = "[outside any slice]";

/// A name's time on the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub name: &'static str,
    pub category: &'static str,
    pub self_ns: u64,
    pub total_ns: u64,
}

impl Clipped {
    pub fn length_ns(&self) -> u64 {
        self.path.steps.iter().map(Step::length_ns).sum()
    }

    /// Most self time first. Those of slices add up to the path's length; those of samples cover the same time again.
    pub fn shares(&self) -> Vec<Share> {
        let (mut sums, elsewhere) = (FxHashMap::<_, (u64, u64)>::default(), Name::new(STEP, ELSEWHERE));
        for total in self.totals.iter().filter(|total| total.metric.is_none()) {
            let (is_step, own) = (total.name.category() == STEP, total.sums);
            let (self_ns, total_ns) = sums.entry(if is_step { elsewhere } else { total.name }).or_default();
            *self_ns += own.self_ns;
            *total_ns += if is_step { own.self_ns } else { own.total_ns };
        }
        let share = |(name, (self_ns, total_ns)): (Name, _)| Share {
            name: name.text(),
            category: name.category(),
            self_ns,
            total_ns,
        };
        let mut shares: Vec<_> = sums.into_iter().map(share).filter(|share| share.total_ns > 0).collect();
        shares.sort_unstable_by_key(|share| (Reverse(share.self_ns), Reverse(share.total_ns), share.name));
        shares
    }

    fn step_table(&self, layout: Layout) -> Table {
        let (steps, shown) = (&self.path.steps, self.longest.len());
        let which = if shown < steps.len() { format!(" (the {shown} longest)") } else { String::new() };
        let mut table = Table::new(["from", "for"], &format!("step: mostly in{which}"));
        for &(step, busiest) in &self.longest {
            let place = shortened(
                step.label.text(),
                if layout.has_full_names { usize::MAX } else { layout.width.max(40) * 2 / 5 },
            );
            let busiest = busiest.map_or(ELSEWHERE, Name::text);
            let times = [step.begin.since(steps[0].begin), step.length_ns()].map(duration);
            table.add(times, 0, &format!("{place}: {busiest}"));
        }
        table
    }

    /// `is_wanted` chooses among the names.
    pub fn write_text(
        &self,
        output: &mut dyn Write,
        layout: Layout,
        mut is_wanted: impl FnMut(Name) -> bool,
    ) -> io::Result<()> {
        let length_ns = self.length_ns();
        writeln!(output, "Critical path: {} in {} steps", duration(length_ns), count(self.path.steps.len() as u64))?;
        self.step_table(layout).write(output, layout)?;
        let mut tables = ["function, call or kernel on the path", "sampled function on the path"]
            .map(|title| Table::new(["self %", "self", "total"], title));
        for Share { name, category, self_ns, total_ns } in self.shares() {
            let is_sampled = category::is_sampled(category);
            if is_wanted(Name::new(category, name)) && (self_ns > 0 || !is_sampled) {
                tables[usize::from(is_sampled)].add(
                    [percent(self_ns, length_ns), duration(self_ns), duration(total_ns)],
                    0,
                    name,
                );
            }
        }
        tables.into_iter().try_for_each(|table| table.write(output, layout))?;
        if self.path.lacks_locks {
            writeln!(output, "\nWaits for mutexes count as work here; --trace-thread-locks records them.")?;
        }
        Ok(())
    }
}
