//! Decodes instructions, including those of Intel's APX, which iced does not know.
//!
//! The planner needs only an instruction's length, its flow, and where it refers to, as it moves code by copying bytes.
//! So an APX instruction is read as an older one that has all of those in common with it.

use iced_x86::{Code, ConstantOffsets, DecoderOptions, FlowControl, Instruction, Register};

const LONGEST_INSTRUCTION: usize = 15;
const REX2: u8 = 0xd5;
const EVEX: u8 = 0x62;
/// The override of the data segment, which changes nothing.
const IDLE_PREFIX: u8 = 0x3e;

fn is_legacy_prefix(byte: u8) -> bool {
    matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
}

/// For an instruction that starts with `REX2`: the same with a REX prefix, and so with only the first 16 registers.
fn without_rex2(code: &mut [u8; LONGEST_INSTRUCTION], at: usize) -> Option<u8> {
    let &[_, payload] = code.get(at..)?.first_chunk()?;
    let rex = 0x40 | payload & 0xf;
    code[at..at + 2].copy_from_slice(&if payload & 0x80 == 0 { [IDLE_PREFIX, rex] } else { [rex, 0x0f] });
    Some(payload)
}

/// For one that starts with `EVEX`: some arithmetic with the same operand in memory, and as long an immediate.
fn without_evex(code: &mut [u8; LONGEST_INSTRUCTION], at: usize) -> Option<()> {
    let &[_, first, second, _, opcode, operands] = code.get(at..)?.first_chunk()?;
    let (is_test, is_16_bits) = (operands >> 3 & 7 < 2, second & 0x83 == 1);
    let immediate_bytes = match (first & 7, opcode) {
        (0 | 7, _) => return None,
        (4, 0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) | (3, _) | (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) => 1,
        (4, 0xf6) if is_test => 1,
        (4, 0x69 | 0x81 | 0xf7) if opcode != 0xf7 || is_test => 4 >> u8::from(is_16_bits),
        _ => 0,
    };
    let size_prefix = if immediate_bytes == 2 { 0x66 } else { IDLE_PREFIX };
    // The result may go to another register than the operands name, so `add` stands for any unknown value.
    let opcode = [0x03, 0x80, 0x81, 0, 0x81][immediate_bytes];
    let rex = 0x40 | !first >> 5 | u8::from(immediate_bytes != 2) << 3;
    code[at..at + 5].copy_from_slice(&[IDLE_PREFIX, IDLE_PREFIX, size_prefix, rex, opcode]);
    Some(())
}

/// `None` unless the bytes start with an instruction of APX whose flow the older one shows.
#[cold]
fn decode_apx(bytes: &[u8], address: u64) -> Option<(Instruction, ConstantOffsets)> {
    let (mut code, len) = ([0; LONGEST_INSTRUCTION], bytes.len().min(LONGEST_INSTRUCTION));
    code[..len].copy_from_slice(&bytes[..len]);
    let at = code.iter().position(|&byte| !is_legacy_prefix(byte))?;
    let payload = match code[at] {
        REX2 => without_rex2(&mut code, at)?,
        EVEX => without_evex(&mut code, at).map(|()| 0)?,
        _ => return None,
    };
    let mut decoder = iced_x86::Decoder::with_ip(64, &code[..len], address, DecoderOptions::NONE);
    let mut instruction = decoder.decode();
    let (offsets, has_new_registers) = (decoder.get_constant_offsets(&instruction), payload & 0x70 != 0);
    // A jump may be encoded anew, which would lose its register. `jmpabs` looks like a load from an absolute address.
    let is_jump = instruction.flow_control() == FlowControl::IndirectBranch;
    if instruction.is_invalid() || is_jump && has_new_registers || instruction.code() == Code::Mov_EAX_moffs32 {
        return None;
    }
    // Register 20 has the stack pointer's lower bits.
    if has_new_registers && instruction.op0_register().full_register() == Register::RSP {
        instruction.set_op0_register(Register::R12);
    }
    Some((instruction, offsets))
}

pub struct Decoder<'a> {
    bytes: &'a [u8],
    address: u64,
    inner: iced_x86::Decoder<'a>,
    /// Those of the latest instruction, if it was one of APX.
    apx_offsets: Option<ConstantOffsets>,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8], address: u64) -> Self {
        Self {
            bytes,
            address,
            inner: iced_x86::Decoder::with_ip(64, bytes, address, DecoderOptions::NONE),
            apx_offsets: None,
        }
    }

    #[inline]
    pub fn can_decode(&self) -> bool {
        self.inner.can_decode()
    }

    #[inline]
    pub fn decode_out(&mut self, instruction: &mut Instruction) {
        self.inner.decode_out(instruction);
        self.apx_offsets = None;
        let position = instruction.ip().wrapping_sub(self.address) as usize;
        if instruction.is_invalid()
            && let Some((apx, offsets)) = decode_apx(&self.bytes[position..], instruction.ip())
            && self.inner.set_position(position + apx.len()).is_ok()
        {
            self.inner.set_ip(apx.next_ip());
            (*instruction, self.apx_offsets) = (apx, Some(offsets));
        }
    }

    pub fn decode(&mut self) -> Instruction {
        let mut instruction = Instruction::default();
        self.decode_out(&mut instruction);
        instruction
    }

    /// For the latest instruction.
    pub fn displacement_offset(&self, instruction: &Instruction) -> usize {
        self.apx_offsets.unwrap_or_else(|| self.inner.get_constant_offsets(instruction)).displacement_offset()
    }

    /// Whether the latest instruction only stands for the real one.
    pub fn was_apx(&self) -> bool {
        self.apx_offsets.is_some()
    }
}

impl Iterator for Decoder<'_> {
    type Item = Instruction;

    #[inline]
    fn next(&mut self) -> Option<Instruction> {
        self.can_decode().then(|| self.decode())
    }
}
