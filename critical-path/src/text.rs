//! The path as tables.

use crate::Clipped;
use crate::clipping::STEP;
use omnitrace_analysis::{count, duration, printable};
use omnitrace_events::{Name, Turn, category};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::io::{self, Write};

const MOST_STEPS: usize = 20;
const MOST_NAMES: usize = 20;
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

impl Share {
    pub fn is_sampled(&self) -> bool {
        [category::SAMPLED, category::OVERFLOW].contains(&self.category)
    }
}

impl Clipped {
    pub fn length_ns(&self) -> u64 {
        self.path.steps.iter().map(|step| step.end.since(step.begin)).sum()
    }

    /// Most self time first. Those of slices add up to the path's length; those of samples cover the same time again.
    pub fn shares(&self) -> Vec<Share> {
        let mut sums = FxHashMap::<_, (u64, u64)>::default();
        for total in self.totals.iter().filter(|total| total.metric.is_none()) {
            let (is_step, own) = (total.name.category() == STEP, total.sums);
            let (self_ns, total_ns) =
                sums.entry(if is_step { Name::new(STEP, ELSEWHERE) } else { total.name }).or_default();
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

    /// For each step, the slice with the most self time in it.
    pub fn busiest(&self) -> Vec<&'static str> {
        let (mut busiest, mut open, mut times) = (Vec::new(), Vec::new(), FxHashMap::<Name, u64>::default());
        for (at, edge) in self.edges.iter().enumerate() {
            open.last()
                .into_iter()
                .for_each(|&name| *times.entry(name).or_default() += edge.time.since(self.edges[at - 1].time));
            if edge.turn == Turn::Begin {
                open.push(edge.name);
            } else if open.pop().is_some() && open.is_empty() {
                let most = times.drain().max_by_key(|&(name, time)| (time, name)).map(|(name, _)| name);
                busiest.push(most.filter(|name| name.category() != STEP).map_or(ELSEWHERE, Name::text));
            }
        }
        busiest
    }

    fn write_steps(&self, output: &mut impl Write, width: usize) -> io::Result<()> {
        let (steps, busiest) = (&self.path.steps, self.busiest());
        let mut shown: Vec<_> = (0..steps.len()).collect();
        shown.sort_by_key(|&index| Reverse(steps[index].end.since(steps[index].begin)));
        shown.truncate(MOST_STEPS);
        shown.sort_unstable();
        let which = if shown.len() < steps.len() { format!(" (the {MOST_STEPS} longest)") } else { String::new() };
        writeln!(output, "\n{:>10}{:>10}  step: mostly in{which}", "from", "for")?;
        for index in shown {
            let step = &steps[index];
            let (from, length) = (duration(step.begin.since(steps[0].begin)), duration(step.end.since(step.begin)));
            let room = width.saturating_sub(24);
            let place = printable(&step.label, room / 2);
            writeln!(
                output,
                "{from:>10}{length:>10}  {place}: {}",
                printable(busiest[index], room - place.chars().count())
            )?;
        }
        Ok(())
    }

    /// `is_wanted` chooses among the names. None takes more than `width` columns with its figures.
    pub fn write_text(
        &self,
        output: &mut impl Write,
        width: usize,
        is_wanted: impl Fn(&Share) -> bool,
    ) -> io::Result<()> {
        let length_ns = self.length_ns();
        writeln!(output, "Critical path: {} in {} steps", duration(length_ns), count(self.path.steps.len() as u64))?;
        self.write_steps(output, width)?;
        let (sampled, timed): (Vec<_>, _) = self
            .shares()
            .into_iter()
            .filter(|share| is_wanted(share) && (share.self_ns > 0 || !share.is_sampled()))
            .partition(Share::is_sampled);
        for (title, shares) in [("function, call or kernel", timed), ("sampled function", sampled)] {
            if !shares.is_empty() {
                writeln!(output, "\n{:>7}{:>10}{:>10}  {title} on the path", "self %", "self", "total")?;
            }
            for Share { name, self_ns, total_ns, .. } in shares.into_iter().take(MOST_NAMES) {
                let (percent, name) =
                    (100.0 * self_ns as f64 / length_ns as f64, printable(name, width.saturating_sub(29)));
                writeln!(output, "{percent:>7.1}{:>10}{:>10}  {name}", duration(self_ns), duration(total_ns))?;
            }
        }
        if self.path.lacks_locks {
            writeln!(output, "\nWaits for mutexes count as work here; --trace-thread-locks records them.")?;
        }
        Ok(())
    }
}
