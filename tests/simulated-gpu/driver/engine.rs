//! The thread that stands for the hardware. A doorbell is a plain store, which wakes nobody, so it polls: ever more
//! rarely while nothing happens, and at once when the program goes to sleep on an event.

use crate::clock::Ticks;
use crate::kfd::Driver;
use crate::memory::Address;
use crate::{Outcome, aql, sdma};
use std::sync::{Mutex, OnceLock};
use std::thread::Thread;
use std::time::Duration;

const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// The packets that one queue may take before the next has its turn.
const TURN: usize = 64;

/// The start of `kfd_ioctl_create_queue_args`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Ring {
    pub base: Address,
    pub write_pointer: Address,
    pub read_pointer: Address,
    pub doorbell_offset: u64,
    pub bytes: u32,
    _gpu_id: u32,
}

pub enum Queue {
    Compute(aql::Queue),
    Copy(Ring),
}

/// What came of looking at a queue's next packet.
pub enum Step {
    /// With the event that it raises.
    Done(Option<u32>),
    RunsUntil(Ticks),
    /// There is none, or it waits for a signal.
    Stalled,
}

#[derive(Default)]
pub struct Engine {
    /// By id.
    queues: Mutex<Vec<Option<Queue>>>,
    thread: OnceLock<Thread>,
}

impl Engine {
    pub fn add(&self, queue: Queue, driver: &'static Driver) -> u32 {
        self.thread.get_or_init(|| spawn_without_signals(move || driver.engine.run(driver)));
        let mut queues = self.queues.lock().unwrap();
        let id = queues.iter().position(Option::is_none).unwrap_or_else(|| {
            queues.push(None);
            queues.len() - 1
        });
        queues[id] = Some(queue);
        id as u32
    }

    pub fn remove(&self, id: u32) -> Outcome {
        self.queues.lock().unwrap().get_mut(id as usize).and_then(Option::take).map(drop).ok_or(libc::EINVAL)
    }

    pub fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }

    fn run(&self, driver: &Driver) {
        let (mut nap, mut raised) = (SHORTEST_NAP, Vec::new());
        loop {
            let (mut has_worked, mut pause) = (false, nap);
            for queue in self.queues.lock().unwrap().iter_mut().flatten() {
                for _ in 0..TURN {
                    let step = match queue {
                        Queue::Compute(queue) => queue.step(),
                        Queue::Copy(ring) => sdma::step(ring, &driver.memory),
                    };
                    match step {
                        Step::Done(event) => {
                            raised.extend(event);
                            has_worked = true;
                            continue;
                        }
                        Step::RunsUntil(end) => pause = pause.min(end.remaining()),
                        Step::Stalled => {}
                    }
                    break;
                }
            }
            if !raised.is_empty() {
                driver.events.set(&std::mem::take(&mut raised)).expect("a packet names an event that cannot exist");
            }
            if has_worked {
                nap = SHORTEST_NAP;
            } else {
                std::thread::park_timeout(pause);
                nap = LONGEST_NAP.min(nap + nap / 4);
            }
        }
    }
}

/// Hardware takes none of the program's signals.
fn spawn_without_signals(work: impl FnOnce() + Send + 'static) -> Thread {
    // SAFETY: zeros are a valid signal set, and the caller's mask is put back.
    unsafe {
        let (mut all, mut previous) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        let spawned = std::thread::Builder::new().name("simulated-gpu".to_owned()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut());
        spawned.unwrap().thread().clone()
    }
}
