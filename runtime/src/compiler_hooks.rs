//! The functions that code built with `-finstrument-functions` calls.

use crate::chained::{Chained, ENTRY_HOOK, EXIT_HOOK};
use crate::{buffer, modules, shared_memory};
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::LoadedAddress;
use omnitrace_events::arena::IGNORED_CAPACITY;
use omnitrace_events::record::Tag;

type Hook = Option<extern "C" fn(usize, usize)>;

#[inline(always)]
fn hook(kind: u32, chained: &Chained, function: usize, call_site: usize) {
    let address = LoadedAddress(function as u64);
    if let Some(id) = modules::with_hooked_function_at(address.0).and_then(|probes| probes.hooked_id(address))
        && shared_memory::arena()
            .is_some_and(|arena| arena.header.ignored[id as usize % IGNORED_CAPACITY].load(Relaxed) == 0)
    {
        // It is the same distance below the caller's stack pointer in every call.
        let marker = 0u8;
        buffer::record(Tag::new(id, kind).0, (&raw const marker).addr() as u64);
    }
    // SAFETY: the address is null or another definition of the same function.
    if let Some(next) = unsafe { core::mem::transmute::<usize, Hook>(chained.address()) } {
        next(function, call_site);
    }
}

#[unsafe(no_mangle)]
extern "C" fn __cyg_profile_func_enter(function: usize, call_site: usize) {
    hook(Tag::HOOK_ENTRY, &ENTRY_HOOK, function, call_site);
}

#[unsafe(no_mangle)]
extern "C" fn __cyg_profile_func_exit(function: usize, call_site: usize) {
    hook(Tag::HOOK_EXIT, &EXIT_HOOK, function, call_site);
}
