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

#[cfg(feature = "std")]
pub fn lane_name(runtime: &str, device: u32, queue: u64, pci_address: &str) -> String {
    format!("{runtime} Activity Device {device}, Queue {queue} ({pci_address})")
}

/// Such as `Device 0 (0000:03:00.0)`, if it is a [`lane_name`].
#[cfg(feature = "std")]
pub fn device_of_lane(name: &str) -> Option<String> {
    let (device, queue) = name.split_once(" Activity ")?.1.split_once(", Queue ")?;
    Some(format!("{device} {}", queue.split_once(' ')?.1))
}
