//! Keeps the cost of sampling flat as a program gets wider.
//!
//! Threads and ranks that wait for each other lose the time of every sample that any of them takes, and the kernel
//! cannot align those. So it is the whole job that gets a number of samples a second. The period of an inherited event
//! cannot be changed either, which leaves opening one event for each of a few rates, and switching between them.

/// Each rate is this much below the one before. Finer steps would take more events, which every new thread copies.
const STEP: u64 = 8;
/// However wide the job, a thread has a sample this often.
const LONGEST_PERIOD_NS: u64 = 250_000_000;
/// A rate is kept until the threads take this many times their share.
const TOLERANCE: f64 = 1.5;
const MOST_RATES: usize = 3;
/// If there is room for another rate, it is this much below the last, for a program whose samples are dear.
const LAST_STEP: u64 = 3;
/// To store and unwind this much of a stack takes about as long as a sample stops the program for.
const BYTES_WORTH_A_SAMPLE: usize = 2 << 10;

#[derive(Clone, Copy)]
pub struct SampleBudget {
    /// The samples a second for the threads of one process.
    pub hz: f64,
}

impl SampleBudget {
    /// How many busy threads it pays for at this period.
    fn threads_at(self, period_ns: u64) -> f64 {
        self.hz * period_ns as f64 / 1e9
    }

    /// The period for so many busy threads, if `wanted_ns` is too short for them.
    pub fn period_for(self, threads: usize, wanted_ns: u64) -> u64 {
        ((threads as f64 * 1e9 / self.hz) as u64).min(LONGEST_PERIOD_NS).max(wanted_ns)
    }

    /// For a program that meets at API calls every few microseconds. It is sure to lose the time of every sample, on top
    /// of what recording those calls costs.
    pub fn in_lock_step(self) -> Self {
        Self { hz: self.hz / 2.0 }
    }

    /// How many samples one counts as, if so many bytes of its stack are new and there is no spare core to unwind them.
    pub fn cost_of_sample(changed_bytes: usize) -> u64 {
        (changed_bytes / BYTES_WORTH_A_SAMPLE).max(1) as u64
    }

    /// The periods that a process with so many CPUs may come to need, shortest first.
    pub fn periods(self, cpus: usize, wanted_ns: u64) -> Vec<u64> {
        let next = |&period_ns: &u64| {
            let is_enough = cpus as f64 <= TOLERANCE * self.threads_at(period_ns) || 2 * period_ns > LONGEST_PERIOD_NS;
            (!is_enough).then(|| (STEP * period_ns).min(LONGEST_PERIOD_NS))
        };
        let mut periods = Vec::from_iter(std::iter::successors(Some(self.period_for(1, wanted_ns)), next));
        let longest_ns = periods[periods.len() - 1];
        if periods.len() < MOST_RATES && 2 * longest_ns <= LONGEST_PERIOD_NS {
            periods.push((LAST_STEP * longest_ns).min(LONGEST_PERIOD_NS));
        }
        periods
    }

    /// The index of the shortest of `periods` at which so many busy threads are within the budget.
    pub fn choose(self, periods: &[u64], busy_threads: f64) -> usize {
        let fits = |&period_ns: &u64| busy_threads <= TOLERANCE * self.threads_at(period_ns);
        periods.iter().position(fits).unwrap_or(periods.len().saturating_sub(1))
    }
}

#[test]
fn a_job_of_any_shape_up_to_128_cores_takes_at_most_900_samples_a_second() {
    for ranks in [1, 2, 3, 8, 32, 128] {
        for cpus in (1..=128 / ranks).chain([128]) {
            let budget = SampleBudget { hz: 600.0 / ranks as f64 };
            let periods = budget.periods(cpus, 3_333_333);
            for threads in 1..=cpus.min(128 / ranks) {
                let hz = 1e9 / periods[budget.choose(&periods, threads as f64)] as f64;
                assert!((ranks * threads) as f64 * hz < 901.0, "{ranks} x {threads}: {hz}");
                assert!(ranks * threads > 2 || hz > 299.0, "{ranks} x {threads}: {hz}");
            }
            let (threads, halved) = (cpus.min(128 / ranks), budget.in_lock_step());
            let hz = 1e9 / periods[halved.choose(&periods, threads as f64)] as f64;
            assert!(ranks * threads > 64 || (ranks * threads) as f64 * hz < 451.0, "{ranks} x {threads}: {hz}");
            assert!(periods.len() <= MOST_RATES);
        }
    }
}
