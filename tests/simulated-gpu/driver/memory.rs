//! Allocations, and the GPU's access to memory.

use crate::Outcome;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub const VRAM_BYTES: u64 = 16 << 30;
/// Places in the file for pages that the libraries write to and we never read.
pub const DOORBELL_OFFSET: u64 = 0x1_0000;
pub const EVENT_PAGE_OFFSET: u64 = 0x2_0000;
const FIRST_ALLOCATION_OFFSET: u64 = 1 << 20;

const IN_VRAM: u32 = 1 << 0;
const IS_USER_MEMORY: u32 = 1 << 2;

/// `kfd_ioctl_alloc_memory_of_gpu_args`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Allocation {
    address: u64,
    size: u64,
    handle: u64,
    /// In the file; for the program's own pages, their address.
    offset: u64,
    gpu_id: u32,
    flags: u32,
}

#[derive(Default)]
struct Allocations {
    by_handle: BTreeMap<u64, Allocation>,
    handles_issued: u64,
    bytes_issued: u64,
}

pub struct Memory {
    file: File,
    identity: (u64, u64),
    allocations: Mutex<Allocations>,
}

impl Memory {
    pub fn new() -> Self {
        // SAFETY: the name is a C string, and nothing else owns the new descriptor.
        let file = unsafe { File::from_raw_fd(libc::memfd_create(c"simulated-gpu".as_ptr(), libc::MFD_CLOEXEC)) };
        file.set_len(1 << 44).unwrap();
        let status = file.metadata().unwrap();
        Self { file, identity: (status.dev(), status.ino()), allocations: Mutex::default() }
    }

    pub fn open(&self) -> c_int {
        // SAFETY: it touches no memory.
        unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 3) }
    }

    pub fn is_behind(&self, descriptor: c_int) -> bool {
        // SAFETY: zeros are a valid `stat`, which the call fills in.
        unsafe {
            let mut status = std::mem::zeroed();
            libc::fstat(descriptor, &mut status) == 0 && (status.st_dev, status.st_ino) == self.identity
        }
    }

    pub fn allocate(&self, request: &mut Allocation) -> Outcome {
        if request.size > VRAM_BYTES {
            return Err(libc::ENOMEM);
        }
        let mut allocations = self.allocations.lock().unwrap();
        allocations.handles_issued += 1;
        request.handle = u64::from(request.gpu_id) << 32 | allocations.handles_issued;
        if request.flags & IS_USER_MEMORY == 0 {
            request.offset = FIRST_ALLOCATION_OFFSET + allocations.bytes_issued;
            allocations.bytes_issued += request.size.next_multiple_of(4096);
        }
        allocations.by_handle.insert(request.handle, *request);
        Ok(())
    }

    pub fn free(&self, handle: u64) -> Outcome {
        let freed = self.allocations.lock().unwrap().by_handle.remove(&handle).ok_or(libc::EINVAL)?;
        if freed.flags & IS_USER_MEMORY == 0 {
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: it only discards the allocation's own pages.
            unsafe { libc::fallocate(self.file.as_raw_fd(), mode, freed.offset as i64, freed.size as i64) };
        }
        Ok(())
    }

    /// The libraries map video memory without access rights, but our engine is a thread of the CPU.
    pub fn map_to_gpu(&self, handle: u64) -> Outcome {
        let mapped = *self.allocations.lock().unwrap().by_handle.get(&handle).ok_or(libc::EINVAL)?;
        if mapped.flags & IN_VRAM != 0 {
            // SAFETY: it only adds rights to the allocation's own range.
            unsafe { libc::mprotect(mapped.address as _, mapped.size as usize, libc::PROT_READ | libc::PROT_WRITE) };
        }
        Ok(())
    }

    /// Pages that the program has pinned have a second address, which only the GPU uses.
    pub fn resolve(&self, address: u64) -> Address {
        let allocations = self.allocations.lock().unwrap();
        let mut pinned = allocations.by_handle.values().filter(|it| it.flags & IS_USER_MEMORY != 0);
        let holder = pinned.find(|it| address.wrapping_sub(it.address) < it.size);
        Address(holder.map_or(address, |it| it.offset + (address - it.address)))
    }
}

/// A place that the libraries have handed to the GPU, and keep mapped for as long as it may be used. A wrong one
/// crashes the program, as a page fault on a real GPU does.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    pub fn non_null(address: u64) -> Option<Self> {
        (address != 0).then_some(Self(address))
    }

    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0 + bytes)
    }

    pub fn u32(self) -> &'static AtomicU32 {
        // SAFETY: see the type.
        unsafe { AtomicU32::from_ptr(self.0 as _) }
    }

    pub fn u64(self) -> &'static AtomicU64 {
        // SAFETY: see the type.
        unsafe { AtomicU64::from_ptr(self.0 as _) }
    }

    pub fn copy_from(self, source: Self, bytes: usize) {
        // SAFETY: see the type.
        unsafe { std::ptr::copy(source.0 as *const u8, self.0 as *mut u8, bytes) }
    }
}
