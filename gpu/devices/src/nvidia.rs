//! NVML, which comes with NVIDIA's driver and so is on the loader's path.

use crate::sensors::{Candidate, Gpu, Gpus};
use crate::{Metric, PciAddress};
use anyhow::Result;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_POWER_INSTANT;
use nvml_wrapper::{Device, Nvml};
use std::path::Path;

pub fn candidate() -> Candidate {
    Candidate { path: "libnvidia-ml.so.1".into(), start }
}

fn start(path: &Path) -> Result<Gpus> {
    let nvml: &Nvml = Box::leak(Box::new(Nvml::builder().lib_path(path.as_os_str()).init()?));
    // Those that we may not use are counted too.
    let usable = (0..nvml.device_count()?).filter_map(|index| nvml.device_by_index(index).ok());
    Ok(usable.map(|device| Box::new(device) as _).collect())
}

/// The plain power reading of recent GPUs is an average over a whole second.
fn instant_milliwatts(device: &Device<'_>) -> Option<u32> {
    match device.field_values_for(&[FieldId(NVML_FI_DEV_POWER_INSTANT)]).ok()?.pop()?.ok()?.value {
        Ok(SampleValue::U32(milliwatts)) => Some(milliwatts),
        _ => None,
    }
}

impl Gpu for Device<'static> {
    fn address(&self) -> Option<PciAddress> {
        PciAddress::parse(&self.pci_info().ok()?.bus_id)
    }

    fn read(&self, metric: Metric) -> Option<f64> {
        Some(match metric {
            Metric::BusyPercent => self.utilization_rates().ok()?.gpu.into(),
            Metric::Watts => f64::from(instant_milliwatts(self).or_else(|| self.power_usage().ok())?) / 1e3,
            Metric::Celsius => self.temperature(TemperatureSensor::Gpu).ok()?.into(),
            Metric::UsedBytes => self.memory_info().ok()?.used as f64,
            Metric::ShaderMegahertz => self.clock_info(Clock::SM).ok()?.into(),
            Metric::MemoryMegahertz => self.clock_info(Clock::Memory).ok()?.into(),
        })
    }
}
