//! Files built with `-finstrument-functions` need no patches, only an id for each function.

use crate::analysis::Analysis;
use crate::piece::{Piece, PieceProbe};
use crate::sites::{Extent, Subject};
use object::LittleEndian as Le;
use object::read::elf::Sym;
use omnitrace_elf::Image;

/// Whether the file calls hooks that some other file is to define.
pub fn calls_hooks(image: &Image<'_>) -> bool {
    image.dynamic_symbol("__cyg_profile_func_enter") == Some(0)
}

/// When an executable that is not position-independent takes the address of a library's function, its PLT entry
/// becomes that function's address everywhere, and so is what the hooks are given.
fn stand_ins(image: &Image<'_>) -> impl Iterator<Item = u64> {
    let imported = image.elf.elf_dynamic_symbol_table().iter().filter(|symbol| symbol.is_undefined(Le));
    let addresses = imported.map(|symbol| symbol.st_value(Le));
    addresses.filter(|&address| image.section_at(address).is_some_and(crate::analysis::bodies::is_plt))
}

/// See [`omnitrace_events::plan::Function::HOOKED`].
pub(crate) fn piece(analysis: &Analysis<'_>) -> Piece {
    let mut piece = Piece::default();
    let own = analysis.functions.iter().enumerate().map(|(index, it)| (analysis.entry_body(it).start, index));
    // The subjects of stand-ins have no function here, and are named by their addresses.
    let mut entries: Vec<_> = own.chain(stand_ins(analysis.image).map(|address| (address, 0))).collect();
    entries.sort_unstable();
    for (index, (address, function)) in entries.into_iter().enumerate() {
        let position = piece.code.len() as u32;
        piece.code.extend([0; 8]);
        piece.probes.push(PieceProbe { position, tag_at: position + 4, end: position + 8, subject: index });
        piece.subjects.push(Subject { function, address, extent: Extent::Function });
    }
    piece
}
