//! Starts and stops the recording at set times.

use super::Order;
use omnitrace_events::Nanos;
use omnitrace_sampling::{cpu_time_ns, now};
use omnitrace_settings::{Period, PeriodClock, Settings};
use std::time::Duration;

/// CPU time cannot be waited for from outside, so it is looked at this often.
const CPU_POLL: Duration = Duration::from_millis(2);

pub struct Schedule {
    periods: Vec<Period>,
    clock: PeriodClock,
}

impl Schedule {
    pub fn new(settings: &Settings) -> Option<Self> {
        let periods = settings.periods();
        (!periods.is_empty()).then_some(Self { periods, clock: settings.trace_clock })
    }

    pub fn starts_recording(&self) -> bool {
        self.periods[0].delay.is_zero()
    }

    pub fn run(self, pid: u32, start: Nanos, obey: impl Fn(Order)) {
        let read = |clock| match clock {
            PeriodClock::Wall => Some(Duration::from_nanos(now().since(start))),
            PeriodClock::Cpu => cpu_time_ns(pid).map(Duration::from_nanos),
        };
        let wait_until = |clock, due: Duration| {
            while let Some(left) = due.checked_sub(read(clock)?) {
                std::thread::sleep(if clock == PeriodClock::Cpu { CPU_POLL } else { left });
            }
            Some(())
        };
        // Times add up from the start, so that one late switch does not delay the rest.
        let mut due = (self.periods[0].clock.unwrap_or(self.clock), Duration::ZERO);
        self.periods
            .iter()
            .try_for_each(|period| {
                let clock = period.clock.unwrap_or(self.clock);
                if due.0 != clock {
                    due = (clock, read(clock)?);
                }
                (1..).take_while(|&round| period.repeats == 0 || round <= u64::from(period.repeats)).try_for_each(
                    |_| {
                        if !period.delay.is_zero() {
                            obey(Order::Stop);
                        }
                        wait_until(clock, due.1 + period.delay)?;
                        obey(Order::Start);
                        due.1 += period.delay + Some(period.duration).filter(|duration| !duration.is_zero())?;
                        wait_until(clock, due.1)
                    },
                )
            })
            .inspect(|()| obey(Order::Stop));
    }
}
