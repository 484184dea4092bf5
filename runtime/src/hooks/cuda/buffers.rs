//! The buffers that CUPTI fills with records, and the sending of those.
//!
//! CUPTI hands a buffer back only when all its work has ended, so one long or hung kernel would hold up thousands of
//! finished ones. A flush does fill in their times, though, and so we also read the buffers that are still lent.

use super::imports::{DROPPED, NEXT_RECORD};
use super::{devices, report};
use crate::hooks::news::is_news;
use crate::hooks::regions::text;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use omnitrace_apis::cuda::Report;
use omnitrace_apis::cuda::records::{Head, KERNEL, KINDS, Kernel, Transfer};
use rustix::mm::{self, MapFlags, ProtFlags};

/// Each one that fills up costs the program a wake of CUPTI's thread.
const BUFFER_BYTES: usize = 1 << 20;
const SHORTEST_RECORD: usize = size_of::<Transfer>();
/// It is set in the kind of a record that still lacks its times.
const IS_PENDING: u32 = 1 << 31;

/// It is never unmapped, and is all zeroes beyond the records.
#[repr(C)]
struct Buffer {
    records: core::cell::UnsafeCell<[u8; BUFFER_BYTES]>,
    /// A bit for each [`SHORTEST_RECORD`] bytes: the record that starts there has been sent.
    sent: [AtomicU64; BUFFER_BYTES / SHORTEST_RECORD / 64],
    is_lent: AtomicBool,
    is_being_read: AtomicBool,
    older: AtomicPtr<Buffer>,
}

static NEWEST: AtomicPtr<Buffer> = AtomicPtr::new(null_mut());
static DELIVERIES: AtomicU64 = AtomicU64::new(0);

fn buffers() -> impl Iterator<Item = &'static Buffer> {
    // SAFETY: see `Buffer`.
    let follow = |link: &AtomicPtr<Buffer>| unsafe { link.load(Acquire).as_ref() };
    core::iter::successors(follow(&NEWEST), move |buffer| follow(&buffer.older))
}

/// Sends one buffer's records. The recorder reads threads in no order, so each time what they refer to comes first.
struct Delivery<'a> {
    buffer: &'a Buffer,
    has_begun: bool,
    /// An address may stand for another symbol in a later one.
    serial: u64,
}

impl Delivery<'_> {
    /// # Safety
    /// CUPTI has finished a record at `offset`.
    unsafe fn send(&mut self, offset: usize) {
        let (word, bit) = (offset / SHORTEST_RECORD / 64, 1 << (offset / SHORTEST_RECORD % 64));
        let record = self.buffer.start().wrapping_add(offset);
        // SAFETY: by the caller's word. Records are aligned, and CUPTI keeps their names.
        unsafe {
            let Some(&(kind, bytes)) = KINDS.iter().find(|(kind, _)| *kind == *record.cast()) else { return };
            if self.buffer.sent[word].fetch_or(bit, Relaxed) & bit != 0 {
                return;
            }
            if !core::mem::replace(&mut self.has_begun, true) {
                devices::announce();
            }
            if kind == KERNEL {
                let name = (*record.cast::<Kernel>()).name;
                if is_news(name ^ self.serial << 48) {
                    report(Report::Symbol, name, text(name as *const _));
                }
            }
            report(Report::Record, 0, core::slice::from_raw_parts(record, bytes));
        }
    }
}

impl Buffer {
    fn add() -> Option<&'static Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: it replaces nothing, and all zeroes is a valid buffer.
        let buffer: &Self =
            unsafe { &*mm::mmap_anonymous(null_mut(), size_of::<Self>(), access, MapFlags::PRIVATE).ok()?.cast() };
        buffer.is_lent.store(true, Relaxed);
        let _ = NEWEST.fetch_update(Release, Acquire, |older| {
            buffer.older.store(older, Relaxed);
            Some(core::ptr::from_ref(buffer).cast_mut())
        });
        Some(buffer)
    }

    fn start(&self) -> *mut u8 {
        self.records.get().cast()
    }

    /// The flusher and CUPTI's thread take turns.
    fn read(&self, read: impl FnOnce(&mut Delivery<'_>) -> Option<()>) {
        while self.is_being_read.swap(true, Acquire) {
            rustix::thread::sched_yield();
        }
        read(&mut Delivery { buffer: self, has_begun: false, serial: DELIVERIES.fetch_add(1, Relaxed) });
        self.is_being_read.store(false, Release);
    }
}

pub extern "C" fn lend(start: &mut *mut u8, bytes: &mut usize, most_records: &mut usize) {
    let buffer = buffers().find(|buffer| !buffer.is_lent.swap(true, Acquire)).or_else(Buffer::add);
    (*start, *bytes) = buffer.map_or((null_mut(), 0), |buffer| (buffer.start(), BUFFER_BYTES));
    *most_records = 0;
}

pub extern "C" fn take_back(_: usize, _: u32, start: *mut u8, _: usize, used_bytes: usize) {
    let Some(buffer) = buffers().find(|buffer| buffer.start() == start) else { return };
    buffer.read(|delivery| {
        let (next, mut record) = (NEXT_RECORD.get()?, null_mut());
        // SAFETY: CUPTI is done with the buffer, and has used that much of it.
        unsafe {
            while next(start, used_bytes, &mut record) == 0 {
                delivery.send(record.addr() - start.addr());
            }
            start.write_bytes(0, used_bytes);
        }
        buffer.sent.iter().for_each(|word| word.store(0, Relaxed));
        Some(())
    });
    buffer.is_lent.store(false, Release);
}

/// CUPTI steps over no pending record, but shows the size of a kind in a buffer that has that kind in every word.
fn record_bytes(kind: u32) -> Option<usize> {
    let mut words = [u64::from(kind) << 32 | u64::from(kind); 256];
    let (next, start, mut record) = (NEXT_RECORD.get()?, words.as_mut_ptr().cast(), null_mut());
    let has_two = (0..2).all(|_| next(start, size_of_val(&words), &mut record) == 0);
    has_two.then(|| record.addr() - start.addr())
}

/// Follows a flush: sends the finished records of the buffers that CUPTI has kept.
pub fn send_held_up() {
    let sizes = KINDS.map(|(kind, least)| (kind, record_bytes(kind).filter(|&bytes| bytes >= least)));
    for buffer in buffers().filter(|buffer| buffer.is_lent.load(Relaxed)) {
        buffer.read(|delivery| {
            let mut offset = 0;
            while offset + size_of::<Head>() <= BUFFER_BYTES {
                // SAFETY: it is within the buffer. CUPTI may be writing there, so only a whole record is used.
                let head = unsafe { buffer.start().add(offset).cast::<Head>().read_volatile() };
                let bytes = sizes.iter().find(|(kind, _)| *kind == head.kind & !IS_PENDING)?.1?;
                if head.kind & IS_PENDING == 0 && head.has_times() && offset + bytes <= BUFFER_BYTES {
                    // SAFETY: the times are the last that a record gets.
                    unsafe { delivery.send(offset) };
                }
                offset += bytes;
            }
            Some(())
        });
    }
}

pub fn report_dropped() {
    let mut dropped = 0;
    if DROPPED.get().is_some_and(|count| count(0, 0, &mut dropped) == 0) && dropped > 0 {
        report(Report::Dropped, dropped as u64, &[]);
    }
}
