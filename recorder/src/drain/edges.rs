//! The edges that are about to be sent. Unlike a `Vec`, it lends out its spare room for filling.

use omnitrace_events::{Edge, Name, Nanos, Turn};

#[derive(Default)]
pub struct Edges {
    buffer: Vec<Edge>,
    len: usize,
}

impl Edges {
    pub fn room(&mut self, wanted: usize) -> &mut [Edge] {
        if self.buffer.len() < self.len + wanted {
            self.buffer
                .resize(2 * (self.len + wanted), Edge { time: Nanos(0), name: Name::new("", ""), turn: Turn::End });
        }
        &mut self.buffer[self.len..][..wanted]
    }

    /// That many of the room's edges have been filled.
    pub fn keep(&mut self, filled: usize) {
        self.len += filled;
    }

    pub fn push(&mut self, edge: Edge) {
        self.room(1)[0] = edge;
        self.keep(1);
    }

    pub fn take(&mut self) -> &[Edge] {
        &self.buffer[..std::mem::take(&mut self.len)]
    }
}
