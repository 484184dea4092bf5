//! What capture's one thread pays for each chunk in a round of a wide node. In a real run on a few cores, that is lost among
//! the round's other costs.

use crate::measure::median;
use omnitrace_capture::{Clock, SharedMemory, Streams};
use omnitrace_events::arena::Arena;
use omnitrace_events::record::{Record, Tag};
use omnitrace_events::taking::Taken;
use omnitrace_events::{Task, Ticks};
use omnitrace_sampling::perf::own_cpus;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use std::sync::atomic::Ordering::Relaxed;

const THREADS: u32 = 128;
/// With more for each thread, the first round would run out of chunks.
const MOST_CHUNKS: u32 = 7;

/// Does what the threads of a program would.
fn fill(arena: Arena<'static>, cpus: &[u32], chunks: u32) {
    for tid in (0..chunks).flat_map(|_| 1..=THREADS) {
        let taken = Taken::new(arena, Task { pid: std::process::id(), tid }).unwrap();
        let slots = &arena.chunks[taken.index as usize];
        taken.label().stream.store(tid, Relaxed);
        taken.label().cpu.store(cpus[tid as usize % cpus.len()], Relaxed);
        taken.announce();
        arena.header.chunks_taken.fetch_add(1, Relaxed);
        slots
            .iter()
            .for_each(|slot| slot.write(Record { ticks: Ticks(0), stack: 0, tag: Tag::new(1, Tag::HIT) }.words()));
    }
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

pub fn serial_seconds_per_chunk() -> f64 {
    let memory = SharedMemory::create(true).unwrap();
    let mut streams = Streams::new(memory, Clock::new(false), None);
    let mut round = |chunks| {
        // The labels are then in the cache of another core, as they would be.
        let mut elsewhere = CpuSet::new();
        let cpus = own_cpus();
        cpus.iter().filter(|&&cpu| cpu as usize != sched_getcpu()).for_each(|&cpu| elsewhere.set(cpu as usize));
        let program = move || {
            let _ = sched_setaffinity(None, &elsewhere);
            fill(memory.arena, &cpus, chunks);
        };
        std::thread::spawn(program).join().unwrap();
        let start = cpu_seconds();
        streams.pack(false, false);
        let seconds = cpu_seconds() - start;
        streams.packed.clear();
        seconds
    };
    median((0..100).map(|_| (round(MOST_CHUNKS) - round(3)) / f64::from((MOST_CHUNKS - 3) * THREADS)))
}
