//! A thinned copy of a rank's trace, which a merge can read in its place.
//!
//! In a long and wide job a rank has hundreds of times its share of the slice budget. It cannot know what the merge will
//! keep, which depends on all ranks, so it keeps several times its share. The merge checks that this covers what it wants.

use crate::held_events::ProfileSums;
use crate::spool::Spool;
use omnitrace_analysis::{Census, Fit, LeftOut, Overview};
use omnitrace_events::{Event, Origin, Sink};
use omnitrace_perfetto::{Ending, Scope, TraceWriter, read_on_one_thread};
use prost::Message;
use std::fs::File;
use std::path::Path;
use tempfile::SpooledData;

/// An excerpt has this many times the rank's share of the budget,
const SHARES: u64 = 4;
/// or one in this many of its slices if that is more, so that its windows allow for wall clocks that are a little wrong.
const SMALLEST_FRACTION: u64 = 32;
/// An excerpt that has more than one in this many of the slices is not worth making.
const LARGEST_FRACTION: u64 = 16;

/// What an excerpt has. The fields are those of a [`Fit`] and a [`LeftOut`].
#[derive(Clone, PartialEq, Message)]
pub struct Excerpt {
    #[prost(uint64, tag = "1")]
    threshold_ns: u64,
    #[prost(uint64, tag = "2")]
    window_ns: u64,
    /// It also has this much time before each window.
    #[prost(uint64, tag = "3")]
    lead_ns: u64,
    #[prost(uint64, tag = "4")]
    sample_stride: u64,
    #[prost(uint64, tag = "5")]
    counter_scale: u64,
    #[prost(uint64, tag = "6")]
    slices_left_out: u64,
    #[prost(uint64, tag = "7")]
    readings_left_out: u64,
}

impl Excerpt {
    /// Also returns its trace. `None` if it is not worth making, or cannot be made. `folder` is the file's.
    pub fn make(file: &File, folder: &Path, census: &Census, share: u64) -> Option<(Self, Vec<u8>)> {
        let budget = share.saturating_mul(SHARES).max(census.slices() / SMALLEST_FRACTION);
        let fit = (budget <= census.slices() / LARGEST_FRACTION).then(|| census.plan(budget))?;
        let (lead_ns, sample_stride) = (fit.window_ns / 2, 1 << (fit.sample_stride / 2).max(1).ilog2());
        let spool = Spool::new(folder);
        let (mut writer, mut sums) = (TraceWriter::new(spool.clone()).ok()?, ProfileSums::default());
        let mut write = |event: Event<'_>| {
            writer.wait_for_room();
            writer.accept(event);
        };
        let mut overview = Overview::new(Fit { window_ns: lead_ns + fit.window_ns, sample_stride, ..fit }, &mut write);
        let ending = read_on_one_thread(file, Scope::Everything, &mut |event: Event<'_>| match event {
            // The windows start earlier by a wall clock that is ahead. No merge looks at an excerpt's origin.
            Event::Origin(origin) => {
                let wall_offset_ns = origin.wall_offset_ns.saturating_add_unsigned(lead_ns);
                overview.accept(Event::Origin(Origin { wall_offset_ns, rank: None, ..origin }));
            }
            Event::End => {}
            _ if sums.take(event) => {}
            _ => overview.accept(event),
        });
        let LeftOut { slices: slices_left_out, readings: readings_left_out } = overview.finish_part();
        sums.send(&mut writer);
        writer.accept(Event::End);
        let (Ok(Ending::Whole), Ok(_), SpooledData::InMemory(trace)) = (ending, writer.finish(), spool.take()) else {
            return None;
        };
        let (Fit { threshold_ns, window_ns, .. }, counter_scale) = (fit, fit.counter_scale as u64);
        let excerpt =
            Self { threshold_ns, window_ns, lead_ns, sample_stride, counter_scale, slices_left_out, readings_left_out };
        Some((excerpt, trace.into_inner()))
    }

    /// What leaves the same of the excerpt as `fit` does of the whole trace, if the excerpt has all of that. The job's
    /// windows lie within `clock_error_ns` of the rank's own.
    pub fn narrowed_to(&self, fit: Fit, clock_error_ns: u64) -> Option<Fit> {
        let has_windows =
            clock_error_ns <= self.lead_ns && fit.window_ns.saturating_add(clock_error_ns) <= self.window_ns;
        let has_all = self.threshold_ns <= fit.threshold_ns
            && (has_windows || fit.window_ns == 0)
            && fit.sample_stride.is_multiple_of(self.sample_stride)
            && self.counter_scale <= fit.counter_scale as u64;
        has_all.then(|| Fit { sample_stride: fit.sample_stride / self.sample_stride, ..fit })
    }

    pub fn left_out(&self) -> LeftOut {
        LeftOut { slices: self.slices_left_out, readings: self.readings_left_out }
    }
}
