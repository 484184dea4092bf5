//! From registers and a stack to frames.
//!
//! A deep stack outgrows the sample's copy. Its outer frames are then taken from what capture read of the stack a
//! moment later, or else from the thread's previous deep stack, if that fits the last frame in the copy. Either is *inferred*.

use super::address_space::AddressSpace;
use super::python::{Native, TRAMPOLINE, Weaver};
use crate::x86_64::{self, RuleCache, UNKNOWN_FRAME_POINTER};
use framehop::FrameAddress;
use omnitrace_events::{Frame, FrameInfo, LinkAddress, LoadedAddress, Name, PROBE_FRAME, category};
use omnitrace_log::{PythonStack, Registers, StackImage};

/// Walking takes some 50 ns for each.
const MOST_STEPS: usize = 1 << 17;
const USUAL_DEPTH: usize = 64;
/// Beyond this depth, direct recursion is folded into one frame.
const FOLD_BEYOND: usize = 1024;
const LARGEST_SMALL_FRAME: u64 = 4 << 10;
/// How far above the stack pointer a frame pointer is looked for.
const LARGEST_FRAME: u64 = 64 << 10;

/// Each holds some 500 rules, and a compiler's stacks need many more. It is a prime, as code is aligned.
const RULE_CACHES: usize = 23;

/// A frame that is no function.
pub fn marker(category: &str, name: &str) -> Frame {
    let module = Name::new(category::FILE, "[omnitrace]");
    Frame::new(FrameInfo { function: Name::new(category, name), module, address: LinkAddress(0), source: None })
}

/// Stands for every function of our own libraries until a stack is finished.
pub fn own_code(category: &str) -> Frame {
    marker(category, "[omnitrace]")
}

/// Where a walk stood, and how many frames it had by then.
#[derive(Clone, Copy)]
struct Step {
    registers: Registers,
    is_return_address: bool,
    frames: usize,
}

impl Step {
    /// Whether the function at this step, the last in `copy`, was called from `caller`, which was read later on.
    ///
    /// In a small frame, it is enough that the return address below it is still there. A large frame is mostly an array,
    /// where old return addresses linger, so the caller's code has to show the call.
    fn fits_under(&self, caller: &Self, copy: &StackImage, space: &AddressSpace) -> bool {
        let is_small_frame = self.is_return_address && caller.registers.sp < copy.addresses().end + LARGEST_SMALL_FRAME;
        let inside = self.registers.ip.wrapping_add((!self.is_return_address).into());
        is_small_frame || link_between(space, caller.registers.ip, inside) == Link::Certain
    }
}

/// Innermost first.
#[derive(Clone, Default)]
struct Walk {
    frames: Vec<Frame>,
    steps: Vec<Step>,
}

impl Walk {
    fn starting_at(registers: Registers) -> Self {
        let mut walk = Self { frames: Vec::with_capacity(USUAL_DEPTH), steps: Vec::with_capacity(USUAL_DEPTH) };
        walk.steps.push(Step { registers, is_return_address: false, frames: 0 });
        walk
    }

    fn last(&self) -> Step {
        *self.steps.last().expect("a walk has a start")
    }

    fn back_to(&mut self, steps: usize) {
        self.steps.truncate(steps);
        self.frames.truncate(self.last().frames);
    }
}

/// What a thread's earlier samples leave for the next.
#[derive(Default)]
pub struct History {
    /// The latest whole stack that was deep.
    deep: Walk,
}

pub struct Stack {
    /// Outermost first.
    pub frames: Vec<Frame>,
    pub is_inferred: bool,
}

pub struct StackWalker {
    caches: Vec<RuleCache>,
    category: &'static str,
    /// Code that is in no file and has no name.
    unknown: Frame,
    /// Stands in for the outer frames of a stack that could not be walked to its end.
    unfinished: Frame,
    /// The time that our probes take.
    probe: Frame,
    own_code: Frame,
    weaver: Weaver,
}

/// A walk that has got as far as it can.
struct Outcome {
    walk: Walk,
    is_whole: bool,
    is_inferred: bool,
}

impl StackWalker {
    pub fn new(category: &'static str) -> Self {
        let [unknown, unfinished, probe] =
            ["[unknown]", "[unfinished stack]", PROBE_FRAME].map(|name| marker(category, name));
        Self {
            caches: std::iter::repeat_with(RuleCache::new).take(RULE_CACHES).collect(),
            category,
            unknown,
            unfinished,
            probe,
            own_code: own_code(category),
            weaver: Weaver::new(category),
        }
    }

    /// Whether the stack says already what its thread is waiting for.
    pub fn explains_wait(&self, stack: &Stack) -> bool {
        stack.frames.last() == Some(&self.weaver.waiting_for_lock)
    }

    /// `copy` starts at the stack pointer, and `later` is the whole stack a moment later. The thread's `history` is kept up to date.
    pub fn sampled(
        &mut self,
        space: &AddressSpace,
        (registers, python): (Registers, &PythonStack),
        copy: &StackImage,
        later: Option<&StackImage>,
        history: &mut History,
    ) -> Stack {
        let outcome = self.walk_sampled(space, registers, copy, later, history);
        self.finish(outcome, python, space)
    }

    fn walk_sampled(
        &mut self,
        space: &AddressSpace,
        registers: Registers,
        copy: &StackImage,
        later: Option<&StackImage>,
        history: &mut History,
    ) -> Outcome {
        let (live, mut walk) = (|address| later?.word(address), Walk::starting_at(registers));
        let (earlier, mut is_cut_off) = (&mut history.deep, false);
        let from_copy = self.extend(space, &mut walk, |address| {
            let word = copy.word(address);
            // Just below the stack pointer are registers that an epilogue has restored already.
            is_cut_off |= word.is_none() && registers.sp.wrapping_sub(address) > 128;
            word
        });
        if from_copy.is_some() || !is_cut_off {
            if from_copy.is_some()
                && walk.last().registers.sp.wrapping_sub(registers.sp)
                    > (copy.addresses().end - copy.addresses().start) / 2
            {
                earlier.clone_from(&walk);
            }
            return Outcome { walk, is_whole: from_copy.is_some(), is_inferred: false };
        }
        let (steps, edge) = (walk.steps.len(), walk.last());
        let has_not_returned =
            !edge.is_return_address || live(edge.registers.sp.wrapping_sub(8)) == Some(edge.registers.ip);
        let mut highest_read = 0;
        let read = |address: u64| {
            highest_read = address.max(highest_read);
            copy.word(address).or_else(|| live(address))
        };
        // A first frame has no return address to read. A zero in the place of one means that the memory has been reused.
        let is_whole = has_not_returned
            && self.extend(space, &mut walk, read).is_some()
            && highest_read < walk.last().registers.sp
            && walk.steps.get(steps).is_none_or(|caller| edge.fits_under(caller, copy, space));
        if is_whole {
            earlier.clone_from(&walk);
            return Outcome { walk, is_whole, is_inferred: true };
        }
        walk.back_to(steps);
        let is_edge = |step: &Step| (step.registers.sp, step.registers.ip) == (edge.registers.sp, edge.registers.ip);
        let outer = earlier.steps.iter().position(is_edge).map(|index| &earlier.steps[index..]);
        match outer {
            Some(steps) => {
                let moved = |step: &Step| Step { frames: step.frames - steps[0].frames + edge.frames, ..*step };
                walk.steps.extend(steps[1..].iter().map(moved));
                walk.frames.extend(&earlier.frames[steps[0].frames..]);
            }
            // This only adds the frame at the edge.
            None => _ = self.extend(space, &mut walk, |_| None),
        }
        Outcome { walk, is_whole: outer.is_some(), is_inferred: outer.is_some() }
    }

    /// For a thread that is blocked, so that its memory holds still.
    pub fn blocked(&mut self, space: &AddressSpace, ip: u64, copy: &StackImage, python: &PythonStack) -> Stack {
        let outcome = self.walk_blocked(space, ip, copy);
        self.finish(outcome, python, space)
    }

    /// The kernel does not tell a blocked thread's frame pointer, so where that is needed, it is looked for.
    fn walk_blocked(&mut self, space: &AddressSpace, ip: u64, copy: &StackImage) -> Outcome {
        let mut walk = Walk::starting_at(Registers { ip, sp: copy.addresses().start, bp: UNKNOWN_FRAME_POINTER });
        let is_whole = self.extend(space, &mut walk, |address| copy.word(address)).is_some();
        let (steps, stuck) = (walk.steps.len(), walk.last().registers);
        if is_whole || stuck.bp != UNKNOWN_FRAME_POINTER {
            return Outcome { walk, is_whole, is_inferred: false };
        }
        let unsolved = walk.clone();
        for candidate in (stuck.sp.checked_next_multiple_of(16).unwrap_or(u64::MAX)
            ..stuck.sp.saturating_add(LARGEST_FRAME))
            .step_by(16)
        {
            let Some(return_address) = copy.word(candidate + 8) else { break };
            if link_between(space, return_address, stuck.ip) != Link::Impossible {
                walk.back_to(steps);
                walk.steps[steps - 1].registers.bp = candidate;
                if self.extend(space, &mut walk, |address| copy.word(address)).is_some() {
                    return Outcome { walk, is_whole: true, is_inferred: true };
                }
            }
        }
        Outcome { walk: unsolved, is_whole: false, is_inferred: false }
    }

    fn finish(&mut self, outcome: Outcome, python: &PythonStack, space: &AddressSpace) -> Stack {
        let Outcome { walk: Walk { mut frames, steps }, mut is_whole, mut is_inferred } = outcome;
        if !python.entries.is_empty() {
            let frame_at = |address: u64| {
                let has_it = |[inner, outer]: &&[Step; 2]| (inner.registers.sp..outer.registers.sp).contains(&address);
                let is_gone = address < steps[0].registers.sp;
                steps.array_windows().find(has_it).map(|[inner, _]| inner.frames).or(is_gone.then_some(0))
            };
            let native = Native { frames: &frames, frame_at: &frame_at, is_whole };
            let woven = self.weaver.weave(native, python, &space.python);
            is_inferred |= python.is_late || woven.is_whole && !is_whole;
            (frames, is_whole) = (woven.frames, woven.is_whole);
        }
        // On top, our code is overhead. Further out it is a hook, which must not come between a caller and its callee.
        let on_top = frames.iter().take_while(|&&frame| frame == self.own_code || frame == self.probe).count();
        frames.splice(..on_top, (on_top > 0).then_some(self.probe));
        frames.retain(|&frame| frame != self.own_code);
        frames.extend((!is_whole).then_some(self.unfinished));
        frames.reverse();
        Stack { frames, is_inferred }
    }

    /// Walks on from the last step. `Some` at the thread's first frame.
    fn extend(
        &mut self,
        space: &AddressSpace,
        walk: &mut Walk,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Option<()> {
        let read = &mut |address| read(address).ok_or(());
        walk.back_to(walk.steps.len());
        while walk.steps.len() < MOST_STEPS {
            let Step { mut registers, is_return_address, .. } = walk.last();
            // A return address is looked up one byte earlier, inside the call.
            let address = LoadedAddress(registers.ip.wrapping_sub(is_return_address.into()));
            let mut next_is_return_address = true;
            if let Some(instruction) = space.instruction(address) {
                walk.frames
                    .extend((instruction.is_probe && walk.frames.last() != Some(&self.probe)).then_some(self.probe));
                registers.sp = registers.sp.wrapping_add_signed(instruction.stack_shift.unwrap_or(0));
                let depth = walk.frames.len();
                let place = instruction
                    .address
                    .map(|address| (address, instruction.module.add_frames(address, &mut walk.frames)));
                if depth >= FOLD_BEYOND && walk.frames[..depth].ends_with(&walk.frames[depth..]) {
                    walk.frames.truncate(depth);
                }
                match place {
                    None => registers = x86_64::after_return(registers, &mut *read).ok()?,
                    Some((_, place)) if place.is_first_frame => return Some(()),
                    Some((_, place)) if place.is_signal_return => {
                        (registers, next_is_return_address) =
                            (x86_64::interrupted_registers(registers.sp, &mut *read).ok()?, false);
                    }
                    Some((LinkAddress(address), place)) => {
                        let address = match instruction.stack_shift {
                            None if is_return_address => FrameAddress::from_return_address(address + 1)?,
                            _ => FrameAddress::from_instruction_pointer(address),
                        };
                        let cache = &mut self.caches[address.address() as usize % RULE_CACHES];
                        let caller =
                            x86_64::by_tables(instruction.module.unwinder(place), cache, address, registers, read);
                        let Some(caller) = caller.ok()? else { return Some(()) };
                        registers = caller;
                    }
                }
            } else {
                // Generated code has no unwind tables, but it keeps a frame pointer for the sake of profilers.
                let generated = space.generated(address, self.category);
                walk.frames.push(generated.flatten().unwrap_or(self.unknown));
                registers = match generated? {
                    Some(frame) if frame.function().text().starts_with(TRAMPOLINE) => {
                        x86_64::after_trampoline(registers, is_return_address, &mut *read).ok()?
                    }
                    _ => x86_64::by_frame_pointer(registers, &mut *read).ok()?,
                };
            }
            walk.steps.push(Step { registers, is_return_address: next_is_return_address, frames: walk.frames.len() });
        }
        None
    }
}

#[derive(PartialEq, Eq)]
enum Link {
    Impossible,
    /// The call is through a pointer, or to another file.
    Possible,
    Certain,
}

/// Whether the call before `return_address` is the one that entered the function at the return address `inside`.
fn link_between(space: &AddressSpace, return_address: u64, inside: u64) -> Link {
    let [caller, callee] =
        [return_address, inside].map(|address| space.instruction(LoadedAddress(address.wrapping_sub(1))));
    let (Some(caller), Some(callee)) = (caller, callee) else { return Link::Impossible };
    let start = callee.address.and_then(|address| callee.module.function_start(address));
    let Some(after_call) = caller.address.map(|it| LinkAddress(it.0.wrapping_add(1))) else { return Link::Impossible };
    let is_same_file = std::ptr::eq(caller.module, callee.module);
    let target = caller.module.code_before(after_call).and_then(x86_64::direct_call_displacement);
    match target.map(|displacement| LinkAddress(after_call.0.wrapping_add_signed(displacement))) {
        Some(target) if is_same_file && Some(target) == start => Link::Certain,
        // From another file, a direct call goes to the PLT.
        Some(_) if !is_same_file => Link::Possible,
        None if caller.module.code_before(after_call).is_some_and(x86_64::ends_with_indirect_call) => Link::Possible,
        _ => Link::Impossible,
    }
}
