//! Writes to code that the program has had in its hands. It may have made some pages writable, and changed them.

use crate::x86_64::system_calls::is_writable;
use omnitrace_events::plan::PAGE;
use rustix::mm::{self, MprotectFlags};

pub const RUNNABLE: MprotectFlags = MprotectFlags::READ.union(MprotectFlags::EXEC);
/// Code stays runnable while we write to it, as other threads may be in it.
pub const WRITABLE: MprotectFlags = RUNNABLE.union(MprotectFlags::WRITE);

/// The pages that were last made writable. Each gets its protection back when another takes its place, or at the end.
#[derive(Default)]
pub struct OpenPages {
    /// With whether we had to change its protection. Even and odd pages have a place each, as a write may span two.
    pages: [(usize, bool); 2],
}

fn close((page, was_protected): (usize, bool)) {
    if was_protected {
        // SAFETY: the page holds code, and gets back the access that it had.
        let _ = unsafe { mm::mprotect(page as *mut _, PAGE, RUNNABLE) };
    }
}

impl OpenPages {
    /// Makes a few bytes of code writable, until the next call.
    pub fn open(&mut self, code: *mut [u8]) -> Option<()> {
        for page in [code.addr(), code.addr() + code.len() - 1].map(|address| address & !(PAGE - 1)) {
            let place = &mut self.pages[page / PAGE % 2];
            if place.0 != page {
                close(core::mem::take(place));
                let is_protected = !is_writable(page);
                if is_protected {
                    // SAFETY: the page holds code, and stays readable and runnable.
                    unsafe { mm::mprotect(page as *mut _, PAGE, WRITABLE) }.ok()?;
                }
                *place = (page, is_protected);
            }
        }
        Some(())
    }
}

impl Drop for OpenPages {
    fn drop(&mut self) {
        self.pages.into_iter().for_each(close);
    }
}
