//! Writes the messages that [`omnitrace_events::message`] describes.

use crate::short_text::ShortText;
use crate::x86_64::probe::reserve;
use crate::x86_64::read_tsc;
use crate::{buffer, process};
use core::fmt::{self, Write};
use omnitrace_apis::Api;
use omnitrace_events::message::{Head, LONGEST_PAYLOAD, MOST_SLOTS_AT_ONCE, PIECE_BYTES, Phase, Piece};
use omnitrace_events::record::{Record, Tag, Words};
use omnitrace_events::{NoteKind, Ticks};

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

#[inline(always)]
fn for_each_piece(payload: &[u8], mut write: impl FnMut(usize, Words)) {
    let (whole, rest) = payload.as_chunks::<PIECE_BYTES>();
    for (index, &bytes) in whole.iter().enumerate() {
        write(index, Piece { bytes, end: ((index + 1) * PIECE_BYTES) as u32 }.words());
    }
    if !rest.is_empty() {
        write(whole.len(), Piece { bytes: padded(rest), end: payload.len() as u32 }.words());
    }
}

/// Only the low 48 bits of `value` arrive.
#[inline(always)]
pub fn send(api: Api, phase: Phase, operation: u16, value: u64, payload: &[u8]) {
    let tag = Head { api: api as u8, phase, operation, has_payload: !payload.is_empty() }.tag();
    if payload.len() <= (MOST_SLOTS_AT_ONCE - 1) * PIECE_BYTES
        && process::is_plain()
        && let Some([pieces @ .., head]) = reserve(payload.len().div_ceil(PIECE_BYTES) + 1)
    {
        // SAFETY: there is a slot for each piece.
        for_each_piece(payload, |index, words| unsafe { pieces.get_unchecked(index) }.write(words));
        head.write(Record { ticks: Ticks(read_tsc()), stack: value, tag }.words());
    } else {
        send_slot_by_slot(tag, phase != Phase::Other, value, payload);
    }
}

#[inline(never)]
#[cold]
fn send_slot_by_slot(tag: Tag, is_measured: bool, value: u64, payload: &[u8]) {
    if process::is_recording() {
        is_measured.then(buffer::measure);
        for_each_piece(&payload[..payload.len().min(LONGEST_PAYLOAD)], |_, words| buffer::write(|| words));
        buffer::write(|| Record { ticks: now(), stack: value, tag }.words());
    }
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
    buffer::write(|| Record { ticks, stack: value, tag }.words());
}

/// Sends a sentence for the summary. `text` is what follows the kind's opening words.
#[cold]
pub fn note(kind: NoteKind, text: fmt::Arguments<'_>) {
    let mut sentence = ShortText::<400>::of(&[]);
    let _ = sentence.write_fmt(text);
    send(Api::Note, Phase::Other, kind.code(), 0, sentence.bytes());
}
