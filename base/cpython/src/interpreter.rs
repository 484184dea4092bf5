//! Recognises CPython in a file.

use crate::layout::{LAYOUTS, Layout, OLDEST};
use crate::memory::Memory;
use core::ffi::CStr;
use core::fmt;

/// Every version's executable or library exports this function.
pub const MARKER: &CStr = c"PyGILState_GetThisThreadState";

#[derive(Clone, Copy)]
pub struct Interpreter {
    pub minor_version: u8,
    pub(crate) layout: &'static Layout,
    /// The addresses of `_PyRuntime` and `PyCode_Type`.
    pub(crate) runtime: u64,
    pub(crate) code_type: u64,
}

/// It displays as what the user then lacks.
#[derive(Clone, Copy)]
pub struct UnknownVersion;

impl fmt::Display for UnknownVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let newest = usize::from(OLDEST) + LAYOUTS.len() - 1;
        write!(
            formatter,
            "Python's frames, so stacks have the interpreter's own. They can be read in CPython 3.{OLDEST} to 3.{newest} with \
             the GIL."
        )
    }
}

impl Interpreter {
    /// For a file that has the [`MARKER`], whose symbols `find` gives the loaded addresses of. It need not be relocated.
    pub fn identify(find: impl Fn(&CStr) -> Option<u64>, memory: &impl Memory) -> Result<Self, UnknownVersion> {
        let word = |address: u64| {
            let mut bytes = [0; 8];
            (memory.read(&[[address, 8]], &mut bytes) == 8).then(|| u64::from_le_bytes(bytes))
        };
        let identify = || {
            // Before 3.11 only the functions that each version added tell them apart.
            let minor_version = match find(c"Py_Version") {
                Some(address) => word(address).filter(|version| version >> 24 == 3).map(|it| (it >> 16) as u8)?,
                None if find(c"PyIter_Send").is_some() => 10,
                None => find(c"PyFrame_GetCode").map(|_| 9)?,
            };
            let layout = LAYOUTS.get(usize::from(minor_version.checked_sub(OLDEST)?))?;
            // Only builds without the GIL have this function.
            find(c"_Py_DecRefShared").is_none().then_some(())?;
            Some(Self { minor_version, layout, runtime: find(c"_PyRuntime")?, code_type: find(c"PyCode_Type")? })
        };
        identify().ok_or(UnknownVersion)
    }
}
