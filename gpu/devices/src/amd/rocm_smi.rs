//! librocm_smi64, from ROCm 6.0 on. Earlier releases, whose table of frequencies differs, lack the function for power
//! and so do not load.

use super::bindings::rocm_smi::*;
use super::{address, ask, available, megahertz};
use crate::sensors::{Gpu, Gpus};
use crate::{Metric, PciAddress};
use anyhow::{Result, ensure};
use std::path::Path;

struct Monitored {
    library: &'static RocmSmi,
    index: u32,
}

pub fn start(path: &Path) -> Result<Gpus> {
    // SAFETY: the library is AMD's, and is called as its header says.
    unsafe {
        let library: &RocmSmi = Box::leak(Box::new(RocmSmi::new(path)?));
        // We only read, so we need not share a lock with the program and the host's other recorders.
        let status = library.rsmi_init(RSMI_INIT_FLAG_THRAD_ONLY_MUTEX);
        ensure!(status == RSMI_STATUS_SUCCESS, "it does not start (status {status})");
        let count = ask(|out| library.rsmi_num_monitor_devices(out)).unwrap_or(0);
        Ok((0..count).map(|index| Box::new(Monitored { library, index }) as _).collect())
    }
}

impl Gpu for Monitored {
    fn address(&self) -> Option<PciAddress> {
        // SAFETY: the answer is an integer.
        unsafe { ask(|out| self.library.rsmi_dev_pci_id_get(self.index, out)) }.map(address)
    }

    fn read(&self, metric: Metric) -> Option<f64> {
        let Self { library, index } = *self;
        // SAFETY: the answers are integers, laid out alike in every release that loads.
        unsafe {
            let clock = |kind| {
                let levels = ask(|out| library.rsmi_dev_gpu_clk_freq_get(index, kind, out))?;
                megahertz(&levels.frequency, levels.num_supported, levels.current)
            };
            let celsius = |sensor| {
                available(ask(|out| library.rsmi_dev_temp_metric_get(index, sensor, RSMI_TEMP_CURRENT, out))? / 1000)
            };
            match metric {
                Metric::BusyPercent => available(ask(|out| library.rsmi_dev_busy_percent_get(index, out))?),
                Metric::Watts => available(ask(|out| library.rsmi_dev_power_get(index, out, &mut 0))? / 1_000_000),
                Metric::Celsius => celsius(RSMI_TEMP_TYPE_JUNCTION).or_else(|| celsius(RSMI_TEMP_TYPE_EDGE)),
                Metric::UsedBytes => {
                    available(ask(|out| library.rsmi_dev_memory_usage_get(index, RSMI_MEM_TYPE_VRAM, out))?)
                }
                Metric::ShaderMegahertz => clock(RSMI_CLK_TYPE_SYS),
                Metric::MemoryMegahertz => clock(RSMI_CLK_TYPE_MEM),
            }
        }
    }
}
