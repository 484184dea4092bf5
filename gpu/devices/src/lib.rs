//! The host's GPUs: which there are, from /sys alone, and what their sensors say, through the vendors' management
//! libraries. Those are found at run time.

mod address;
mod amd;
mod inventory;
mod nvidia;
mod sensors;

pub use address::PciAddress;
pub use amd::{PRIVATE_LOCK_VARIABLE, rocm_library_folders};
pub use inventory::{Device, Vendor, host_devices};
pub use sensors::{Metric, Search, Sensors};
