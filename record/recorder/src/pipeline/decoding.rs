//! Decides when to decode: at once on spare cores, and otherwise as late as possible.
//!
//! Late means after the program has ended, but no round waits for more than ten seconds, or beyond the backlog's room.
//! So the end of a run takes no longer for its being long. What has to be decoded while every core is busy is shared
//! out among all of them, right after a tick that the job's other recorders have too.

use super::backlog::{Backlog, View};
use super::logging::Logging;
use super::spare_cores::SpareCores;
use crate::sinks::Sinks;
use omnitrace_decode::Decoder;
use omnitrace_log::Checkpoint;
use omnitrace_sampling::now;

const LONGEST_WAIT_NS: u64 = 10_000_000_000;
/// Decoding starts before capture would have to wait for room.
const HIGHEST_FILL: f64 = 0.9;

/// Lets capture go on however the thread ends.
struct Running<'a>(&'a Backlog);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.end_decoding();
    }
}

/// Returns the sinks, the trunk first, once the backlog is closed and empty.
pub fn run(mut decoder: Decoder<Sinks>, backlog: &Backlog, logging: &Logging) -> Vec<Sinks> {
    let (_running, mut spare, start) = (Running(backlog), None::<SpareCores>, decoder.time());
    let (mut waits, mut is_awaited, mut is_flush_due, mut has_decoded, mut segment) = (true, false, false, false, 0);
    loop {
        let spare_cores = spare.as_ref().map_or(0, |spare| spare.count);
        let View { oldest, fill, urgency, is_closed } = backlog.look(waits, spare_cores > 0);
        (is_awaited, is_flush_due) = (is_awaited || urgency.is_awaited, is_flush_due || urgency.is_flush);
        let is_free = is_closed || is_awaited;
        if !is_free {
            spare.get_or_insert_with(SpareCores::new).update();
        }
        let spare_cores = spare.as_ref().map_or(0, |spare| spare.count);
        let is_overdue = fill > HIGHEST_FILL || oldest.is_some_and(|time| now().since(time) > LONGEST_WAIT_NS);
        // The first round has the program's name, which even a trace that is cut off should have.
        let is_due = decoder.time() == start || is_free || is_overdue || spare_cores > 0 || !logging.is_kept();
        let round = is_due.then(|| backlog.pop()).flatten();
        if has_decoded && !is_closed && (round.is_none() && (is_flush_due || is_awaited) || urgency.is_flush && !waits)
        {
            let time = decoder.time();
            Sinks::flush(decoder.outputs(), time, false);
            (is_flush_due, has_decoded) = (false, false);
        }
        waits = round.is_none();
        let Some(round) = round else {
            if is_closed {
                return decoder.finish().collect();
            }
            is_awaited = false;
            continue;
        };
        segment += u64::from(round.starts_segment);
        if round.starts_segment && !is_closed && logging.is_kept() {
            checkpoint(&mut decoder, segment).into_iter().for_each(|checkpoint| logging.set_checkpoint(checkpoint));
        }
        decoder.cores = if is_free || is_overdue || spare_cores == 0 { usize::MAX } else { spare_cores };
        decoder.is_pinned = !is_free && spare_cores == 0;
        decoder.may_defer = is_closed;
        decoder.decode(&round);
        has_decoded = true;
    }
}

/// `None` if the trace's file system does not keep up.
fn checkpoint(decoder: &mut Decoder<Sinks>, segment: u64) -> Option<Checkpoint> {
    let time = decoder.time();
    Sinks::flush(decoder.outputs(), time, true);
    let trace_bytes = decoder.outputs().next()?.bytes_once_written()?;
    let output = postcard::to_stdvec(&Sinks::omissions(decoder.outputs())).ok()?;
    Some(Checkpoint { segment, trace_bytes, output, threads: decoder.checkpoint() })
}
