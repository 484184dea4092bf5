use super::*;
use crate::evidence::Moment;

const SECOND: f64 = 1e9;

/// A clock that is seconds off, drifts, and may change its rate halfway through.
struct Skew {
    offset_ns: f64,
    rates: [f64; 2],
    turn_ns: f64,
}

impl Skew {
    fn read(&self, true_ns: f64) -> Nanos {
        let drift = self.rates[0] * true_ns.min(self.turn_ns) + self.rates[1] * (true_ns - self.turn_ns).max(0.0);
        Nanos((1000.0 * SECOND + true_ns + self.offset_ns + drift) as u64)
    }
}

struct Scene {
    clocks: usize,
    seconds: f64,
    most_drift: f64,
    does_turn: bool,
    /// Whom a clock sends to.
    receiver: fn(from: usize, clocks: usize, &mut fastrand::Rng) -> usize,
}

const ALL_TO_ALL: Scene = Scene {
    clocks: 5,
    seconds: 60.0,
    most_drift: 0.0,
    does_turn: false,
    receiver: |from, clocks, random| (from + random.usize(1..clocks)) % clocks,
};

/// Checks that no message goes backwards, and returns the largest error. Messages take 5 us, and often far longer.
fn worst_error_ns(scene: &Scene, seed: u64) -> f64 {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut signed = |limit: f64| (2.0 * random.f64() - 1.0) * limit;
    let mut skew = |_| {
        let rate = signed(scene.most_drift);
        let rates = [rate, if scene.does_turn { signed(scene.most_drift) } else { rate }];
        Skew { offset_ns: signed(10.0 * SECOND), rates, turn_ns: (0.5 + signed(0.3)) * scene.seconds * SECOND }
    };
    let skews: Vec<_> = (0..scene.clocks).map(&mut skew).collect();
    let message = |_| {
        let (from, sent) = (random.usize(..scene.clocks), random.f64() * scene.seconds * SECOND);
        let (to, flight) = ((scene.receiver)(from, scene.clocks, &mut random), 5e3 / (1e-3 + random.f64()));
        let moment = |clock: usize, time| Moment { clock, time: skews[clock].read(time) };
        Order { earlier: moment(from, sent), later: moment(to, sent + flight) }
    };
    let orders: Vec<_> = (0..4000 * scene.clocks).map(message).collect();
    let Alignment { corrections, backwards, .. } = align(&vec![0; scene.clocks], orders.clone());
    let corrected = |moment: Moment| corrections[moment.clock].apply(moment.time);
    assert!(backwards == 0 && orders.iter().all(|order| corrected(order.earlier) <= corrected(order.later)), "{seed}");
    let error = |clock: usize, time: f64| {
        (corrections[clock].apply(skews[clock].read(time)).0 as f64 - skews[0].read(time).0 as f64).abs()
    };
    let times = (1..20).map(|step| f64::from(step) / 20.0 * scene.seconds * SECOND);
    times.flat_map(|time| (0..scene.clocks).map(move |clock| error(clock, time))).fold(0.0, f64::max)
}

#[track_caller]
fn assert_within(scene: Scene, limit_ns: f64) {
    for seed in 0..8 {
        let error = worst_error_ns(&scene, seed);
        assert!(error < limit_ns, "{error} with seed {seed}");
    }
}

#[test]
fn offsets_are_recovered() {
    assert_within(ALL_TO_ALL, 500.0);
}

#[test]
fn drift_is_recovered() {
    assert_within(Scene { most_drift: 100e-6, ..ALL_TO_ALL }, 2000.0);
}

#[test]
fn a_ring_that_sends_one_way_is_enough() {
    let receiver = |from, clocks, _: &mut _| (from + 1) % clocks;
    assert_within(Scene { most_drift: 100e-6, receiver, ..ALL_TO_ALL }, 10_000.0);
}

#[test]
fn a_clock_that_changes_its_rate_is_followed() {
    assert_within(Scene { most_drift: 10e-6, does_turn: true, ..ALL_TO_ALL }, 50_000.0);
}

fn order(from: usize, sent: u64, to: usize, received: u64) -> Order {
    Order { earlier: Moment { clock: from, time: Nanos(sent) }, later: Moment { clock: to, time: Nanos(received) } }
}

#[test]
fn wall_clocks_hold_unless_a_message_contradicts_them() {
    let at_1000 = |alignment: Alignment| {
        assert_eq!(alignment.errors_ns, [Some(0), None, None]);
        alignment.corrections.iter().map(|correction| correction.apply(Nanos(1000)).0).collect::<Vec<_>>()
    };
    assert_eq!(at_1000(align(&[70, 100, 20], vec![])), [1000, 1030, 950]);
    assert_eq!(at_1000(align(&[70, 100, 20], vec![order(0, 500, 1, 480)])), [1000, 1030, 950]);
    assert_eq!(at_1000(align(&[70, 100, 20], vec![order(0, 500, 1, 400), order(1, 400, 2, 500)])), [1000, 1100, 1000]);
}

#[test]
fn contradictions_are_counted() {
    let orders = vec![order(0, 1000, 1, 5000), order(1, 9000, 0, 2000)];
    assert!(align(&[0, 0], orders).backwards > 0);
}
