//! Orders from `omnitrace-session`.
//!
//! Each recorder of a session listens on an abstract socket, which leaves nothing behind, and whose name tells the
//! user and the session. Anyone can connect to such a socket, so both ends ask the kernel who the other is.

use anyhow::{Context, Result, ensure};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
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

pub struct Listener(UnixListener);

impl Listener {
    pub fn bind(session: &str) -> Result<Self> {
        // Nobody can take a name first that they cannot guess.
        let name = format!("{}{:016x}", name_prefix(session), RandomState::new().hash_one(session));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?);
        Ok(Self(listener.context("cannot open a socket for omnitrace-session")?))
    }

    pub fn serve(self, obey: impl Fn(Order)) {
        for mut stream in self.0.incoming().flatten().filter(is_same_user) {
            let mut byte = [u8::MAX];
            let _ = stream.set_read_timeout(Some(ORDER_TIMEOUT)).and_then(|()| stream.read_exact(&mut byte));
            let Some(&order) = ORDERS.get(usize::from(byte[0])) else { continue };
            obey(order);
            let _ = stream.write_all(&byte);
            if order == Order::Exit {
                return;
            }
        }
    }
}

/// Gives the order to all the user's recorders of that session on this host, and returns how many there are.
pub fn send_order(session: &str, order: Order) -> Result<usize> {
    let (sockets, prefix) =
        (std::fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?, name_prefix(session));
    let sockets = String::from_utf8_lossy(&sockets);
    let names =
        sockets.lines().filter_map(|line| Some(line.split_once(" @")?.1)).filter(|name| name.starts_with(&prefix));
    let send = |name: &str| {
        let mut stream =
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok().filter(is_same_user)?;
        stream.write_all(&[order as u8]).and_then(|()| stream.set_read_timeout(Some(ANSWER_TIMEOUT))).ok()?;
        Some(stream)
    };
    let streams: Vec<_> = names.collect::<std::collections::BTreeSet<_>>().into_iter().filter_map(send).collect();
    ensure!(
        !streams.is_empty(),
        "you have no session called {session} on this host; start one with `omnitrace-run --session NAME -- PROGRAM`"
    );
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
