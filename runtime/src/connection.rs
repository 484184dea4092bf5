//! The process's side of the conversation that [`omnitrace_events::handshake`] describes.

use crate::loader::{self, LinkMap};
use crate::x86_64::peer_pid;
use crate::{modules, patching, process};
use bytemuck::Pod;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::handshake::{Hello, Module, Outcome, PlanOffer};
use rustix::fd::OwnedFd;
use rustix::io::{IoSliceMut, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags,
    SocketType,
};

#[derive(Clone)]
struct Recorder {
    pid: i32,
    address: SocketAddrUnix,
    token: u64,
}

impl Recorder {
    fn parse(address: &[u8]) -> Option<Self> {
        let mut fields = core::str::from_utf8(address).ok()?.split(':');
        Some(Self {
            pid: fields.next()?.parse().ok()?,
            address: SocketAddrUnix::new_abstract_name(fields.next()?.as_bytes()).ok()?,
            token: fields.next()?.parse().ok()?,
        })
    }
}

/// Kept from start-up, because programs clear and overwrite their environment.
struct Remembered(UnsafeCell<Option<Recorder>>);

// SAFETY: it is only used with the lock on patching held.
unsafe impl Sync for Remembered {}

static RECORDER: Remembered = Remembered(UnsafeCell::new(None));

/// `address` is a value of [`omnitrace_events::handshake::VARIABLE`].
pub fn set_recorder(address: &[u8]) {
    // SAFETY: see `Remembered`.
    unsafe { *RECORDER.0.get() = Recorder::parse(address) };
}

/// It is closed again before the loader returns to the program.
pub struct Connection(OwnedFd);

impl Connection {
    pub fn open(is_new_image: bool) -> Option<Self> {
        // SAFETY: see `Remembered`.
        let recorder = unsafe { &*RECORDER.0.get() }.as_ref()?;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).ok()?;
        retry_on_intr(|| net::connect(&socket, &recorder.address)).ok()?;
        // Once the recorder is gone anyone can take its socket's name, and we run the code that we are sent.
        if peer_pid(&socket)? != recorder.pid {
            return None;
        }
        let connection = Self(socket);
        connection.send(Hello {
            token: recorder.token,
            is_new_image: is_new_image.into(),
            sees_dlopen: loader::HOOKED.load(Relaxed).into(),
        })?;
        if is_new_image {
            let (offer, file) = connection.receive()?;
            let joined = process::join(file, offer);
            joined.map_or_else(|why| connection.give_up(why), |()| connection.send(Outcome::APPLIED))?;
        }
        Some(connection)
    }

    /// Names the files that [`modules::update`] found new, and applies the plans that come back.
    pub fn probe_new_files(self, files: impl Iterator<Item = &'static LinkMap> + Clone) -> Option<()> {
        for module in modules::new_ones().chain([Module::END]) {
            self.send(module)?;
        }
        loop {
            let (offer, file) = self.receive::<PlanOffer>()?;
            let loaded = files.clone().find(|loaded| loaded.dynamic as u64 == offer.module.dynamic)?;
            let applied = patching::apply(&file, offer, loaded.bias).map(|probes| modules::adopt(offer.module, probes));
            self.send(applied.err().unwrap_or(Outcome::APPLIED))?;
        }
    }

    /// Ends the conversation, but only once the recorder has noted why, as the program may be about to exit.
    fn give_up(&self, why: Outcome) -> Option<()> {
        self.send(why)?;
        let _ = retry_on_intr(|| net::recv(&self.0, &mut [0u8], RecvFlags::empty()));
        None
    }

    fn send(&self, message: impl Pod) -> Option<()> {
        retry_on_intr(|| net::send(&self.0, bytemuck::bytes_of(&message), SendFlags::NOSIGNAL)).ok().map(drop)
    }

    fn receive<T: Pod>(&self) -> Option<(T, OwnedFd)> {
        let mut message = T::zeroed();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(bytemuck::bytes_of_mut(&mut message))];
        let received = retry_on_intr(|| net::recvmsg(&self.0, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)).ok()?;
        (received.bytes == size_of::<T>()).then_some(())?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        if file.is_none() {
            self.give_up(Outcome::NO_DESCRIPTOR)?;
        }
        Some((message, file?))
    }
}
