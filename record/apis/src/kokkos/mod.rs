//! Kokkos's kernels, fences, copies, regions and sections, from its interface for tools.

#[cfg(feature = "std")]
mod decoder;
#[cfg(feature = "std")]
pub(crate) use decoder::KokkosDecoder;
#[cfg(feature = "std")]
pub use decoder::Naming;

/// The payload of a begin is the label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// From here to `Fence`, the value is Kokkos's number for the device.
    For,
    Reduce,
    Scan,
    Fence,
    /// The value is the number of bytes, and the payload the labels of the destination and the source, a NUL between.
    DeepCopy,
    Region,
    /// Neither begin nor end.
    Mark,
    /// The value is its number. The message that is neither begin nor end has the label.
    Section,
    /// Kokkos looks for a tool. It ends when Kokkos has started ours.
    Search,
}

impl Operation {
    /// Each with the end of its slices' names.
    pub const ALL: &[(Self, &str)] = &[
        (Self::For, " [for]"),
        (Self::Reduce, " [reduce]"),
        (Self::Scan, " [scan]"),
        (Self::Fence, " [fence]"),
        (Self::DeepCopy, " [deep_copy]"),
        (Self::Region, ""),
        (Self::Mark, ""),
        (Self::Section, ""),
        (Self::Search, ""),
    ];
}
