//! Lists of any length, without allocating.

use crate::hooks::send;
use bytemuck::Pod;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::AcqRel;
use omnitrace_apis::Api;
use omnitrace_apis::mpi::PREFACE;
use omnitrace_events::message::Phase;
use rustix::mm::{self, MapFlags, ProtFlags};

/// A list for the decoder. Whenever it is full, it goes ahead as a preface.
pub struct List<T> {
    items: [MaybeUninit<T>; 48],
    len: usize,
}

impl<T: Pod> List<T> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { items: [const { MaybeUninit::uninit() }; _], len: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) {
        if self.len == self.items.len() {
            self.flush();
        }
        self.items[self.len].write(item);
        self.len += 1;
    }

    /// What has not been sent yet.
    #[inline(always)]
    pub fn rest(&self) -> &[u8] {
        // SAFETY: that many have been written.
        bytemuck::cast_slice(unsafe { self.items[..self.len].assume_init_ref() })
    }

    #[cold]
    pub fn flush(&mut self) {
        send(Api::Mpi, Phase::Other, PREFACE, 0, self.rest());
        self.len = 0;
    }
}

/// Words for a call that needs more than a stack can be asked for. The word before them is their number.
pub struct Scratch(*mut usize);

/// The latest one stays mapped, as such calls come in loops.
static SPARE: AtomicPtr<usize> = AtomicPtr::new(core::ptr::null_mut());

impl Scratch {
    #[cold]
    pub fn take(words: usize) -> Option<Self> {
        let spare = Self(SPARE.swap(core::ptr::null_mut(), AcqRel));
        // SAFETY: a mapping is owned by one `Scratch`, and starts with its size.
        unsafe {
            if spare.0.as_ref().is_some_and(|&room| room >= words) {
                return Some(spare);
            }
            spare.unmap();
            let (room, access) = (words.next_power_of_two(), ProtFlags::READ | ProtFlags::WRITE);
            let first = mm::mmap_anonymous(core::ptr::null_mut(), 8 * (room + 1), access, MapFlags::PRIVATE).ok()?;
            first.cast::<usize>().write(room);
            Some(Self(first.cast()))
        }
    }

    pub fn words(&self) -> *mut usize {
        self.0.wrapping_add(1)
    }

    #[cold]
    pub fn give_back(self) {
        Self(SPARE.swap(self.0, AcqRel)).unmap();
    }

    fn unmap(self) {
        // SAFETY: as in `take`.
        let _ = unsafe { self.0.as_ref().map(|&room| mm::munmap(self.0.cast(), 8 * (room + 1))) };
    }
}
