//! Brings every clock to the first, so that nothing happens before what is known to have caused it.
//!
//! It takes the simplest correction that does so: the wall clocks as they are; an `offset` for each clock; a `drift`
//! as well; and last, bends where a clock changed its rate during the run.

mod correction;
mod drift;
mod offsets;
#[cfg(test)]
mod tests;

pub use correction::Correction;

use crate::evidence::Order;
use offsets::Gaps;
use omnitrace_events::Nanos;

/// How long after its cause an effect is put when a bend has to move it. No network is this quick.
const BEND_MARGIN_NS: i64 = 100;

pub struct Alignment {
    pub corrections: Vec<Correction>,
    /// For each clock, how far off it may be. `None` if the messages do not bound it from both sides.
    pub errors_ns: Vec<Option<u64>>,
    /// How many orders are still the wrong way round.
    pub backwards: usize,
}

/// How far the earlier moment is after the later one.
fn excess(corrections: &[Correction], Order { earlier, later }: &Order) -> i64 {
    let [earlier, later] = [earlier, later].map(|moment| corrections[moment.clock].signed(moment.time));
    earlier.saturating_sub(later)
}

fn backwards<'a>(corrections: &[Correction], orders: &'a [Order]) -> impl Iterator<Item = &'a Order> {
    orders.iter().filter(|order| excess(corrections, order) > 0)
}

/// Moves the knots around each order that is the wrong way round, again and again, until none is.
fn bend(corrections: &mut [Correction], orders: &[Order]) {
    let mut tight: Vec<&Order> = Vec::new();
    for _ in 0..24 {
        let known = tight.len();
        tight.extend(backwards(corrections, orders).take(orders.len().saturating_sub(known)));
        if tight.len() == known {
            return;
        }
        for _ in 0..(20_000_000 / tight.len()).clamp(1, 200) {
            for order @ Order { earlier, later } in &tight {
                let excess = excess(corrections, order);
                if excess > 0 {
                    // The first clock stays as it is.
                    let movable = [(earlier, -1.0), (later, 1.0)].into_iter().filter(|(moment, _)| moment.clock != 0);
                    let share = excess.saturating_add(BEND_MARGIN_NS) as f64 / movable.clone().count() as f64;
                    movable.for_each(|(moment, sign)| corrections[moment.clock].bend(moment.time, sign * share));
                }
            }
        }
    }
}

/// `wall_offsets_ns` has what each clock lacks of its host's wall clock.
pub fn align(wall_offsets_ns: &[i64], mut orders: Vec<Order>) -> Alignment {
    let mut spans = vec![Nanos(u64::MAX)..Nanos(0); wall_offsets_ns.len()];
    for moment in orders.iter().flat_map(|order| [order.earlier, order.later]) {
        let span = &mut spans[moment.clock];
        *span = span.start.min(moment.time)..span.end.max(moment.time);
    }
    let by_wall = |(offset, span): (&i64, _)| Correction::new(offset.saturating_sub(wall_offsets_ns[0]), span);
    let mut corrections: Vec<_> = wall_offsets_ns.iter().zip(spans).map(by_wall).collect();

    let is_causal = |corrections: &[Correction], orders: &[Order]| backwards(corrections, orders).next().is_none();
    if !is_causal(&corrections, &orders) && !Gaps::new(&corrections, &orders).close(0, &mut corrections) {
        drift::correct(&mut corrections, &mut orders);
        let gaps = Gaps::new(&corrections, &orders);
        [0].into_iter().chain((8..62).map(|bits| 1 << bits)).any(|slack| gaps.close(slack, &mut corrections));
        let mut bent = corrections.clone();
        bend(&mut bent, &orders);
        // Evidence that contradicts itself must not tear the timeline apart.
        if bent.iter().all(Correction::is_plausible) {
            corrections = bent;
        }
    }
    let errors_ns = Gaps::new(&corrections, &orders).errors_ns();
    Alignment { backwards: backwards(&corrections, &orders).count(), errors_ns, corrections }
}
