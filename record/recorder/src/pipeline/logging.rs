//! The thread that keeps the log's files up to date, at each flush.
//!
//! Nothing waits for it. If the disk is too full or too slow for the log, that is given up, and from then on the rounds
//! are decoded as they come, so the trace itself is never far behind.

use omnitrace_events::Note;
use omnitrace_log::{Checkpoint, LogWriter, Round, ask_for_short_slice};
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex};

#[derive(Default)]
struct State {
    rounds: Vec<Arc<Round>>,
    bytes: usize,
    checkpoint: Option<Checkpoint>,
    is_due: bool,
    is_over: bool,
    /// Why the log was given up.
    failure: Option<String>,
}

#[derive(Default)]
pub struct Logging {
    most_bytes: usize,
    is_kept: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
    /// The thread holds it while it writes.
    writer: Mutex<Option<LogWriter>>,
}

impl Logging {
    /// Without a writer there is no log. It is given up if more than `most_bytes` are waiting.
    pub fn start(writer: Option<LogWriter>, most_bytes: usize) -> io::Result<Arc<Self>> {
        let is_kept = writer.is_some();
        let logging = Arc::new(Self { most_bytes, is_kept: is_kept.into(), writer: writer.into(), ..Self::default() });
        if is_kept {
            let theirs = Arc::clone(&logging);
            std::thread::Builder::new().name("log".into()).spawn(move || {
                ask_for_short_slice();
                while theirs.write_next().is_some() {}
            })?;
        }
        Ok(logging)
    }

    pub fn is_kept(&self) -> bool {
        self.is_kept.load(Relaxed)
    }

    pub fn add(&self, round: Arc<Round>, bytes: usize, is_flush: bool) {
        let mut state = self.state.lock().unwrap();
        if !self.is_kept() {
            return;
        }
        state.rounds.push(round);
        let was_due = std::mem::replace(&mut state.is_due, is_flush);
        state.bytes += bytes;
        state.is_due |= was_due || state.bytes > self.most_bytes / 2;
        if state.bytes > self.most_bytes {
            self.give_up(&mut state, "its file system was too slow".into());
        }
        if state.is_due {
            self.changed.notify_one();
        }
    }

    pub fn set_checkpoint(&self, checkpoint: Checkpoint) {
        self.state.lock().unwrap().checkpoint = Some(checkpoint);
    }

    fn give_up(&self, state: &mut State, why: String) {
        self.is_kept.store(false, Relaxed);
        (state.rounds, state.is_due, state.failure) = (Vec::new(), true, Some(why));
    }

    /// `None` once there is no log any more.
    fn write_next(&self) -> Option<()> {
        let mut state = self.changed.wait_while(self.state.lock().unwrap(), |it| !it.is_due && !it.is_over).unwrap();
        let (rounds, checkpoint) = (std::mem::take(&mut state.rounds), state.checkpoint.take());
        (state.bytes, state.is_due) = (0, false);
        drop(state);
        let mut slot = self.writer.lock().unwrap();
        let writer = slot.as_mut()?;
        rounds.into_iter().for_each(|round| writer.add(round));
        checkpoint.into_iter().for_each(|checkpoint| writer.set_checkpoint(checkpoint));
        if let Some(Err(error)) = self.is_kept().then(|| writer.write()) {
            self.give_up(&mut self.state.lock().unwrap(), format!("it could not be written ({error})"));
        }
        if !self.is_kept() {
            slot.take()?.remove();
        }
        slot.as_ref().map(drop)
    }

    pub fn note(&self) -> Option<Note> {
        let why = self.state.lock().unwrap().failure.take()?;
        Some(Note::remark(format!("The log was given up as {why}, so decoding took its time while the program ran.")))
    }

    /// The trace is complete, or will never be.
    pub fn remove(&self) {
        self.is_kept.store(false, Relaxed);
        self.state.lock().unwrap().is_over = true;
        self.writer.lock().unwrap().take().into_iter().for_each(LogWriter::remove);
    }
}
