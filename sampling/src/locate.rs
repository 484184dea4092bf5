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
        inlines: false,
        category: category::TEXT,
    }));
}

/// The function at an address of `mapping`, and the line in it if the file has debug information.
pub fn locate(mapping: &Mapping, address: LoadedAddress) -> Option<FrameInfo> {
    let code = FILES.with_borrow_mut(|files| mapping.is_file().then(|| files.code_at(mapping)))?;
    Some(code.module.add_frames(code.link_address(address), &mut Vec::new()).frame.info())
}
