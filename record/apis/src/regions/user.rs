//! What `runtime/user/include` declares and the library, the runtime and the decoder all have to know.

use core::ffi::c_int;

pub const CALLBACKS: usize = 10;

/// Functions or nulls, in the header's order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Callbacks(pub [usize; CALLBACKS]);

pub const UNION: c_int = 0;
pub const REPLACE: c_int = 1;
pub const INTERSECT: c_int = 2;

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Pointer,
    Integer,
    Unsigned,
    Real,
}

/// An annotation's kind, and for a number its size.
pub fn annotation_type(number: u64) -> Option<(Kind, usize)> {
    use Kind::*;
    const TYPES: [(Kind, usize); 11] = [
        (Text, 0),
        (Unsigned, 8),
        (Integer, 8),
        (Unsigned, 8),
        (Real, 8),
        (Pointer, 8),
        (Integer, 4),
        (Unsigned, 4),
        (Real, 4),
        (Integer, 2),
        (Unsigned, 2),
    ];
    TYPES.get((number as usize).checked_sub(1)?).copied()
}
