//! A running process: loading the runtime into it, and taking that through the steps of attaching.

use super::ptrace::{SYSTEM_CALL, Stopped, is_gone};
use anyhow::{Context, Result, anyhow, bail};
use omnitrace_elf::{Image, MappedFile};
use omnitrace_events::LoadedAddress;
use omnitrace_events::attach::{self, Thread};
use omnitrace_sampling::{Mapping, memory_maps, threads_of};
use rustc_hash::FxHashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, Instant};

/// How long to keep trying for a moment at which the process can take a step.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long each stop waits for a transfer that it would cut short.
const PATIENCE_WITH_TRANSFERS: Duration = Duration::from_secs(2);
/// How long a thread in a transfer may run, or wait for a core, before it blocks again.
const BETWEEN_PIECES: Duration = Duration::from_millis(100);

/// A thread may make these while it holds a lock of `malloc` or of the loader.
const CALLS_UNDER_LOCK: [i64; 8] = [
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_madvise,
    libc::SYS_mprotect,
    libc::SYS_clone,
    libc::SYS_clone3,
];

pub struct Target {
    pid: u32,
    memory: File,
    runtime: PathBuf,
    /// The address of some `syscall` instruction.
    system_call: u64,
}

fn status_field(path: &str, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{path}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

/// Says which setting keeps us from tracing the process.
pub fn explain(pid: u32, error: io::Error) -> anyhow::Error {
    if is_gone(&error) {
        return anyhow!("there is no such process, or it has just ended");
    }
    if error.kind() != ErrorKind::PermissionDenied {
        return error.into();
    }
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let (us, field) = (rustix::process::geteuid(), |name| status_field(&pid.to_string(), name).unwrap_or_default());
    let is_ours = field("Uid").split_whitespace().all(|uid| uid == us.as_raw().to_string());
    anyhow!(match (&*field("TracerPid"), scope.trim()) {
        (tracer, _) if tracer != "0" => format!("process {tracer} is tracing it already; detach that first"),
        _ if !is_ours && !us.is_root() => "it belongs to another user, or is setuid; attach as that user".into(),
        (_, "3") => "kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot; start the program under omnitrace-instrument".into(),
        (_, scope @ ("1" | "2")) if !us.is_root() => {
            format!("kernel.yama.ptrace_scope is {scope}; `sysctl kernel.yama.ptrace_scope=0` allows it, or start the program under omnitrace-instrument")
        }
        _ if fs::metadata(format!("/proc/{pid}/mem")).is_ok_and(|mem| mem.uid() != us.as_raw()) && !us.is_root() => {
            "it has made itself undumpable (PR_SET_DUMPABLE), which forbids ptrace; start it under omnitrace-sample".into()
        }
        _ => "ptrace is denied, by a seccomp filter or a security module; in a container, add --cap-add=SYS_PTRACE".into(),
    })
}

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
struct Transfers {
    pid: u32,
    start: Instant,
    last_seen: FxHashMap<u32, Instant>,
}

impl Transfers {
    fn new(pid: u32) -> Self {
        Self { pid, start: Instant::now(), last_seen: FxHashMap::default() }
    }

    /// Looking does not disturb the thread.
    fn has(&mut self, tid: u32) -> bool {
        let call = fs::read_to_string(format!("/proc/{}/task/{tid}/syscall", self.pid)).unwrap_or_default();
        let words: Vec<_> = call.split(' ').collect();
        let [number, _, _, third, fourth, ..] = words[..] else {
            // The kernel does not say where a running thread is, and it may be moving the next piece.
            return self.last_seen.get(&tid).is_some_and(|seen| seen.elapsed() < BETWEEN_PIECES);
        };
        let arguments = [third, fourth].map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap_or(0));
        let is_transfer = number.parse().is_ok_and(|number| can_be_cut_short(number, arguments));
        self.last_seen.extend(is_transfer.then(|| (tid, Instant::now())));
        is_transfer
    }

    /// Whether to leave the thread alone for now.
    fn spares(&mut self, tid: u32) -> bool {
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

/// Repeats `attempt` until it has a result.
fn persist<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(result) = attempt()? {
            return Ok(result);
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    bail!("for {} seconds there was no moment at which {what}; try again", PATIENCE.as_secs())
}

/// The address at which the file that `first` is the first mapping of exports `name`.
fn exported(first: &Mapping, name: &str) -> Option<u64> {
    let file = MappedFile::open(&first.path).ok()?;
    let image = Image::parse(&file).ok()?;
    let bias = if image.is_position_independent() { first.addresses.start.0 } else { 0 };
    image.dynamic_symbol(name).filter(|&address| address != 0).map(|address| address + bias)
}

fn is_named(mapping: &Mapping, starts: &[&str]) -> bool {
    mapping
        .path
        .file_name()
        .is_some_and(|name| starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())))
}

impl Target {
    pub fn open(pid: u32, runtime: &Path) -> Result<Self> {
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{pid}/mem"))
            .map_err(|error| explain(pid, error))?;
        let find_system_call = |mapping: Mapping| {
            let mut code = vec![0; (mapping.addresses.end.0 - mapping.addresses.start.0) as usize];
            memory.read_exact_at(&mut code, mapping.addresses.start.0).ok()?;
            Some(mapping.addresses.start.0 + code.windows(2).position(|bytes| bytes == SYSTEM_CALL)? as u64)
        };
        // The loader never gets probes, so its bytes stay.
        let loader = memory_maps(pid)?.into_iter().filter(|mapping| mapping.is_code && is_named(mapping, &["ld-"]));
        let system_call = loader.into_iter().find_map(find_system_call).context("it has no dynamic loader")?;
        Ok(Self { pid, memory, runtime: runtime.canonicalize()?, system_call })
    }

    fn stop(&self, tid: u32) -> Result<Option<Stopped>> {
        match Stopped::new(tid) {
            // A thread that is ending refuses as if we had no right.
            Err(error)
                if is_gone(&error)
                    || status_field(&format!("{}/task/{tid}", self.pid), "State")
                        .is_none_or(|state| state.starts_with(['Z', 'X'])) =>
            {
                Ok(None)
            }
            stopped => stopped.map(Some).map_err(|error| explain(self.pid, error)),
        }
    }

    fn threads(&self) -> Result<Vec<u32>> {
        threads_of(self.pid).map_err(|error| explain(self.pid, error))
    }

    fn stop_all(&self) -> Result<Vec<Stopped>> {
        let mut stopped = FxHashMap::default();
        loop {
            let new: Vec<_> = self.threads()?.into_iter().filter(|tid| !stopped.contains_key(tid)).collect();
            if new.is_empty() {
                return Ok(stopped.into_values().flatten().collect());
            }
            for tid in new {
                stopped.insert(tid, self.stop(tid)?);
            }
        }
    }

    /// Stops a thread that holds no lock of the C library, and so can call into it.
    fn stop_one_outside_locks(&self) -> Result<Stopped> {
        let (mut has_locks, mut transfers) = (FxHashMap::default(), Transfers::new(self.pid));
        persist("a thread was outside malloc and the dynamic loader", || {
            let maps = memory_maps(self.pid)?;
            for tid in self.threads()?.into_iter().filter(|&tid| !transfers.spares(tid)) {
                let Some(thread) = self.stop(tid)? else { continue };
                let Some(code) =
                    maps.iter().find(|mapping| mapping.addresses.contains(&LoadedAddress(thread.registers.rip)))
                else {
                    continue;
                };
                let is_in_library = *has_locks
                    .entry(code.path.clone())
                    .or_insert_with(|| is_named(code, &["libpthread"]) || exported(code, "malloc").is_some());
                let is_safe = thread.system_call().map_or(!is_in_library, |number| !CALLS_UNDER_LOCK.contains(&number));
                if is_safe && !is_named(code, &["ld-", "libomnitrace"]) {
                    return Ok(Some(thread));
                }
            }
            Ok(None)
        })
    }

    /// Calls `function` with a copy of `array`, whose address is what `arguments` gets. The array is read back.
    fn call(
        &self,
        thread: &Stopped,
        function: u64,
        array: &mut [u8],
        arguments: impl FnOnce(u64) -> [u64; 3],
    ) -> io::Result<u64> {
        let at = thread.scratch(array.len());
        self.memory.write_all_at(&[&self.system_call.to_le_bytes(), &*array].concat(), at - 8)?;
        let result = thread.call(function, arguments(at), at, self.system_call)?;
        self.memory.read_exact_at(array, at).map(|()| result)
    }

    fn first_mappings(&self) -> io::Result<impl Iterator<Item = Mapping>> {
        Ok(memory_maps(self.pid)?.into_iter().filter(|mapping| mapping.offset == 0))
    }

    /// `None` if the runtime is not loaded: not yet, or not since an `exec`.
    fn attach_function(&self) -> Option<u64> {
        exported(
            &self.first_mappings().ok()?.find(|mapping| mapping.path == self.runtime)?,
            attach::FUNCTION.to_str().ok()?,
        )
    }

    pub fn load_runtime(&self) -> Result<()> {
        if self.attach_function().is_some() {
            return self.step_with_all_stopped(attach::RECLAIM);
        }
        let libraries: Vec<_> =
            self.first_mappings()?.filter(|mapping| is_named(mapping, &["libc.so", "libc-2", "libdl"])).collect();
        let find = |names: &[&str]| {
            let found = names.iter().find_map(|name| libraries.iter().find_map(|library| exported(library, name)));
            found.context("its C library is not glibc, has been upgraded since it started, or is in a container; start it under omnitrace-instrument")
        };
        let (dlopen, errno_location) = (find(&["dlopen", "__libc_dlopen_mode"])?, find(&["__errno_location"])?);
        let thread = self.stop_one_outside_locks()?;
        let (errno_at, mut errno) = (self.call(&thread, errno_location, &mut [], |_| [0; 3])?, [0; 4]);
        self.memory.read_exact_at(&mut errno, errno_at)?;
        let mut path = [self.runtime.as_os_str().as_encoded_bytes(), &[0]].concat();
        let handle = self.call(&thread, dlopen, &mut path, |path| [path, libc::RTLD_NOW as u64, 0])?;
        self.memory.write_all_at(&errno, errno_at)?;
        if handle == 0 {
            bail!(
                "it cannot load {}; attach as the user that it runs as, and in its container if it has one",
                self.runtime.display()
            );
        }
        Ok(())
    }

    fn outcome(code: u64) -> Result<Option<()>> {
        match code {
            attach::DONE => Ok(Some(())),
            attach::BUSY => Ok(None),
            attach::IN_USE => bail!("another omnitrace is recording it; end that first"),
            attach::UNREACHABLE => {
                bail!("it cannot reach the recorder: it is in another network or pid namespace, or out of descriptors")
            }
            _ => bail!("the system forbids it to change its code (SELinux, or MemoryDenyWriteExecute)"),
        }
    }

    /// Has the process fetch its plans from the recorder at `address`. Only one of its threads is held up meanwhile.
    pub fn prepare(&self, address: &str) -> Result<()> {
        let function = self.attach_function().context("it has become another program")?;
        persist("it was not loading a library", || {
            let (thread, len) = (self.stop_one_outside_locks()?, address.len() as u64);
            Self::outcome(
                self.call(&thread, function, &mut address.as_bytes().to_vec(), |array| [attach::PREPARE, array, len])?,
            )
        })
    }

    /// Does nothing if the runtime is gone.
    pub fn step_with_all_stopped(&self, step: u64) -> Result<()> {
        let mut transfers = Transfers::new(self.pid);
        persist("it was not loading a library", || {
            // Before any is stopped, as that one may be the other end.
            if self.threads()?.into_iter().any(|tid| transfers.spares(tid)) {
                return Ok(None);
            }
            let mut stopped = self.stop_all()?;
            let (Some(function), Some(caller)) =
                (self.attach_function(), stopped.iter().min_by_key(|thread| thread.tid))
            else {
                return Ok(Some(()));
            };
            let place = |thread: &Stopped| Thread {
                instruction_pointer: thread.registers.rip,
                thread_pointer: thread.registers.fs_base,
            };
            let (mut threads, len) = (stopped.iter().map(place).collect::<Vec<_>>(), stopped.len() as u64);
            let code =
                self.call(caller, function, bytemuck::cast_slice_mut(&mut threads), |array| [step, array, len])?;
            // A system call is made again by stepping back over it, and the instruction after one stays reachable.
            for (thread, place) in stopped.iter_mut().zip(threads).filter(|(thread, _)| thread.system_call().is_none())
            {
                thread.registers.rip = place.instruction_pointer;
            }
            Self::outcome(code)
        })
    }
}
