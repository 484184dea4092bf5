//! Looks a function up in one loaded file. Unlike `dlsym`, this works while the loader is in the middle of its job,
//! allocates nothing, and sees into `RTLD_LOCAL` libraries.

use crate::loader::LinkMap;
use core::ffi::CStr;

const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

#[repr(C)]
struct Symbol {
    name: u32,
    info: u16,
    section: u16,
    value: usize,
    size: usize,
}

/// The address at which `file` defines `name`.
pub fn find(file: &LinkMap, name: &CStr) -> Option<usize> {
    let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: the loader walks these same tables in the same way for every symbol that it binds.
    unsafe {
        let table = |tag: u64| {
            let mut entries = (0..).map(|index| *file.dynamic.add(index)).take_while(|entry| entry[0] != 0);
            let address = entries.find(|entry| entry[0] == tag)?[1] as usize;
            // The loader relocates these entries unless the section is read-only.
            Some(if address < file.bias { address.wrapping_add(file.bias) } else { address })
        };
        let (strings, symbols) = (table(DT_STRTAB)?, table(DT_SYMTAB)? as *const Symbol);
        let header = table(DT_GNU_HASH)? as *const u32;
        let [bucket_count, first_hashed, filter_words, _] = header.cast::<[u32; 4]>().read();
        let buckets = header.add(4 + 2 * filter_words as usize);
        let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
        while index != 0 {
            let chained_hash = *buckets.add((bucket_count + index.checked_sub(first_hashed)?) as usize);
            let symbol = &*symbols.add(index as usize);
            let is_match =
                chained_hash | 1 == hash | 1 && CStr::from_ptr((strings + symbol.name as usize) as *const _) == name;
            if is_match && symbol.section != 0 {
                return Some(file.bias.wrapping_add(symbol.value));
            }
            index = if chained_hash & 1 == 0 { index + 1 } else { 0 };
        }
    }
    None
}
