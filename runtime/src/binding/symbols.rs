//! Looks a function up in one loaded file. Unlike `dlsym`, this works while the loader is in the middle of its job,
//! allocates nothing, and sees into `RTLD_LOCAL` libraries.

use super::protection::with_writable_symbols;
use crate::loader::LinkMap;
use core::ffi::{CStr, c_char};
use core::marker::PhantomData;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

const DT_STRTAB: u64 = 5;
pub const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_HASH: u64 = 4;

#[repr(C)]
pub struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    pub value: usize,
    size: usize,
}

impl Symbol {
    pub fn is_plain_function(&self) -> bool {
        const STT_FUNC: u8 = 2;
        self.info & 0xf == STT_FUNC
    }

    /// `strings` is its file's table of them.
    fn is_called(&self, name: &CStr, strings: usize) -> bool {
        let text = (strings + self.name as usize) as *const u8;
        // SAFETY: the comparison stops at the first difference, so within the string.
        name.to_bytes_with_nul().iter().enumerate().all(|(at, &byte)| unsafe { *text.add(at) } == byte)
    }
}

impl LinkMap {
    /// Where the value of an entry of the dynamic section is.
    pub fn entry(&self, tag: u64) -> Option<*mut usize> {
        // SAFETY: the section ends with a zero tag.
        unsafe {
            let mut entries = (0..).map(|index| self.dynamic.add(index)).take_while(|&entry| (*entry)[0] != 0);
            entries.find(|&entry| (*entry)[0] == tag).map(|entry| entry.cast::<usize>().add(1).cast_mut())
        }
    }

    pub fn number(&self, tag: u64) -> Option<usize> {
        // SAFETY: it is in the dynamic section.
        self.entry(tag).map(|value| unsafe { *value })
    }

    /// The names of the symbol versions that it defines, of which the first is the `SONAME` that it was linked with.
    pub fn versions(&self) -> impl Iterator<Item = &[u8]> {
        const DT_VERDEF: u64 = 0x6fff_fffc;
        // SAFETY: the loader walks the same list. An entry's words 3 and 4 lead to its name and to the next entry.
        let word = |entry: usize, index| unsafe { *(entry as *const u32).add(index) } as usize;
        let next = move |&entry: &usize| (word(entry, 4) != 0).then(|| entry + word(entry, 4));
        core::iter::successors(self.table(DT_VERDEF), next).filter_map(move |entry| {
            let name = self.table(DT_STRTAB)? + word(entry + word(entry, 3), 0);
            // SAFETY: it is in the table of strings.
            Some(unsafe { CStr::from_ptr(name as *const c_char) }.to_bytes())
        })
    }

    /// The loader relocates such entries unless the section is read-only.
    pub fn table(&self, tag: u64) -> Option<usize> {
        self.number(tag).map(|address| if address < self.bias { address.wrapping_add(self.bias) } else { address })
    }
}

/// The first symbol that may be called `name`, and a function from each to the next. Zero ends the chain.
fn hash_chain(file: &LinkMap, name: &[u8]) -> Option<(u32, impl Fn(u32) -> u32 + use<>)> {
    let gnu = file.table(DT_GNU_HASH);
    let header = gnu.or_else(|| file.table(DT_HASH))? as *const u32;
    // SAFETY: the loader walks these same tables in the same way for every symbol that it binds.
    unsafe {
        let [bucket_count, first_hashed, filter_words] = header.cast::<[u32; 3]>().read();
        let (hash, buckets) = if gnu.is_some() {
            let hash = name.iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
            (hash, header.add(4 + 2 * filter_words as usize))
        } else {
            let step = |hash: u32| (hash ^ (hash & 0xf000_0000) >> 24) & 0x0fff_ffff;
            (name.iter().fold(0u32, |hash, &byte| step((hash << 4).wrapping_add(byte.into()))), header.add(2))
        };
        let chains = buckets.add(bucket_count as usize);
        let next = move |index: u32| match gnu {
            Some(_) if *chains.add((index - first_hashed) as usize) & 1 == 0 => index + 1,
            Some(_) => 0,
            None => *chains.add(index as usize),
        };
        Some((*buckets.add(hash.checked_rem(bucket_count)? as usize), next))
    }
}

/// The symbols with which `file` defines `name`: one for each version.
pub fn definitions<'a>(file: &LinkMap, name: &'a CStr) -> impl Iterator<Item = *mut Symbol> + use<'a> {
    let tables = || Some((file.table(DT_STRTAB)?, file.table(DT_SYMTAB)?, hash_chain(file, name.to_bytes())?));
    tables().into_iter().flat_map(move |(strings, symbols, (first, next))| {
        let valid = |index: u32| (index != 0).then_some(index);
        let indices = core::iter::successors(valid(first), move |&index| valid(next(index)));
        let found = indices.map(move |index| (symbols as *mut Symbol).wrapping_add(index as usize));
        // SAFETY: as in `hash_chain`.
        found.filter(move |&symbol| unsafe { (*symbol).section != 0 && (*symbol).is_called(name, strings) })
    })
}

/// The address at which `file` defines `name`. For a function that we have interposed, that is our own.
pub fn find(file: &LinkMap, name: &CStr) -> Option<usize> {
    // SAFETY: it is in the file's table of symbols.
    definitions(file, name).next().map(|symbol| file.bias.wrapping_add(unsafe { (*symbol).value }))
}

/// The places in `file` that the loader fills with the addresses of symbols, each with its symbol's index.
pub fn references(file: &LinkMap) -> impl Iterator<Item = (*mut usize, usize)> {
    const PLT: [u64; 3] = [23, 2, 0];
    const OTHERS: [u64; 3] = [7, 8, 0x6fff_fff9];
    const ADDRESS_KINDS: [u32; 3] = [1, 6, 7];
    // Each is the tags of a table, of its size, and of how many of its first entries name no symbol.
    let tables = [PLT, OTHERS].into_iter().filter_map(|[table, bytes, relative]| {
        let (first, count) = (file.table(table)? as *const [usize; 3], file.number(bytes)? / size_of::<[usize; 3]>());
        // SAFETY: the loader reads the same.
        unsafe { core::slice::from_raw_parts(first, count) }.get(file.number(relative).unwrap_or(0)..)
    });
    let named = tables.flatten().filter(|[_, info, _]| ADDRESS_KINDS.contains(&(*info as u32)));
    named.map(|[offset, info, _]| (file.bias.wrapping_add(*offset) as *mut usize, info >> 32))
}

/// Whether `file` uses another file's definition of one of `names`.
pub fn refers_to(file: &LinkMap, names: &[&CStr]) -> bool {
    let Some((strings, symbols)) = file.table(DT_STRTAB).zip(file.table(DT_SYMTAB)) else { return false };
    // SAFETY: the loader looks up the same symbols.
    let mut used = references(file).map(|(_, index)| unsafe { &*(symbols as *const Symbol).add(index) });
    used.any(|symbol| symbol.section == 0 && names.iter().any(|name| symbol.is_called(name, strings)))
}

/// Gives a symbol a name of the same length and hash, unless it has that already. The loader's lock must be held.
pub fn rename(file: &LinkMap, old: &CStr, new: &CStr) -> Option<()> {
    if let Some(symbol) = definitions(file, old).next().filter(|_| old.count_bytes() == new.count_bytes()) {
        let strings = file.table(DT_STRTAB)? as *mut c_char;
        // SAFETY: linkers put the strings in the segment of the symbols.
        with_writable_symbols(file, || unsafe {
            strings.add((*symbol).name as usize).copy_from(new.as_ptr(), new.count_bytes());
        })?;
    }
    find(file, new).map(drop)
}

/// A library's function of type `F`, for a hook to call.
pub struct Import<F> {
    name: &'static CStr,
    address: AtomicUsize,
    signature: PhantomData<F>,
}

impl<F: Copy> Import<F> {
    /// # Safety
    /// `F` is the type of a pointer to the function that libraries define under this name.
    pub const unsafe fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0), signature: PhantomData }
    }

    /// Takes the definition in `file`, or none. It is to be called before the function is interposed.
    pub fn bind(&self, file: &LinkMap) {
        self.address.store(find(file, self.name).unwrap_or(0), Relaxed);
    }

    #[inline]
    pub fn get(&self) -> Option<F> {
        let address = self.address.load(Relaxed);
        // SAFETY: by the word of whoever called `new`.
        (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
    }
}
