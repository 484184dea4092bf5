//! What the file's data and relocations say about its code.

use super::marks::{ADDRESS_TAKEN, Marks};
use anyhow::Result;
use object::read::elf::{Rela, SectionHeader, Sym};
use object::{LittleEndian as Le, SymbolIndex, elf};
use omnitrace_elf::Image;
use rustc_hash::FxHashMap;

/// Marks every code address that data holds, and returns the symbols of the global offset table's slots.
pub fn mark<'a>(image: &Image<'a>, marks: &Marks) -> Result<FxHashMap<u64, &'a [u8]>> {
    let (data, symbols) = (image.elf.data(), image.elf.elf_dynamic_symbol_table());
    let mut slots = FxHashMap::default();
    for section in image.elf.elf_section_table().iter().filter(|section| section.sh_flags(Le).contains(elf::SHF_ALLOC))
    {
        for relocation in section.rela(Le, data)?.into_iter().flat_map(|(relocations, _)| relocations) {
            let symbol = symbols.symbol(SymbolIndex(relocation.r_sym(Le, false) as usize)).ok();
            let base = symbol.map_or(0, |symbol| symbol.st_value(Le));
            marks.set(base.wrapping_add_signed(relocation.r_addend(Le)), ADDRESS_TAKEN);
            if [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT].contains(&relocation.r_type(Le, false)) {
                let name = symbol.and_then(|symbol| symbol.name(Le, symbols.strings()).ok());
                slots.extend(name.map(|name| (relocation.r_offset(Le), name)));
            }
        }
        for place in section.relr(Le, data)?.into_iter().flatten() {
            if let Some(&word) = image.bytes_at(place).first_chunk() {
                marks.set(u64::from_le_bytes(word), ADDRESS_TAKEN);
            }
        }
    }
    if !image.is_position_independent() {
        // Nothing says which words are addresses, so any that could be counts.
        let plain_data = [elf::SHT_PROGBITS, elf::SHT_INIT_ARRAY, elf::SHT_FINI_ARRAY, elf::SHT_PREINIT_ARRAY];
        for section in image.sections.iter().filter(|section| !section.is_code && plain_data.contains(&section.kind)) {
            let aligned = image.bytes_at(section.address.next_multiple_of(8));
            aligned.as_chunks().0.iter().for_each(|&word| marks.set(u64::from_le_bytes(word), ADDRESS_TAKEN));
        }
    }
    let from_headers = [Some(image.entry()), image.dynamic(elf::DT_INIT), image.dynamic(elf::DT_FINI)];
    from_headers.into_iter().flatten().for_each(|address| marks.set(address, ADDRESS_TAKEN));
    Ok(slots)
}
