//! The rounds that have not been decoded. They stay in memory, so decoding never waits for the log's file system.

use indicatif::{ProgressBar, ProgressStyle};
use omnitrace_capture::Urgency;
use omnitrace_events::Nanos;
use omnitrace_log::Round;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

/// For each core that the program may use. That is ten million calls, which take a quarter of a second to decode.
const BYTES_PER_CORE: usize = 64 << 20;
const MOST_BYTES: usize = 4 << 30;
/// Between flushes, the decoding thread is woken for this many further bytes if it has cores, and otherwise only to look
/// for some.
const BYTES_PER_WAKE: [usize; 2] = [128 << 10, 2 << 20];
/// A shorter wait needs no progress bar.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    rounds: VecDeque<(Arc<Round>, usize)>,
    bytes: usize,
    /// What has come since the decoding thread last looked.
    new_bytes: usize,
    urgency: Urgency,
    has_spare_cores: bool,
    is_closed: bool,
    is_decoder_gone: bool,
}

/// What the decoding thread finds when it looks.
pub struct View {
    /// Of the oldest round.
    pub oldest: Option<Nanos>,
    /// The share of the backlog's room that is taken.
    pub fill: f64,
    /// Since the previous look.
    pub urgency: Urgency,
    pub is_closed: bool,
}

pub struct Backlog {
    pub most_bytes: usize,
    state: Mutex<State>,
    has_news: Condvar,
    has_shrunk: Condvar,
}

impl Backlog {
    pub fn new() -> Self {
        let most_bytes = (BYTES_PER_CORE * omnitrace_sampling::perf::own_cpus().len().max(1)).min(MOST_BYTES);
        Self { most_bytes, state: Mutex::default(), has_news: Condvar::new(), has_shrunk: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn is_worth_waking_for(&self, state: &State) -> bool {
        let Urgency { is_flush, is_awaited } = state.urgency;
        is_flush
            || is_awaited
            || state.is_closed
            || state.new_bytes >= BYTES_PER_WAKE[usize::from(!state.has_spare_cores)]
    }

    /// It waits while the backlog is full.
    pub fn push(&self, round: Arc<Round>, bytes: usize, urgency: Urgency) {
        let is_full = |state: &mut State| state.bytes > self.most_bytes && !state.is_decoder_gone;
        let mut state = self.has_shrunk.wait_while(self.lock(), is_full).unwrap();
        if !state.is_decoder_gone {
            state.rounds.push_back((round, bytes));
            (state.bytes, state.new_bytes) = (state.bytes + bytes, state.new_bytes + bytes);
            state.urgency.is_flush |= urgency.is_flush || state.bytes > self.most_bytes;
            state.urgency.is_awaited |= urgency.is_awaited;
            if self.is_worth_waking_for(&state) {
                self.has_news.notify_one();
            }
        }
    }

    /// No further round will come.
    pub fn close(&self) {
        self.lock().is_closed = true;
        self.has_news.notify_one();
    }

    /// With `waits`, it first sleeps until there is a reason to look.
    pub fn look(&self, waits: bool, has_spare_cores: bool) -> View {
        let mut state = self.lock();
        state.has_spare_cores = has_spare_cores;
        let mut state = self.has_news.wait_while(state, |state| waits && !self.is_worth_waking_for(state)).unwrap();
        state.new_bytes = 0;
        View {
            oldest: state.rounds.front().map(|(round, _)| round.time),
            fill: state.bytes as f64 / self.most_bytes as f64,
            urgency: std::mem::take(&mut state.urgency),
            is_closed: state.is_closed,
        }
    }

    pub fn pop(&self) -> Option<Arc<Round>> {
        let mut state = self.lock();
        let (round, bytes) = state.rounds.pop_front()?;
        if state.bytes > self.most_bytes {
            self.has_shrunk.notify_all();
        }
        state.bytes -= bytes;
        Some(round)
    }

    /// The decoding thread has ended, in good order or not.
    pub fn end_decoding(&self) {
        let mut state = self.lock();
        (state.is_decoder_gone, state.rounds, state.bytes) = (true, VecDeque::new(), 0);
        self.has_shrunk.notify_all();
    }

    /// Waits for decoding to end. If that takes a while, a terminal shows how far it has got.
    pub fn show_progress(&self) {
        let (all_bytes, mut bar, mut pause) = (self.lock().bytes as u64, None, PATIENCE);
        loop {
            let (state, _) = self.has_shrunk.wait_timeout_while(self.lock(), pause, |it| !it.is_decoder_gone).unwrap();
            let (is_done, left) = (state.is_decoder_gone, state.bytes as u64);
            drop(state);
            if is_done {
                return bar.iter().for_each(ProgressBar::finish_and_clear);
            }
            bar.get_or_insert_with(|| progress_bar(all_bytes)).set_position(all_bytes.saturating_sub(left));
            pause = PATIENCE / 5;
        }
    }
}

/// It draws only on a terminal.
pub fn progress_bar(bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("omnitrace: decoding {wide_bar} {percent}% {eta}");
    ProgressBar::new(bytes).with_style(style.expect("the template is valid"))
}
