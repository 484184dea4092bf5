//! What the slices of a GPU are, and which queue a lane of them shows.

use crate::Role;
#[cfg(feature = "std")]
use crate::{Name, category};

/// What a GPU does besides running the program's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltInOperation {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    /// A copy in a direction that the back end does not tell.
    Copy,
    Fill,
    Barrier,
}

impl BuiltInOperation {
    pub const ALL: [Self; 7] = [
        Self::HostToDevice,
        Self::DeviceToHost,
        Self::DeviceToDevice,
        Self::HostToHost,
        Self::Copy,
        Self::Fill,
        Self::Barrier,
    ];

    /// What its slices are called. A kernel may be called the same, and then differs by its role.
    pub fn text(self) -> &'static str {
        match self {
            Self::HostToDevice => "CopyHostToDevice",
            Self::DeviceToHost => "CopyDeviceToHost",
            Self::DeviceToDevice => "CopyDeviceToDevice",
            Self::HostToHost => "CopyHostToHost",
            Self::Copy => "Copy",
            Self::Fill => "FillBuffer",
            Self::Barrier => "Barrier",
        }
    }

    pub fn role(self) -> Role {
        match self {
            Self::Fill => Role::GpuFill,
            Self::Barrier => Role::GpuBarrier,
            _ => Role::GpuCopy,
        }
    }
}

/// The library through which a program gives a GPU work. Traces store these numbers, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runtime {
    Hip = 1,
    Hsa = 2,
    Cuda = 3,
}

impl Runtime {
    pub const ALL: [Self; 3] = [Self::Hip, Self::Hsa, Self::Cuda];

    pub fn title(self) -> &'static str {
        match self {
            Self::Hip => "HIP",
            Self::Hsa => "HSA",
            Self::Cuda => "CUDA",
        }
    }

    /// The category of the kernels, copies, fills and barriers that go through it.
    pub fn category(self) -> &'static str {
        match self {
            Self::Hip => "device_hip",
            Self::Hsa => "device_hsa",
            Self::Cuda => "device_cuda",
        }
    }
}

/// One of a GPU's queues, as a process sees it.
#[cfg(feature = "std")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Queue {
    pub runtime: Runtime,
    /// The device's index as the program counts, which depends on `ROCR_VISIBLE_DEVICES` and the like.
    pub device: u32,
    /// Such as `0000:03:00.0`.
    pub pci_address: Name,
    pub id: u64,
}

/// The queues by their lanes' names. They are kept here so that a [`crate::Track`] stays small and quick to hash.
#[cfg(feature = "std")]
static QUEUES: std::sync::Mutex<std::collections::BTreeMap<Name, Queue>> =
    std::sync::Mutex::new(std::collections::BTreeMap::new());

#[cfg(feature = "std")]
impl Queue {
    /// The name of the lane that shows this queue. [`Self::of_lane`] gives the queue back.
    pub fn lane(self) -> Name {
        let Self { runtime, device, pci_address, id } = self;
        let title = format!("{} Activity Device {device}, Queue {id} ({})", runtime.title(), pci_address.text());
        let lane = Name::new(category::GPU_QUEUE, &title);
        QUEUES.lock().unwrap().insert(lane, self);
        lane
    }

    /// `None` for a lane that shows something else, whatever its title.
    pub fn of_lane(lane: Name) -> Option<Self> {
        QUEUES.lock().unwrap().get(&lane).copied()
    }

    /// Such as `Device 0 (0000:03:00.0)`.
    pub fn device_title(self) -> String {
        format!("Device {} ({})", self.device, self.pci_address.text())
    }
}
