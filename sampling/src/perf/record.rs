//! The records of an event that was opened with our attributes; see `perf_event_open(2)`.

use crate::Mapping;
use crate::x86_64::registers_from_perf;
use bytemuck::{Pod, pod_read_unaligned};
use omnitrace_events::{LoadedAddress, Nanos, Task};
use omnitrace_log::{Registers, SampleCause};
use perf_event_open_sys::bindings::*;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

pub enum Record<'a> {
    /// `stack` starts at the stack pointer.
    Sample {
        task: Task,
        cause: SampleCause,
        registers: Registers,
        stack: &'a [u8],
        is_in_kernel: bool,
        /// The copy stopped for want of room, and not because the memory ended.
        is_full: bool,
    },
    Mapped {
        pid: u32,
        mapping: Mapping,
    },
    Named {
        task: Task,
        name: &'a [u8],
        by_exec: bool,
    },
    Started {
        task: Task,
        parent: Task,
    },
    Ended(Task),
    Lost(u64),
}

fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    bytes.split_off(..size_of::<T>()).map(pod_read_unaligned)
}

fn take_task(bytes: &mut &[u8]) -> Option<Task> {
    take::<[u32; 2]>(bytes).map(|[pid, tid]| Task { pid, tid })
}

fn text(bytes: &[u8]) -> Option<&[u8]> {
    CStr::from_bytes_until_nul(bytes).ok().map(CStr::to_bytes)
}

/// In a sample it follows the task; every other record ends with it and an id.
pub fn time(record: &[u8], offset_ns: i64) -> Nanos {
    let at = if take(&mut &*record) == Some(PERF_RECORD_SAMPLE) { 16 } else { record.len() - 16 };
    Nanos(pod_read_unaligned::<u64>(&record[at..at + 8]).wrapping_add_signed(offset_ns))
}

/// `cause` tells what an event's id stands for, and reads the period if that event's samples have one.
#[allow(non_upper_case_globals, reason = "the kernel's own spelling")]
pub fn parse(
    mut record: &[u8],
    cause: impl Fn(u64, &mut dyn FnMut() -> Option<u64>) -> Option<SampleCause>,
) -> Option<Record<'_>> {
    let bytes = &mut record;
    let (kind, [flags, _len]) = (take::<u32>(bytes)?, take::<[u16; 2]>(bytes)?);
    Some(match kind {
        PERF_RECORD_SAMPLE => {
            let (task, [_time, id]) = (take_task(bytes)?, take::<[u64; 2]>(bytes)?);
            let (cause, abi) = (cause(id, &mut || take(bytes))?, take::<u64>(bytes)?);
            let is_in_kernel = u32::from(flags) & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL;
            let registers = registers_from_perf(take(bytes).filter(|_| abi != u64::from(PERF_SAMPLE_REGS_ABI_NONE))?);
            let room = take::<u64>(bytes)?;
            let stack = bytes.split_off(..room as usize)?;
            let len = take::<u64>(bytes).unwrap_or(0);
            Record::Sample {
                is_full: len == room,
                task,
                cause,
                is_in_kernel,
                registers,
                stack: stack.get(..len as usize)?,
            }
        }
        PERF_RECORD_MMAP2 => {
            let (task, [start, len, offset, _device, inode, _generation, _access]) =
                (take_task(bytes)?, take::<[u64; 7]>(bytes)?);
            let (addresses, path) =
                (LoadedAddress(start)..LoadedAddress(start + len), OsStr::from_bytes(text(bytes)?).into());
            Record::Mapped { pid: task.pid, mapping: Mapping { addresses, offset, path, inode, is_code: true } }
        }
        PERF_RECORD_COMM => Record::Named {
            task: take_task(bytes)?,
            name: text(bytes)?,
            by_exec: u32::from(flags) & PERF_RECORD_MISC_COMM_EXEC != 0,
        },
        PERF_RECORD_FORK | PERF_RECORD_EXIT => {
            let [pid, parent_pid, tid, parent_tid] = take::<[u32; 4]>(bytes)?;
            let (task, parent) = (Task { pid, tid }, Task { pid: parent_pid, tid: parent_tid });
            if kind == PERF_RECORD_FORK { Record::Started { task, parent } } else { Record::Ended(task) }
        }
        PERF_RECORD_LOST => Record::Lost(take::<[u64; 2]>(bytes)?[1]),
        _ => return None,
    })
}
