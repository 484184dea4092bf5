//! Which events this machine lets us count.

use super::CpuEvent;
use super::cpus::own_cpus;
use super::events::Encoding;
use super::open::{Attributes, Event, Pace, explain};
use anyhow::{Result, bail, ensure};
use std::io::{self, ErrorKind};

/// An event that never fires, if we have the privileges to see into the kernel.
pub fn open_privileged(cpu: u32) -> Option<Event> {
    Attributes::new(Encoding::CPU_CLOCK, Pace::Never, true).open(0, cpu, 0).ok()
}

/// Whether each event can be counted here, and if not why.
pub fn check_events<'a>(events: impl IntoIterator<Item = &'a CpuEvent>) -> Vec<Result<()>> {
    let cpus = own_cpus();
    let privileged = open_privileged(cpus.first().copied().unwrap_or(0));
    events.into_iter().map(|event| check_countable(event, privileged.is_some(), &cpus)).collect()
}

/// Whether the error says that the CPU has no such counter.
pub fn is_refusal(error: &io::Error) -> bool {
    [ErrorKind::NotFound, ErrorKind::Unsupported, ErrorKind::InvalidInput].contains(&error.kind())
        && error.raw_os_error() != Some(libc::ENOSYS)
}

/// It is enough that one of the `cpus` can count it.
pub fn check_countable(event: &CpuEvent, includes_kernel: bool, cpus: &[u32]) -> Result<()> {
    for &(encoding, _) in &event.terms {
        let open = |&cpu: &u32| Attributes::new(encoding, Pace::Every(1 << 30), includes_kernel).open(0, cpu, 0);
        let Some(opened) = cpus.iter().map(open).find(|opened| !opened.as_ref().is_err_and(is_refusal)) else {
            bail!(
                "this machine has no hardware counter for {}; a virtual machine often has none, but software events such as page-faults work",
                event.name
            )
        };
        opened.map_err(explain)?;
        ensure!(
            includes_kernel || !encoding.happens_in_kernel(),
            "{} happens in the kernel, which takes kernel.perf_event_paranoid=1",
            event.name
        );
    }
    Ok(())
}
