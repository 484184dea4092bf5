//! Everything in the planner that is specific to the processor.

mod assembler;
pub mod code_copies;
mod decoder;
pub mod emit;
mod indirect_jumps;
pub mod listing;
pub mod probe;
pub mod survey;

use decoder::Decoder;
use iced_x86::{Instruction, Mnemonic};

/// A `jmp` with a 32-bit displacement.
pub const JUMP_BYTES: u64 = 5;
/// A `jmp` with an 8-bit displacement.
pub const HOP_BYTES: u64 = 2;

fn decoder(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::new(bytes, address)
}

fn decode_one(bytes: &[u8], address: u64) -> Instruction {
    decoder(bytes, address).decode()
}

/// What compilers and linkers fill the room between functions and before loops with.
fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}
