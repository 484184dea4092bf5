//! The two sensors that amd-smi reads from the driver's table of metrics, which it cannot do if that table is newer than
//! the library. The driver has them in files of their own too.

use super::available;
use crate::{Metric, PciAddress};
use std::fs;
use std::path::{Path, PathBuf};

fn number(path: PathBuf) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

pub fn read(address: PciAddress, metric: Metric) -> Option<f64> {
    let device = Path::new("/sys/bus/pci/devices").join(address.to_string());
    match metric {
        Metric::BusyPercent => available(number(device.join("gpu_busy_percent"))?),
        Metric::Watts => {
            let sensors = fs::read_dir(device.join("hwmon")).ok()?.next()?.ok()?.path();
            let microwatts =
                ["power1_input", "power1_average"].into_iter().find_map(|file| number(sensors.join(file)))?;
            available(microwatts / 1_000_000)
        }
        _ => None,
    }
}
