//! From the probes' ticks to `CLOCK_BOOTTIME`.

use super::x86_64::{read_tsc, read_tsc_at_once};
use omnitrace_events::record::Record;
use omnitrace_events::{Nanos, Ticks};
use omnitrace_sampling::now;

/// The rate is measured over one to two of these: long enough to be precise, short enough to follow NTP.
const RATE_WINDOW_NS: u64 = 1_000_000_000;

/// Both clocks at one moment.
#[derive(Clone, Copy)]
struct Fix {
    ticks: Ticks,
    nanos: Nanos,
}

#[derive(Clone, Copy)]
pub struct Conversion {
    anchor: Fix,
    /// Nanoseconds for each tick, times 2^[`Record::TICK_BITS`].
    rate: i64,
}

impl Conversion {
    /// A record has only the low bits of its time, which is taken to be the nearest with those bits.
    #[inline]
    pub fn nanos(self, ticks: Ticks) -> Nanos {
        const UNUSED_BITS: u32 = 64 - Record::TICK_BITS;
        let elapsed = (ticks.0.wrapping_sub(self.anchor.ticks.0) << UNUSED_BITS) as i64;
        Nanos(self.anchor.nanos.0.wrapping_add(((i128::from(elapsed) * i128::from(self.rate)) >> 64) as u64))
    }
}

pub struct Clock {
    is_tsc: bool,
    /// The rate is measured from the first, which the second replaces in time.
    older: [Fix; 2],
    conversion: Conversion,
}

fn fix(is_tsc: bool) -> Fix {
    let (tsc, nanos) = omnitrace_sampling::read_together(read_tsc, || now().0);
    Fix { ticks: Ticks(if is_tsc { tsc } else { nanos }), nanos: Nanos(nanos) }
}

impl Clock {
    /// The kernel withdraws the TSC from this list when it finds it unsteady or unequal between processors.
    pub fn kernel_trusts_tsc() -> bool {
        let available = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/available_clocksource");
        available.map_or(true, |sources| sources.split_whitespace().any(|source| source == "tsc"))
    }

    pub fn new(is_tsc: bool) -> Self {
        let anchor = fix(is_tsc);
        Self { is_tsc, older: [anchor; 2], conversion: Conversion { anchor, rate: 1 << Record::TICK_BITS } }
    }

    /// How long one reading takes, which is nearly all that a probe costs.
    pub fn reading_cost_ns(&self) -> u32 {
        const READINGS: u64 = 128;
        let attempt = || {
            let start = now();
            (0..READINGS)
                .for_each(|_| _ = std::hint::black_box(if self.is_tsc { read_tsc_at_once() } else { now().0 }));
            now().since(start)
        };
        // An interrupt spoils one attempt, but hardly all.
        let least_ns = (0..8).map(|_| attempt()).min().expect("there are eight");
        ((least_ns + READINGS / 2) / READINGS) as u32
    }

    /// Returns the time.
    pub fn synchronise(&mut self) -> Nanos {
        let anchor = fix(self.is_tsc);
        if anchor.nanos.since(self.older[1].nanos) > RATE_WINDOW_NS {
            self.older = [self.older[1], anchor];
        }
        let (nanos, ticks) =
            (anchor.nanos.since(self.older[0].nanos), anchor.ticks.0.wrapping_sub(self.older[0].ticks.0));
        let rate = (u128::from(nanos) << Record::TICK_BITS)
            .checked_div(ticks.into())
            .map_or(self.conversion.rate, |rate| rate as i64);
        self.conversion = Conversion { anchor, rate };
        anchor.nanos
    }

    pub fn conversion(&self) -> Conversion {
        self.conversion
    }
}
