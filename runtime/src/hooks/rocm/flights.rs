//! The kernels of one intercepted queue that have yet to be recorded, and the signals that tell when they end.
//!
//! Only the oldest is watched, as HSA's thread takes longer with each signal that it has to wait for.

use super::functions::hsa;
use super::tell_of;
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};
use omnitrace_apis::rocm::Record;
use omnitrace_apis::rocm::operation::DISPATCH_RECORD;
use rustix::time::Timespec;

#[derive(Clone, Copy)]
pub struct Flight {
    pub correlation: u64,
    pub kernel: u64,
    /// The program's, if it is for us to pass the kernel's end on to it. Otherwise zero.
    pub signal_to_complete: u64,
}

struct State {
    /// Each with our signal.
    ring: &'static mut [(Flight, u64)],
    oldest: usize,
    count: usize,
    /// A stack of signals, which has room for one more than the ring.
    spare: &'static mut [u64],
    spare_count: usize,
    /// The signal for which HSA will call us, or zero. It is not used again until then.
    watched: u64,
    /// Of [`Flights::wait_for_room`], since a kernel last ended.
    naps: u64,
    longest_kernel_ns: u64,
    agent: u64,
    node: u32,
    queue: u64,
    ticks_per_second: u64,
}

pub struct Flights {
    is_locked: AtomicBool,
    has_any: AtomicBool,
    state: UnsafeCell<State>,
}

impl Flights {
    pub fn bytes_for(capacity: usize) -> usize {
        capacity * size_of::<(Flight, u64)>() + (capacity + 1) * size_of::<u64>()
    }

    /// # Safety
    /// `memory` is zeroed, aligned, as long as [`Self::bytes_for`] says, and ours for good.
    pub unsafe fn new(memory: *mut (Flight, u64), capacity: usize) -> Self {
        use core::slice::from_raw_parts_mut;
        // SAFETY: by the caller's word.
        let (ring, spare) = unsafe {
            (from_raw_parts_mut(memory, capacity), from_raw_parts_mut(memory.add(capacity).cast(), capacity + 1))
        };
        let (oldest, count, spare_count, watched, naps, longest_kernel_ns) = Default::default();
        let (agent, node, queue, ticks_per_second) = Default::default();
        let state = State {
            ring,
            oldest,
            count,
            spare,
            spare_count,
            watched,
            naps,
            longest_kernel_ns,
            agent,
            node,
            queue,
            ticks_per_second,
        };
        Self { is_locked: false.into(), has_any: false.into(), state: state.into() }
    }

    fn locked<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        while self.is_locked.swap(true, Acquire) {
            rustix::thread::sched_yield();
        }
        // SAFETY: we have the lock.
        let state = unsafe { &mut *self.state.get() };
        let result = work(state);
        self.has_any.store(state.count > 0, Release);
        self.is_locked.store(false, Release);
        result
    }

    pub fn open(&self, agent: u64, node: u32, queue: u64) {
        const TIMESTAMP_FREQUENCY: u32 = 3;
        self.locked(|state| {
            (state.agent, state.node, state.queue) = (agent, node, queue);
            // SAFETY: the answer is a word.
            unsafe { hsa().system_info(TIMESTAMP_FREQUENCY, &mut state.ticks_per_second) };
        });
    }

    /// Gives the signal for the kernel's packet, or `None` if it cannot be timed.
    pub fn add(&self, flight: Flight) -> Option<u64> {
        self.locked(|state| {
            state.collect();
            (state.count < state.ring.len()).then_some(())?;
            let signal = state.take_signal()?;
            state.ring[(state.oldest + state.count) % state.ring.len()] = (flight, signal);
            state.count += 1;
            Some(signal)
        })
    }

    /// Records those that have ended.
    pub fn collect(&self) {
        if self.has_any.load(Acquire) {
            self.locked(State::collect);
        }
    }

    /// Waits until at most `most` are in flight. The GPU may be waiting for this very thread, so if none ends for
    /// much longer than any has taken, nobody waits again until one does.
    pub fn wait_for_room(&self, most: usize) {
        const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000 };
        const LEAST_PATIENCE_NS: u64 = 1_000_000_000;
        let must_wait = |state: &mut State| {
            state.collect();
            let patience_ns = LEAST_PATIENCE_NS.max(state.longest_kernel_ns.saturating_mul(4));
            let must_wait = state.count > most && state.naps < patience_ns / NAP.tv_nsec as u64;
            state.naps += u64::from(must_wait);
            must_wait
        };
        while self.locked(must_wait) {
            let _ = rustix::thread::nanosleep(&NAP);
        }
    }

    /// Has HSA call us when the oldest ends.
    pub fn watch(&self) {
        const LESS_THAN: u32 = 2;
        extern "C" fn on_end(_value: i64, flights: usize) -> bool {
            // SAFETY: that is what `watch` passed, and it is never freed.
            let flights = unsafe { &*(flights as *const Flights) };
            flights.locked(|state| {
                state.collect();
                let signal = core::mem::take(&mut state.watched);
                state.put_back(signal);
            });
            flights.watch();
            false
        }
        let signal = self.locked(|state| {
            (state.watched == 0 && state.count > 0).then(|| {
                state.watched = state.ring[state.oldest].1;
                state.watched
            })
        });
        if let Some(signal) = signal {
            // SAFETY: the signal is ours, and the handler takes that word.
            unsafe { hsa().watch_signal(signal, LESS_THAN, 1, on_end, core::ptr::from_ref(self).expose_provenance()) };
        }
    }

    /// The queue has gone, so what has not ended never will.
    pub fn close(&self) {
        self.locked(|state| {
            state.collect();
            while state.count > 0 {
                // SAFETY: the signal is ours.
                unsafe { hsa().store_signal(state.ring[state.oldest].1, 0) };
                state.remove_oldest();
            }
        });
    }

    /// HSA is about to shut down, and would complain of our signals.
    pub fn release(&self) {
        self.close();
        self.locked(|state| {
            let spare = &state.spare[..core::mem::take(&mut state.spare_count)];
            for &signal in spare.iter().chain([&state.watched]).filter(|&&signal| signal != 0) {
                // SAFETY: it is ours. HSA keeps the one that it watches for as long as it needs it.
                unsafe { hsa().destroy_signal(signal) };
            }
        });
    }
}

impl State {
    fn take_signal(&mut self) -> Option<u64> {
        let mut signal = 0;
        // SAFETY: a spare signal is ours, and nothing refers to it.
        unsafe {
            let Some(top) = self.spare_count.checked_sub(1) else {
                return (hsa().create_signal(1, 0, 0, &mut signal) == 0).then_some(signal);
            };
            (self.spare_count, signal) = (top, self.spare[top]);
            hsa().reset_signal(signal, 1);
        }
        Some(signal)
    }

    fn put_back(&mut self, signal: u64) {
        if signal != self.watched {
            self.spare[self.spare_count] = signal;
            self.spare_count += 1;
        }
    }

    fn remove_oldest(&mut self) {
        self.put_back(self.ring[self.oldest].1);
        (self.count, self.naps) = (self.count - 1, 0);
        // Starting over leaves most of the ring's pages untouched.
        self.oldest = if self.count == 0 { 0 } else { (self.oldest + 1) % self.ring.len() };
    }

    fn collect(&mut self) {
        // Where `amd_signal_t` has the ticks of a packet's start and end.
        const TICKS_AT: u64 = 32;
        // SAFETY: our signals last, and the program keeps its own until it has been completed.
        unsafe {
            while self.count > 0
                && let (flight, signal) = self.ring[self.oldest]
                && hsa().load_signal(signal) < 1
            {
                let mut ticks = [0; 2];
                if hsa().dispatch_time(self.agent, signal, &mut ticks) == 0 {
                    let [begin_ns, end_ns] = ticks.map(|ticks| self.nanoseconds(ticks));
                    self.longest_kernel_ns = self.longest_kernel_ns.max(end_ns.saturating_sub(begin_ns));
                    let (queue, node) = (self.queue, self.node);
                    let record = Record { begin_ns, end_ns, queue, subject: flight.kernel, node, kind: 0 };
                    tell_of(DISPATCH_RECORD, flight.correlation, &record);
                }
                if flight.signal_to_complete != 0 {
                    let [ours, theirs] = [signal, flight.signal_to_complete].map(|it| (it + TICKS_AT) as *mut [u64; 2]);
                    theirs.write_volatile(ours.read_volatile());
                    hsa().subtract_from_signal(flight.signal_to_complete, 1);
                }
                self.remove_oldest();
            }
        }
    }

    fn nanoseconds(&self, ticks: u64) -> u64 {
        ticks.wrapping_mul(1_000_000_000 / self.ticks_per_second.max(1))
    }
}
