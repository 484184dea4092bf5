//! When to record: by a `schedule`, or as told from another terminal (`remote`).

mod remote;
mod schedule;

pub use remote::{Order, send_order};

use anyhow::{Result, ensure};
use omnitrace_events::Nanos;
use omnitrace_settings::Settings;
use schedule::Schedule;

pub enum Control {
    Schedule(Schedule),
    Remote(remote::Listener),
}

impl Control {
    /// `None` if the whole run is to be recorded.
    pub fn new(settings: &Settings) -> Result<Option<Self>> {
        let schedule = Schedule::new(settings);
        let Some(name) = &settings.session else { return Ok(schedule.map(Self::Schedule)) };
        ensure!(
            schedule.is_none(),
            "--session leaves the timing to omnitrace-session; drop the delay, duration or periods"
        );
        Ok(Some(Self::Remote(remote::Listener::bind(name)?)))
    }

    pub fn is_asked_for(settings: &Settings) -> bool {
        settings.session.is_some() || Schedule::new(settings).is_some()
    }

    pub fn starts_recording(&self) -> bool {
        matches!(self, Self::Schedule(schedule) if schedule.starts_recording())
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
