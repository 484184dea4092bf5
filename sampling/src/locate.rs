//! Names a single address, for those who are told one in place of a name.

use crate::address_space::Files;
use crate::{Mapping, StackOptions};
use omnitrace_events::{FrameInfo, LoadedAddress, category};
use std::cell::RefCell;

thread_local! {
    static FILES: RefCell<Files> = RefCell::new(Files::new(StackOptions {
        period_ns: None,
        blocked_period_ns: None,
        windows: Vec::new(),
        inlines: true,
        category: category::TEXT,
    }));
}

/// The function at an address of `mapping`. With debug information, the innermost inlined one and the line in it.
pub fn locate(mapping: &Mapping, address: LoadedAddress) -> Option<FrameInfo> {
    let code = FILES.with_borrow_mut(|files| mapping.is_file().then(|| files.code_at(mapping)))?;
    let (address, mut frames) = (code.link_address(address), Vec::new());
    let outermost = code.module.add_frames(address, &mut frames).frame;
    // A function's own address means that function, whatever was inlined at its start.
    Some(if code.module.function_start(address) == Some(address) { outermost } else { frames[0] }.info())
}
