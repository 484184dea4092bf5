//! One of the kernel's ring buffers.

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Ring {
    pub event: File,
    map: MmapRaw,
    /// The size of the data, which follows one page of bookkeeping. A power of two.
    pub bytes: usize,
    tail: u64,
    /// The length of the record that `peek` showed.
    peeked: usize,
    /// That record, if it wraps round the end.
    joined: Vec<u8>,
}

impl Ring {
    pub fn map(event: File, bytes: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(rustix::param::page_size() + bytes).map_raw(&event)?;
        Ok(Self { event, map, bytes, tail: 0, peeked: 0, joined: Vec::new() })
    }

    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned word in the first page, which the kernel also accesses atomically.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// `range` lies between the tail and the head.
    fn data(map: &MmapRaw, range: std::ops::Range<usize>) -> &[u8] {
        let start = rustix::param::page_size() + range.start;
        assert!(start + range.len() <= map.len());
        // SAFETY: the bytes are in the mapping. The kernel leaves them alone until the tail has passed them, which
        // takes `&mut self`.
        unsafe { std::slice::from_raw_parts(map.as_ptr().add(start), range.len()) }
    }

    /// How much has not been read.
    pub fn waiting_bytes(&self) -> usize {
        (self.counter(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire) - self.tail) as usize
    }

    /// The oldest record, with its header.
    pub fn peek(&mut self) -> Option<&[u8]> {
        if self.waiting_bytes() == 0 {
            return None;
        }
        // Records are multiples of 8 bytes, so a header never wraps.
        let start = self.tail as usize % self.bytes;
        self.peeked = bytemuck::pod_read_unaligned::<u16>(Self::data(&self.map, start + 6..start + 8)).into();
        let end = start + self.peeked;
        if end <= self.bytes {
            return Some(Self::data(&self.map, start..end));
        }
        if self.joined.is_empty() {
            self.joined.extend(Self::data(&self.map, start..self.bytes));
            self.joined.extend(Self::data(&self.map, 0..end - self.bytes));
        }
        Some(&self.joined)
    }

    /// Gives the record that `peek` showed back to the kernel.
    pub fn advance(&mut self) {
        self.tail += std::mem::take(&mut self.peeked) as u64;
        self.joined.clear();
        self.counter(offset_of!(perf_event_mmap_page, data_tail)).store(self.tail, Ordering::Release);
    }
}
