//! Regions, ranges and marks that the program names itself, through whichever annotation API.

#[cfg(feature = "std")]
mod decoder;
#[cfg(feature = "std")]
pub(crate) use decoder::RegionDecoder;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    User,
    Roctx,
    Nvtx,
}

impl Source {
    /// By [`Source`]: the category of its slices, and the name of the lane of its ranges.
    pub const LABELS: &[(&str, &str)] = &[("user", "Ranges"), ("rocm_roctx", "ROCTx ranges"), ("nvtx", "NVTX ranges")];
}

/// The payload is the name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Push,
    /// Without a name, it ends the source's innermost region.
    Pop,
    Mark,
    /// The value is the range's id.
    Start,
    Stop,
}

impl Action {
    pub const ALL: [Self; 5] = [Self::Push, Self::Pop, Self::Mark, Self::Start, Self::Stop];

    pub const fn operation(self, source: Source) -> u16 {
        u16::from_le_bytes([self as u8, source as u8])
    }
}
