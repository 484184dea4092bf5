//! Which events this machine lets us count.

use super::CpuEvent;
use super::cpus::own_cpus;
use super::open::{Attributes, Event, Pace, explain};
use anyhow::{Result, bail};
use std::io::ErrorKind;

/// An event that never fires, if we have the privileges to see into the kernel.
pub fn open_privileged(cpu: u32) -> Option<Event> {
    Attributes::new(&CpuEvent::cpu_clock(), Pace::Never, 0, true).open(0, cpu).ok()
}

/// Whether each event can be counted here, and if not why.
pub fn check_events<'a>(events: impl IntoIterator<Item = &'a CpuEvent>) -> Vec<Result<()>> {
    let cpu = own_cpus().first().copied().unwrap_or(0);
    let privileged = open_privileged(cpu);
    events.into_iter().map(|event| check_countable(event, privileged.is_some(), cpu)).collect()
}

pub fn check_countable(event: &CpuEvent, includes_kernel: bool, cpu: u32) -> Result<()> {
    match Attributes::new(event, Pace::Every(1 << 30), 0, includes_kernel).open(0, cpu) {
        Ok(_) if event.happens_in_kernel() && !includes_kernel => {
            bail!("{} happens in the kernel, which takes kernel.perf_event_paranoid=1", event.name)
        }
        Ok(_) => Ok(()),
        Err(error)
            if [ErrorKind::NotFound, ErrorKind::Unsupported, ErrorKind::InvalidInput].contains(&error.kind())
                && error.raw_os_error() != Some(libc::ENOSYS) =>
        {
            bail!(
                "this machine has no hardware counter for {}; a virtual machine often has none, but software events such as page-faults work",
                event.name
            )
        }
        Err(error) => Err(explain(error)),
    }
}
