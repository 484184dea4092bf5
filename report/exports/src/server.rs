//! Serves one file, once, to a web page that knows its address.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

const LONGEST_REQUEST: u64 = 64 << 10;
/// Browsers open connections that they may never use.
const PATIENCE: Duration = Duration::from_secs(10);

struct Offer {
    file: File,
    target: String,
    origin: String,
}

impl Offer {
    /// Says whether the whole file was sent.
    fn answer(&self, mut client: &TcpStream) -> io::Result<bool> {
        client.set_read_timeout(Some(PATIENCE))?;
        let mut lines = BufReader::new(client.take(LONGEST_REQUEST)).lines();
        let request = lines.next().transpose()?.unwrap_or_default();
        while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
        let (status, len) = match request.split(' ').collect::<Vec<_>>()[..] {
            ["GET", target, _] if target == self.target => ("200 OK", Some(self.file.metadata()?.len())),
            // A browser may ask before it lets a public page reach this machine.
            ["OPTIONS", target, _] if target == self.target => ("200 OK", None),
            _ => ("404 Not Found", None),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Length: {}\r\nContent-Type: application/octet-stream\r\n\
             Access-Control-Allow-Origin: {}\r\nAccess-Control-Allow-Private-Network: true\r\n\
             Cache-Control: no-store\r\nConnection: close\r\n\r\n",
            len.unwrap_or(0),
            self.origin
        );
        client.write_all(head.as_bytes())?;
        let Some(len) = len else { return Ok(false) };
        let mut piece = vec![0; 1 << 16];
        for offset in (0..len).step_by(piece.len()) {
            piece.truncate((len - offset) as usize);
            self.file.read_exact_at(&mut piece, offset)?;
            client.write_all(&piece)?;
        }
        Ok(true)
    }
}

/// Returns when `file` has been fetched whole, as `target`. Only pages from `origin` may read the answer.
pub fn serve_once(listener: TcpListener, file: File, target: String, origin: String) -> io::Result<()> {
    let (offer, (done, outcome)) = (Arc::new(Offer { file, target, origin }), mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        let error = loop {
            let (client, _) = match listener.accept() {
                Ok(accepted) => accepted,
                Err(error) => break error,
            };
            let (offer, done) = (Arc::clone(&offer), done.clone());
            // A client that gets no thread is hung up on, and one that fails may try again.
            let _ = std::thread::Builder::new()
                .spawn(move || offer.answer(&client).is_ok_and(|is_sent| is_sent).then(|| done.send(Ok(()))));
        };
        done.send(Err(error))
    })?;
    outcome.recv().map_err(io::Error::other)?
}
