//! Tells apart different functions of one name, such as two `static` ones in different source files.
//!
//! A symbol table lists each source file's name before its local symbols. Each function that has a namesake gets that
//! name after its own, as in `run [solver.c]`.

use crate::Image;
use crate::symbols::is_function;
use object::read::elf::Sym;
use object::{LittleEndian as Le, elf};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::{LazyLock, Mutex};

/// A source file, by its place in the table and its name, and the number that link-time optimisation gave a function.
type Origin<'a> = (usize, &'a [u8], &'a [u8]);

struct Definition<'a> {
    /// The hash comes first, as that sorts faster.
    name: (u64, &'a [u8]),
    address: u64,
    /// `None` for a function that all source files share.
    origin: Option<Origin<'a>>,
    /// Whether a compiler has made it from another function, whose name it has.
    is_derived: bool,
}

/// By address, what goes in brackets after a function's name.
#[derive(Default)]
pub struct Namesakes(FxHashMap<u64, String>);

fn has_part(name: &[u8], part: &[u8]) -> bool {
    name.windows(part.len()).any(|found| found == part)
}

/// Whether a C++ name is that of one function wherever it appears. The compiler makes local copies of such functions too.
fn has_external_linkage(symbol: &[u8]) -> bool {
    let is_static = || symbol.windows(2).any(|pair| pair[0] == b'L' && pair[1].is_ascii_digit());
    symbol.starts_with(b"_Z") && !is_static() && !has_part(symbol, b"_GLOBAL__N_")
}

impl Namesakes {
    /// From the file's table of symbols, or else that of its debug file.
    pub fn find<'a>(image: &Image<'a>, debug: Option<&Image<'a>>) -> Self {
        let tables = [Some(image), debug].into_iter().flatten().map(|image| image.elf.elf_symbol_table());
        let Some(table) = tables.into_iter().find(|table| !table.is_empty()) else { return Self::default() };
        let (mut all, mut source) = (Vec::with_capacity(table.len()), (0, &[][..]));
        for (index, entry) in
            table.iter().enumerate().filter(|(_, it)| it.st_type() == elf::STT_FILE || is_function(it))
        {
            let symbol = entry.name(Le, table.strings()).unwrap_or_default();
            if entry.st_type() == elf::STT_FILE {
                source = (index, symbol);
                continue;
            }
            let mut words = symbol.split(|&byte| byte == b'.');
            let name = words.next().unwrap_or_default();
            let is_derived = words.clone().next().is_some_and(|word| word != b"lto_priv");
            let number = words.skip_while(|&word| word != b"lto_priv").nth(1).unwrap_or_default();
            // The linker lists the hidden functions that it has made local under no source file.
            let is_local = entry.st_bind() == elf::STB_LOCAL && !source.1.is_empty() || !number.is_empty();
            let origin =
                is_local.then_some(if number.is_empty() { (source.0, source.1, number) } else { (0, &[][..], number) });
            if !name.is_empty() && !has_external_linkage(name) {
                all.push(Definition {
                    name: (FxBuildHasher.hash_one(name), name),
                    address: entry.st_value(Le),
                    origin,
                    is_derived,
                });
            }
        }
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Self(all.chunk_by(|a, b| a.name == b.name).filter(|same| same.len() > 1).flat_map(qualifiers).collect())
    }

    pub fn qualifier(&self, address: u64) -> Option<&str> {
        self.0.get(&address).map(String::as_str)
    }

    pub fn qualify(&self, name: String, address: u64) -> String {
        self.qualifier(address).map(|qualifier| format!("{name} [{qualifier}]")).unwrap_or(name)
    }
}

/// For the definitions of one name. A shared function keeps the plain name, and so do the copies that were made of it.
fn qualifiers(definitions: &[Definition<'_>]) -> Vec<(u64, String)> {
    let has_shared = definitions.iter().any(|definition| definition.origin.is_none());
    let own = definitions.iter().filter(|definition| !(has_shared && definition.is_derived));
    let mut origins = Vec::from_iter(own.filter_map(|definition| definition.origin));
    origins.sort_unstable_by_key(|&(place, file, number)| (file, number, place));
    origins.dedup();
    let qualifier = |definition: &Definition<'_>| {
        let (place, file, number) = definition.origin?;
        let index = origins.binary_search_by_key(&(file, number, place), |it| (it.1, it.2, it.0)).ok()?;
        let (first, file) = (origins.partition_point(|origin| origin.1 < file), String::from_utf8_lossy(file));
        let is_only_one = index == first && origins.get(index + 1).is_none_or(|next| next.1 != origins[index].1);
        let file = file.rsplit('/').next().unwrap_or_default();
        let text = if is_only_one && !file.is_empty() { file.into() } else { format!("{file}#{}", index - first + 1) };
        Some((definition.address, text))
    };
    let are_several = origins.len() + usize::from(has_shared) > 1;
    definitions.iter().filter(|_| are_several).filter_map(qualifier).collect()
}

/// The name for a function that only its own executable or library can call. The first file to have such a function
/// keeps the name, and in any other it is followed by that file's name.
pub fn qualify_across_files(name: String, symbol: &[u8], file_name: &str) -> String {
    static OWNERS: LazyLock<Mutex<FxHashMap<String, String>>> = LazyLock::new(Mutex::default);
    let is_own = || OWNERS.lock().unwrap().entry(name.clone()).or_insert_with(|| file_name.into()) == file_name;
    if has_external_linkage(symbol) || is_own() { name } else { format!("{name} [{file_name}]") }
}
