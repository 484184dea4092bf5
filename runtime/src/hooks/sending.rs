//! Writes the messages that [`omnitrace_events::message`] describes.

use crate::short_text::ShortText;
use crate::{buffer, process};
use core::fmt::{self, Write};
use omnitrace_apis::Api;
use omnitrace_events::Ticks;
use omnitrace_events::message::{Head, LONGEST_PAYLOAD, PIECE_BYTES, Phase, Piece};
use omnitrace_events::record::Record;

/// Less than a piece, by two loads that overlap and no loop.
#[inline(always)]
fn padded(rest: &[u8]) -> [u8; PIECE_BYTES] {
    let shift = |size: usize| 8 * (rest.len() - size) as u32;
    let (low, high) = if let (Some(&first), Some(&last)) = (rest.first_chunk(), rest.last_chunk()) {
        (u64::from_le_bytes(first), u64::from(u32::from_le_bytes(last)) << shift(8) >> 32)
    } else if let (Some(&first), Some(&last)) = (rest.first_chunk(), rest.last_chunk()) {
        (u64::from(u32::from_le_bytes(first)) | u64::from(u32::from_le_bytes(last)) << shift(4), 0)
    } else {
        (rest.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte)), 0)
    };
    bytemuck::cast([low as u32, (low >> 32) as u32, high as u32])
}

/// Only the low 48 bits of `value` arrive.
#[inline(always)]
pub fn send(api: Api, phase: Phase, operation: u16, value: u64, payload: &[u8]) {
    if !process::is_recording() {
        return;
    }
    if phase != Phase::Other {
        buffer::measure();
    }
    let payload = &payload[..payload.len().min(LONGEST_PAYLOAD)];
    let (whole, rest) = payload.as_chunks::<PIECE_BYTES>();
    for (count, &bytes) in (1..).zip(whole) {
        buffer::write(Piece { bytes, end: count * PIECE_BYTES as u32 }.record());
    }
    if !rest.is_empty() {
        buffer::write(Piece { bytes: padded(rest), end: payload.len() as u32 }.record());
    }
    buffer::write_now(value, Head { api: api as u8, phase, operation, has_payload: !payload.is_empty() }.tag());
}

#[inline(always)]
pub fn begin(api: Api, operation: u16, value: u64, payload: &[u8]) {
    send(api, Phase::Begin, operation, value, payload);
}

#[inline(always)]
pub fn end(api: Api, operation: u16, value: u64, payload: &[u8]) {
    send(api, Phase::End, operation, value, payload);
}

/// The time on the records' clock, for [`send_at`].
#[inline(always)]
pub fn now() -> Ticks {
    buffer::now()
}

/// A message about the past. It is taken to be no earlier than the thread's latest record.
#[inline(always)]
pub fn send_at(ticks: Ticks, api: Api, phase: Phase, operation: u16, value: u64) {
    if !process::is_recording() {
        return;
    }
    buffer::measure();
    let tag = Head { api: api as u8, phase, operation, has_payload: false }.tag();
    buffer::write(Record { ticks, stack: value, tag });
}

/// A sentence for the summary.
#[cold]
pub fn note(text: fmt::Arguments<'_>) {
    let mut sentence = ShortText::<400>::of(&[]);
    let _ = sentence.write_fmt(text);
    send(Api::Note, Phase::Other, 0, 0, sentence.bytes());
}
