//! The GPUs' sensors. Each vendor has a thread of its own, as its library may take seconds to start and milliseconds
//! to answer.

use super::{Latest, megabytes};
use crate::{memory_maps, now};
use omnitrace_events::{Name, Note, Owner, category};
use omnitrace_gpu_devices::{Metric, Search, Sensors, Vendor};
use omnitrace_log::{CounterValue, Record};
use rustix::time::{ClockId, clock_gettime};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

/// No program has used a GPU by then, and one that has already ended is spared the driver's start.
const START_DELAY: Duration = Duration::from_millis(50);
/// While no library is found, the program's mappings are looked at again, less and less often.
const SEARCH_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];
/// With many GPUs they are read less often, for at most one part in so many of a core.
const CORE_PARTS: u32 = 20;
/// How long the end of the run waits for a reading, during which AMD's library holds a lock that the whole host shares.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct DeviceOptions {
    pub hz: f64,
    pub metrics: Vec<Metric>,
    /// By the device's number on the host.
    pub is_chosen: Arc<dyn Fn(u32) -> bool + Send + Sync>,
}

#[derive(Default)]
struct State {
    records: Vec<Record>,
    /// The processes whose libraries may show where the vendor's are.
    pids: Vec<u32>,
    /// Why no library could be used so far.
    failure: Option<String>,
    is_reading: bool,
    is_over: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct DeviceMetrics(Vec<Arc<Shared>>);

impl DeviceMetrics {
    pub fn start(options: &DeviceOptions) -> Self {
        let spawn = |vendor| {
            let shared = Arc::<Shared>::default();
            let (theirs, options) = (Arc::clone(&shared), options.clone());
            let thread = std::thread::Builder::new().name("gpu sensors".into());
            if let Err(error) = thread.spawn(move || theirs.watch(vendor, &options)) {
                shared.state.lock().unwrap().failure = Some(error.to_string());
            }
            shared
        };
        Self([Vendor::Amd, Vendor::Nvidia].into_iter().filter(|vendor| vendor.is_present()).map(spawn).collect())
    }

    /// A vendor's library may be loaded from where these processes have its others.
    pub fn follow(&self, pids: impl Fn() -> Vec<u32>) {
        self.0.iter().for_each(|shared| shared.state.lock().unwrap().pids = pids());
    }

    /// Takes what has been read since the last time.
    pub fn collect(&self, is_last: bool, output: &mut Vec<Record>) {
        for shared in &self.0 {
            let mut state = shared.state.lock().unwrap();
            if is_last {
                state.is_over = true;
                shared.changed.notify_all();
                state = shared.changed.wait_timeout_while(state, PATIENCE, |state| state.is_reading).unwrap().0;
                let note = |failure| Record::Note {
                    time: now(),
                    note: Note::remark(format!("There are no GPU metrics from {failure}.")),
                };
                output.extend(state.failure.take().map(note));
            }
            output.append(&mut state.records);
        }
    }
}

struct Track {
    category: &'static str,
    name: &'static str,
    unit: &'static str,
    metric: Metric,
    latest: Latest<1>,
}

impl Track {
    fn new(sensors: &Sensors, metric: Metric) -> Self {
        let (what, category, unit) = match metric {
            Metric::BusyPercent => ("Busy", "device_busy", "%"),
            Metric::Watts => ("Power", "device_power", "watts"),
            Metric::Celsius => ("Temperature", "device_temp", "deg C"),
            Metric::UsedBytes => ("Memory Usage", "device_memory_usage", "megabytes"),
            Metric::ShaderMegahertz => ("Clock", "device_clock", "MHz"),
            Metric::MemoryMegahertz => ("Memory Clock", "device_clock", "MHz"),
        };
        let name = format!("GPU {what} [{}] (S) {}", sensors.device.number, sensors.device.address);
        let name = Name::new(category::TEXT, &name).text();
        Self { category, name, unit, metric, latest: Latest::default() }
    }

    fn read(&mut self, sensors: &Sensors) -> Option<Record> {
        let value = sensors.read(self.metric)?;
        let value = if self.metric == Metric::UsedBytes { megabytes(value as u64) } else { value };
        let (_, unit, value) = self.latest.changes([("", self.unit, Some(value))]).next()?;
        let [category, name, unit] = [self.category, self.name, unit].map(Into::into);
        Some(Record::Reading(CounterValue { owner: Owner::Machine, category, name, unit, time: now(), value }))
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Shared {
    /// `None` once the run is over. Otherwise `then` is applied to the state.
    fn sleep<T>(&self, pause: Duration, then: impl FnOnce(&mut State) -> T) -> Option<T> {
        let state = self.state.lock().unwrap();
        let (mut state, _) = self.changed.wait_timeout_while(state, pause, |state| !state.is_over).unwrap();
        (!state.is_over).then(|| then(&mut state))
    }

    fn find_sensors(&self, vendor: Vendor) -> Option<Vec<Sensors>> {
        let (mut search, mut pause) = (Search::new(vendor), START_DELAY);
        loop {
            let (pids, spent) = (self.sleep(pause, |state| state.pids.clone())?, cpu_time());
            let mappings = pids.into_iter().flat_map(memory_maps).flatten();
            let mapped: Vec<_> = mappings.filter(|mapping| mapping.is_code).map(|mapping| mapping.path).collect();
            let found = search.try_again(&mapped);
            self.state.lock().unwrap().failure = search.failure.clone().filter(|_| found.is_none());
            if found.is_some() {
                return found;
            }
            pause = (pause * 2).clamp(SEARCH_PAUSES[0], SEARCH_PAUSES[1]).max((cpu_time() - spent) * CORE_PARTS);
        }
    }

    fn watch(&self, vendor: Vendor, options: &DeviceOptions) {
        let mut devices = self.find_sensors(vendor).unwrap_or_default();
        devices.retain(|sensors| (options.is_chosen)(sensors.device.number));
        let mut tracks: Vec<_> = devices
            .iter()
            .flat_map(|sensors| options.metrics.iter().map(move |&metric| (sensors, Track::new(sensors, metric))))
            .collect();
        let (interval, mut pause) = (Duration::from_secs_f64(1.0 / options.hz), Duration::ZERO);
        while !tracks.is_empty() && self.sleep(pause, |state| state.is_reading = true).is_some() {
            let (start, spent) = (Instant::now(), cpu_time());
            let readings: Vec<_> = tracks.iter_mut().filter_map(|(sensors, track)| track.read(sensors)).collect();
            pause = interval.max((cpu_time() - spent) * CORE_PARTS).saturating_sub(start.elapsed());
            let mut state = self.state.lock().unwrap();
            state.records.extend(readings);
            state.is_reading = false;
            self.changed.notify_all();
        }
    }
}
