//! Orders from `omnitrace-session`.
//!
//! Each recorder of a session listens on an abstract socket, which leaves nothing behind, and whose name tells the
//! user and the session. Anyone can connect to such a socket, so both ends ask the kernel who the other is.

use super::beacon::Beacon;
use anyhow::{Context, Result, ensure};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

/// An order is one byte, which comes back when it has been carried out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Start,
    Stop,
    /// End the recording and write its files. The program goes on.
    Exit,
}

const ORDERS: [Order; 3] = [Order::Start, Order::Stop, Order::Exit];
const ORDER_TIMEOUT: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

fn name_prefix(session: &str) -> String {
    format!("omnitrace-session-{}-{:016x}-", geteuid().as_raw(), xxhash_rust::xxh3::xxh3_64(session.as_bytes()))
}

fn is_same_user(stream: &UnixStream) -> bool {
    socket_peercred(stream).is_ok_and(|peer| peer.uid == geteuid())
}

pub struct Listener {
    socket: UnixListener,
    session: String,
    pub starts_recording: bool,
    beacon: Option<Beacon>,
}

impl Listener {
    pub fn bind(session: &str, outer_beacon: Option<PathBuf>) -> Result<Self> {
        // Nobody can take a name first that they cannot guess.
        let name = format!("{}{:016x}", name_prefix(session), RandomState::new().hash_one(session));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?);
        let socket = listener.context("cannot open a socket for omnitrace-session")?;
        // In this order, an order either finds the socket or has reached the beacon.
        let starts_recording = outer_beacon.is_some_and(|path| Beacon { path, session: session.into() }.is_on());
        Ok(Self { socket, session: session.into(), starts_recording, beacon: None })
    }

    pub fn keep_beacon(&mut self, path: PathBuf) {
        self.beacon.insert(Beacon { path, session: self.session.clone() }).switch(self.starts_recording);
    }

    pub fn serve(self, obey: impl Fn(Order)) {
        for mut stream in self.socket.incoming().flatten().filter(is_same_user) {
            let mut byte = [u8::MAX];
            let _ = stream.set_read_timeout(Some(ORDER_TIMEOUT)).and_then(|()| stream.read_exact(&mut byte));
            let Some(&order) = ORDERS.get(usize::from(byte[0])) else { continue };
            obey(order);
            self.beacon.iter().for_each(|beacon| beacon.switch(order == Order::Start));
            let _ = stream.write_all(&byte);
            if order == Order::Exit {
                return;
            }
        }
    }
}

fn socket_names(session: &str) -> Result<BTreeSet<String>> {
    let (sockets, prefix) =
        (std::fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?, name_prefix(session));
    let sockets = String::from_utf8_lossy(&sockets);
    let names = sockets.lines().filter_map(|line| Some(line.split_once(" @")?.1));
    Ok(names.filter(|name| name.starts_with(&prefix)).map(str::to_owned).collect())
}

/// Returns how many of those sockets are recorders, once they have carried it out.
fn send_to<'a>(names: impl Iterator<Item = &'a String>, order: Order) -> Result<usize> {
    let send = |name: &String| {
        let mut stream =
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok().filter(is_same_user)?;
        stream.write_all(&[order as u8]).and_then(|()| stream.set_read_timeout(Some(ANSWER_TIMEOUT))).ok()?;
        Some(stream)
    };
    let streams: Vec<_> = names.filter_map(send).collect();
    // A recorder whose program ends meanwhile hangs up, which is as good as an answer.
    let silent = streams
        .iter()
        .filter(|&(mut stream)| {
            stream.read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
        })
        .count();
    ensure!(silent == 0, "{silent} of {} recorders have not answered; they may be stopped", streams.len());
    Ok(streams.len())
}

/// Gives the order to all the user's recorders of that session on this host, and returns how many there are.
pub fn send_order(session: &str, order: Order) -> Result<usize> {
    let first = socket_names(session)?;
    let recorders = send_to(first.iter(), order)?;
    ensure!(
        recorders > 0,
        "you have no session called {session} on this host; start one with `omnitrace-run --session NAME -- PROGRAM`"
    );
    // A rank that has started meanwhile may have seen the beacon as it was before.
    Ok(recorders + send_to(socket_names(session)?.difference(&first), order)?)
}
