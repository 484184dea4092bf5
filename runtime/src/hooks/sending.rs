//! Writes the messages that [`omnitrace_events::message`] describes.

use crate::short_text::ShortText;
use crate::{buffer, process};
use core::fmt::{self, Write};
use omnitrace_apis::Api;
use omnitrace_events::Ticks;
use omnitrace_events::message::{Head, LONGEST_PAYLOAD, PIECE_BYTES, Phase, Piece};
use omnitrace_events::record::Record;

/// Only the low 48 bits of `value` arrive.
#[inline(always)]
pub fn send(api: Api, phase: Phase, operation: u16, value: u64, payload: &[u8]) {
    let Some(arena) = process::recording() else { return };
    if phase != Phase::Other {
        buffer::measure(arena);
    }
    let payload = &payload[..payload.len().min(LONGEST_PAYLOAD)];
    let (whole, rest) = payload.as_chunks::<PIECE_BYTES>();
    for (count, &bytes) in (1..).zip(whole) {
        buffer::write(arena, Piece { bytes, end: count * PIECE_BYTES as u32 }.record());
    }
    if !rest.is_empty() {
        let [bytes @ .., _, _, _, _] = rest.iter().rfold(0u128, |all, &byte| all << 8 | u128::from(byte)).to_le_bytes();
        buffer::write(arena, Piece { bytes, end: payload.len() as u32 }.record());
    }
    buffer::write_now(arena, value, Head { api: api as u8, phase, operation, has_payload: !payload.is_empty() }.tag());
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
    process::recording().map_or(Ticks(0), |arena| buffer::now(arena.header))
}

/// A message about the past. It is taken to be no earlier than the thread's latest record.
#[inline(always)]
pub fn send_at(ticks: Ticks, api: Api, phase: Phase, operation: u16, value: u64) {
    let Some(arena) = process::recording() else { return };
    buffer::measure(arena);
    let tag = Head { api: api as u8, phase, operation, has_payload: false }.tag();
    buffer::write(arena, Record { ticks, stack: value, tag });
}

/// A sentence for the summary.
#[cold]
pub fn note(text: fmt::Arguments<'_>) {
    let mut sentence = ShortText::<400>::of(&[]);
    let _ = sentence.write_fmt(text);
    send(Api::Note, Phase::Other, 0, 0, sentence.bytes());
}
