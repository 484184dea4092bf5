//! The settings that say when to record.

use crate::Settings;
use crate::value::{Seconds, Value, split_list};
use std::ffi::{OsStr, OsString};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeriodClock {
    Wall,
    /// The program's CPU time.
    Cpu,
}

impl Value for PeriodClock {
    const SHAPE: &'static str = "realtime|cputime";

    /// By any of the names and numbers of POSIX's clocks.
    fn parse(word: &OsStr) -> Result<Self, String> {
        let name = word.to_string_lossy().to_ascii_lowercase();
        match name.trim_start_matches("clock_").trim_end_matches("_coarse").trim_end_matches("_raw") {
            "realtime" | "monotonic" | "boottime" | "0" | "1" | "4" | "5" | "6" | "7" => Ok(Self::Wall),
            "cputime" | "process_cputime_id" | "2" => Ok(Self::Cpu),
            _ => Err("realtime or cputime".to_owned()),
        }
    }
}

/// A wait and then a window, perhaps several times over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub delay: Duration,
    /// Zero means to the end.
    pub duration: Duration,
    /// Zero means for ever.
    pub repeats: u32,
    pub clock: Option<PeriodClock>,
}

impl Value for Period {
    const SHAPE: &'static str = "DELAY:DURATION[:REPEATS[:CLOCK]]";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let text = word.to_string_lossy();
        let mut fields = text.splitn(4, ':').map(OsStr::new);
        let mut period = || {
            Some(Self {
                delay: Seconds::parse(fields.next()?).ok()?.0,
                duration: Seconds::parse(fields.next()?).ok()?.0,
                repeats: fields.next().map_or(Ok(1), u32::parse).ok()?,
                clock: fields.next().map(PeriodClock::parse).transpose().ok()?,
            })
        };
        period().ok_or_else(|| format!("{}, in seconds, as in 10:0.5:3", Self::SHAPE))
    }

    fn split(text: OsString) -> Vec<OsString> {
        split_list(&text)
    }
}

/// rocprof's way to say it: after the delay, a window at the start of every interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cycle(pub [Period; 2]);

impl Value for Cycle {
    const SHAPE: &'static str = "DELAY:ACTIVE:INTERVAL";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let text = word.to_string_lossy();
        let fields: Result<Vec<_>, _> = text.split(':').map(|field| u32::parse(field.as_ref())).collect();
        let Ok(&[delay, active @ 1..=u32::MAX, interval]) = fields.as_deref() else {
            return Err(format!("{}, in milliseconds, as in 1000:200:5000", Self::SHAPE));
        };
        let pause = interval.checked_sub(active).ok_or("an interval that is no shorter than the active time in it")?;
        let period = |delay: u32, repeats| {
            let [delay, duration] = [delay, active].map(|milliseconds| Duration::from_millis(milliseconds.into()));
            Period { delay, duration, repeats, clock: Some(PeriodClock::Wall) }
        };
        Ok(Self([period(delay, 1), period(pause, 0)]))
    }
}

impl Settings {
    /// With `--pid`, `--duration` ends the recording, and is no window.
    pub fn window_duration(&self) -> Option<Seconds> {
        self.duration.filter(|_| self.pid.is_none())
    }

    /// The windows to record, one after the other. Without any, the whole run is.
    pub fn periods(&self) -> Vec<Period> {
        let delay = self.wait.unwrap_or(self.trace_delay).0;
        let duration = self.window_duration().unwrap_or(self.trace_duration).0;
        let first = (!(delay + duration).is_zero()).then_some(Period { delay, duration, repeats: 1, clock: None });
        let cycle = self.trace_period.into_iter().flat_map(|cycle| cycle.0);
        first.into_iter().chain(self.trace_periods.iter().copied()).chain(cycle).collect()
    }
}
