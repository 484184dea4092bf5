//! Function symbols.

use crate::Image;
use object::LittleEndian as Le;
use object::elf;
use object::read::elf::Sym;

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub address: u64,
    pub size: u64,
    pub name: &'a [u8],
    pub binding: elf::SymbolBind,
    pub visibility: elf::SymbolVisibility,
    /// Whether other files can call it.
    pub is_exported: bool,
}

/// One symbol for each address, in address order, from the file and from its separate debug file.
pub fn function_symbols<'a>(image: &Image<'a>, debug: Option<&Image<'a>>) -> Vec<Symbol<'a>> {
    let tables = [(image.elf.elf_dynamic_symbol_table(), true), (image.elf.elf_symbol_table(), false)];
    let mut ranked = Vec::new();
    for (table, is_exported) in tables.into_iter().chain(debug.map(|debug| (debug.elf.elf_symbol_table(), false))) {
        for entry in table.iter() {
            let is_resolver = entry.st_type() == elf::STT_GNU_IFUNC;
            if entry.is_undefined(Le) || !(is_resolver || entry.st_type() == elf::STT_FUNC) {
                continue;
            }
            let name = entry.name(Le, table.strings()).unwrap_or_default();
            let symbol = Symbol {
                address: entry.st_value(Le),
                size: entry.st_size(Le),
                name,
                binding: entry.st_bind(),
                visibility: entry.st_visibility(),
                is_exported,
            };
            // Among aliases, take the name that people know: `malloc`, not `__libc_malloc`.
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            ranked.push(((is_resolver, symbol.binding == elf::STB_LOCAL, underscores, name.len()), symbol));
        }
    }
    ranked.sort_unstable_by_key(|(rank, symbol)| (symbol.address, *rank, symbol.name));
    let best = |aliases: &[(_, Symbol<'a>)]| Symbol {
        size: aliases.iter().map(|(_, alias)| alias.size).max().unwrap_or(0),
        is_exported: aliases.iter().any(|(_, alias)| alias.is_exported),
        ..aliases[0].1
    };
    ranked.chunk_by(|a, b| a.1.address == b.1.address).map(best).collect()
}
