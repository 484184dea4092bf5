//! When to record: by a `schedule`, or as told from another terminal (`remote`).

mod beacon;
mod remote;
mod schedule;

pub use remote::{Order, send_order};

use crate::job::Offer;
use anyhow::{Result, ensure};
use omnitrace_events::Nanos;
use omnitrace_settings::Settings;
use schedule::Schedule;
use std::path::PathBuf;

pub enum Control {
    Schedule(Schedule),
    Remote(remote::Listener),
}

impl Control {
    /// `None` if the whole run is to be recorded. A session starts as `outer_beacon` says, or else paused.
    pub fn new(settings: &Settings, outer_beacon: Option<PathBuf>) -> Result<Option<Self>> {
        let schedule = Schedule::new(settings);
        let Some(name) = &settings.session else { return Ok(schedule.map(Self::Schedule)) };
        ensure!(
            schedule.is_none(),
            "--session leaves the timing to omnitrace-session; drop the delay, duration or periods"
        );
        Ok(Some(Self::Remote(remote::Listener::bind(name, outer_beacon)?)))
    }

    pub fn is_asked_for(settings: &Settings) -> bool {
        settings.session.is_some() || Schedule::new(settings).is_some()
    }

    pub fn starts_recording(&self) -> bool {
        match self {
            Self::Schedule(schedule) => schedule.starts_recording(),
            Self::Remote(listener) => listener.starts_recording,
        }
    }

    /// Has the ranks that take the offer start in the state that the session is then in.
    pub fn pass_on_to(&mut self, offer: &Offer) {
        if let Self::Remote(listener) = self {
            listener.keep_beacon(offer.beacon());
        }
    }

    /// Starts the thread that gives the orders for the process `pid`, which has been running since `start`.
    pub fn spawn(self, pid: u32, start: Nanos, obey: impl Fn(Order) + Send + 'static) -> std::io::Result<()> {
        let run = move || match self {
            Self::Schedule(schedule) => schedule.run(pid, start, obey),
            Self::Remote(listener) => listener.serve(obey),
        };
        std::thread::Builder::new().name("control".into()).spawn(run).map(drop)
    }
}
