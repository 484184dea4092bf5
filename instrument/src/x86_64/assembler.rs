//! Appends code to a piece, and keeps track of what each instruction stands for.

use super::decoder;
use crate::piece::{Fixup, Piece, PieceRow};
use omnitrace_events::plan::Row;

pub const JMP: u8 = 0xe9;
pub const RED_ZONE: i16 = 128;

/// A 32-bit displacement that has yet to be filled in.
#[derive(Clone, Copy)]
#[must_use]
pub struct Blank(usize);

#[derive(Default)]
pub struct Assembler {
    pub piece: Piece,
}

impl Assembler {
    pub fn position(&self) -> u32 {
        self.piece.code.len() as u32
    }

    /// Says that the code from here on stands for `address`.
    pub fn row(&mut self, kind: u16, address: u64, stack_shift: i16) {
        let position = self.position();
        self.piece.rows.pop_if(|last| last.position == position);
        let says_the_same = |last: &PieceRow| {
            let further = if kind == Row::COPY { position - last.position } else { 0 };
            (last.kind, last.address + u64::from(further), last.stack_shift) == (kind, address, stack_shift)
        };
        if !self.piece.rows.last().is_some_and(says_the_same) {
            self.piece.rows.push(PieceRow { position, address, kind, stack_shift });
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.piece.code.extend(bytes);
    }

    /// An instruction after which the stack pointer is `lower_by` lower.
    pub fn moving_stack(&mut self, bytes: &[u8], lower_by: i16) {
        let &PieceRow { kind, address, stack_shift, .. } = self.piece.rows.last().expect("code starts with a row");
        self.bytes(bytes);
        self.row(kind, address, stack_shift + lower_by);
    }

    /// With `lea`, which unlike `sub` leaves the flags alone.
    pub fn lower_stack(&mut self, amount: i16) {
        let [a, b, c, d] = i32::from(-amount).to_le_bytes();
        match -amount {
            0 => {}
            -128..128 => self.moving_stack(&[0x48, 0x8d, 0x64, 0x24, a], amount),
            _ => self.moving_stack(&[0x48, 0x8d, 0xa4, 0x24, a, b, c, d], amount),
        }
    }

    /// An instruction that ends with a displacement.
    pub fn blank(&mut self, opcode: &[u8]) -> Blank {
        self.bytes(opcode);
        self.bytes(&[0; 4]);
        Blank(self.piece.code.len() - 4)
    }

    pub fn point(&mut self, Blank(at): Blank, position: u32) {
        self.piece.code[at..][..4].copy_from_slice(&position.wrapping_sub(at as u32 + 4).to_le_bytes());
    }

    pub fn point_here(&mut self, blank: Blank) {
        self.point(blank, self.position());
    }

    /// An instruction whose displacement leads to `target` in the file. See [`Fixup::is_jump`].
    pub fn refer_to_file(&mut self, opcode: &[u8], target: u64, is_jump: bool) {
        let position = self.blank(opcode).0 as u32;
        self.piece.fixups.push(Fixup { position, end: position + 4, target, is_jump });
    }

    /// An instruction whose displacement leads to a `position` that counts from the start of all trampolines.
    pub fn refer_to_start(&mut self, opcode: &[u8], position: usize) {
        let blank = self.blank(opcode);
        self.point(blank, position as u32);
        self.piece.to_start.push(blank.0 as u32);
    }

    /// Appends `bytes`, which were encoded for `address`, and keeps any operand relative to that address right.
    pub fn copy(&mut self, bytes: &[u8], address: u64) {
        let mut decoder = decoder(bytes, address);
        let instruction = decoder.decode();
        let start = self.position();
        if instruction.is_ip_rel_memory_operand() {
            let position = start + decoder.displacement_offset(&instruction) as u32;
            let (end, target) = (start + bytes.len() as u32, instruction.ip_rel_memory_address());
            self.piece.fixups.push(Fixup { position, end, target, is_jump: false });
        }
        self.bytes(bytes);
    }
}
