//! One interface to the management libraries.

use crate::inventory::device_behind;
use crate::{Device, PciAddress, Vendor, amd, host_devices, nvidia};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    BusyPercent,
    Watts,
    Celsius,
    UsedBytes,
    ShaderMegahertz,
    MemoryMegahertz,
}

/// One GPU as a library sees it. Libraries are never shut down or unloaded, which is slow and gains nothing.
pub(crate) trait Gpu {
    fn address(&self) -> Option<PciAddress>;
    fn read(&self, metric: Metric) -> Option<f64>;
}

pub(crate) type Gpus = Vec<Box<dyn Gpu>>;

/// A file that may be a management library, and the function that starts it.
pub(crate) struct Candidate {
    /// A bare name is for the loader to find.
    pub path: PathBuf,
    pub start: fn(&Path) -> Result<Gpus>,
}

pub struct Sensors {
    pub device: Device,
    gpu: Box<dyn Gpu>,
}

impl Sensors {
    /// `None` if the device has no such sensor, or no value at the moment.
    pub fn read(&self, metric: Metric) -> Option<f64> {
        let Device { vendor, address, .. } = self.device;
        self.gpu.read(metric).or_else(|| (vendor == Vendor::Amd).then(|| amd::sysfs::read(address, metric))?)
    }
}

/// The search for one vendor's library. Starting one can take seconds.
pub struct Search {
    vendor: Vendor,
    tried: Vec<PathBuf>,
    /// Why the first library that was there could not be used.
    pub failure: Option<String>,
}

impl Search {
    pub fn new(vendor: Vendor) -> Self {
        Self { vendor, tried: Vec::new(), failure: None }
    }

    /// Tries the usual places, and then beside the vendor's libraries among the files that a program has `mapped`.
    pub fn try_again(&mut self, mapped: &[PathBuf]) -> Option<Vec<Sensors>> {
        let candidates = match self.vendor {
            Vendor::Amd => amd::candidates(mapped),
            Vendor::Nvidia => vec![nvidia::candidate()],
        };
        for Candidate { path, start } in candidates {
            if self.tried.contains(&path) {
                continue;
            }
            if is_there(&path) {
                match start(&path).and_then(|gpus| self.identify(gpus)) {
                    Ok(sensors) => return Some(sensors),
                    Err(error) => drop(self.failure.get_or_insert(format!("{}: {error:#}", path.display()))),
                }
            }
            self.tried.push(path);
        }
        None
    }

    fn identify(&self, gpus: Gpus) -> Result<Vec<Sensors>> {
        let (mut devices, mut all) = (host_devices(), Vec::<Sensors>::new());
        for gpu in gpus {
            let Some(address) = gpu.address() else { continue };
            let device = device_behind(address, &devices).unwrap_or_else(|| {
                *devices.push_mut(Device { vendor: self.vendor, address, number: devices.len() as u32 })
            });
            // Partitions share their sensors.
            if all.iter().all(|sensors| sensors.device != device) {
                all.push(Sensors { device, gpu });
            }
        }
        ensure!(!all.is_empty(), "it finds no GPU");
        Ok(all)
    }
}

fn is_there(library: &Path) -> bool {
    // SAFETY: it is about to be loaded anyway, and is trusted as the program's own libraries are.
    let loaded = unsafe { libloading::Library::new(library) }.map(std::mem::forget);
    !loaded.is_err_and(|error| error.to_string().starts_with(&format!("{}: cannot open", library.display())))
}
