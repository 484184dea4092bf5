//! Applies a plan to a loaded file, and takes single functions' probes out again.

use crate::attach::IS_DEFERRING;
use crate::live_code::{OpenPages, RUNNABLE, WRITABLE};
use crate::process;
use crate::shared_memory;
use crate::x86_64::{jump_displacement, probe, replace_live_code, skip};
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::LoadedAddress;
use omnitrace_events::handshake::{Outcome, PlanOffer};
use omnitrace_events::plan::{Function, GATE_AT, IGNORED_AT, PAGE, Patch, Plan, Row, SLOW_PATH_AT, add_to_u32};
use rustix::fd::OwnedFd;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

/// A plan in force.
#[derive(Clone, Copy)]
pub struct Probes {
    plan: Plan<'static>,
    /// Where offset 0 of the plan is in this process.
    text: usize,
    trampolines: usize,
    first_id: u32,
}

/// Runs before any code of the file does, or else leaves the last step, [`Probes::patch`], for later.
pub fn apply(file: &OwnedFd, offer: PlanOffer, bias: usize) -> Result<Probes, Outcome> {
    let len = offer.bytes as usize;
    // SAFETY: a new mapping of a file that the recorder has sealed.
    let bytes = unsafe {
        let start = mm::mmap(null_mut(), len, ProtFlags::READ, MapFlags::PRIVATE, file, 0);
        core::slice::from_raw_parts(start.map_err(|_| Outcome::NO_ROOM)?.cast::<u8>(), len)
    };
    let probes = Plan::parse(bytes).map_err(|_| Outcome::CODE_DIFFERS).and_then(|plan| {
        let text = bias.wrapping_add(plan.header.text_start as usize);
        // SAFETY: the recorder has checked that the patches lie in the loaded file's code.
        let is_as_planned = |patch: &Patch| unsafe { *code_under(text, patch) == patch.old[..patch.len.into()] };
        if !plan.patches.iter().all(is_as_planned) {
            return Err(Outcome::CODE_DIFFERS);
        }
        let trampolines = map_within_reach(file, &plan, text).ok_or(Outcome::NO_ROOM)?;
        let probes = Probes { plan, text, trampolines, first_id: offer.first_id as u32 };
        // SAFETY: the trampolines are new, and unless we are attaching, the file's code has not run yet.
        let is_applied = unsafe {
            probes.prepare_trampolines().is_some()
                && (IS_DEFERRING.load(Relaxed) || probes.patch_unused_code().is_some())
        };
        is_applied.then_some(probes).ok_or(Outcome::DENIED)
    });
    if probes.is_err() {
        // SAFETY: nothing refers to the mapping any more.
        let _ = unsafe { mm::munmap(bytes.as_ptr().cast_mut().cast(), len) };
    }
    probes
}

fn code_under(text: usize, patch: &Patch) -> *mut [u8] {
    core::ptr::slice_from_raw_parts_mut((text + patch.offset as usize) as *mut u8, patch.len.into())
}

/// Maps the trampolines where 32-bit displacements reach between them and the file.
fn map_within_reach(file: &OwnedFd, plan: &Plan<'_>, text: usize) -> Option<usize> {
    const REACH: usize = (1 << 31) - (1 << 20);
    const STRIDE: usize = 1 << 20;
    let len = plan.code.len().next_multiple_of(PAGE);
    let [low, high] = plan.header.reach.map(|offset| text.wrapping_add_signed(offset as isize) & !(PAGE - 1));
    let allowed = high.saturating_sub(REACH).max(STRIDE)..(low + REACH).checked_sub(len)?;
    // The kernel's own choice suits libraries. For executables try just below, then as far above as can be, which
    // leaves the heap its room.
    let below = (allowed.start..low.saturating_sub(len + STRIDE)).rev().step_by(STRIDE).map(|at| at & !(PAGE - 1));
    let above = (high..allowed.end).rev().step_by(STRIDE).map(|at| at & !(PAGE - 1));
    [0].into_iter().chain(below).chain(above).find_map(|hint| {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: without `MAP_FIXED` nothing is replaced, and we unmap only what we just mapped.
        unsafe {
            let at = mm::mmap(hint as *mut _, len, access, MapFlags::PRIVATE, file, plan.code_at as u64).ok()?;
            if allowed.contains(&at.addr()) {
                return Some(at.expose_provenance());
            }
            let _ = mm::munmap(at, len);
        }
        None
    })
}

impl Probes {
    /// Lets the probes write their records themselves, unless they are to read what only the runtime can.
    pub fn open_gate(&self) {
        if shared_memory::arena().is_some_and(|arena| !arena.header.needs_slow_path()) {
            // SAFETY: the gate's page is writable for as long as the plan is in force.
            unsafe { AtomicUsize::from_ptr((self.trampolines + GATE_AT) as *mut _) }
                .store(probe::thread_state_offset(), Relaxed);
        }
    }

    fn protect_trampolines(&self, access: MprotectFlags) -> Option<()> {
        // SAFETY: these pages hold our own code, and stay readable and runnable.
        unsafe { mm::mprotect((self.trampolines + PAGE) as *mut _, self.plan.code.len() - PAGE, access) }.ok()
    }

    /// For a file whose code has not run, so that all of it has the protection that the loader gave it.
    fn protect_file(&self, access: MprotectFlags) -> Option<()> {
        self.plan.segments.iter().try_for_each(|segment| {
            // SAFETY: these pages hold read-only code, and stay readable and runnable.
            unsafe { mm::mprotect((self.text + segment.offset as usize) as *mut _, segment.len as usize, access) }.ok()
        })
    }

    fn distance(&self) -> u32 {
        self.trampolines.wrapping_sub(self.text) as u32
    }

    /// # Safety
    /// They are freshly mapped, and writable.
    unsafe fn prepare_trampolines(&self) -> Option<()> {
        // SAFETY: by the caller's word. Their first page holds only zeroes.
        let code = unsafe {
            process::make_wiped_by_fork(self.trampolines).ok()?;
            core::slice::from_raw_parts_mut(self.trampolines as *mut u8, self.plan.code.len())
        };
        code[SLOW_PATH_AT..][..8].copy_from_slice(&probe::slow_path_address().to_le_bytes());
        let ignored = shared_memory::arena()?.header.ignored.as_ptr().expose_provenance();
        code[IGNORED_AT..][..8].copy_from_slice(&ignored.to_le_bytes());
        for &position in self.plan.fixups {
            add_to_u32(&mut code[position as usize..], self.distance().wrapping_neg());
        }
        self.open_gate();
        self.protect_trampolines(RUNNABLE)
    }

    /// The patch's new bytes, as they are in this process.
    fn patched(&self, patch: &Patch) -> [u8; 6] {
        let mut bytes = patch.new;
        if patch.flags & Patch::LEAVES_FILE != 0 {
            add_to_u32(&mut bytes[usize::from(patch.len) - 4..], self.distance());
        }
        bytes
    }

    /// # Safety
    /// No code of the file has run.
    unsafe fn patch_unused_code(&self) -> Option<()> {
        let written = self.protect_file(WRITABLE).map(|()| {
            for patch in self.plan.patches {
                // SAFETY: it is writable for now, and ours alone by the caller's word.
                unsafe { (*code_under(self.text, patch)).copy_from_slice(&self.patched(patch)[..patch.len.into()]) };
            }
        });
        self.protect_file(RUNNABLE);
        written
    }

    /// Calls `write` for a patch's code if that holds `expected`, and so has not been changed by the program.
    fn replace(
        &self,
        patch: &Patch,
        expected: [u8; 6],
        pages: &mut OpenPages,
        write: impl FnOnce(*mut [u8]),
    ) -> Option<()> {
        let code = code_under(self.text, patch);
        pages.open(code)?;
        // SAFETY: the pages have just been made accessible.
        if unsafe { *code == expected[..code.len()] } {
            write(code);
        }
        Some(())
    }

    /// Puts every patch in, or with `is_wanted` false takes every one out.
    ///
    /// # Safety
    /// No thread is running the file's code, or stopped among the instructions that change.
    pub unsafe fn set_patches(&self, is_wanted: bool) -> Option<()> {
        let pages = &mut OpenPages::default();
        self.plan.patches.iter().try_for_each(|patch| {
            let (from, to) =
                if is_wanted { (patch.old, self.patched(patch)) } else { (self.patched(patch), patch.old) };
            // SAFETY: it is writable for now, and ours alone by the caller's word.
            self.replace(patch, from, pages, |code| unsafe { (*code).copy_from_slice(&to[..code.len()]) })
        })
    }

    pub fn trampoline_addresses(&self) -> Range<usize> {
        self.trampolines..self.trampolines + self.plan.code.len()
    }

    /// Those of the functions that call the compiler's hooks.
    pub fn hooked_addresses(&self) -> Range<usize> {
        let last = self.plan.functions.last().filter(|last| last.flags & Function::HOOKED != 0);
        last.map_or(0..0, |last| self.text..self.text + last.offset as usize + 1)
    }

    fn offset(&self, address: LoadedAddress) -> Option<u32> {
        u32::try_from((address.0 as usize).wrapping_sub(self.text)).ok()
    }

    fn in_trampolines(&self, position: u32) -> LoadedAddress {
        LoadedAddress((self.trampolines + position as usize) as u64)
    }

    /// Where the trampolines do what the original code does at `address`, if they have such a place.
    pub fn copy_of(&self, address: LoadedAddress) -> Option<LoadedAddress> {
        let (offset, rows) = (self.offset(address)?, self.plan.rows);
        let ends = rows.iter().skip(1).map(|next| next.position).chain([self.plan.code.len() as u32]);
        rows.iter().zip(ends).filter(|(row, _)| row.stack_shift == 0).find_map(|(row, end)| {
            let into = offset.wrapping_sub(row.offset as u32);
            (row.kind == Row::COPY && into < end - row.position || row.kind == Row::GLUE && into == 0)
                .then(|| self.in_trampolines(row.position + into))
        })
    }

    /// Where the jump that we put at `address` leads, if it is still there.
    pub fn through_door(&self, address: LoadedAddress) -> Option<LoadedAddress> {
        let offset = self.offset(address)?;
        let patch =
            self.plan.patches.iter().find(|patch| patch.offset == offset && patch.flags & Patch::REMOVABLE == 0)?;
        let position = jump_displacement(&patch.new[..patch.len.into()])?.wrapping_add(offset + u32::from(patch.len));
        Some(self.in_trampolines(position))
    }

    /// The id of the function at `address`, if it calls the compiler's hooks and has not been throttled.
    pub fn hooked_id(&self, address: LoadedAddress) -> Option<u32> {
        let index =
            self.plan.functions.binary_search_by_key(&self.offset(address)?, |function| function.offset).ok()?;
        // SAFETY: the recorder has checked that every probe lies in the trampolines.
        let mark =
            unsafe { (self.in_trampolines(self.plan.probes.get(index)?.position).0 as *const u8).read_volatile() };
        (mark == 0).then_some(self.first_id + index as u32)
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> + use<> {
        self.first_id..self.first_id + self.plan.header.functions
    }

    /// Silences the probes of those `ids` that are ours, while threads may be running them.
    ///
    /// Every step is one store that is right on its own: each probe becomes a jump over itself, and where the planner
    /// allows it the original code comes back as well. A thread that is in a trampoline finishes there.
    pub fn take_out(&self, ids: impl Iterator<Item = u32>) {
        let function = |id: u32| self.plan.functions.get(id.wrapping_sub(self.first_id) as usize);
        let mut functions = ids.filter_map(function).peekable();
        if functions.peek().is_none() || self.protect_trampolines(WRITABLE).is_none() {
            return;
        }
        let pages = &mut OpenPages::default();
        for function in functions {
            for probe in self.plan.probes_of(function) {
                // SAFETY: the trampolines are writable for now, and the caller holds the lock on patching.
                unsafe { replace_live_code((self.trampolines + probe.position as usize) as *mut u8, &skip(probe.len)) };
            }
            for patch in self.plan.patches_of(function).iter().filter(|patch| patch.flags & Patch::REMOVABLE != 0) {
                // SAFETY: the code is writable for now, and the caller holds the lock on patching.
                let restore = |code: *mut [u8]| _ = unsafe { replace_live_code(code.cast(), &patch.old[..code.len()]) };
                self.replace(patch, self.patched(patch), pages, restore);
            }
        }
        self.protect_trampolines(RUNNABLE);
    }

    /// For an address in the trampolines: the instruction that it stands for if any, and what to add to the stack pointer.
    pub fn origin(&self, address: LoadedAddress) -> Option<(Option<LoadedAddress>, i64)> {
        let position = (address.0 as usize).wrapping_sub(self.trampolines);
        let origin = self.plan.origin(u32::try_from(position).ok().filter(|_| position < self.plan.code.len())?)?;
        let bias = (self.text as u64).wrapping_sub(self.plan.header.text_start);
        Some((origin.address.map(|address| LoadedAddress(address.0.wrapping_add(bias))), origin.stack_shift))
    }

    /// # Safety
    /// The file has been unloaded, and no copy of `self` is used again.
    pub unsafe fn unmap(self) {
        // SAFETY: both mappings are the ones that `apply` made.
        unsafe {
            let _ = mm::munmap(self.trampolines as *mut _, self.plan.code.len());
            let tables = core::ptr::from_ref(self.plan.header).cast_mut().cast();
            let _ = mm::munmap(tables, self.plan.code_at + self.plan.code.len());
        }
    }
}
