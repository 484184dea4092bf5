//! Opening one perf event, and saying why that failed.

use super::cpus::hybrid_pmu_of;
use super::events::Encoding;
use crate::x86_64::PERF_REGISTERS;
use anyhow::anyhow;
use perf_event_open_sys::bindings::*;
use perf_event_open_sys::ioctls;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd};

/// When an event gives a sample.
#[derive(Clone, Copy)]
pub enum Pace {
    Never,
    /// After this many occurrences.
    Every(u64),
    /// The kernel adjusts the period, and each sample says what it was.
    Hertz(u64),
}

#[derive(Clone, Copy)]
pub struct Attributes(pub perf_event_attr);

impl Attributes {
    /// An event that is inherited, and comes into force at an `exec`.
    pub fn new(event: Encoding, pace: Pace, includes_kernel: bool) -> Self {
        let mut it = perf_event_attr {
            type_: event.kind,
            config: event.config,
            size: PERF_ATTR_SIZE_VER5,
            ..Default::default()
        };
        ([it.config1, it.config2], it.bp_type) = (event.extensions, event.accesses);
        it.sample_type =
            (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)
                .into();
        match pace {
            Pace::Never => {}
            Pace::Every(period) => it.sample_period = period,
            Pace::Hertz(hertz) => {
                it.sample_period = hertz;
                it.sample_type |= u64::from(PERF_SAMPLE_PERIOD);
                it.set_freq(1);
            }
        }
        // Events that interrupt by NMI may not use `CLOCK_BOOTTIME`, and all that share a ring must use one clock.
        (it.sample_regs_user, it.clockid) = (PERF_REGISTERS, libc::CLOCK_MONOTONIC);
        it.read_format = (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        it.set_exclude_kernel((!includes_kernel).into());
        use perf_event_attr as A;
        [
            A::set_disabled,
            A::set_inherit,
            A::set_enable_on_exec,
            A::set_exclude_hv,
            A::set_sample_id_all,
            A::set_use_clockid,
        ]
        .into_iter()
        .for_each(|set| set(&mut it, 1));
        Self(it)
    }

    /// Also reports threads, names and mappings, and wakes us when its ring holds `wake_bytes`.
    pub fn leading(mut self, wake_bytes: usize) -> Self {
        use perf_event_attr as A;
        [A::set_mmap, A::set_mmap2, A::set_comm, A::set_comm_exec, A::set_task, A::set_watermark]
            .into_iter()
            .for_each(|set| set(&mut self.0, 1));
        self.0.wakeup_watermark = wake_bytes as u32;
        self
    }

    /// For the thread `tid`, or with 0 the calling one, while it is on `cpu`. Its samples copy so much of the stack.
    pub fn open(mut self, tid: u32, cpu: u32, stack_bytes: u32) -> io::Result<Event> {
        self.0.sample_stack_user = stack_bytes;
        // Where a processor has two kinds of core, a generic event has to say whose counters it means.
        if [PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE].contains(&self.0.type_) {
            self.0.config |= u64::from(hybrid_pmu_of(cpu).unwrap_or(0)) << PERF_PMU_TYPE_SHIFT;
        }
        // SAFETY: the kernel reads the attributes, and a result that is not negative is a new descriptor.
        unsafe {
            let descriptor = perf_event_open_sys::perf_event_open(
                &mut self.0,
                tid as i32,
                cpu as i32,
                -1,
                PERF_FLAG_FD_CLOEXEC.into(),
            );
            checked(descriptor).map(|()| Event(File::from_raw_fd(descriptor)))
        }
    }
}

fn checked(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub struct Event(pub File);

impl Event {
    /// What its samples, and those of its heirs, call it.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: it is a perf event, and the call writes one word.
        checked(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|()| id)
    }

    pub fn write_to_ring_of(&self, owner: &File) -> io::Result<()> {
        // SAFETY: both are perf events, and the call takes no pointer.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.as_raw_fd()) })
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: it is a perf event, and the call takes no pointer.
        checked(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) })
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: it is a perf event, and the call takes no pointer.
        checked(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) })
    }
}

/// For how long an event's threads have run, anywhere, and for how long it was counting.
pub fn times(mut event: &File) -> io::Result<[u64; 2]> {
    let mut words = [0u64; 3];
    io::Read::read_exact(&mut event, bytemuck::cast_slice_mut(&mut words))?;
    Ok([words[1], words[2]])
}

pub fn explain(error: io::Error) -> anyhow::Error {
    let paranoia = crate::procfs::read("/proc/sys/kernel/perf_event_paranoid")
        .ok()
        .and_then(|level| level.trim().parse::<i32>().ok());
    match (error.kind(), paranoia) {
        (ErrorKind::PermissionDenied, Some(level @ 3..)) => {
            anyhow!("kernel.perf_event_paranoid is {level}, and perf takes 2 or less")
        }
        (ErrorKind::PermissionDenied, _) => {
            anyhow!("perf_event_open is forbidden here, as by a container's seccomp profile")
        }
        _ => anyhow!("perf_event_open failed: {error}"),
    }
}
