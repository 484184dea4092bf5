//! Finds the code that a program copies elsewhere to run it there. The jumps of our patches would lead astray in a copy.
//!
//! To copy code, a program has to know how long it is. It finds that out by subtracting one address in the code from
//! another, which it has no other reason to do.

use super::decoder;
use crate::analysis::bodies::Body;
use iced_x86::{Mnemonic, OpKind};
use std::ops::Range;

/// Each pair of known addresses of which the body takes the difference.
pub fn measured_ranges(body: &Body<'_>) -> Vec<Range<u64>> {
    let (mut ranges, mut values) = (Vec::new(), [None::<u64>; 16]);
    for instruction in decoder(body.bytes, body.start).filter(|it| it.op0_register().is_gpr()) {
        let source = match instruction.op1_kind() {
            OpKind::Register if instruction.op1_register().is_gpr() => {
                values[instruction.op1_register().full_register().number()]
            }
            _ if instruction.mnemonic() == Mnemonic::Lea => {
                instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address())
            }
            _ => instruction.try_immediate(1).ok(),
        };
        let value = &mut values[instruction.op0_register().full_register().number()];
        match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Lea => *value = source,
            Mnemonic::Sub => ranges.extend(source.zip(value.take()).map(|(start, end)| start..end)),
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => {}
            _ => *value = None,
        }
    }
    ranges
}
