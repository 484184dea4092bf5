//! The functions that we define in place of another file's, and where that file's own are.

use crate::binding;
use crate::loader::LinkMap;
use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

pub struct Chained {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Chained {
    const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    /// The first definition after ours, or zero.
    pub fn address(&self) -> usize {
        self.address.load(Relaxed)
    }
}

pub static FIND_FDE: Chained = Chained::new(c"_Unwind_Find_FDE");
pub static START_OMPT_TOOL: Chained = Chained::new(c"ompt_start_tool");
pub static ENTRY_HOOK: Chained = Chained::new(c"__cyg_profile_func_enter");
pub static EXIT_HOOK: Chained = Chained::new(c"__cyg_profile_func_exit");

/// Taking the address of one of those functions would give whichever definition comes first, so we know ourselves
/// by a function that nobody else has.
pub fn is_ours(file: &LinkMap) -> bool {
    binding::find(file, omnitrace_events::attach::FUNCTION).is_some()
}

pub fn update(files: impl Iterator<Item = &'static LinkMap> + Clone) {
    let later = files.skip_while(|file| !is_ours(file));
    for chained in [&FIND_FDE, &START_OMPT_TOOL, &ENTRY_HOOK, &EXIT_HOOK] {
        let definition = |file| binding::find(file, chained.name).filter(|_| !is_ours(file));
        chained.address.store(later.clone().find_map(definition).unwrap_or(0), Relaxed);
    }
}
