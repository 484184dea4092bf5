//! Regions, ranges and marks that the program names itself, through whichever annotation API.

pub mod user;

#[cfg(feature = "std")]
mod decoder;
#[cfg(feature = "std")]
pub(crate) use decoder::RegionDecoder;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    User,
    Roctx,
    Nvtx,
    Itt,
    Likwid,
    Caliper,
}

impl Source {
    /// By [`Source`]: the category of its slices, and the name of the lane of its ranges.
    pub const LABELS: &[(&str, &str)] = &[
        ("user", "Ranges"),
        ("rocm_roctx", "ROCTx ranges"),
        ("nvtx", "NVTX ranges"),
        ("itt", "ITT tasks and frames"),
        ("likwid", ""),
        ("caliper", ""),
    ];
}

/// The payload is the name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// The value is a scope, such as a domain of NVTX, or zero.
    Push,
    /// Without a name, it ends the innermost region of the source and the scope.
    Pop,
    Mark,
    /// The value is the range's id.
    Start,
    Stop,
    /// The name of an argument of the thread's next push, pop or mark.
    Key,
    /// That argument itself. The value is its type, for [`user::annotation_type`].
    Value,
    /// The value says whether the thread's functions are to be ignored from now on.
    Mute,
}

impl Action {
    pub const ALL: [Self; 8] =
        [Self::Push, Self::Pop, Self::Mark, Self::Start, Self::Stop, Self::Key, Self::Value, Self::Mute];

    pub const fn operation(self, source: Source) -> u16 {
        u16::from_le_bytes([self as u8, source as u8])
    }
}
