//! libamd_smi, from ROCm 6.0 on.

use super::bindings::amd_smi::*;
use super::bindings::amd_smi_24;
use super::{address, answer, ask, available, megahertz};
use crate::sensors::{Gpu, Gpus};
use crate::{Metric, PciAddress};
use anyhow::{Context, Result, ensure};
use std::ffi::c_void;
use std::path::Path;

/// Of the version's first word, which is a year or a major version, and went on counting when it changed its meaning.
/// ROCm 6.4 put a new field at the start of the power structure.
const FIRST_WITH_NEW_POWER: u32 = 25;
const NEWEST_KNOWN: u32 = 27;

struct Processor {
    library: &'static AmdSmi,
    handle: amdsmi_processor_handle,
    version: u32,
}

/// For the functions that give a count when they are given no array.
fn handles(list: impl Fn(*mut u32, *mut *mut c_void) -> amdsmi_status_t) -> Vec<*mut c_void> {
    let mut count = 0;
    list(&mut count, std::ptr::null_mut());
    let mut handles = vec![std::ptr::null_mut(); count as usize];
    let status = list(&mut count, handles.as_mut_ptr());
    handles.truncate(if status == AMDSMI_STATUS_SUCCESS { count as usize } else { 0 });
    handles
}

pub fn start(path: &Path) -> Result<Gpus> {
    // SAFETY: the library is AMD's, and is called as its header says.
    unsafe {
        let library: &AmdSmi = Box::leak(Box::new(AmdSmi::new(path)?));
        let status = library.amdsmi_init(AMDSMI_INIT_AMD_GPUS.into());
        ensure!(status == AMDSMI_STATUS_SUCCESS, "it does not start (status {status})");
        let version = ask(|out| library.amdsmi_get_lib_version(out)).context("it does not tell its version")?.major;
        ensure!(version <= NEWEST_KNOWN, "its version is {version}, and the newest known is {NEWEST_KNOWN}");
        let processors = handles(|count, out| library.amdsmi_get_socket_handles(count, out))
            .into_iter()
            .flat_map(|socket| handles(|count, out| library.amdsmi_get_processor_handles(socket, count, out)));
        Ok(processors.map(|handle| Box::new(Processor { library, handle, version }) as _).collect())
    }
}

impl Processor {
    fn watts(&self) -> Option<f64> {
        let call = |out| {
            // SAFETY: the handle is the library's own, and `out` has room for any release's structure.
            unsafe { self.library.amdsmi_get_power_info(self.handle, out) }
        };
        // SAFETY: the structures are integers.
        let (status, current, average) = unsafe {
            if self.version < FIRST_WITH_NEW_POWER {
                let (status, power) = answer(|out: *mut amd_smi_24::amdsmi_power_info_t| call(out.cast()));
                (status, power.current_socket_power, power.average_socket_power)
            } else {
                let (status, power) = answer(call);
                (status, power.current_socket_power, power.average_socket_power)
            }
        };
        // A card has only one of the two. The status may be about another field, such as the power limit.
        let watts = [current, average].into_iter().filter_map(available).find(|&watts| watts > 0.0);
        watts.filter(|_| [AMDSMI_STATUS_SUCCESS, AMDSMI_STATUS_NOT_SUPPORTED].contains(&status))
    }
}

impl Gpu for Processor {
    fn address(&self) -> Option<PciAddress> {
        // SAFETY: the handle is the library's own, and the answer is an integer.
        unsafe { ask(|out| self.library.amdsmi_get_gpu_bdf_id(self.handle, out)) }.map(address)
    }

    fn read(&self, metric: Metric) -> Option<f64> {
        let Self { library, handle, .. } = *self;
        // SAFETY: the handle is the library's own, and the answers are integers, laid out alike in every release.
        unsafe {
            let clock = |kind| {
                let levels = ask(|out| library.amdsmi_get_clk_freq(handle, kind, out))?;
                megahertz(&levels.frequency, levels.num_supported, levels.current)
            };
            let celsius = |sensor| {
                available(ask(|out| library.amdsmi_get_temp_metric(handle, sensor, AMDSMI_TEMP_CURRENT, out))?)
            };
            match metric {
                Metric::BusyPercent => available(ask(|out| library.amdsmi_get_gpu_activity(handle, out))?.gfx_activity),
                Metric::Watts => self.watts(),
                Metric::Celsius => {
                    celsius(AMDSMI_TEMPERATURE_TYPE_HOTSPOT).or_else(|| celsius(AMDSMI_TEMPERATURE_TYPE_EDGE))
                }
                Metric::UsedBytes => {
                    available(ask(|out| library.amdsmi_get_gpu_memory_usage(handle, AMDSMI_MEM_TYPE_VRAM, out))?)
                }
                Metric::ShaderMegahertz => clock(AMDSMI_CLK_TYPE_SYS),
                Metric::MemoryMegahertz => clock(AMDSMI_CLK_TYPE_MEM),
            }
        }
    }
}
