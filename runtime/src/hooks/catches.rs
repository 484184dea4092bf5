//! Tells the decoder when a thread leaves frames by an exception or `longjmp`.
//!
//! Where the catching function has no probes, only the next call's stack pointer shows which frames are gone. Without this
//! news, a call far above them would be taken for one on another stack.

use crate::binding::{Around, Call, interpose};
use crate::loader::LinkMap;
use crate::{buffer, modules, process};
use omnitrace_events::record::{Record, Tag};

pub fn bind(library: &'static LinkMap) -> Option<()> {
    let names = [c"__cxa_begin_catch", c"longjmp", c"_longjmp", c"siglongjmp", c"__longjmp_chk"];
    interpose(library, names.map(|name| (name, before as Around, 0)))
}

fn before(call: &Call) -> usize {
    if modules::all_probes().next().is_some() && process::is_recording() {
        let stack = call.return_address_place().addr() as u64;
        buffer::write(|| Record { ticks: buffer::now(), stack, tag: Tag::FRAMES_LEFT }.words());
    }
    call.continue_in_function()
}
