//! The code of a probe.
//!
//! It leaves every register as it was, and the flags and the red zone unless they are known to be dead, so it can
//! stand anywhere. It comes in two forms. *Inline* is the fastest where the branch predictor is hard pressed.
//! *Compact* is a sixth of the size: it pushes its tag and calls a routine that the whole file shares.

use super::assembler::{Assembler, Blank, JMP, RED_ZONE};
use super::emit::ALIGNMENT;
use crate::piece::{Piece, PieceProbe, PieceRow};
use omnitrace_events::arena::IGNORED_CAPACITY;
use omnitrace_events::plan::{GATE_AT, IGNORED_AT, Row, SLOW_PATH_AT, add_to_u32};
use omnitrace_events::record::{Cursor, Slot, Tag};

/// Where the routine is, as the first piece.
pub const ROUTINE_AT: usize = SLOW_PATH_AT + ALIGNMENT;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Inline { keeps_flags: bool, keeps_red_zone: bool },
    Compact,
}

/// The way to the runtime for a probe that found no slot. It goes after the code that runs every time.
pub struct Detour {
    branches: [Blank; 2],
    /// Where the probe has its tag; `None` in the routine.
    tag_at: Option<u32>,
    load_stack: [u8; 5],
    way_back: u32,
    row: PieceRow,
}

/// Probes record a stack pointer this far below the real one, which keeps every form's displacement to one byte.
const RECORDED_BELOW: i16 = 64;

/// In the routine, with everything saved: `mov edx, [rsp + 40]`.
const LOAD_PUSHED_TAG: [u8; 4] = [0x8b, 0x54, 0x24, 40];

/// `cmp byte [rax + id], 0`, before [`renumber`] has filled in the id.
const TEST_FLAG: [u8; 7] = [0x80, 0xb8, 0, 0, 0, 0, 0];

/// Gives a probe, whose `code` runs up to the end of its tag, the id that its function has in this run.
pub fn renumber(code: &mut [u8], first_id: u32) {
    /// From the test to the end of an inline probe's tag.
    const DISTANCE: usize = 79;
    let Some(tag) = code.last_chunk_mut::<4>() else { return };
    add_to_u32(tag, Tag::new(first_id, 0).0);
    let new = Tag(u32::from_le_bytes(*tag));
    if let Some(test) = code.last_chunk_mut::<DISTANCE>().filter(|test| test.starts_with(&TEST_FLAG)) {
        test[2..6].copy_from_slice(&(new.id() % IGNORED_CAPACITY as u32).to_le_bytes());
    }
}

impl Assembler {
    fn push(&mut self, opcode: u8) {
        self.moving_stack(&[opcode], 8);
    }

    fn pop(&mut self, opcode: u8) {
        self.moving_stack(&[opcode], -8);
    }

    /// Ends with a short branch, which is taken if the function is ignored, and returns the position after that.
    fn test_if_ignored(&mut self, is_routine: bool) -> usize {
        if is_routine {
            self.bytes(&[0x8b, 0x44, 0x24, 24]); // mov eax, [the pushed tag]
            self.bytes(&[0xc1, 0xe8, Tag::KIND_BITS as u8, 0x0f, 0xb7, 0xc0]); // shr eax, KIND_BITS; movzx eax, ax
            self.refer_to_start(&[0x48, 0x03, 0x05], IGNORED_AT); // add rax, [ignored]
            self.bytes(&[0x80, 0x38, 0]); // cmp byte [rax], 0
        } else {
            self.refer_to_start(&[0x48, 0x8b, 0x05], IGNORED_AT); // mov rax, [ignored]
            self.bytes(&TEST_FLAG);
        }
        self.bytes(&[0x75, 0]); // jne
        self.piece.code.len()
    }

    /// Reserves a slot and fills it, with `tag` or else the one that was pushed. The stack pointer is `lowered` already.
    fn record(&mut self, tag: Option<Tag>, lowered: i16, keeps_flags: bool) -> Detour {
        if keeps_flags {
            self.push(0x50); // push rax
            self.bytes(&[0x9f, 0x0f, 0x90, 0xc0]); // lahf; seto al
        }
        self.push(0x50); // push rax
        let is_ignored = self.test_if_ignored(tag.is_none());
        [0x51, 0x52].into_iter().for_each(|opcode| self.push(opcode)); // push rcx, rdx
        let saved = if keeps_flags { 32 } else { 24 };
        let load_stack = [0x48, 0x8d, 0x44, 0x24, (lowered + saved - RECORDED_BELOW) as u8]; // lea rax, [rsp + ..]
        self.refer_to_start(&[0x48, 0x8b, 0x05], GATE_AT); // mov rax, [gate]
        let is_closed = self.blank(&[0x85, 0xc0, 0x0f, 0x84]); // test eax, eax; jz
        self.bytes(&[0xb9]); // mov ecx, STEP
        self.bytes(&(Cursor::STEP as u32).to_le_bytes());
        self.bytes(&[0x64, 0x48, 0x0f, 0xc1, 0x08]); // xadd fs:[rax], rcx
        let is_full = self.blank(&[0x66, 0x85, 0xc9, 0x0f, 0x89]); // test cx, cx; jns
        self.bytes(&[0x48, 0xc1, 0xe9, Cursor::COUNT_BITS as u8]); // shr rcx, COUNT_BITS
        self.bytes(&[0x0f, 0x0d, 0x89, 0, 2, 0, 0]); // prefetchw [rcx + 512], which the recorder's core had last
        self.bytes(&[0x0f, 0x31, 0x89, 0x01, 0x89, 0x51, 4]); // rdtsc; mov [rcx], eax; mov [rcx + 4], edx
        // The stack pointer's store also covers half of the tag, with the zeroes that top a user address.
        self.bytes(&load_stack);
        self.bytes(&[0x48, 0x89, 0x41, Slot::STACK_OFFSET as u8]); // mov [rcx + 6], rax
        if let Some(tag) = tag {
            self.bytes(&[0xc7, 0x41, Slot::TAG_OFFSET as u8]); // mov [rcx + 12], tag
            self.bytes(&tag.0.to_le_bytes());
        } else {
            self.bytes(&LOAD_PUSHED_TAG);
            self.bytes(&[0x89, 0x51, Slot::TAG_OFFSET as u8]); // mov [rcx + 12], edx
        }
        let (way_back, row) = (self.position(), *self.piece.rows.last().expect("code starts with a row"));
        [0x5a, 0x59].into_iter().for_each(|opcode| self.pop(opcode)); // pop rdx, rcx
        self.piece.code[is_ignored - 1] = (self.piece.code.len() - is_ignored) as u8;
        self.pop(0x58); // pop rax
        if keeps_flags {
            self.bytes(&[0x04, 0x7f, 0x9e]); // add al, 127; sahf
            self.pop(0x58); // pop rax
        }
        Detour { branches: [is_closed, is_full], tag_at: tag.map(|_| way_back - 4), load_stack, way_back, row }
    }

    /// Calls the runtime with the tag in `edx` and the stack pointer to record in `rax`.
    pub fn detour(&mut self, Detour { branches, tag_at, load_stack, way_back, row }: Detour) {
        self.row(row.kind, row.address, row.stack_shift);
        branches.into_iter().for_each(|branch| self.point_here(branch));
        self.bytes(&load_stack);
        if let Some(tag_at) = tag_at {
            let tag = self.blank(&[0x8b, 0x15]); // mov edx, [tag]
            self.point(tag, tag_at);
        } else {
            self.bytes(&LOAD_PUSHED_TAG);
        }
        self.refer_to_start(&[0xff, 0x15], SLOW_PATH_AT); // call [slow path]
        let back = self.blank(&[JMP]);
        self.point(back, way_back);
    }

    /// A probe that stands for `address`, where the stack pointer is already `stack_shift` lower than the original
    /// code has it. It reports a stack pointer that is `stack_offset` higher than the real one.
    pub fn probe(&mut self, form: Form, tag: Tag, address: u64, stack_shift: i16, stack_offset: i8) -> Option<Detour> {
        self.row(Row::PROBE, address, stack_shift);
        // Throttling overwrites the first two bytes with one store, so they must share a cache line.
        if self.piece.code.len() % ALIGNMENT == ALIGNMENT - 1 {
            self.bytes(&[0x90]);
        }
        let position = self.position();
        let skipped = if matches!(form, Form::Inline { keeps_red_zone: false, .. }) { 0 } else { RED_ZONE };
        self.lower_stack(skipped - i16::from(stack_offset));
        if self.position() == position {
            // Those two bytes must also be one instruction, or a thread could be between them: an idle prefix.
            self.bytes(&[0x40]);
        }
        let (tag_at, detour) = if let Form::Inline { keeps_flags, .. } = form {
            let detour = self.record(Some(tag), skipped, keeps_flags);
            self.lower_stack(i16::from(stack_offset) - skipped);
            (detour.way_back - 4, Some(detour))
        } else {
            let tag_at = self.position() + 1;
            self.bytes(&[0x68]); // push tag
            self.moving_stack(&tag.0.to_le_bytes(), 8);
            self.refer_to_start(&[0xe8], ROUTINE_AT); // call
            self.moving_stack(&[], -RED_ZONE - 8);
            self.lower_stack(stack_offset.into());
            (tag_at, None)
        };
        self.piece.probes.push(PieceProbe { position, tag_at, end: self.position(), subject: tag.id() as usize });
        detour
    }
}

/// The routine that compact probes call.
pub fn routine() -> Piece {
    let mut code = Assembler::default();
    code.row(Row::ROUTINE, 0, 0);
    let detour = code.record(None, RED_ZONE + 16, true);
    code.bytes(&[0xc2, RED_ZONE as u8 + 8, 0]); // ret, dropping the tag and the red zone
    code.detour(detour);
    code.piece
}

#[test]
fn an_inline_probe_tests_its_own_functions_flag() {
    for (keeps_flags, keeps_red_zone) in [(false, false), (true, true)] {
        let mut code = Assembler::default();
        let _ = code.probe(Form::Inline { keeps_flags, keeps_red_zone }, Tag::new(5, Tag::EXIT), 0, 0, 0);
        let Piece { code, probes, .. } = &mut code.piece;
        renumber(&mut code[..probes[0].tag_at as usize + 4], IGNORED_CAPACITY as u32 + 700);
        let test = super::decoder(code, 0).find(|it| it.code() == iced_x86::Code::Cmp_rm8_imm8);
        assert_eq!(test.unwrap().memory_displacement64(), 705);
        assert!(probes[0].end < 128);
    }
}
