//! From registers and a copy of the stack to frames.

use crate::address_space::AddressSpace;
use crate::x86_64::{Registers, RuleCache, after_return, interrupted_registers};
use framehop::{FrameAddress, Unwinder};
use omnitrace_events::{Frame, FrameInfo, LinkAddress, LoadedAddress, Name, category};

const MOST_FRAMES: usize = 4096;

pub struct StackWalker {
    cache: RuleCache,
    /// Code that is in no mapping that we know of.
    unknown: Frame,
    /// Stands in for the outer frames of a stack that could not be walked to its end.
    unfinished: Frame,
    /// The time that our probes take.
    probe: Frame,
}

fn marker(name: &str) -> Frame {
    Frame::new(FrameInfo {
        function: Name::new(category::SAMPLED, name),
        module: Name::new(category::FILE, "[omnitrace]"),
        address: LinkAddress(0),
    })
}

impl Default for StackWalker {
    fn default() -> Self {
        Self {
            cache: RuleCache::new(),
            unknown: marker("[unknown]"),
            probe: marker("[omnitrace probe]"),
            unfinished: marker("[unfinished stack]"),
        }
    }
}

impl StackWalker {
    /// `stack` is a copy from the stack pointer up. The outermost frame comes first.
    pub fn walk(&mut self, space: &AddressSpace, registers: Registers, stack: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        if self.walk_outwards(space, registers, stack, &mut frames).is_err() {
            frames.push(self.unfinished);
        }
        frames.reverse();
        frames
    }

    fn walk_outwards(
        &mut self,
        space: &AddressSpace,
        mut registers: Registers,
        stack: &[u8],
        frames: &mut Vec<Frame>,
    ) -> Result<(), ()> {
        let copied_from = registers.sp();
        let mut read = |address: u64| {
            let bytes = stack.get(address.wrapping_sub(copied_from) as usize..).and_then(<[u8]>::first_chunk);
            bytes.map(|&bytes| u64::from_le_bytes(bytes)).ok_or(())
        };
        // A return address is looked up one byte earlier, inside the call.
        let mut is_return_address = false;
        while frames.len() < MOST_FRAMES {
            let Some(instruction) =
                space.instruction(LoadedAddress(registers.ip().wrapping_sub(is_return_address.into())))
            else {
                frames.push(self.unknown);
                break;
            };
            frames.extend((instruction.is_probe && frames.last() != Some(&self.probe)).then_some(self.probe));
            registers.set_sp(registers.sp().wrapping_add_signed(instruction.stack_shift.unwrap_or(0)));
            let Some(address) = instruction.address else {
                (registers, is_return_address) = (after_return(registers, &mut read)?, true);
                continue;
            };
            let place = instruction.module.place(address);
            frames.push(place.frame);
            if place.is_signal_return {
                (registers, is_return_address) = (interrupted_registers(registers.sp(), &mut read)?, false);
                continue;
            }
            let address = match instruction.stack_shift {
                None if is_return_address => FrameAddress::from_return_address(address.0 + 1).ok_or(())?,
                _ => FrameAddress::from_instruction_pointer(address.0),
            };
            registers.set_ip(address.address());
            if instruction
                .module
                .unwinder()
                .unwind_frame(address, &mut registers, &mut self.cache, &mut read)
                .map_err(drop)?
                .is_none()
            {
                return Ok(());
            }
            is_return_address = true;
        }
        Err(())
    }
}
