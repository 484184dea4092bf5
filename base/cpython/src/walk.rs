//! Follows a thread's frames, and writes them as entries.
//!
//! The thread may have been interrupted while it was pushing or popping one, so each frame's code object is checked. Those
//! are read in batches, as each lies in another page.

use crate::Interpreter;
use crate::entries::Writer;
use crate::layout::*;
use crate::lines::line_at;
use crate::memory::{Batch, CODES_AT_ONCE, Memory, Reader, Step};
use xxhash_rust::xxh3::xxh3_64;

/// Only a list that changes while it is read seems longer than any room for its entries.
const MOST_BATCHES: usize = 256;
/// Of a longer name or path, this many characters at its end are kept.
const LONGEST_TEXT: u64 = 400;
const LONGEST_LINE_TABLE: u64 = 4 << 20;

/// The frames that have been defined, by their ids.
pub trait KnownFrames {
    fn has(&self, id: u64) -> bool;
    fn add(&mut self, id: u64);
}

/// Where a walk stands.
struct Position {
    /// Zero beyond the outermost.
    frame: u64,
    c_frame: u64,
}

struct Code<'a> {
    address: u64,
    bytes: &'a [u8; CODE_BYTES],
}

impl Code<'_> {
    fn field<T: bytemuck::Pod>(&self, offset: usize) -> T {
        bytemuck::pod_read_unaligned(&self.bytes[offset..offset + size_of::<T>()])
    }
}

impl Interpreter {
    /// The code object of a frame that the interpreter hands to its evaluator, before 3.12. `None` if the frame is only run to
    /// make a generator, as 3.11 does.
    ///
    /// # Safety
    /// The frame is alive, and in this process.
    #[inline(always)]
    pub unsafe fn code_to_run(&self, frame: usize) -> Option<usize> {
        // These are the offsets of the frame's `owner` and of `co_flags`.
        const OWNER: usize = 69;
        const FLAGS: usize = 48;
        const OWNED_BY_GENERATOR: u8 = 1;
        const ANY_GENERATOR: u32 = 0x20 | 0x80 | 0x200;
        // SAFETY: by the caller's word. A frame keeps its code alive.
        unsafe {
            let code = *((frame + self.layout.frame_code as usize) as *const usize);
            let makes_generator = self.minor_version == 11
                && *((code + FLAGS) as *const u32) & ANY_GENERATOR != 0
                && *((frame + OWNER) as *const u8) != OWNED_BY_GENERATOR;
            (!makes_generator).then_some(code)
        }
    }

    /// Writes the stack of the thread with that `state` to `bytes`, as far as they have room, and returns its length. Zero
    /// stands for a thread that has no state.
    pub fn write_stack(
        &self,
        reader: &mut Reader<'_, impl Memory>,
        state: u64,
        known: &mut impl KnownFrames,
        bytes: &mut [u8],
    ) -> usize {
        let mut writer = Writer::new(bytes);
        if state == 0 || self.write_frames(reader, state, known, &mut writer).is_some() {
            writer.end();
        } else if writer.len == 0 {
            writer.native_call(0);
        }
        writer.len
    }

    /// Writes the definition of the code object at `address`, with neither an id nor a line, and returns its length.
    pub fn write_function(&self, reader: &mut Reader<'_, impl Memory>, address: u64, bytes: &mut [u8]) -> usize {
        let (mut writer, mut fields) = (Writer::new(bytes), [0; CODE_BYTES]);
        if reader.memory.read(&[[address, CODE_BYTES as u64]], &mut fields) == CODE_BYTES {
            self.define(reader, &Code { address, bytes: &fields }, 0, 0, &mut writer);
        }
        writer.len
    }

    fn define(
        &self,
        reader: &mut Reader<'_, impl Memory>,
        code: &Code<'_>,
        id: u64,
        line: u32,
        writer: &mut Writer<'_>,
    ) -> Option<()> {
        let Layout { lines, code_first_line, code_name, code_file, .. } = *self.layout;
        let has_class = matches!(lines, LineTable::Locations);
        writer.definition(id, [line, if has_class { 0 } else { code.field(code_first_line) }], |writer| {
            [code_name, code_file].into_iter().try_for_each(|it| self.write_string(reader, code.field(it), writer))
        })
    }

    fn write_frames(
        &self,
        reader: &mut Reader<'_, impl Memory>,
        state: u64,
        known: &mut impl KnownFrames,
        writer: &mut Writer<'_>,
    ) -> Option<()> {
        let (mut position, batch) = (self.innermost(reader, state)?, reader.batch.take()?);
        if self.is_collecting(reader, state) == Some(true) {
            writer.collecting()?;
        }
        for _ in 0..MOST_BATCHES {
            let (steps, outcome) = self.follow(reader, &mut position, batch);
            let Batch { steps: all_steps, pieces, codes } = &mut *batch;
            let frames = all_steps[..steps].iter().filter(|step| step.code != 0);
            let count = pieces.iter_mut().zip(frames).map(|(it, step)| *it = [step.code, CODE_BYTES as u64]).count();
            let read = reader.memory.read(&pieces[..count], codes[..count].as_flattened_mut());
            let mut codes = codes[..read / CODE_BYTES].iter();
            for &Step { code: address, place } in &all_steps[..steps] {
                match address {
                    0 => writer.native_call(place)?,
                    _ => self.write_frame(reader, Code { address, bytes: codes.next()? }, place, known, writer)?,
                }
            }
            if outcome.is_none() || position.frame == 0 {
                return outcome;
            }
        }
        None
    }

    fn innermost(&self, reader: &mut Reader<'_, impl Memory>, state: u64) -> Option<Position> {
        let Layout { chain, thread_frame, thread_c_frame, .. } = *self.layout;
        let c_frame = reader.field(state, thread_c_frame)?;
        let frame = match chain {
            Chain::MarkedEntries => reader.field(c_frame, 8),
            Chain::EntryFrames { is_behind_c_frame: true } => reader.field(c_frame, 0),
            _ => reader.field(state, thread_frame),
        };
        Some(Position { frame: frame?, c_frame })
    }

    /// The flag is the whole interpreter's, and speaks of the thread that has the GIL.
    fn is_collecting(&self, reader: &mut Reader<'_, impl Memory>, state: u64) -> Option<bool> {
        const IS_ACTIVE: u32 = 1 << 4;
        let interpreter = reader.pointer(state, THREAD_INTERPRETER)?;
        (reader.field::<u32>(interpreter, self.layout.is_collecting)? == 1).then_some(())?;
        Some(match self.layout.running_thread {
            Some(offset) => reader.field::<u64>(self.runtime, offset)? == state,
            None => reader.field::<u32>(state, self.layout.thread_status)? & IS_ACTIVE != 0,
        })
    }

    /// Fills the batch's steps. Returns how many there are, and `None` if the frame after them cannot be read.
    fn follow(
        &self,
        reader: &mut Reader<'_, impl Memory>,
        position: &mut Position,
        batch: &mut Batch,
    ) -> (usize, Option<()>) {
        let mut count = 0;
        for _ in 0..CODES_AT_ONCE {
            if position.frame == 0 {
                break;
            }
            let Some(steps) = self.step(reader, position) else { return (count, None) };
            for step in steps.into_iter().flatten() {
                batch.steps[count] = step;
                count += 1;
            }
        }
        (count, Some(()))
    }

    /// Moves on by one frame. Gives that frame unless it is the evaluator's own, and the native call that ends with it.
    fn step(&self, reader: &mut Reader<'_, impl Memory>, position: &mut Position) -> Option<[Option<Step>; 2]> {
        /// The owners of a frame from this one on are the interpreter and the native stack.
        const FIRST_INTERNAL_OWNER: u8 = 3;
        let (layout, frame) = (self.layout, position.frame);
        // From 3.14 the pointer's lowest bits are tags.
        let code = reader.field::<u64>(frame, layout.frame_code)? & !7;
        let (kind, instruction) =
            (reader.field::<u8>(frame, layout.frame_kind)?, reader.field::<u64>(frame, layout.frame_instruction)?);
        position.frame = reader.field(frame, layout.frame_previous)?;
        let mut leave_c_frame = |previous| {
            let outer = reader.field(position.c_frame, previous).unwrap_or(0);
            core::mem::replace(&mut position.c_frame, outer)
        };
        let last = (instruction as i32).max(0) as u64;
        let offset = instruction.saturating_sub(code.wrapping_add(layout.code_instructions));
        let (offset, native_call) = match layout.chain {
            Chain::Objects => (last, Some(0)),
            Chain::ObjectsAndCFrames => (2 * last, Some(leave_c_frame(8))),
            Chain::MarkedEntries => (offset, (kind != 0).then(|| leave_c_frame(16))),
            Chain::EntryFrames { .. } if kind >= FIRST_INTERNAL_OWNER => {
                return Some([None, Some(Step { code: 0, place: frame })]);
            }
            Chain::EntryFrames { .. } => (offset, None),
        };
        (code != 0).then(|| [Some(Step { code, place: offset }), native_call.map(|place| Step { code: 0, place })])
    }

    fn write_frame(
        &self,
        reader: &mut Reader<'_, impl Memory>,
        code: Code<'_>,
        offset: u64,
        known: &mut impl KnownFrames,
        writer: &mut Writer<'_>,
    ) -> Option<()> {
        let layout = self.layout;
        (code.field::<u64>(OBJECT_TYPE) == self.code_type).then_some(())?;
        let first_line: u32 = code.field(layout.code_first_line);
        // The interpreter puts a frame with code of its own between `__init__` and its caller.
        if first_line == 0 {
            return Some(());
        }
        let [name, file, lines, constants] =
            [layout.code_name, layout.code_file, layout.code_lines, layout.code_constants].map(|it| code.field(it));
        let version = layout.code_version.map_or(0, |offset| code.field::<u32>(offset));
        // A code object's address goes to another once it has been freed, so the id has more than that.
        let identity: [u64; 8] =
            [code.address, offset, name, file, lines, constants, first_line.into(), version.into()];
        let id = xxh3_64(bytemuck::bytes_of(&identity));
        if !known.has(id) {
            let len = reader.field::<u64>(lines, OBJECT_SIZE).filter(|&len| len <= LONGEST_LINE_TABLE)?;
            let table = (0..len).map_while(|index| reader.field(lines, BYTES_CONTENTS + index));
            let line = line_at(layout.lines, table, first_line, offset);
            self.define(reader, &code, id, line, writer)?;
            known.add(id);
        }
        writer.frame(id)
    }

    fn write_string(&self, reader: &mut Reader<'_, impl Memory>, string: u64, writer: &mut Writer<'_>) -> Option<()> {
        const IS_COMPACT: u32 = 0x20;
        const IS_ASCII: u32 = 0x40;
        let (len, state) = (reader.field::<u64>(string, OBJECT_SIZE)?, reader.field::<u32>(string, STRING_STATE)?);
        let start = self.layout.characters[usize::from(state & IS_ASCII == 0)];
        // An instance of a subclass of `str` has a pointer to its characters.
        let start = match state & IS_COMPACT {
            0 => reader.pointer(string, self.layout.characters[1])?,
            _ => string.wrapping_add(start),
        };
        writer.text((len.saturating_sub(LONGEST_TEXT)..len).map(|index| {
            let number = match state >> 2 & 7 {
                1 => reader.field::<u8>(start, index)?.into(),
                2 => reader.field::<u16>(start, index.wrapping_mul(2))?.into(),
                4 => reader.field::<u32>(start, index.wrapping_mul(4))?,
                _ => return None,
            };
            Some(char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER))
        }))
    }
}
