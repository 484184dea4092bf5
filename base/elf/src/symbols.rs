//! Function symbols.

use crate::{Image, SharedBytes};
use object::LittleEndian as Le;
use object::elf;
use object::read::elf::{SectionHeader, Sym};
use object::{StringTable, pod};
use std::ops::Range;

type Entry = elf::Sym64<Le>;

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

pub(crate) fn is_function(entry: &Entry) -> bool {
    !entry.is_undefined(Le) && [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&entry.st_type())
}

/// Among aliases, the lowest is the name that people know: `malloc`, not `__libc_malloc`.
fn rank(entry: &Entry, name: &[u8]) -> (bool, bool, usize, usize) {
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    (entry.st_type() == elf::STT_GNU_IFUNC, entry.st_bind() == elf::STB_LOCAL, underscores, name.len())
}

/// One symbol for each address, in address order, from the file and from its separate debug file.
pub fn function_symbols<'a>(image: &Image<'a>, debug: Option<&Image<'a>>) -> Vec<Symbol<'a>> {
    let tables = [(image.elf.elf_dynamic_symbol_table(), true), (image.elf.elf_symbol_table(), false)];
    let mut ranked = Vec::new();
    for (table, is_exported) in tables.into_iter().chain(debug.map(|debug| (debug.elf.elf_symbol_table(), false))) {
        for entry in table.iter().filter(|entry| is_function(entry)) {
            let name = entry.name(Le, table.strings()).unwrap_or_default();
            let symbol = Symbol {
                address: entry.st_value(Le),
                size: entry.st_size(Le),
                name,
                binding: entry.st_bind(),
                visibility: entry.st_visibility(),
                is_exported,
            };
            ranked.push((rank(entry, name), symbol));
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

/// The same functions as [`function_symbols`] gives, for looking up a few. No name is read before it is asked for.
#[derive(Default)]
pub struct SymbolIndex {
    /// The entries and the names of each.
    tables: Vec<[SharedBytes; 2]>,
    /// In address order.
    functions: Vec<Indexed>,
    /// The first address of each block of them. This stays in the cache, where a search of all would miss it often.
    blocks: Vec<u64>,
}

const BLOCK: usize = 32;

struct Indexed {
    address: u64,
    size: u32,
    /// Counting through all the tables.
    number: u32,
}

fn entries(bytes: &[u8]) -> &[Entry] {
    pod::slice_from_all_bytes(bytes).unwrap_or_default()
}

impl SymbolIndex {
    /// Takes a file and then its separate debug file, each with the image that was parsed from it.
    pub fn new<'a>(files: impl IntoIterator<Item = (&'a SharedBytes, &'a Image<'a>)>) -> Self {
        let mut tables = Vec::new();
        for (file, Image { elf, .. }) in files {
            for table in [elf.elf_dynamic_symbol_table(), elf.elf_symbol_table()] {
                let names = elf.elf_section_table().section(table.string_section());
                let names = names.and_then(|section| section.data(Le, elf.data())).unwrap_or_default();
                tables.push([pod::bytes_of_slice(table.symbols()), names].map(|part| file.share(part)));
            }
        }
        let all = tables.iter().flat_map(|[table, _]| entries(table)).zip(0..);
        let mut functions = Vec::with_capacity(tables.iter().map(|[table, _]| entries(table).len()).sum());
        all.filter(|(entry, _)| is_function(entry)).for_each(|(entry, number)| {
            let size = entry.st_size(Le).try_into().unwrap_or(u32::MAX);
            functions.push(Indexed { address: entry.st_value(Le), size, number });
        });
        functions.sort_unstable_by_key(|function| function.address);
        Self { tables, blocks: functions.iter().step_by(BLOCK).map(|function| function.address).collect(), functions }
    }

    /// The function that `address` is in. One without a size has no addresses.
    pub fn find(&self, address: u64) -> Option<Aliases<'_>> {
        let first = BLOCK * self.blocks.partition_point(|&start| start <= address).checked_sub(1)?;
        let in_block = self.functions[first..].iter().take(BLOCK).filter(|function| function.address <= address);
        let before = &self.functions[..first + in_block.count()];
        let groups = before.chunk_by(|a, b| a.address == b.address).rev();
        let mut found = groups.map(|aliases| Aliases { tables: &self.tables, aliases });
        found.find(|aliases| !aliases.addresses().is_empty()).filter(|aliases| aliases.addresses().contains(&address))
    }
}

/// The symbols of one function.
pub struct Aliases<'a> {
    tables: &'a [[SharedBytes; 2]],
    aliases: &'a [Indexed],
}

impl<'a> Aliases<'a> {
    pub fn addresses(&self) -> Range<u64> {
        let (start, size) = (self.aliases[0].address, self.aliases.iter().map(|alias| alias.size).max().unwrap_or(0));
        start..start.saturating_add(size.into())
    }

    /// The best name, and whether its symbol is local.
    pub fn best_name(&self) -> (&'a [u8], bool) {
        let ranked = |alias: &Indexed| {
            let mut number = alias.number as usize;
            self.tables.iter().find_map(|[table, names]| {
                let Some(entry) = entries(table).get(number) else {
                    number -= entries(table).len();
                    return None;
                };
                let name = entry.name(Le, StringTable::<&[u8]>::new(names)).unwrap_or_default();
                Some((rank(entry, name), name))
            })
        };
        self.aliases.iter().filter_map(ranked).min().map_or((&[], false), |((_, is_local, ..), name)| (name, is_local))
    }
}

#[test]
fn the_index_agrees_with_the_list() {
    let file = SharedBytes::new(crate::MappedFile::open("/proc/self/exe".as_ref()).unwrap());
    let image = Image::parse(&file).unwrap();
    let (index, list) = (SymbolIndex::new([(&file, &image)]), function_symbols(&image, None));
    let sized: Vec<_> = list.iter().filter(|symbol| symbol.size > 0).collect();
    assert!(sized.len() > 500 && index.find(0).is_none() && index.find(u64::MAX).is_none());
    for symbol in sized {
        let found = index.find(symbol.address).unwrap();
        assert_eq!(
            (found.addresses(), found.best_name().0),
            (symbol.address..symbol.address + symbol.size, symbol.name)
        );
    }
}
