//! `_exit`, with which Python's forked workers end. It runs no exit handlers, so the GPUs' last records are fetched here.

use super::{cuda, is_on, rocm};
use crate::binding::{Around, Call, interpose};
use crate::loader::LinkMap;
use omnitrace_apis::Switch;

/// For the C library, as its users may have been bound before a GPU's runtime is loaded.
pub fn bind(libc: &'static LinkMap) -> Option<()> {
    let exits = [c"_exit", c"_Exit"].map(|name| (name, exit as Around, 0));
    if is_on(Switch::Cuda) || rocm::hip::is_work_wanted() { interpose(libc, exits) } else { Some(()) }
}

fn exit(call: &Call) -> usize {
    cuda::stop_flushing();
    rocm::last_records::wait_for_them();
    // SAFETY: it has one argument.
    unsafe { call.forward(1) }
}
