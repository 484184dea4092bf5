//! How to tell kernels from the other slices of a GPU's lanes, which share their category.

/// What a GPU does besides kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    /// In a direction that the back end does not tell.
    Copy,
    Fill,
    Barrier,
}

const NAMES: [&str; 7] =
    ["CopyHostToDevice", "CopyDeviceToHost", "CopyDeviceToDevice", "CopyHostToHost", "Copy", "FillBuffer", "Barrier"];

impl Chore {
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

/// For a slice in one of the devices' categories.
pub fn is_kernel(name: &str) -> bool {
    !NAMES.contains(&name)
}
