//! Times the kernels of queues that are not HIP's, such as those of OpenMP offload.
//!
//! HSA lets a tool rewrite a queue's packets on their way to the GPU. Each kernel gets a signal of ours, which takes its
//! times, and the program's own signal moves to a barrier behind it.

use super::flights::{Flight, Flights};
use super::functions::{QueueHeader, WholePacket, gpu_node, hsa};
use super::hsa::{as_call, forward};
use super::{hip, new_correlation, sdk, tell_of};
use crate::binding::{Call, rename};
use crate::hooks::{begin, end, note, pausing};
use crate::loader::own_file;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use omnitrace_apis::Api;
use omnitrace_apis::rocm::operation::{DISPATCH, PACKET};
use omnitrace_events::NoteKind;
use rustix::mm::{self, MapFlags, ProtFlags};

type Writer = extern "C" fn(*const WholePacket, usize);
type Rewriter = unsafe extern "C" fn(*const WholePacket, usize, u64, &Queue, Writer);

/// The start of each of HSA's tables.
#[repr(C)]
struct TableVersion {
    major: u32,
    bytes: u32,
    step: [u32; 2],
}

/// `HsaApiTable`
#[repr(C)]
struct Tables {
    version: TableVersion,
    core: usize,
    extensions: *const Extensions,
}

/// `AmdExtTable`. These two functions are not exported.
#[repr(C)]
struct Extensions {
    version: TableVersion,
    others: [usize; 37],
    create_intercepted: extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> u32,
    intercept: extern "C" fn(usize, Rewriter, &Queue) -> u32,
}

static EXTENSIONS: AtomicPtr<Extensions> = AtomicPtr::new(null_mut());

/// HSA takes each library that has this for a tool.
#[unsafe(no_mangle)]
static HSA_AMD_TOOL_PRIORITY: u32 = 100;

/// It then calls the tool's `OnLoad`. Any program may have a function by that name, which ours would replace. So ours
/// has another, with the same hash, until HSA is there.
#[unsafe(export_name = "OnLobC")]
extern "C" fn on_load(tables: &Tables) -> bool {
    // SAFETY: that version of the tables has the pointer, and each table tells its size before anything else is read.
    let is_known = tables.version.major == 3
        && unsafe {
            matches!(&*tables.extensions.cast(), TableVersion { major: 2, bytes, .. } if *bytes as usize >= size_of::<Extensions>())
        };
    EXTENSIONS.store(if is_known { tables.extensions.cast_mut() } else { null_mut() }, Release);
    true
}

pub fn offer_as_tool() -> Option<()> {
    rename(own_file()?, c"OnLobC", c"OnLoad")
}

/// It is never freed, as HSA may still call us about it, but it serves again for a later queue.
struct Queue {
    next: Option<&'static Queue>,
    /// HSA's queue, or zero.
    handle: AtomicUsize,
    size: usize,
    /// The program reads its kernels' times from their signals.
    is_timed_by_program: AtomicBool,
    /// Room for twice `size` packets. HSA rewrites for one thread at a time.
    rewritten: *mut WholePacket,
    flights: Flights,
}

static QUEUES: AtomicPtr<Queue> = AtomicPtr::new(null_mut());

fn queues() -> impl Iterator<Item = &'static Queue> {
    // SAFETY: each is complete before it is linked.
    core::iter::successors(unsafe { QUEUES.load(Acquire).as_ref() }, |queue| queue.next)
}

impl Queue {
    fn of(handle: usize) -> Option<&'static Self> {
        queues().find(|queue| queue.handle.load(Relaxed) == handle && handle != 0)
    }

    fn claim(handle: usize, size: usize) -> Option<&'static Self> {
        let claim =
            |queue: &&Self| queue.size >= size && queue.handle.compare_exchange(0, handle, AcqRel, Relaxed).is_ok();
        if let Some(queue) = queues().find(claim) {
            return Some(queue);
        }
        // Kernels leave the queue when they start, so more than it holds can be in flight.
        let (packet_bytes, most_flights) = (2 * size * size_of::<WholePacket>(), 2 * size + 64);
        let bytes = packet_bytes + size_of::<Self>() + Flights::bytes_for(most_flights);
        // SAFETY: the mapping is new, and has room for the three parts, each of which keeps the next aligned.
        unsafe {
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let memory = mm::mmap_anonymous(null_mut(), bytes, access, MapFlags::PRIVATE | MapFlags::NORESERVE).ok()?;
            let queue = memory.byte_add(packet_bytes).cast::<Self>();
            let (rewritten, flights) = (memory.cast(), Flights::new(queue.add(1).cast(), most_flights));
            let (handle, is_timed_by_program) = (handle.into(), false.into());
            queue.write(Self { next: None, handle, size, is_timed_by_program, rewritten, flights });
            QUEUES.update(AcqRel, Acquire, |first| {
                (*queue).next = first.as_ref();
                queue
            });
            Some(&*queue)
        }
    }
}

pub fn create(call: &Call) -> usize {
    // SAFETY: it has eight arguments, and can only succeed once HSA has been initialised.
    unsafe {
        let [agent, size, kind, on_error, word, scratch, lds, result] = core::array::from_fn(|at| call.argument(at));
        let is_wanted = !hip::is_known_hip(call.return_address()) && !sdk::has_started();
        let Some(node) = is_wanted.then(|| gpu_node(agent as u64)).flatten() else { return forward::<8>(call) };
        let Some(extensions) = EXTENSIONS.load(Acquire).as_ref() else {
            note(
                NoteKind::Skipped,
                format_args!(
                    "kernels that are dispatched straight through HSA, as another profiler has started \
                 rocprofiler-sdk, or as this HSA's tables are unknown. --rocm-backend sdk may record them."
                ),
            );
            return forward::<8>(call);
        };
        as_call(call, || {
            // HSA shares one cooperative queue between all who ask, so that one cannot be wrapped.
            const COOPERATIVE: u32 = 2;
            if kind as u32 == COOPERATIVE
                || (extensions.create_intercepted)(agent, size, kind, on_error, word, scratch, lds, result) != 0
            {
                let status = call.forward(8);
                return if status as u32 == 0 { note_skipped_queue() } else { status };
            }
            let handle = *(result as *const usize);
            let header = &*(handle as *const QueueHeader);
            let Some(queue) = Queue::claim(handle, header.size as usize) else { return note_skipped_queue() };
            queue.is_timed_by_program.store(false, Relaxed);
            queue.flights.open(agent as u64, node, header.id);
            let is_timed = hsa().enable_timing(handle, 1) == 0 && (extensions.intercept)(handle, rewrite, queue) == 0;
            if is_timed { 0 } else { note_skipped_queue() }
        })
    }
}

/// Gives success, as the program does have its queue.
fn note_skipped_queue() -> usize {
    note(
        NoteKind::Skipped,
        format_args!("the kernels of an HSA queue that is cooperative, or could not be intercepted."),
    );
    0
}

unsafe extern "C" fn rewrite(first: *const WholePacket, count: usize, _index: u64, queue: &Queue, write: Writer) {
    // The fence after a packet, and the bit that makes it wait for all earlier ones.
    const RELEASE_SCOPE: u16 = 3 << 11;
    const AFTER_EARLIER: u16 = 1 << 8;
    // SAFETY: HSA passes that many packets.
    let packets = unsafe { core::slice::from_raw_parts(first, count) };
    if count > queue.size || !packets.iter().any(|packet| packet.kind() == WholePacket::KERNEL) || pausing::is_paused()
    {
        return write(first, count);
    }
    let (correlation, mut written) = (new_correlation(), 0);
    let mut add = |packet| {
        // SAFETY: each packet becomes at most two.
        unsafe { queue.rewritten.add(written).write(packet) };
        written += 1;
    };
    begin(Api::Rocm, DISPATCH, correlation, &[]);
    // The program no longer sees how full the real queue is, and HSA can overrun a full one (7.2 then fails an
    // assertion). With barriers, a kernel may well take three places.
    queue.flights.wait_for_room(queue.size / 4);
    for &packet in packets {
        if packet.kind() != WholePacket::KERNEL {
            add(packet);
            continue;
        }
        tell_of(PACKET, correlation, &packet.start);
        // A barrier would leave its own times in the program's signal.
        let (for_barrier, for_host) = match queue.is_timed_by_program.load(Relaxed) {
            true => (0, packet.completion_signal),
            false => (packet.completion_signal, 0),
        };
        let flight = Flight { correlation, kernel: packet.start.kernel, signal_to_complete: for_host };
        let own_signal = queue.flights.add(flight);
        add(WholePacket { completion_signal: own_signal.unwrap_or(packet.completion_signal), ..packet });
        if own_signal.is_some() && for_barrier != 0 {
            let mut barrier = WholePacket { completion_signal: for_barrier, ..WholePacket::default() };
            barrier.start.header =
                u16::from(WholePacket::BARRIER) | AFTER_EARLIER | packet.start.header & RELEASE_SCOPE;
            add(barrier);
        }
    }
    write(queue.rewritten, written);
    queue.flights.watch();
    end(Api::Rocm, DISPATCH, 0, &[]);
}

pub fn set_timing(call: &Call) -> usize {
    let [handle, is_on, ..] = call.arguments();
    let Some(queue) = Queue::of(handle) else { return forward::<2>(call) };
    queue.is_timed_by_program.store(is_on as u32 != 0, Relaxed);
    // SAFETY: those are its arguments. For us, timing stays on.
    as_call(call, || unsafe { call.forward_with([handle, 1]) })
}

/// What the program has waited for is recorded before it can go on, and perhaps die.
pub fn wait(call: &Call) -> usize {
    let value = forward::<5>(call);
    queues().for_each(|queue| queue.flights.collect());
    value
}

pub fn destroy(call: &Call) -> usize {
    let queue = Queue::of(call.arguments()[0]);
    let status = forward::<1>(call);
    if let Some(queue) = queue {
        queue.flights.close();
        queue.handle.store(0, Release);
    }
    status
}

/// HSA is about to shut down, which ends its signals and resets its tables.
pub fn forget_all() {
    queues().for_each(|queue| queue.flights.release());
    QUEUES.store(null_mut(), Release);
    EXTENSIONS.store(null_mut(), Release);
}
