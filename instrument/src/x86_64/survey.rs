//! A first pass over every body, which notes what it refers to.

use super::{decoder, is_padding};
use crate::Reason;
use crate::analysis::bodies::Body;
use crate::analysis::marks::{ADDRESS_TAKEN, CALLED, DATA, Marks, NAMED};
use iced_x86::{Code, FastFormatter, FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits};
use omnitrace_elf::Section;

const STATUS_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Via {
    Call,
    Jump,
    Branch,
}

/// A direct call, or a direct jump out of the body.
#[derive(Clone, Copy)]
pub struct Reference {
    /// The address after the instruction, which ends with its displacement.
    pub end: u64,
    pub target: u64,
    pub via: Via,
    pub is_short: bool,
}

#[derive(Default)]
pub struct Survey {
    pub instructions: u32,
    pub has_loop: bool,
    pub has_call: bool,
    pub has_indirect_call: bool,
    pub has_indirect_jump: bool,
    /// Some indirect jump does not look like a switch, which indexes a table or adds an entry of one to its start.
    pub has_indirect_tail_call: bool,
    /// It takes its stack pointer from somewhere other than its frame pointer, as a switch between coroutines does.
    pub loads_stack_pointer: bool,
    /// It adds up addresses from offsets, those of its callees too.
    pub has_large_model: bool,
    pub reads_flags_at_start: bool,
    pub reads_flags_after_call: bool,
    pub references: Vec<Reference>,
    /// The addresses that it takes, any of which may be a jump table.
    pub addresses: Vec<u64>,
    /// Those of `addresses` that are inside it.
    pub labels: Vec<u64>,
    /// What it indexes in `jmp [table + 8 * index]`.
    pub absolute_tables: Vec<u64>,
    pub defect: Option<Reason>,
}

/// `offset_table` is the address of the global offset table.
pub fn survey(body: &Body<'_>, is_position_independent: bool, offset_table: Option<u64>, marks: &Marks) -> Survey {
    let mut found = Survey::default();
    let mut decoder = decoder(body.bytes, body.start);
    let mut instruction = Instruction::default();
    // Registers that hold a label of this body which has not been stored yet.
    let mut loose_labels: Vec<Register> = Vec::new();
    // The flags that have not been written since the start or the last call.
    let mut inherited_flags = STATUS_FLAGS;
    let mut previous = Mnemonic::Nop;
    while decoder.can_decode() {
        decoder.decode_out(&mut instruction);
        marks.set_instruction(instruction.ip());
        found.instructions += u32::from(!is_padding(&instruction));
        found.has_indirect_tail_call |=
            instruction.is_jmp_near_indirect() && previous != Mnemonic::Add && absolute_table(&instruction).is_none();
        previous = instruction.mnemonic();
        found.loads_stack_pointer |= matches!(previous, Mnemonic::Mov | Mnemonic::Xchg)
            && instruction.op0_register() == Register::RSP
            && instruction.op1_register() != Register::RBP;
        // What stands for an instruction of APX says nothing about the flags.
        if inherited_flags != 0 && !decoder.was_apx() {
            let is_read = instruction.rflags_read() & inherited_flags != 0;
            *(if found.has_call { &mut found.reads_flags_after_call } else { &mut found.reads_flags_at_start }) |=
                is_read;
            inherited_flags &= !instruction.rflags_modified();
        }
        if instruction.is_invalid() {
            found.defect = Some(Reason::Undecodable);
        } else if instruction.flow_control() != FlowControl::Next {
            found.note_flow(&instruction, body, marks);
            match instruction.flow_control() {
                FlowControl::Call | FlowControl::IndirectCall => inherited_flags = STATUS_FLAGS,
                FlowControl::ConditionalBranch => {}
                _ => inherited_flags = 0,
            }
        }
        if instruction.is_ip_rel_memory_operand() {
            let address = instruction.ip_rel_memory_address();
            if instruction.mnemonic() == Mnemonic::Lea {
                marks.set(address, ADDRESS_TAKEN | NAMED);
                // The large code model takes the address of this very instruction to find its tables.
                if found.note_address(address, body) && address != instruction.ip() {
                    loose_labels.push(instruction.op0_register());
                }
            } else if !matches!(instruction.code(), Code::Prefetchit0_m8 | Code::Prefetchit1_m8) {
                marks.set(address, DATA);
            }
        } else if !is_position_independent {
            found.note_absolute_operands(&instruction, body, marks);
        } else if instruction.code() == Code::Mov_r64_imm64
            && let (Some(table), Ok(offset)) = (offset_table, i32::try_from(instruction.immediate64() as i64))
        {
            // Only the large code model spends 64 bits on so small a number: an offset from that table.
            let address = table.wrapping_add_signed(offset.into());
            found.has_large_model = true;
            marks.set(address, ADDRESS_TAKEN);
            found.note_address(address, body);
        }
        if !loose_labels.is_empty()
            && instruction.code() == Code::Mov_rm64_r64
            && instruction.op0_kind() == OpKind::Memory
        {
            loose_labels.retain(|&register| register != instruction.op1_register());
        }
    }
    // A label that is neither jumped to nor stored, as `__builtin_setjmp` does, is there to be read from.
    if !loose_labels.is_empty() && !found.has_indirect_jump {
        found.defect = Some(Reason::DataInCode);
    }
    for addresses in [&mut found.addresses, &mut found.labels] {
        addresses.sort_unstable();
        addresses.dedup();
    }
    found
}

impl Survey {
    fn note_flow(&mut self, instruction: &Instruction, body: &Body<'_>, marks: &Marks) {
        let via = match instruction.flow_control() {
            FlowControl::Call => Via::Call,
            FlowControl::UnconditionalBranch => Via::Jump,
            FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend => Via::Branch,
            FlowControl::IndirectCall => {
                self.has_call = true;
                // Through the global offset table, the callee is as fixed as in a direct call.
                self.has_indirect_call |= !instruction.is_ip_rel_memory_operand();
                return;
            }
            FlowControl::IndirectBranch => {
                self.has_indirect_jump = true;
                return self.absolute_tables.extend(absolute_table(instruction));
            }
            _ => return,
        };
        self.has_call |= via == Via::Call;
        if instruction.op0_kind() != OpKind::NearBranch64 {
            return;
        }
        let target = instruction.near_branch_target();
        let is_inside = body.addresses().contains(&target);
        marks.set(target, if via == Via::Call { CALLED | NAMED } else { NAMED });
        if via == Via::Call && is_inside && target != body.start {
            self.defect = Some(Reason::CallsIntoItself);
        }
        if via == Via::Call || !is_inside {
            self.references.push(Reference {
                end: instruction.next_ip(),
                target,
                via,
                is_short: instruction.len() < 5,
            });
        } else {
            self.has_loop |= target <= instruction.ip();
        }
    }

    /// Says whether the address is a label inside the body.
    fn note_address(&mut self, address: u64, body: &Body<'_>) -> bool {
        let is_label = address != body.start && body.addresses().contains(&address);
        self.addresses.push(address);
        self.labels.extend(is_label.then_some(address));
        is_label
    }

    fn note_absolute_operands(&mut self, instruction: &Instruction, body: &Body<'_>, marks: &Marks) {
        for operand in 0..instruction.op_count() {
            let value = match instruction.op_kind(operand) {
                OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => instruction.immediate(operand),
                OpKind::Memory => instruction.memory_displacement64(),
                _ => continue,
            };
            let is_plain_access = instruction.op_kind(operand) == OpKind::Memory
                && instruction.mnemonic() != Mnemonic::Lea
                && instruction.memory_base() == Register::None
                && instruction.segment_prefix() == Register::None;
            marks.set(value, if is_plain_access { DATA } else { ADDRESS_TAKEN });
            // Executables are linked above this, and most operands are far below.
            if value >= 0x10000 {
                self.note_address(value, body);
            }
        }
    }
}

pub(super) fn absolute_table(jump: &Instruction) -> Option<u64> {
    let is_indexed = jump.op0_kind() == OpKind::Memory && jump.memory_base() == Register::None;
    (is_indexed && jump.memory_index_scale() == 8).then(|| jump.memory_displacement64())
}

/// The entries of a PLT, each with the slot that it jumps through.
pub fn stubs(plt: &Section<'_>) -> Vec<(u64, u64)> {
    let mut stubs = Vec::new();
    let mut start = None;
    for instruction in decoder(plt.bytes, plt.address) {
        if instruction.is_ip_rel_memory_operand() && instruction.is_jmp_near_indirect() {
            stubs.push((start.unwrap_or(instruction.ip()), instruction.ip_rel_memory_address()));
        }
        start = (instruction.mnemonic() == Mnemonic::Endbr64).then_some(instruction.ip());
    }
    stubs
}

/// The body's instructions as text, in Intel syntax.
pub fn disassemble<'a>(body: &Body<'a>) -> impl Iterator<Item = String> + use<'a> {
    let mut formatter = FastFormatter::new();
    let mut decoder = decoder(body.bytes, body.start);
    std::iter::from_fn(move || {
        let (instruction, mut text) = (decoder.next()?, String::new());
        formatter.format(&instruction, &mut text);
        Some(if decoder.was_apx() { "(apx)".to_owned() } else { text })
    })
}
