//! Tells a function's switches from its tail calls.

use super::decode_one;
use super::listing::{Flow, Leads, Line};
use super::survey::absolute_table;
use crate::analysis::Analysis;
use crate::analysis::bodies::Body;
use crate::analysis::functions::Function;
use crate::analysis::marks::{ADDRESS_TAKEN, CASE, INDIRECT};
use iced_x86::{Instruction, Mnemonic, OpKind, Register};

pub struct IndirectJumps<'a> {
    analysis: &'a Analysis<'a>,
    /// Whether any pointer or table leads into the function's middle.
    has_inner_targets: bool,
    has_switch_table: bool,
    has_label_table: bool,
    /// Its tail calls are computed too.
    has_large_model: bool,
    /// Some jump's target is computed, and no table explains it.
    pub has_unknown_targets: bool,
}

impl<'a> IndirectJumps<'a> {
    pub fn new(analysis: &'a Analysis<'a>, function: &Function, has_any: bool) -> Self {
        let addresses = || function.parts.iter().flat_map(|&part| analysis.bodies[part].addresses()).skip(1);
        Self {
            analysis,
            has_inner_targets: has_any && addresses().any(|address| analysis.marks.has(address, ADDRESS_TAKEN | CASE)),
            has_switch_table: function.parts.iter().any(|&part| analysis.explained[part].switches),
            has_label_table: function.parts.iter().any(|&part| analysis.explained[part].from_labels),
            has_large_model: analysis.surveys_of(function).any(|survey| survey.has_large_model),
            has_unknown_targets: false,
        }
    }

    pub fn classify(&mut self, jump: &Instruction, body: &Body<'_>, before: &[Line]) -> Leads {
        let is_computed = jump.op0_kind() == OpKind::Register && is_computed(jump.op0_register(), body, before);
        let is_explained = is_computed && (self.has_label_table || self.has_switch_table && !takes_label(body, before));
        if is_explained && !self.has_large_model {
            return Leads::Inside;
        }
        self.has_unknown_targets |= is_computed && !is_explained;
        if !is_computed && !self.has_inner_targets {
            return Leads::Outside;
        }
        let first_case =
            absolute_table(jump).and_then(|table| self.analysis.image.bytes_at(table).first_chunk().copied());
        let is_own =
            |case| case != body.start && body.addresses().contains(&case) && self.analysis.marks.has(case, INDIRECT);
        let has_live_frame =
            || body.unwind.is_some_and(|record| self.analysis.unwind_records.has_live_frame(&record, jump.ip()));
        if first_case.map(u64::from_le_bytes).is_some_and(is_own) || has_live_frame() {
            Leads::Inside
        } else {
            Leads::Either
        }
    }
}

/// The instructions that run straight into the one after `before`, last first.
fn lead_up(body: &Body<'_>, before: &[Line]) -> impl Iterator<Item = Instruction> {
    (before.iter().rev().take(32).take_while(|line| matches!(line.flow, Flow::Next | Flow::Branch)))
        .map(|line| decode_one(&body.bytes[(line.address - body.start) as usize..], line.address))
}

/// Whether a jump may count from a label, which a switch's table says nothing about.
fn takes_label(body: &Body<'_>, before: &[Line]) -> bool {
    lead_up(body, before).any(|instruction| {
        let address = match instruction.mnemonic() {
            Mnemonic::Lea => instruction.memory_displacement64(),
            _ => instruction.try_immediate(1).ok().filter(|&value| value >= 0x10000).unwrap_or(0),
        };
        ![body.start, instruction.ip()].contains(&address) && body.addresses().contains(&address)
    })
}

/// Whether the value in `register` comes from arithmetic, and is not simply a pointer that was loaded or passed.
fn is_computed(mut register: Register, body: &Body<'_>, before: &[Line]) -> bool {
    for instruction in lead_up(body, before) {
        if instruction.op0_register().full_register() != register {
            continue;
        }
        match instruction.mnemonic() {
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => {}
            Mnemonic::Mov if instruction.op1_kind() == OpKind::Register => {
                register = instruction.op1_register().full_register()
            }
            Mnemonic::Lea => return !instruction.is_ip_rel_memory_operand(),
            mnemonic => return matches!(mnemonic, Mnemonic::Add | Mnemonic::Sub),
        }
    }
    false
}
