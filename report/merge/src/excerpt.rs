//! A thinned copy of a rank's trace, which a merge can read in its place.
//!
//! A rank that has more than its share of the slice budget fits its trace to that share, which the merge can then copy.
//!
//! In a long and wide job a rank has hundreds of times its share. The windows of such a share would be shorter than the
//! hosts' wall clocks agree, so the rank keeps several times its share, and the merge thins that further on one clock.

use crate::held_events::ProfileSums;
use crate::spool::Spool;
use omnitrace_analysis::{Census, Fit, LeftOut, Overview};
use omnitrace_events::{Event, Origin, Sink};
use omnitrace_perfetto::{Contents, Ending, Index, Scope, TraceWriter, read_on_one_thread};
use prost::Message;
use prost::bytes::Bytes;
use std::fs::File;
use std::io::Cursor;
use std::path::Path;
use tempfile::SpooledData;

/// An excerpt has this many times the rank's share of the budget,
const SHARES: u64 = 4;
/// or one in this many of its slices if that is more, so that its windows allow for wall clocks that are a little wrong.
const SMALLEST_FRACTION: u64 = 32;
/// If that would be more than one in this many of the slices, the excerpt is just the rank's share.
const LARGEST_FRACTION: u64 = 16;
/// An excerpt is one packet of the rank's file, which a reader has in memory whole.
const MOST_BYTES: usize = 128 << 20;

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
    /// What it has, if it is just the rank's share.
    #[prost(message, optional, tag = "8")]
    pub share: Option<Contents>,
}

impl Excerpt {
    /// Returns what is to be stored: its description, and then its trace. `None` if the rank needs none, or if it cannot be made. `folder` is the file's.
    pub fn make(file: &File, folder: &Path, census: &Census, share: u64) -> Option<Vec<u8>> {
        let several_shares = share.saturating_mul(SHARES).max(census.slices() / SMALLEST_FRACTION);
        let is_share = several_shares > census.slices() / LARGEST_FRACTION;
        let fit = (!census.fits(share)).then(|| census.plan(if is_share { share } else { several_shares }))?;
        let (lead_ns, sample_stride) = match is_share {
            true => (0, fit.sample_stride),
            false => (fit.window_ns / 2, 1 << (fit.sample_stride / 2).max(1).ilog2()),
        };
        let spool = Spool::new(MOST_BYTES, folder);
        let (mut writer, mut sums) = (TraceWriter::new(spool.clone()).ok()?, ProfileSums::default());
        let mut write = |event: Event<'_>| {
            writer.wait_for_room();
            writer.accept(event);
        };
        let mut overview = Overview::new(Fit { window_ns: lead_ns + fit.window_ns, sample_stride, ..fit }, &mut write);
        let ending = read_on_one_thread(file, Scope::Everything, &mut |event: Event<'_>| match event {
            // The windows start earlier by a wall clock that is ahead. No merge takes its times from this origin.
            Event::Origin(origin) => {
                let wall_offset_ns = origin.wall_offset_ns.saturating_add_unsigned(lead_ns);
                overview.accept(Event::Origin(Origin { wall_offset_ns, ..origin }));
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
        let share = is_share.then(|| Index::read(Cursor::new(trace.get_ref())).contents).flatten();
        let excerpt = Self {
            threshold_ns,
            window_ns,
            lead_ns,
            sample_stride,
            counter_scale,
            slices_left_out,
            readings_left_out,
            share,
        };
        Some([excerpt.encode_length_delimited_to_vec(), trace.into_inner()].concat())
    }

    /// The one that a rank has left in its file, with its trace.
    pub fn stored(index: &Index) -> Option<(Self, Bytes)> {
        let mut bytes = index.excerpt.clone();
        Some((Self::decode_length_delimited(&mut bytes).ok()?, bytes))
    }

    /// The least that all of them have. `None` if there are none.
    pub fn common_fit<'a>(all: impl Iterator<Item = &'a Self>) -> Option<Fit> {
        let own = |it: &Self| Fit {
            threshold_ns: it.threshold_ns,
            // Without a threshold, the whole run is one window.
            window_ns: if it.threshold_ns == 0 { u64::MAX } else { it.window_ns },
            sample_stride: it.sample_stride,
            counter_scale: it.counter_scale.min(u64::from(u64::BITS - 1)) as usize,
        };
        let fit = all.map(own).reduce(|a, b| Fit {
            threshold_ns: a.threshold_ns.max(b.threshold_ns),
            window_ns: a.window_ns.min(b.window_ns),
            sample_stride: a.sample_stride.max(b.sample_stride),
            counter_scale: a.counter_scale.max(b.counter_scale),
        })?;
        Some(Fit { window_ns: if fit.threshold_ns == 0 { 0 } else { fit.window_ns }, ..fit })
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
