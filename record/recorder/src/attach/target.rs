//! A running process: loading the runtime into it, and taking that through the steps of attaching.

use super::refusal::explain;
use super::signal_frames::saved_places;
use crate::ptrace::{SYSTEM_CALL, Stopped, is_gone};
use crate::setup::Runtime;
use crate::transfers::Remainder;
use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;
use omnitrace_capture::status_field;
use omnitrace_elf::{Image, MappedFile};
use omnitrace_events::LoadedAddress;
use omnitrace_events::attach::{self, Thread};
use omnitrace_sampling::{Mapping, memory_maps, threads_of};
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// How long to keep trying for a moment at which the process can take a step.
const PATIENCE: Duration = Duration::from_secs(10);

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

pub struct Target<'a> {
    pid: u32,
    memory: File,
    runtime: &'a Runtime,
    /// It takes a hash of the library, for which the target's threads should not stand still.
    runtime_path_end: Vec<u8>,
    /// The address of some `syscall` instruction.
    system_call: u64,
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
fn exported(pid: u32, first: &Mapping, name: &str) -> Option<u64> {
    exported_by(&MappedFile::open(&first.locate_file(&[pid])?.0).ok()?, first, name)
}

fn exported_by(file: &[u8], first: &Mapping, name: &str) -> Option<u64> {
    let image = Image::parse(file).ok()?;
    let bias = if image.is_position_independent() { first.addresses.start.0 } else { 0 };
    image.dynamic_symbol(name).filter(|&address| address != 0).map(|address| address + bias)
}

fn is_named(mapping: &Mapping, starts: &[&str]) -> bool {
    mapping
        .path
        .file_name()
        .is_some_and(|name| starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())))
}

impl<'a> Target<'a> {
    pub fn open(pid: u32, runtime: &'a Runtime) -> Result<Self> {
        // We call its functions with a return address that the processor would refuse.
        ensure!(
            status_field(pid, "x86_Thread_features").is_none_or(|features| !features.contains("shstk")),
            "it uses a shadow stack, so it cannot be given probes late; `omnitrace-sample -p` works, as does starting it \
             under omnitrace-instrument"
        );
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{pid}/mem"))
            .map_err(|error| explain(pid, error))?;
        let find_system_call = |mapping: Mapping| {
            let mut code = vec![0; (mapping.addresses.end.0 - mapping.addresses.start.0) as usize];
            memory.read_exact_at(&mut code, mapping.addresses.start.0).ok()?;
            Some(mapping.addresses.start.0 + memmem::find(&code, &SYSTEM_CALL)? as u64)
        };
        // The loader never gets probes, so its bytes stay.
        let loader = memory_maps(pid)?.into_iter().filter(|mapping| mapping.is_code && is_named(mapping, &["ld-"]));
        let system_call = loader.into_iter().find_map(find_system_call).context("it has no dynamic loader")?;
        let runtime_path_end = runtime.relative_path().into_os_string().into_encoded_bytes();
        Ok(Self { pid, memory, runtime, runtime_path_end, system_call })
    }

    fn stop(&self, tid: u32) -> Result<Option<Stopped>> {
        match Stopped::new(tid) {
            // A thread that is ending refuses as if we had no right.
            Err(error)
                if is_gone(&error) || status_field(tid, "State").is_none_or(|state| state.starts_with(['Z', 'X'])) =>
            {
                Ok(None)
            }
            Err(error) => Err(explain(self.pid, error)),
            Ok(mut thread) => self.mend_transfer(&mut thread).map(|()| Some(thread)),
        }
    }

    /// If the stop has cut a transfer short, the thread will move the rest. That needs the runtime to be loaded.
    fn mend_transfer(&self, thread: &mut Stopped) -> Result<()> {
        if let Some(rest) = Remainder::of(thread)
            && let Some(routine) = self.in_runtime(attach::FINISH_TRANSFER)
        {
            rest.leave_to(routine, thread, |bytes, address| self.memory.write_all_at(bytes, address))?;
        }
        Ok(())
    }

    fn is_finishing_transfer(&self, thread: &Stopped) -> bool {
        self.in_runtime(attach::FINISH_TRANSFER)
            .is_some_and(|start| (start..start + attach::FINISH_TRANSFER_BYTES).contains(&thread.registers.rip))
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
        let mut has_locks = FxHashMap::default();
        persist("a thread was outside malloc and the dynamic loader", || {
            let maps = memory_maps(self.pid)?;
            for tid in self.threads()? {
                let Some(thread) = self.stop(tid)? else { continue };
                let Some(code) =
                    maps.iter().find(|mapping| mapping.addresses.contains(&LoadedAddress(thread.registers.rip)))
                else {
                    continue;
                };
                let is_in_library = *has_locks
                    .entry(code.path.clone())
                    .or_insert_with(|| is_named(code, &["libpthread"]) || exported(self.pid, code, "malloc").is_some());
                let is_safe = thread.system_call().map_or(!is_in_library, |number| !CALLS_UNDER_LOCK.contains(&number));
                let is_in_ours = is_named(code, &["libomnitrace"]) && !self.is_finishing_transfer(&thread);
                if is_safe && !is_named(code, &["ld-"]) && !is_in_ours {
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
    fn in_runtime(&self, symbol: &CStr) -> Option<u64> {
        // The file may be gone, and its path then has a remark at its end.
        let name = &self.runtime_path_end;
        let is_it = |mapping: &Mapping| memmem::find(mapping.path.as_os_str().as_encoded_bytes(), name).is_some();
        exported_by(self.runtime.preloaded, &self.first_mappings().ok()?.find(is_it)?, symbol.to_str().ok()?)
    }

    pub fn load_runtime(&self) -> Result<()> {
        if self.in_runtime(attach::FUNCTION).is_some() {
            return self.step_with_all_stopped(attach::RECLAIM);
        }
        let libraries: Vec<_> =
            self.first_mappings()?.filter(|mapping| is_named(mapping, &["libc.so", "libc-2", "libdl"])).collect();
        let find = |names: &[&str]| {
            let found =
                names.iter().find_map(|name| libraries.iter().find_map(|library| exported(self.pid, library, name)));
            found.context("its C library is not glibc, or has been upgraded since it started; start it under omnitrace-instrument")
        };
        let (dlopen, errno_location) = (find(&["dlopen", "__libc_dlopen_mode"])?, find(&["__errno_location"])?);
        let (unpacked, mut thread) = (self.runtime.unpack(None)?, self.stop_one_outside_locks()?);
        let (errno_at, mut errno) = (self.call(&thread, errno_location, &mut [], |_| [0; 3])?, [0; 4]);
        self.memory.read_exact_at(&mut errno, errno_at)?;
        let mut path = [unpacked.library.as_os_str().as_encoded_bytes(), &[0]].concat();
        let handle = self.call(&thread, dlopen, &mut path, |path| [path, libc::RTLD_NOW as u64, 0])?;
        self.memory.write_all_at(&errno, errno_at)?;
        if handle == 0 {
            Remainder::of(&thread).map_or(Ok(()), |rest| rest.finish(&mut thread))?;
            bail!(
                "it cannot load {}; attach as the user that it runs as, and in its container if it has one",
                unpacked.library.display()
            );
        }
        self.mend_transfer(&mut thread)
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
        let function = self.in_runtime(attach::FUNCTION).context("it has become another program")?;
        persist("it was not loading a library", || {
            let (thread, len) = (self.stop_one_outside_locks()?, address.len() as u64);
            Self::outcome(
                self.call(&thread, function, &mut address.as_bytes().to_vec(), |array| [attach::PREPARE, array, len])?,
            )
        })
    }

    /// Does nothing if the runtime is gone.
    pub fn step_with_all_stopped(&self, step: u64) -> Result<()> {
        persist("it was not loading a library", || {
            let mut stopped = self.stop_all()?;
            let (Some(function), Some(caller)) =
                (self.in_runtime(attach::FUNCTION), stopped.iter().min_by_key(|thread| thread.tid))
            else {
                return Ok(Some(()));
            };
            let place = |thread: &Stopped| Thread {
                instruction_pointer: thread.registers.rip,
                thread_pointer: thread.registers.fs_base,
            };
            let mut saved = Vec::from_iter(stopped.iter().flat_map(|it| saved_places(it.tid, it.registers.rsp)));
            saved.sort_unstable();
            saved.dedup();
            let interrupted =
                saved.iter().map(|&(_, instruction_pointer)| Thread { instruction_pointer, thread_pointer: 0 });
            let mut threads = Vec::from_iter(stopped.iter().map(place).chain(interrupted));
            let len = threads.len() as u64;
            let code =
                self.call(caller, function, bytemuck::cast_slice_mut(&mut threads), |array| [step, array, len])?;
            for (&(address, before), now) in saved.iter().zip(&threads[stopped.len()..]) {
                if now.instruction_pointer != before {
                    self.memory.write_all_at(&now.instruction_pointer.to_le_bytes(), address)?;
                }
            }
            // A system call is made again by stepping back over it, and the instruction after one stays reachable.
            for (thread, place) in stopped.iter_mut().zip(threads).filter(|(thread, _)| thread.system_call().is_none())
            {
                thread.registers.rip = place.instruction_pointer;
            }
            Self::outcome(code)
        })
    }
}
