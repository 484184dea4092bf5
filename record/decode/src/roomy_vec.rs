//! A `Vec` that lends out its spare room, for loops that write an element first and decide to keep it afterwards.

use std::ops::Deref;

pub struct RoomyVec<T> {
    buffer: Vec<T>,
    pub len: usize,
}

impl<T> Default for RoomyVec<T> {
    fn default() -> Self {
        Self { buffer: Vec::new(), len: 0 }
    }
}

impl<T: Copy> RoomyVec<T> {
    /// The elements, and at least `room` more that mean nothing.
    #[inline]
    pub fn with_room(&mut self, room: usize, filler: T) -> &mut [T] {
        if self.buffer.len() < self.len + room {
            self.buffer.resize(2 * (self.len + room), filler);
        }
        &mut self.buffer
    }

    #[inline(always)]
    pub fn push(&mut self, element: T) {
        match self.buffer.get_mut(self.len) {
            Some(place) => *place = element,
            None => self.buffer.push(element),
        }
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        Some(self.buffer[self.len])
    }

    pub fn take(&mut self) -> &[T] {
        &self.buffer[..std::mem::take(&mut self.len)]
    }
}

impl<T> Deref for RoomyVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.buffer[..self.len]
    }
}
