//! The driver's events, which stand for interrupts and on which the libraries sleep.

use crate::Outcome;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

/// As many as the page of mailboxes has slots.
const LIMIT: usize = 4096;

#[derive(Clone, Copy, Default)]
struct Event {
    is_in_use: bool,
    is_set: bool,
    resets_itself: bool,
    /// One more than the times that it has been set.
    age: u64,
}

/// `kfd_event_data`
#[repr(C)]
pub struct Awaited {
    /// Zero if the caller does not keep track.
    last_age: u64,
    _exception: [u64; 4],
    id: u32,
}

pub struct Events {
    table: Mutex<Vec<Event>>,
    changed: Condvar,
}

impl Events {
    pub fn new() -> Self {
        Self { table: Mutex::new(vec![Event::default(); LIMIT]), changed: Condvar::new() }
    }

    pub fn create(&self, resets_itself: bool) -> Option<u32> {
        let mut table = self.table.lock().unwrap();
        let id = (1..LIMIT).find(|&id| !table[id].is_in_use)?;
        table[id] = Event { is_in_use: true, is_set: false, resets_itself, age: 1 };
        Some(id as u32)
    }

    fn change(&self, id: u32, change: impl FnOnce(&mut Event)) -> Outcome {
        self.table.lock().unwrap().get_mut(id as usize).map(change).ok_or(libc::EINVAL)
    }

    pub fn destroy(&self, id: u32) -> Outcome {
        self.change(id, |event| event.is_in_use = false)
    }

    pub fn reset(&self, id: u32) -> Outcome {
        self.change(id, |event| event.is_set = false)
    }

    pub fn set(&self, ids: &[u32]) -> Outcome {
        for &id in ids {
            self.change(id, |event| (event.is_set, event.age) = (true, event.age + 1))?;
        }
        self.changed.notify_all();
        Ok(())
    }

    /// Whether they came in time.
    pub fn wait(&self, awaited: &mut [Awaited], needs_all: bool, timeout: Duration) -> bool {
        let table = self.table.lock().unwrap();
        let age_if_quiet = |it: &Awaited| {
            let event = table[it.id as usize];
            (!event.is_set && [0, event.age].contains(&it.last_age)).then_some(event.age)
        };
        let quiet_ages: Vec<_> = awaited.iter().map(age_if_quiet).collect();
        let has_come = |table: &[Event], it: &Awaited, quiet_age| Some(table[it.id as usize].age) != quiet_age;
        let must_wait = |table: &mut Vec<Event>| {
            let come = awaited.iter().zip(&quiet_ages).filter(|(it, age)| has_come(table, it, **age)).count();
            come < if needs_all { awaited.len() } else { 1 }
        };
        let (mut table, waited) = self.changed.wait_timeout_while(table, timeout, must_wait).unwrap();
        if waited.timed_out() {
            return false;
        }
        for (it, quiet_age) in awaited.iter_mut().zip(quiet_ages) {
            if has_come(&table, it, quiet_age) {
                let event = &mut table[it.id as usize];
                event.is_set &= !event.resets_itself;
                it.last_age = if it.last_age == 0 { 0 } else { event.age };
            }
        }
        true
    }
}
