//! The probes of one ELF file, as flat tables that the runtime applies without parsing or allocating.
//!
//! A plan is a [`Header`], its tables in the order of the header's counts, and then, from the next page, the
//! trampolines' code. An *offset* counts from `Header::text_start`; a *position* counts from the start of the
//! trampolines. Every 32-bit displacement between the two is stored as if both started at the same address.

use crate::LinkAddress;
use bytemuck::{Pod, Zeroable};
use core::ops::Range;

pub const MAGIC: [u8; 8] = *b"OMNIPLAN";
pub const VERSION: u32 = 3;
/// Version 2 has the same tables, and lacks only the checksum and some kinds of probe. A plan of any other version is
/// refused, and its file has to be instrumented again.
pub const OLDEST_VERSION: u32 = 2;
pub const PAGE: usize = 4096;

/// The trampolines' first page is data that a forked child finds zeroed. It starts with the *gate*: where each
/// thread has its cursor, counted from the thread pointer, or zero if probes must take the slow path.
pub const GATE_AT: usize = 0;
/// The address of the runtime's slow path, with which the code starts.
pub const SLOW_PATH_AT: usize = PAGE;
/// The address of [`crate::arena::Header::ignored`].
pub const IGNORED_AT: usize = SLOW_PATH_AT + 8;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    pub magic: [u8; 8],
    pub version: u32,
    pub segments: u32,
    /// The link address of the first page of code.
    pub text_start: u64,
    /// The lowest and highest offset that the trampolines must be able to reach.
    pub reach: [i64; 2],
    /// How many of the file's functions got probes, and how many got none, by choice and for safety.
    pub probed: u32,
    pub unselected: u32,
    pub unsafe_to_probe: u32,
    pub functions: u32,
    pub patches: u32,
    pub probes: u32,
    pub fixups: u32,
    pub rows: u32,
    pub name_bytes: u32,
    pub code_bytes: u32,
}

/// Whole pages of read-only code. Every patch lies in one segment.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Segment {
    pub offset: u32,
    pub len: u32,
}

impl Segment {
    pub fn holds(&self, patch: &Patch) -> bool {
        patch.offset.checked_sub(self.offset).is_some_and(|at| u64::from(at) + u64::from(patch.len) <= self.len.into())
    }
}

/// Something that has probes and an id: a function, or a loop, a block or the return sites inside one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Function {
    pub offset: u32,
    /// Its symbol, as a range of the names. Empty in a stripped file.
    pub name: [u32; 2],
    pub patches: [u32; 2],
    pub probes: [u32; 2],
    pub flags: u32,
}

impl Function {
    /// The user asked for it by name, so it is never throttled.
    pub const WANTED: u32 = 1;
    /// Its name is to be shown as it is, not demangled.
    pub const LABELLED: u32 = 2;
    /// It is counted for coverage. Its name is a function, a module and a source location, with NULs between.
    pub const BLOCK: u32 = 4;
    /// It calls the compiler's hooks itself. All of the plan's functions then do, and are in address order. Each has
    /// one probe, which never runs: the hooks only look whether throttling has overwritten it.
    pub const HOOKED: u32 = 8;
    /// It has no name and no slices. Its probes tell when calls that ended in a tail call have returned.
    pub const RETURN_SITES: u32 = 16;
    /// Its symbol is local, so another file may have a different function of that name.
    pub const LOCAL: u32 = 32;
}

/// New bytes for the file's code.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Patch {
    pub offset: u32,
    pub len: u16,
    pub flags: u16,
    pub new: [u8; 6],
    pub old: [u8; 6],
}

impl Patch {
    /// Its last four bytes are a displacement to the trampolines.
    pub const LEAVES_FILE: u16 = 1;
    /// Putting the old bytes back is right whatever else is still patched.
    pub const REMOVABLE: u16 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Probe {
    pub position: u32,
    /// How far into the probe its tag is.
    pub tag_at: u16,
    /// Short enough for a two-byte jump to skip it.
    pub len: u16,
}

/// What the trampoline code from `position` to the next row stands for.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Row {
    pub position: u32,
    pub offset: i32,
    pub kind: u16,
    /// How far the stack pointer is below where the original code has it.
    pub stack_shift: i16,
}

impl Row {
    /// A copy of the instructions at `offset`, byte for byte as long.
    pub const COPY: u16 = 0;
    /// Our own instructions, run when the original code would be at `offset`.
    pub const GLUE: u16 = 1;
    /// Glue that is a probe.
    pub const PROBE: u16 = 2;
    /// The routine that probes call. It stands for nothing, and has a return address above what it has pushed.
    pub const ROUTINE: u16 = 3;
}

/// Where a thread that is in a trampoline would be without us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// `None` in the probes' routine, which goes back to the address on top of the stack.
    pub address: Option<LinkAddress>,
    /// Add this to the stack pointer.
    pub stack_shift: i64,
    pub is_probe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanError {
    Damaged,
    OtherVersion(u32),
}

#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub header: &'a Header,
    pub segments: &'a [Segment],
    pub functions: &'a [Function],
    pub patches: &'a [Patch],
    pub probes: &'a [Probe],
    /// Positions of the displacements that lead from the trampolines to the file.
    pub fixups: &'a [u32],
    pub rows: &'a [Row],
    pub names: &'a [u8],
    pub code: &'a [u8],
    /// Where `code` is in the plan's bytes: a multiple of [`PAGE`].
    pub code_at: usize,
}

fn take<'a, T: Pod>(bytes: &mut &'a [u8], count: u32) -> Result<&'a [T], PlanError> {
    let taken = bytes.split_off(..count as usize * size_of::<T>()).ok_or(PlanError::Damaged)?;
    bytemuck::try_cast_slice(taken).map_err(|_| PlanError::Damaged)
}

fn span([start, end]: [u32; 2]) -> Range<usize> {
    start as usize..end as usize
}

impl<'a> Plan<'a> {
    /// Finds the tables in `bytes`, which must be 8-byte aligned. Their contents are left to [`Plan::check`].
    pub fn parse(bytes: &'a [u8]) -> Result<Self, PlanError> {
        let rest = &mut &*bytes;
        let header: &Header = &take(rest, 1)?[0];
        if header.magic != MAGIC {
            return Err(PlanError::Damaged);
        }
        if !(OLDEST_VERSION..=VERSION).contains(&header.version) {
            return Err(PlanError::OtherVersion(header.version));
        }
        let segments = take(rest, header.segments)?;
        let functions = take(rest, header.functions)?;
        let patches = take(rest, header.patches)?;
        let probes = take(rest, header.probes)?;
        let fixups = take(rest, header.fixups)?;
        let rows = take(rest, header.rows)?;
        let names = take(rest, header.name_bytes)?;
        let code_at = (bytes.len() - rest.len()).next_multiple_of(PAGE);
        let code = bytes.get(code_at..code_at + header.code_bytes as usize).ok_or(PlanError::Damaged)?;
        Ok(Self { header, segments, functions, patches, probes, fixups, rows, names, code, code_at })
    }

    /// Makes sure that every table entry points inside what it refers to.
    pub fn check(&self) -> Result<(), PlanError> {
        let in_code =
            |position: u32, len: u32| position as usize >= PAGE && position as usize + len as usize <= self.code.len();
        let sound = self.code.len() >= IGNORED_AT + 8
            && self.functions.iter().all(|function| {
                self.names.get(span(function.name)).is_some()
                    && self.patches.get(span(function.patches)).is_some()
                    && self.probes.get(span(function.probes)).is_some()
            })
            && self.patches.iter().all(|patch| {
                let shortest = if patch.flags & Patch::LEAVES_FILE != 0 { 4 } else { 1 };
                (shortest..=6).contains(&patch.len) && self.segments.iter().any(|segment| segment.holds(patch))
            })
            && self.fixups.iter().all(|&position| in_code(position, 4))
            && self.probes.iter().all(|probe| {
                (u32::from(probe.tag_at) + 4..128).contains(&probe.len.into())
                    && in_code(probe.position, probe.len.into())
            });
        if sound { Ok(()) } else { Err(PlanError::Damaged) }
    }

    pub fn name(&self, function: &Function) -> &'a [u8] {
        &self.names[span(function.name)]
    }

    pub fn address(&self, offset: i64) -> LinkAddress {
        LinkAddress(self.header.text_start.wrapping_add_signed(offset))
    }

    pub fn patches_of(&self, function: &Function) -> &'a [Patch] {
        &self.patches[span(function.patches)]
    }

    pub fn probes_of(&self, function: &Function) -> &'a [Probe] {
        &self.probes[span(function.probes)]
    }

    /// Translates the instruction that covers `position`.
    pub fn origin(&self, position: u32) -> Option<Origin> {
        let row = self.rows[..self.rows.partition_point(|row| row.position <= position)].last()?;
        let further = if row.kind == Row::COPY { position.checked_sub(row.position)? } else { 0 };
        Some(Origin {
            address: (row.kind != Row::ROUTINE).then(|| self.address(i64::from(row.offset) + i64::from(further))),
            stack_shift: row.stack_shift.into(),
            is_probe: row.kind >= Row::PROBE,
        })
    }
}

/// Adds to the 32-bit little-endian number that starts `bytes`.
#[inline]
pub fn add_to_u32(bytes: &mut [u8], amount: u32) {
    let field = &mut bytes[..4];
    let sum = bytemuck::pod_read_unaligned::<u32>(field).wrapping_add(amount);
    field.copy_from_slice(&sum.to_le_bytes());
}
