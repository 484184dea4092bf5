//! Functions as a list of instructions, reduced to what deciding on patches needs.

use super::indirect_jumps::IndirectJumps;
use super::{JUMP_BYTES, decode_one, decoder, is_padding};
use crate::analysis::Analysis;
use crate::analysis::functions::Function;
use crate::analysis::marks::{DATA, ENTERED, NAMED};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

/// Where an indirect jump leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leads {
    Inside,
    Outside,
    /// A switch or a tail call: only its target, at run time, tells.
    Either,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump,
    Branch,
    IndirectJump(Leads),
    Return,
    Call,
    /// The `ud2` that is all there is of a function that must not be called.
    Trap,
    /// Goes on to the next instruction, but must stay where it is.
    Fixed,
    /// Goes nowhere, and must stay where it is.
    Stop,
    /// One byte of padding that nothing reaches.
    Dead,
}

#[derive(Clone, Copy)]
pub struct Line {
    pub address: u64,
    /// Where a direct jump or call leads, or the slot that a call goes through.
    pub target: u64,
    /// The line that a jump leads to, if that is in the same function.
    pub target_line: Option<u32>,
    pub len: u8,
    pub flow: Flow,
    /// Control arrives here in some way that cannot be redirected.
    pub is_pinned: bool,
    /// It is the last line of a run of adjacent bytes.
    pub ends_part: bool,
}

impl Line {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.len)
    }

    pub fn can_move(&self) -> bool {
        !matches!(self.flow, Flow::Call | Flow::Fixed | Flow::Stop | Flow::Dead)
    }

    pub fn falls_through(&self) -> bool {
        matches!(self.flow, Flow::Next | Flow::Branch | Flow::Call | Flow::Fixed)
    }

    /// Whether a jump's displacement is too small to be pointed at a trampoline.
    pub fn is_short(&self) -> bool {
        u64::from(self.len) < JUMP_BYTES
    }
}

/// One or more functions that are patched together.
#[derive(Default)]
pub struct Listing {
    pub lines: Vec<Line>,
    /// The lines of each function; the first is its entry.
    pub functions: Vec<Range<usize>>,
    /// Every jump within a function, as (target, source), sorted.
    jumps: Vec<(u32, u32)>,
}

impl Listing {
    /// The lines that jump to `line`.
    pub fn sources(&self, line: usize) -> impl Iterator<Item = usize> + '_ {
        let from = self.jumps.partition_point(|&(target, _)| (target as usize) < line);
        self.jumps[from..]
            .iter()
            .take_while(move |&&(target, _)| target as usize == line)
            .map(|&(_, source)| source as usize)
    }

    /// The line that falls through into `line`.
    pub fn predecessor(&self, line: usize) -> Option<usize> {
        line.checked_sub(1).filter(|&before| !self.lines[before].ends_part && self.lines[before].falls_through())
    }

    pub fn function_of(&self, line: usize) -> &Range<usize> {
        &self.functions[self.functions.partition_point(|lines| lines.end <= line)]
    }

    /// The runs of adjacent lines among `lines`.
    pub fn parts(&self, lines: Range<usize>) -> impl Iterator<Item = Range<usize>> + '_ {
        let mut start = lines.start;
        self.lines[lines].split_inclusive(|line| line.ends_part).map(move |part| {
            start += part.len();
            start - part.len()..start
        })
    }

    /// Adds a function that has no defect.
    pub fn push(&mut self, analysis: &Analysis<'_>, function: &Function) {
        let first = self.lines.len();
        self.lines.reserve(analysis.surveys_of(function).map(|survey| survey.instructions as usize + 32).sum());
        let has_indirect_jump = analysis.surveys_of(function).any(|survey| survey.has_indirect_jump);
        let mut indirect = IndirectJumps::new(analysis, function, has_indirect_jump);
        for &part in &function.parts {
            self.push_part(analysis, part, &mut indirect);
        }
        let lines = first..self.lines.len();
        self.lines[first].is_pinned = true;
        self.link_jumps(lines.clone());
        self.pin_unexplained(lines.clone(), has_indirect_jump, indirect.has_unknown_targets);

        let from = self.jumps.len();
        let jumps = lines.clone().filter_map(|source| Some((self.lines[source].target_line?, source as u32)));
        self.jumps.extend(jumps);
        self.jumps[from..].sort_unstable();
        self.functions.push(lines);
    }

    fn push_part(&mut self, analysis: &Analysis<'_>, part: usize, indirect: &mut IndirectJumps<'_>) {
        let (body, marks) = (&analysis.bodies[part], &analysis.marks);
        let first = self.lines.len();
        let padding = analysis.bodies.get(part + 1).filter(|next| next.is_gap() && next.start == body.end());
        let trailing =
            padding.into_iter().flat_map(|gap| decoder(gap.bytes, gap.start)).take_while(is_padding).take(16);
        let mut reachable = true;
        let mut after_fixed = false;
        for instruction in decoder(body.bytes, body.start).chain(trailing) {
            let address = instruction.ip();
            let is_dead = !reachable && is_padding(&instruction);
            if is_dead && !(address..instruction.next_ip()).any(|byte| marks.has(byte, ENTERED | NAMED | DATA)) {
                let dead = |address| Line {
                    address,
                    target: 0,
                    target_line: None,
                    len: 1,
                    flow: Flow::Dead,
                    is_pinned: false,
                    ends_part: false,
                };
                self.lines.extend((address..instruction.next_ip()).map(dead));
                continue;
            }
            if address >= body.end() {
                break;
            }
            let flow = match instruction.flow_control() {
                FlowControl::IndirectBranch if instruction.code() == Code::Jmp_rm64 => {
                    Flow::IndirectJump(indirect.classify(&instruction, body, &self.lines[first..]))
                }
                FlowControl::Exception if address == body.start => Flow::Trap,
                _ => flow_of(&instruction),
            };
            // A call that is made with a frame and followed by a bare `ret` does not come back: the `ret` is for others.
            if let (Flow::Return, Some(call @ Line { flow: Flow::Call, .. })) = (flow, self.lines[first..].last_mut()) {
                let has_frame = |address| {
                    body.unwind.is_some_and(|record| analysis.unwind_records.has_live_frame(&record, address))
                };
                if has_frame(call.address) && !has_frame(address) {
                    (call.flow, after_fixed) = (Flow::Stop, false);
                }
            }
            let line = Line {
                address,
                target: target_of(&instruction),
                target_line: None,
                len: instruction.len() as u8,
                flow,
                is_pinned: after_fixed || marks.has(address, ENTERED),
                ends_part: false,
            };
            after_fixed = matches!(flow, Flow::Call | Flow::Fixed);
            reachable = line.falls_through();
            self.lines.push(line);
        }
        self.lines.last_mut().expect("a body is never empty").ends_part = true;
    }

    fn link_jumps(&mut self, lines: Range<usize>) {
        let parts: Vec<_> = self.parts(lines.clone()).collect();
        for source in lines {
            let Line { target, flow, .. } = self.lines[source];
            if !matches!(flow, Flow::Jump | Flow::Branch | Flow::Fixed) {
                continue;
            }
            let in_part = |part: &Range<usize>| {
                Some(part.start + self.lines[part.clone()].binary_search_by_key(&target, |line| line.address).ok()?)
            };
            match parts.iter().find_map(in_part) {
                // `xbegin` names where to go on an abort.
                Some(found) if flow == Flow::Fixed => self.lines[found].is_pinned = true,
                found => self.lines[source].target_line = found.map(|line| line as u32),
            }
        }
    }

    /// Code that nothing is known to reach is either reached in some way that we missed, or not code.
    fn pin_unexplained(&mut self, lines: Range<usize>, has_indirect_jump: bool, pin_all: bool) {
        let mut is_target = vec![false; lines.len()];
        for target in self.lines[lines.clone()].iter().filter_map(|line| line.target_line) {
            is_target[target as usize - lines.start] = true;
        }
        let mut is_explained = true;
        for index in lines.clone() {
            let line = self.lines[index];
            if line.flow == Flow::Dead {
                continue;
            }
            let is_entered = line.is_pinned || is_target[index - lines.start];
            let starts_block = self.predecessor(index).is_none();
            is_explained = is_entered || is_explained && !starts_block;
            self.lines[index].is_pinned |= pin_all || starts_block && !is_entered;
            if !is_explained && !has_indirect_jump {
                self.lines[index].flow = if line.falls_through() { Flow::Fixed } else { Flow::Stop };
                if let Some(target) = self.lines[index].target_line.take() {
                    self.lines[target as usize].is_pinned = true;
                }
            }
        }
    }
}

fn flow_of(instruction: &Instruction) -> Flow {
    let is_near = instruction.op0_kind() == OpKind::NearBranch64;
    match instruction.flow_control() {
        _ if instruction.memory_base() == Register::EIP || instruction.mnemonic() == Mnemonic::Hlt => Flow::Fixed,
        FlowControl::Next => Flow::Next,
        FlowControl::Interrupt if instruction.mnemonic() == Mnemonic::Int3 => Flow::Next,
        FlowControl::UnconditionalBranch if is_near => Flow::Jump,
        FlowControl::ConditionalBranch if is_near => Flow::Branch,
        FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => Flow::Return,
        FlowControl::Call | FlowControl::IndirectCall if instruction.mnemonic() == Mnemonic::Call => Flow::Call,
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return => Flow::Stop,
        FlowControl::Exception => Flow::Stop,
        // System calls: cancellation and restarting look at their address.
        _ => Flow::Fixed,
    }
}

fn target_of(instruction: &Instruction) -> u64 {
    if instruction.is_call_near_indirect() && instruction.is_ip_rel_memory_operand() {
        instruction.ip_rel_memory_address()
    } else {
        instruction.near_branch_target()
    }
}

/// How much `line` lowers the stack pointer, for the instructions of a prologue that are plain about it.
pub fn stack_growth(analysis: &Analysis<'_>, line: &Line) -> Option<i64> {
    let instruction = decode_one(analysis.image.bytes_at(line.address), line.address);
    let writes_stack_pointer = instruction.op0_register().full_register() == Register::RSP;
    match instruction.mnemonic() {
        Mnemonic::Push | Mnemonic::Call => Some((-instruction.stack_pointer_increment()).into()),
        Mnemonic::Sub if writes_stack_pointer => instruction.try_immediate(1).ok().map(|amount| amount as i64),
        Mnemonic::Mov | Mnemonic::Xor | Mnemonic::Lea | Mnemonic::Nop if !writes_stack_pointer => Some(0),
        _ => None,
    }
}
