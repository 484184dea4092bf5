//! How much faster one clock runs than another.
//!
//! Plot the difference between two clocks against time. Each message one way puts a floor under it, and each message
//! the other way a ceiling. The drift is the slope of the widest straight corridor between them.

use super::{Correction, excess};
use crate::evidence::Order;
use crate::turns;

/// Twice what NTP corrects. A steeper corridor comes from a queue that grew, not from a clock.
const STEEPEST: f64 = 1e-3;
/// Messages that go only one way count as much as this share of the time with messages both ways.
const ONE_WAY_WORTH: f64 = 0.01;

/// A time, and a difference between the clocks.
type Point = (f64, f64);

fn pair(order: &Order) -> (usize, usize) {
    (order.earlier.clock.min(order.later.clock), order.earlier.clock.max(order.later.clock))
}

fn span(points: &[Point]) -> (f64, f64) {
    points.iter().fold((f64::MAX, f64::MIN), |(first, last), &(time, _)| (first.min(time), last.max(time)))
}

/// The time of the point that a line touches first when it comes down on them.
fn touched(points: &[Point], slope: f64) -> Option<f64> {
    let heights = points.iter().map(|&(time, difference)| (difference - slope * time, time));
    heights.reduce(|highest, next| if next.0 > highest.0 { next } else { highest }).map(|(_, time)| time)
}

/// For the orders of one pair: the rate to add to its second clock, and for how long that was seen.
fn fit(corrections: &[Correction], orders: &[Order]) -> Option<(f64, f64)> {
    // The ceiling is upside down.
    let (mut floor, mut ceiling) = (Vec::new(), Vec::new());
    for order in orders {
        let is_forth = order.earlier.clock < order.later.clock;
        let (points, moment) = if is_forth { (&mut floor, order.earlier) } else { (&mut ceiling, order.later) };
        points.push((moment.time.0 as f64, excess(corrections, order) as f64));
    }
    let sides = [&floor, &ceiling].into_iter().filter(|points| !points.is_empty()).map(|points| span(points));
    let (first, last) = sides.reduce(|a, b| (a.0.max(b.0), a.1.min(b.1)))?;
    let middle = first.midpoint(last);
    let (mut low, mut high) = (-STEEPEST, STEEPEST);
    for _ in 0..36 {
        let slope = low.midpoint(high);
        let on_floor = touched(&floor, slope).unwrap_or(middle);
        let on_ceiling = touched(&ceiling, -slope).unwrap_or(middle);
        let widens = on_floor > on_ceiling;
        // A steeper line touches the floor no later and the ceiling no earlier, so the other points no longer matter.
        floor.retain(|&(time, _)| if widens { time <= on_floor } else { time >= on_floor });
        ceiling.retain(|&(time, _)| if widens { time >= on_ceiling } else { time <= on_ceiling });
        *(if widens { &mut low } else { &mut high }) = slope;
    }
    let worth = (last - first) * if floor.is_empty() || ceiling.is_empty() { ONE_WAY_WORTH } else { 1.0 };
    (worth > 0.0 && low > -STEEPEST && high < STEEPEST).then_some((low, worth))
}

/// Joins the clocks pair by pair, the best known first.
pub fn correct(corrections: &mut [Correction], orders: &mut [Order]) {
    // They come in long runs, which the stable sort makes use of.
    orders.sort_by_key(pair);
    let pairs = Vec::from_iter(orders.chunk_by(|a, b| pair(a) == pair(b)));
    let fits = turns::map(pairs.len(), |index| Some((pair(&pairs[index][0]), fit(corrections, pairs[index])?)));
    let mut fits = Vec::from_iter(fits.into_iter().flatten());
    fits.sort_by(|(_, (_, a)), (_, (_, b))| b.total_cmp(a));
    // For each clock, the first of those that it is joined to, and its rate against that one.
    let mut rates: Vec<_> = (0..corrections.len()).map(|clock| (clock, 0.0)).collect();
    for ((a, b), (rate, _)) in fits {
        let ((of_a, rate_a), (of_b, rate_b)) = (rates[a], rates[b]);
        if of_a != of_b {
            let change = (rate_a + rate - rate_b) * if of_a < of_b { 1.0 } else { -1.0 };
            let moved = rates.iter_mut().filter(|(first, _)| *first == of_a.max(of_b));
            moved.for_each(|known| *known = (of_a.min(of_b), known.1 + change));
        }
    }
    corrections.iter_mut().zip(rates).for_each(|(correction, (_, rate))| correction.tilt(rate));
}
