//! Files built with `-finstrument-functions` need no patches, only an id for each function.

use crate::analysis::Analysis;
use crate::piece::{Piece, PieceProbe};
use crate::sites::{Extent, Subject};
use omnitrace_elf::Image;

/// Whether the file calls hooks that some other file is to define.
pub fn calls_hooks(image: &Image<'_>) -> bool {
    image.dynamic_symbol("__cyg_profile_func_enter") == Some(0)
}

/// See [`omnitrace_events::plan::Function::HOOKED`].
pub(crate) fn piece(analysis: &Analysis<'_>) -> Piece {
    let mut piece = Piece::default();
    for (index, function) in analysis.functions.iter().enumerate() {
        let position = piece.code.len() as u32;
        piece.code.extend([0; 8]);
        piece.probes.push(PieceProbe { position, tag_at: position + 4, end: position + 8, subject: index });
        piece.subjects.push(Subject {
            function: index,
            address: analysis.entry_body(function).start,
            extent: Extent::Function,
        });
    }
    piece
}
