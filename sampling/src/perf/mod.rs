//! The kernel's side of sampling: one inherited event and one ring for each CPU.

mod record;
mod ring;

pub(crate) use record::Record;

use crate::x86_64::PERF_REGISTERS;
use anyhow::{Context, Result, anyhow};
use omnitrace_events::Nanos;
use perf_event_open_sys::bindings::*;
use perf_event_open_sys::ioctls;
use ring::Ring;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

/// How much of the stack a sample copies.
const STACK_BYTES: u32 = 32 << 10;
/// Rings count against the user's locked memory. Smaller ones are tried until they fit.
const ALL_RINGS_BYTES: usize = 4 << 20;
const RING_BYTES: std::ops::RangeInclusive<usize> = 128 << 10..=2 << 20;

pub struct Rings {
    rings: Vec<Ring>,
    /// The events of threads that were running already. They write to the rings too.
    borrowers: Vec<File>,
    /// The CPU time that one sample stands for.
    pub(crate) period_ns: u64,
}

fn attributes(period_ns: Option<u64>, ring_bytes: usize) -> perf_event_attr {
    let mut event = perf_event_attr { type_: PERF_TYPE_SOFTWARE, size: PERF_ATTR_SIZE_VER5, ..Default::default() };
    event.config = if period_ns.is_some() { PERF_COUNT_SW_CPU_CLOCK } else { PERF_COUNT_SW_DUMMY }.into();
    event.sample_period = period_ns.unwrap_or(0);
    event.sample_type = (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER).into();
    event.sample_regs_user = PERF_REGISTERS;
    event.sample_stack_user = STACK_BYTES;
    event.wakeup_watermark = ring_bytes as u32 / 4;
    event.clockid = libc::CLOCK_BOOTTIME;
    let switches = [
        perf_event_attr::set_disabled,
        perf_event_attr::set_inherit,
        perf_event_attr::set_enable_on_exec,
        // Without these two it takes privileges.
        perf_event_attr::set_exclude_kernel,
        perf_event_attr::set_exclude_hv,
        perf_event_attr::set_mmap,
        perf_event_attr::set_mmap2,
        perf_event_attr::set_comm,
        perf_event_attr::set_comm_exec,
        perf_event_attr::set_task,
        perf_event_attr::set_sample_id_all,
        perf_event_attr::set_use_clockid,
        perf_event_attr::set_watermark,
    ];
    switches.into_iter().for_each(|switch| switch(&mut event, 1));
    event
}

fn open_event(mut attributes: perf_event_attr, tid: u32, cpu: u32) -> io::Result<File> {
    // SAFETY: the kernel reads the attributes, and a result that is not negative is a new descriptor.
    unsafe {
        let descriptor = perf_event_open_sys::perf_event_open(
            &mut attributes,
            tid as i32,
            cpu as i32,
            -1,
            PERF_FLAG_FD_CLOEXEC.into(),
        );
        if descriptor < 0 { Err(io::Error::last_os_error()) } else { Ok(File::from_raw_fd(descriptor)) }
    }
}

fn online_cpus() -> Result<Vec<u32>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online").context("cannot list the CPUs")?;
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Ok(first.parse::<u32>()?..=last.parse()?)
    };
    Ok(list.trim().split(',').map(range).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn explain(error: io::Error) -> anyhow::Error {
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")
        .ok()
        .and_then(|level| level.trim().parse::<i32>().ok());
    match (error.kind(), paranoia) {
        (io::ErrorKind::PermissionDenied, Some(level @ 3..)) => {
            anyhow!("kernel.perf_event_paranoid is {level}; `sysctl kernel.perf_event_paranoid=2` allows it")
        }
        (io::ErrorKind::PermissionDenied, _) => {
            anyhow!("perf_event_open is forbidden here; in a container, allow it in the seccomp profile")
        }
        _ => anyhow!("perf_event_open failed: {error}"),
    }
}

impl Rings {
    /// Watches every program that the calling thread starts from now on, with all its descendants, from its `exec`.
    /// Without a frequency there are no samples, only news of threads and mappings.
    pub fn open(frequency_hz: Option<f64>) -> Result<Self> {
        let period_ns = frequency_hz.map(|hz| (1e9 / hz) as u64);
        let cpus = online_cpus()?;
        let wanted = if period_ns.is_some() { (ALL_RINGS_BYTES / cpus.len()).next_power_of_two() } else { 0 };
        let mut bytes = wanted.clamp(*RING_BYTES.start(), *RING_BYTES.end());
        while RING_BYTES.contains(&bytes) {
            let events = cpus.iter().map(|&cpu| open_event(attributes(period_ns, bytes), 0, cpu).map_err(explain));
            let events = events.collect::<Result<Vec<_>>>()?;
            if let Ok(rings) = events.into_iter().map(|event| Ring::map(event, bytes)).collect() {
                return Ok(Self { rings, borrowers: Vec::new(), period_ns: period_ns.unwrap_or(0) });
            }
            bytes /= 2;
        }
        Err(anyhow!("there is not enough locked memory for perf's buffers; raise `ulimit -l`"))
    }

    /// Watches a running process, with every thread and process that it starts from now on.
    pub fn open_for_running(pid: u32, frequency_hz: Option<f64>) -> Result<Self> {
        // It takes a descriptor for each thread on each CPU.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let (mut rings, cpus) = (Self::open(frequency_hz)?, online_cpus()?);
        let mut attributes = attributes(frequency_hz.map(|_| rings.period_ns), 0);
        attributes.set_enable_on_exec(0);
        for tid in crate::threads_of(pid)? {
            for (ring, &cpu) in rings.rings.iter().zip(&cpus) {
                let event = match open_event(attributes, tid, cpu) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                    event => event.map_err(explain)?,
                };
                // SAFETY: both are perf events, and neither call takes a pointer.
                let failed = unsafe {
                    ioctls::SET_OUTPUT(event.as_raw_fd(), ring.event.as_raw_fd()) < 0
                        || ioctls::ENABLE(event.as_raw_fd(), 0) < 0
                };
                if failed {
                    return Err(explain(io::Error::last_os_error()));
                }
                rings.borrowers.push(event);
            }
        }
        Ok(rings)
    }

    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|ring| ring.event.as_fd())
    }

    /// Hands over the records up to `until`, in time order, so that a mapping made on one CPU comes before the
    /// samples that another took in it.
    pub(crate) fn drain(&mut self, until: Nanos, mut take: impl FnMut(Nanos, Record<'_>)) {
        let next_time = |ring: &mut Ring| ring.peek().map(record::time).filter(|&time| time <= until);
        let waiting = self
            .rings
            .iter_mut()
            .enumerate()
            .filter_map(|(index, ring)| Some(std::cmp::Reverse((next_time(ring)?, index))));
        let mut waiting: std::collections::BinaryHeap<_> = waiting.collect();
        while let Some(std::cmp::Reverse((time, index))) = waiting.pop() {
            let ring = &mut self.rings[index];
            if let Some(record) = ring.peek().and_then(record::parse) {
                take(time, record);
            }
            ring.advance();
            waiting.extend(next_time(ring).map(|time| std::cmp::Reverse((time, index))));
        }
    }
}
