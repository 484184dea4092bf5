//! The system calls that a stop would cut short.

use rustc_hash::FxHashMap;
use std::fs;
use std::sync::Once;
use std::time::{Duration, Instant};

/// How long each stop waits for a transfer that it would cut short.
const PATIENCE_WITH_TRANSFERS: Duration = Duration::from_secs(2);
/// How much CPU time a thread in a transfer may take before it blocks again.
const BETWEEN_PIECES_NS: u64 = 10_000_000;

/// Whether a system call returns what it has moved so far when its thread is stopped, instead of carrying on.
fn can_be_cut_short(number: i64, [third, fourth]: [u64; 2]) -> bool {
    let has = |flags: u64, flag: i32| flags & flag as u64 != 0;
    match number {
        libc::SYS_write | libc::SYS_sendto => third > libc::PIPE_BUF as u64,
        libc::SYS_writev | libc::SYS_sendmsg => true,
        libc::SYS_recvfrom => has(fourth, libc::MSG_WAITALL),
        libc::SYS_recvmsg => has(third, libc::MSG_WAITALL),
        _ => false,
    }
}

/// Keeps one stop off the threads that are in calls that [`can_be_cut_short`], for a while.
pub struct Transfers {
    pid: u32,
    start: Instant,
    /// Each thread's CPU time when it was last seen in one.
    last_seen: FxHashMap<u32, u64>,
}

impl Transfers {
    pub fn new(pid: u32) -> Self {
        Self { pid, start: Instant::now(), last_seen: FxHashMap::default() }
    }

    /// Looking does not disturb the thread.
    fn has(&mut self, tid: u32) -> bool {
        let read = |name: &str| fs::read_to_string(format!("/proc/{}/task/{tid}/{name}", self.pid)).unwrap_or_default();
        let cpu_ns = || read("schedstat").split(' ').next()?.parse::<u64>().ok();
        let call = read("syscall");
        let words: Vec<_> = call.split(' ').collect();
        let [number, _, _, third, fourth, ..] = words[..] else {
            // The kernel does not say where a running thread is, and it may be moving the next piece.
            return self
                .last_seen
                .get(&tid)
                .is_some_and(|seen| cpu_ns().is_some_and(|now| now < seen + BETWEEN_PIECES_NS));
        };
        let arguments = [third, fourth].map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap_or(0));
        let is_transfer = number.parse().is_ok_and(|number| can_be_cut_short(number, arguments));
        match is_transfer.then(cpu_ns).flatten() {
            Some(now) => self.last_seen.insert(tid, now),
            None => self.last_seen.remove(&tid),
        };
        is_transfer
    }

    /// Whether to leave the thread alone for now.
    pub fn spares(&mut self, tid: u32) -> bool {
        let (is_in_transfer, is_patient) = (self.has(tid), self.start.elapsed() < PATIENCE_WITH_TRANSFERS);
        if is_in_transfer && !is_patient {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                eprintln!("omnitrace: thread {tid} stays blocked in a transfer, which may now return a short count")
            });
        }
        is_in_transfer && is_patient
    }
}
