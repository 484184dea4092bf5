//! The ioctls of /dev/kfd, version 1.14. Each structure is the start of its namesake in `linux/kfd_ioctl.h`.

use crate::clock::Ticks;
use crate::engine::{Engine, Queue, Ring};
use crate::events::{Awaited, Events};
use crate::memory::{DOORBELL_OFFSET, EVENT_PAGE_OFFSET, Memory, VRAM_BYTES};
use crate::{Outcome, aql};
use std::ffi::c_void;
use std::time::Duration;

const GET_VERSION: u8 = 0x01;
const CREATE_QUEUE: u8 = 0x02;
const DESTROY_QUEUE: u8 = 0x03;
const SET_MEMORY_POLICY: u8 = 0x04;
const GET_CLOCK_COUNTERS: u8 = 0x05;
const UPDATE_QUEUE: u8 = 0x07;
const CREATE_EVENT: u8 = 0x08;
const DESTROY_EVENT: u8 = 0x09;
const SET_EVENT: u8 = 0x0a;
const RESET_EVENT: u8 = 0x0b;
const WAIT_EVENTS: u8 = 0x0c;
const SET_SCRATCH_BACKING_VA: u8 = 0x11;
const GET_TILE_CONFIG: u8 = 0x12;
const SET_TRAP_HANDLER: u8 = 0x13;
const GET_PROCESS_APERTURES_NEW: u8 = 0x14;
const ACQUIRE_VM: u8 = 0x15;
const ALLOC_MEMORY_OF_GPU: u8 = 0x16;
const FREE_MEMORY_OF_GPU: u8 = 0x17;
const MAP_MEMORY_TO_GPU: u8 = 0x18;
const UNMAP_MEMORY_FROM_GPU: u8 = 0x19;
const SET_CU_MASK: u8 = 0x1a;
const SVM: u8 = 0x20;
const SET_XNACK_MODE: u8 = 0x21;
const AVAILABLE_MEMORY: u8 = 0x23;
const RUNTIME_ENABLE: u8 = 0x25;

const QUEUE_TYPE_COMPUTE_AQL: u32 = 2;

#[repr(C)]
struct CreateQueue {
    ring: Ring,
    kind: u32,
    _percentage_and_priority: [u32; 2],
    id: u32,
}

#[repr(C)]
struct CreateEvent {
    page_offset: u64,
    trigger_data: u32,
    _kind: u32,
    auto_reset: u32,
    _node: u32,
    id: u32,
    slot: u32,
}

#[repr(C)]
struct WaitEvents {
    events: *mut Awaited,
    count: u32,
    wait_for_all: u32,
    timeout_ms: u32,
    timed_out: u32,
}

#[repr(C)]
struct GetTileConfig {
    _tables: [u64; 2],
    table_lengths: [u32; 2],
    _gpu_id: u32,
    address_config: u32,
}

#[repr(C)]
struct GetApertures {
    devices: *mut Apertures,
    count: u32,
}

/// Each is a first and a last address.
#[repr(C)]
struct Apertures {
    lds: [u64; 2],
    scratch: [u64; 2],
    virtual_memory: [u64; 2],
    gpu_id: u32,
}

#[repr(C)]
struct MapMemory {
    handle: u64,
    _devices: u64,
    device_count: u32,
    done_count: u32,
}

pub struct Driver {
    pub pid: u32,
    pub memory: Memory,
    pub events: Events,
    pub engine: Engine,
}

fn gpu_ids() -> Vec<u32> {
    let id = |node| std::fs::read_to_string(format!("/sys/class/kfd/kfd/topology/nodes/{node}/gpu_id")).ok();
    (0..).map_while(id).filter_map(|id| id.trim().parse().ok()).filter(|&id| id != 0).collect()
}

impl Driver {
    pub fn new() -> Self {
        Self { pid: std::process::id(), memory: Memory::new(), events: Events::new(), engine: Engine::default() }
    }

    /// # Safety
    /// `argument` is what the kernel's driver expects for `number`.
    pub unsafe fn ioctl(&'static self, number: u8, argument: *mut c_void) -> Outcome {
        // SAFETY: the caller's promise, which covers the arrays that the argument points to.
        unsafe {
            match number {
                GET_VERSION => *argument.cast() = [1u32, 14],
                CREATE_QUEUE => self.create_queue(&mut *argument.cast()),
                DESTROY_QUEUE => self.engine.remove(*argument.cast())?,
                GET_CLOCK_COUNTERS => {
                    let now = Ticks::now();
                    *argument.cast() = [now.0, now.boot_time_ns(), now.boot_time_ns(), 1_000_000_000];
                }
                CREATE_EVENT => self.create_event(&mut *argument.cast())?,
                DESTROY_EVENT => self.events.destroy(*argument.cast())?,
                SET_EVENT => self.events.set(&[*argument.cast()])?,
                RESET_EVENT => self.events.reset(*argument.cast())?,
                WAIT_EVENTS => {
                    let wait: &mut WaitEvents = &mut *argument.cast();
                    let awaited = std::slice::from_raw_parts_mut(wait.events, wait.count as usize);
                    let timeout = Duration::from_millis(wait.timeout_ms.into());
                    self.engine.wake();
                    wait.timed_out = (!self.events.wait(awaited, wait.wait_for_all != 0, timeout)).into();
                }
                GET_TILE_CONFIG => {
                    let config: &mut GetTileConfig = &mut *argument.cast();
                    (config.table_lengths, config.address_config) = ([0, 0], 0x2a11_4042);
                }
                GET_PROCESS_APERTURES_NEW => {
                    let (request, ids): (&mut GetApertures, _) = (&mut *argument.cast(), gpu_ids());
                    for (index, &gpu_id) in ids.iter().enumerate().take(request.count as usize) {
                        let [lds, scratch] = [1 << 48, 2 << 48].map(|base| [base, base + 0xffff_ffff]);
                        let virtual_memory = [0x1_0000, (1 << 47) - 1];
                        request.devices.add(index).write(Apertures { lds, scratch, virtual_memory, gpu_id });
                    }
                    request.count = ids.len() as u32;
                }
                ALLOC_MEMORY_OF_GPU => self.memory.allocate(&mut *argument.cast())?,
                FREE_MEMORY_OF_GPU => self.memory.free(*argument.cast())?,
                MAP_MEMORY_TO_GPU | UNMAP_MEMORY_FROM_GPU => {
                    let request: &mut MapMemory = &mut *argument.cast();
                    request.done_count = request.device_count;
                    if number == MAP_MEMORY_TO_GPU {
                        self.memory.map_to_gpu(request.handle)?;
                    }
                }
                SET_XNACK_MODE if *argument.cast::<i32>() > 0 => return Err(libc::EPERM),
                SET_XNACK_MODE => *argument.cast() = 0i32,
                AVAILABLE_MEMORY => *argument.cast() = VRAM_BYTES,
                SET_MEMORY_POLICY | UPDATE_QUEUE | SET_SCRATCH_BACKING_VA | SET_TRAP_HANDLER | ACQUIRE_VM => {}
                SET_CU_MASK | SVM | RUNTIME_ENABLE => {}
                _ => return Err(libc::EINVAL),
            }
        }
        Ok(())
    }

    fn create_queue(&'static self, request: &mut CreateQueue) {
        let queue = match request.kind {
            QUEUE_TYPE_COMPUTE_AQL => Queue::Compute(aql::Queue::new(request.ring)),
            _ => Queue::Copy(request.ring),
        };
        request.id = self.engine.add(queue, self);
        request.ring.doorbell_offset = DOORBELL_OFFSET + 8 * u64::from(request.id);
    }

    fn create_event(&self, request: &mut CreateEvent) -> Outcome {
        let id = self.events.create(request.auto_reset != 0).ok_or(libc::ENOMEM)?;
        (request.id, request.slot, request.trigger_data, request.page_offset) = (id, id, id, EVENT_PAGE_OFFSET);
        Ok(())
    }
}
