//! The trampolines and patches of a few functions, before they have a place in the plan.

use crate::sites::Subject;

/// A displacement in the trampolines that leads to the file.
pub struct Fixup {
    pub position: u32,
    /// The end of its instruction, which it counts from.
    pub end: u32,
    pub target: u64,
    /// A jump of the program's own, which has to follow a [`Redirection`].
    pub is_jump: bool,
}

pub struct PiecePatch {
    pub address: u64,
    pub bytes: smallvec::SmallVec<[u8; 8]>,
    /// A position in the trampolines; a displacement to it follows `bytes`.
    pub leads_to: Option<u32>,
    pub subject: usize,
    pub is_removable: bool,
}

impl PiecePatch {
    pub fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64 + if self.leads_to.is_some() { 4 } else { 0 }
    }
}

pub struct PieceProbe {
    pub position: u32,
    pub tag_at: u32,
    pub end: u32,
    pub subject: usize,
}

#[derive(Clone, Copy)]
pub struct PieceRow {
    pub position: u32,
    pub address: u64,
    pub kind: u16,
    pub stack_shift: i16,
}

/// Every direct call and jump to `entry` is to go to `position` instead.
pub struct Redirection {
    pub entry: u64,
    pub position: u32,
    pub subject: usize,
}

#[derive(Default)]
pub struct Piece {
    /// The tags in `code` count these from zero.
    pub subjects: Vec<Subject>,
    pub code: Vec<u8>,
    pub fixups: Vec<Fixup>,
    /// The positions of displacements that are right only if the piece is first in the plan.
    pub to_start: Vec<u32>,
    pub probes: Vec<PieceProbe>,
    pub rows: Vec<PieceRow>,
    pub patches: Vec<PiecePatch>,
    pub redirections: Vec<Redirection>,
}

impl Piece {
    /// All of a file's pieces are held at once, so their spare capacity adds up.
    pub fn shrunk(self) -> Self {
        fn exact<T>(mut elements: Vec<T>) -> Vec<T> {
            // A fresh allocation leaves the old one whole for the next piece.
            let mut exact = Vec::with_capacity(elements.len());
            exact.append(&mut elements);
            exact
        }
        let Self { subjects, code, fixups, to_start, probes, rows, patches, redirections } = self;
        let (subjects, code, fixups, to_start) = (exact(subjects), exact(code), exact(fixups), exact(to_start));
        Self {
            subjects,
            code,
            fixups,
            to_start,
            probes: exact(probes),
            rows: exact(rows),
            patches: exact(patches),
            redirections,
        }
    }
}
