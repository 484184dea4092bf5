//! Looks a function up in one loaded file. Unlike `dlsym`, this works while the loader is in the middle of its job,
//! allocates nothing, and sees into `RTLD_LOCAL` libraries.

use crate::loader::LinkMap;
use core::ffi::CStr;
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
        // SAFETY: as in `hash_chain`. The comparison stops at the first difference, so within the string.
        indices.map(move |index| (symbols as *mut Symbol).wrapping_add(index as usize)).filter(move |&symbol| unsafe {
            let text = (strings + (*symbol).name as usize) as *const u8;
            (*symbol).section != 0
                && name.to_bytes_with_nul().iter().enumerate().all(|(at, &byte)| *text.add(at) == byte)
        })
    })
}

/// The address at which `file` defines `name`. For a function that we have interposed, that is our own.
pub fn find(file: &LinkMap, name: &CStr) -> Option<usize> {
    // SAFETY: it is in the file's table of symbols.
    definitions(file, name).next().map(|symbol| file.bias.wrapping_add(unsafe { (*symbol).value }))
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
