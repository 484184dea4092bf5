//! The recorder's side of the conversation that [`omnitrace_events::handshake`] describes.

use super::disk_cache::identity;
use super::registry::{LoadedPlan, Registry};
use super::source::{PlanSource, Role};
use super::untraceable::notes_on_untraceable_apis;
use crate::setup::RUNTIME_NAME;
use anyhow::{Context, Result};
use bytemuck::Pod;
use omnitrace_apis::Switches;
use omnitrace_capture::{CaptureHandle, LoadedFile, SharedMemory, Trampolines};
use omnitrace_elf::{Image, MappedFile};
use omnitrace_events::handshake::{ArenaOffer, Hello, Module, Outcome, PlanOffer};
use omnitrace_events::{LoadedAddress, Note};
use omnitrace_sampling::{Mapping, memory_maps_up_to};
use rustc_hash::FxHashMap;
use rustix::io::IoSlice;
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

/// Anyone on the machine can connect, but without the token a connection gets nothing and is soon closed.
const HELLO_TIMEOUT: Duration = Duration::from_secs(60);

/// A socket that processes can connect to. They wait until it is served.
pub struct Service {
    listener: OwnedFd,
    name: String,
    token: u64,
}

/// A file is planned for once, however many processes ask at the same time.
type Known = Arc<OnceLock<Option<Arc<LoadedPlan>>>>;

/// A path, the identity of the file there, and why it was loaded.
type FileKey = (PathBuf, [i64; 6], Role);

struct Server {
    token: u64,
    memory: &'static SharedMemory,
    source: Option<Arc<PlanSource>>,
    registry: Arc<Registry>,
    capture: CaptureHandle,
    files: Mutex<FxHashMap<FileKey, Known>>,
}

impl Service {
    pub fn listen() -> Result<Self> {
        Self::open().context("cannot open a socket for the program to reach the recorder")
    }

    fn open() -> io::Result<Self> {
        let mut random = [0u64; 2];
        rustix::rand::getrandom(bytemuck::cast_slice_mut::<_, u8>(&mut random), rustix::rand::GetRandomFlags::empty())?;
        let name = format!("omnitrace-{:016x}", random[0]);
        let listener = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&listener, 4096)?;
        Ok(Self { listener, name, token: random[1] })
    }

    /// The value of [`omnitrace_events::handshake::VARIABLE`].
    pub fn address(&self) -> String {
        format!("{}:{}:{}", std::process::id(), self.name, self.token)
    }

    /// Serves for as long as the process lives. Without a `source`, nothing gets probes.
    pub fn serve(
        self,
        memory: &'static SharedMemory,
        source: Option<Arc<PlanSource>>,
        registry: Arc<Registry>,
        capture: CaptureHandle,
    ) -> io::Result<()> {
        let server = Arc::new(Server { token: self.token, memory, source, registry, capture, files: Mutex::default() });
        let accept = move || loop {
            let Ok(socket) = net::accept_with(&self.listener, SocketFlags::CLOEXEC) else {
                // Out of descriptors, until some conversation ends.
                std::thread::sleep(Duration::from_millis(10));
                continue;
            };
            // Planning may take seconds, and a process may be stopped in mid-sentence.
            let server = Arc::clone(&server);
            let _ = std::thread::Builder::new().name("conversation".into()).spawn(move || server.converse(&socket));
        };
        std::thread::Builder::new().name("service".into()).spawn(accept).map(drop)
    }
}

fn receive<T: Pod>(socket: &OwnedFd) -> Option<T> {
    let mut message = T::zeroed();
    let (len, _) =
        rustix::io::retry_on_intr(|| net::recv(socket, bytemuck::bytes_of_mut(&mut message), net::RecvFlags::empty()))
            .ok()?;
    (len == size_of::<T>()).then_some(message)
}

fn offer(socket: &OwnedFd, message: impl Pod, file: BorrowedFd<'_>) -> Option<()> {
    let (files, mut space) = ([file], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(socket, &[IoSlice::new(bytemuck::bytes_of(&message))], &mut control, SendFlags::NOSIGNAL)
        .ok()
        .map(drop)
}

impl Server {
    fn note(&self, text: String) {
        self.capture.note(Note::remark(text));
    }

    /// `None` if the process went away.
    fn converse(&self, socket: &OwnedFd) -> Option<()> {
        let set_timeout = |timeout| net::sockopt::set_socket_timeout(socket, net::sockopt::Timeout::Recv, timeout).ok();
        set_timeout(Some(HELLO_TIMEOUT))?;
        let hello = receive::<Hello>(socket).filter(|hello| hello.token == self.token)?;
        set_timeout(None)?;
        let pid = net::sockopt::socket_peercred(socket).ok()?.pid.as_raw_pid() as u32;
        if hello.is_new_image != 0 {
            self.capture.joined(pid);
            offer(socket, ArenaOffer { chunks: self.memory.arena.chunks.len() as u32 }, self.memory.file.as_fd())?;
            self.hear_outcome(socket, &format!("Process {pid}"))?.then_some(())?;
        }
        if hello.sees_dlopen == 0 {
            self.note("The dynamic loader could not be hooked, so constructors of libraries and whatever dlopen loads have no probes.".into());
        }
        let modules: Vec<_> =
            std::iter::from_fn(|| receive::<Module>(socket).filter(|&module| module != Module::END)).collect();
        let needs_all = self.capture.needs_mappings;
        let highest = modules.iter().map(|module| module.dynamic).max().filter(|_| !needs_all);
        let maps = memory_maps_up_to(pid, LoadedAddress(highest.unwrap_or(u64::MAX))).inspect_err(|error| {
            if error.kind() == io::ErrorKind::PermissionDenied {
                self.note("Some process may not be inspected (it is unreadable, or made itself undumpable), so it has no probes.".into());
            }
        });
        let maps = maps.ok()?;
        if self.capture.needs_mappings {
            self.capture.set_mappings(pid, maps.clone());
        }
        let file_of = |&module: &Module| {
            let address = LoadedAddress(module.dynamic);
            let mapping = maps.get(maps.partition_point(|mapping| mapping.addresses.end <= address))?;
            let is_ours = mapping.path.file_name()?.as_encoded_bytes().starts_with(RUNTIME_NAME.as_bytes());
            (mapping.is_file() && mapping.addresses.contains(&address) && !is_ours).then_some((module, mapping))
        };
        let (files, mappings): (Vec<_>, Vec<_>) = modules.iter().filter_map(file_of).unzip();
        let paths = Vec::from_iter(mappings.iter().map(|mapping| mapping.file_path()));
        let has_program = hello.is_new_image != 0 && files.first() == modules.first();
        let roles = Role::of_each(&paths, has_program, self.source.as_deref());
        for ((module, mapping), role) in files.into_iter().zip(mappings).zip(roles) {
            let Some(loaded) = self.plan_for(pid, mapping, role) else { continue };
            offer(
                socket,
                PlanOffer { module, bytes: loaded.bytes.len() as u64, first_id: loaded.first_id.into() },
                loaded.file.as_fd(),
            )?;
            self.hear_outcome(socket, &mapping.file_path().to_string_lossy())?;
        }
        Some(())
    }

    /// Says whether the process took what it was offered, and notes why not.
    fn hear_outcome(&self, socket: &OwnedFd, subject: &str) -> Option<bool> {
        let why = match receive(socket)? {
            Outcome::APPLIED => return Some(true),
            Outcome::CODE_DIFFERS => {
                "its code in memory is not what the probes were planned for; instrument it again, and set no breakpoints in it"
            }
            Outcome::NO_ROOM => "there is no free address space for them; raise `ulimit -v`",
            Outcome::NO_DESCRIPTOR => "the process had too many files open; raise `ulimit -n`",
            _ => "the system forbids the process to change its code (SELinux, or MemoryDenyWriteExecute)",
        };
        self.note(format!("{subject} has no probes: {why}."));
        Some(false)
    }

    fn plan_for(&self, pid: u32, mapping: &Mapping, role: Role) -> Option<Arc<LoadedPlan>> {
        let (path, found) = (mapping.file_path(), mapping.locate_file(&[pid]));
        let key = (path.to_owned(), found.as_ref().map(|(_, metadata)| identity(metadata)).unwrap_or_default(), role);
        let known = Arc::clone(self.files.lock().unwrap().entry(key).or_default());
        let load = || {
            let (readable, _) = found.context("it was deleted before it could be opened")?;
            let file = LoadedFile { mapping: mapping.clone(), contents: Arc::new(MappedFile::open(&readable)?) };
            self.capture.add_file(file.clone());
            let switches = Switches::load(self.memory.arena.header);
            let notes = notes_on_untraceable_apis(&file.contents, path, role == Role::Program, switches);
            notes.for_each(|note| self.capture.note(note));
            self.load(path, file, role)
        };
        let explain = |error: &anyhow::Error| {
            self.source.iter().for_each(|_| self.note(format!("{} has no probes: {error:#}.", path.display())))
        };
        known.get_or_init(|| load().inspect_err(explain).ok().flatten()).clone()
    }

    fn load(&self, path: &Path, original: LoadedFile, role: Role) -> Result<Option<Arc<LoadedPlan>>> {
        let Some(source) = &self.source else { return Ok(None) };
        let file = Arc::clone(&original.contents);
        let image = Image::parse(&file)?;
        if source.misses_settings_of(&image) {
            let path = path.display();
            self.note(format!(
                "The settings baked into {path} were not applied; start it directly, or use --launcher."
            ));
        }
        let register = |plan: &[u8]| self.registry.add(plan, &image, path);
        let Some(loaded) = source.with_plan(path, &file, &image, role, register)? else { return Ok(None) };
        let plan = MappedFile::map(&loaded.file)?;
        self.capture.add_trampolines(Trampolines { path: loaded.mapped_path.clone(), plan, original });
        Ok((!loaded.plan().functions.is_empty()).then_some(loaded))
    }
}
