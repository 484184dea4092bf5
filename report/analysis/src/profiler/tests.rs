use super::nodes::{DEEPEST, FREE_NODES};
use super::*;
use omnitrace_events::{CallPath, Role, RunningTotals, Spread, Sums, Turn, gpu};
use std::collections::BTreeMap;

const TASK: Task = Task { pid: 1, tid: 1 };

fn function(number: usize) -> Name {
    Name::new(category::HOST, &format!("f{number}"))
}

fn random_calls(random: &mut fastrand::Rng, names: usize, deepest: usize, count: usize) -> Vec<Edge> {
    let names: Vec<_> = (0..names).map(function).collect();
    let (mut edges, mut open, mut time) = (Vec::new(), Vec::new(), Nanos(5));
    while edges.len() < count || !open.is_empty() {
        time.0 += random.u64(..2000) >> random.u32(..8);
        let must_end = edges.len() >= count || open.len() == deepest;
        edges.push(match open.pop_if(|_| must_end || random.bool()) {
            Some(name) => Edge { time, name, turn: Turn::End },
            None => Edge { time, name: *open.push_mut(names[random.usize(..names.len())]), turn: Turn::Begin },
        });
    }
    edges
}

/// In batches and instalments of any size.
fn profile(edges: &[Edge], random: &mut fastrand::Rng) -> Vec<Total> {
    let (mut profiler, mut totals) = (Profiler::default(), RunningTotals::default());
    let mut batches = edges.chunks(random.usize(1..1500)).peekable();
    while let Some(edges) = batches.next() {
        profiler.accept(Event::Slices { track: Track::Calls(TASK), edges, details: &[] });
        if batches.peek().is_none() || random.u8(..20) == 0 {
            profiler.take_totals().iter().for_each(|total| totals.add(TASK, total));
        }
    }
    totals.as_slice().to_vec()
}

/// The obvious way: the sums and the durations for each `key` of a stack.
fn expected<K: Ord>(edges: &[Edge], key: impl Fn(&[Name]) -> K) -> BTreeMap<K, (Sums, Vec<i64>)> {
    let (mut rows, mut names, mut open) = (BTreeMap::<_, (Sums, Vec<_>)>::new(), Vec::new(), vec![(Nanos(0), 0)]);
    for edge in edges {
        if edge.turn == Turn::Begin {
            names.push(edge.name);
            open.push((edge.time, 0));
            continue;
        }
        let (begin, in_callees) = open.pop().unwrap();
        let (inclusive_ns, row) = (edge.time.since(begin), rows.entry(key(&names)).or_default());
        names.pop();
        open.last_mut().unwrap().1 += inclusive_ns;
        let total_ns = if names.contains(&edge.name) { 0 } else { inclusive_ns };
        row.0 += Sums { calls: 1, total_ns, self_ns: inclusive_ns - in_callees, inclusive_ns };
        row.1.push(inclusive_ns as i64);
    }
    rows
}

fn assert_agree<K: Ord>(totals: &[Total], key: impl Fn(&Total) -> K, expected: BTreeMap<K, (Sums, Vec<i64>)>) {
    let mut rows = BTreeMap::<_, (Sums, Spread)>::new();
    for total in totals {
        let row = rows.entry(key(total)).or_default();
        row.0 += total.sums;
        row.1.add(&total.spread);
    }
    assert!(rows.keys().eq(expected.keys()));
    for ((sums, spread), (expected, mut durations)) in rows.into_values().zip(expected.into_values()) {
        assert_eq!(sums, expected);
        durations.sort_unstable();
        let (found, count) = (spread.statistics().unwrap(), durations.len());
        let mean = durations.iter().sum::<i64>() as f64 / count as f64;
        assert_eq!((found.min, found.mean, found.max), (durations[0] as f64, mean, durations[count - 1] as f64));
        let squares: f64 = durations.iter().map(|&duration| (duration as f64 - mean).powi(2)).sum();
        assert!((found.deviation - (squares / (count.max(2) - 1) as f64).sqrt()).abs() <= 1e-4 * mean);
        let median = durations[(count - 1) / 2] as f64;
        assert!((found.median - median).abs() <= median / 16.0, "{found:?} {median}");
    }
}

#[test]
fn loops_around_one_function_are_exact_also_within_that_function() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..20 {
        let (mut edges, mut time) = (Vec::new(), Nanos(5));
        for edge in random_calls(&mut random, 3, 4, 300) {
            let (name, turns) = (function(random.usize(..3)), [Turn::Begin, Turn::End].repeat(random.usize(..600)));
            for edge in [edge].into_iter().chain(turns.into_iter().map(|turn| Edge { name, turn, ..edge })) {
                time.0 += random.u64(..2000);
                edges.push(Edge { time, ..edge });
            }
        }
        let path = |total: &Total| total.caller.then(total.name).names();
        assert_agree(&profile(&edges, &mut random), path, expected(&edges, <[_]>::to_vec));
    }
}

#[test]
fn a_small_tree_is_exact() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let edges = random_calls(&mut random, 3, 6, 5000);
        let path = |total: &Total| total.caller.then(total.name).names();
        assert_agree(&profile(&edges, &mut random), path, expected(&edges, <[_]>::to_vec));
    }
}

#[test]
fn a_huge_tree_is_folded_and_the_flat_profile_stays_exact() {
    let mut random = fastrand::Rng::with_seed(2);
    let edges = random_calls(&mut random, 40, 2 * DEEPEST, 300_000);
    let totals = profile(&edges, &mut random);
    assert!((FREE_NODES..2 * FREE_NODES).contains(&totals.len()), "{}", totals.len());
    assert!(totals.iter().all(|total| total.caller.names().len() < DEEPEST));
    assert_agree(&totals, |total| total.name, expected(&edges, |names| names[names.len() - 1]));
}

#[test]
fn what_is_hot_gets_its_path_even_when_the_tree_is_full() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut edges = random_calls(&mut random, 40, 8, 100_000);
    let (start, solve, step) = (edges[edges.len() - 1].time.0, function(100), function(101));
    let edge = |offset, name, turn| Edge { time: Nanos(start + offset), name, turn };
    edges.push(edge(0, solve, Turn::Begin));
    edges.extend((0..50_000).flat_map(|n| [edge(1000 * n, step, Turn::Begin), edge(1000 * n + 900, step, Turn::End)]));
    edges.push(edge(50_000_000, solve, Turn::End));
    let totals = profile(&edges, &mut random);
    let calls = |caller, name| totals.iter().find(|it| (it.caller, it.name) == (caller, name)).unwrap().sums.calls;
    assert_eq!(calls(CallPath::ROOT, solve), 1);
    assert!(calls(CallPath::ROOT.then(solve), step) > 48_000);
}

#[test]
fn a_gpu_is_busy_while_any_of_its_queues_works() {
    let (mut profiler, mut totals) = (Profiler::default(), RunningTotals::default());
    let work = [
        (0, 1, "a", 100, 200),
        (0, 2, "b", 150, 300),
        (0, 1, "Barrier", 300, 600),
        (0, 1, "a", 600, 700),
        (1, 1, "a", 0, 10),
    ];
    for (device, queue, name, begin, end) in work {
        let pci_address = Name::new(category::TEXT, "0000:03:00.0");
        let lane = gpu::Queue { runtime: gpu::Runtime::Hip, device, pci_address, id: queue }.lane();
        let track = Track::Lane { pid: 1, name: lane, row: 0 };
        let name =
            Name::with_role("device_hip", name, if name == "Barrier" { Role::GpuBarrier } else { Role::GpuKernel });
        let edge = |time, turn| Edge { time: Nanos(time), name, turn };
        profiler.accept(Event::Slices {
            track,
            edges: &[edge(begin, Turn::Begin), edge(end, Turn::End)],
            details: &[],
        });
        profiler.take_totals().iter().for_each(|total| totals.add(total.task, total));
    }
    let used = totals.as_slice().iter().find(|total| total.name.text() == "Device 0 (0000:03:00.0)").unwrap();
    assert_eq!(used.sums, Sums { calls: 3, total_ns: 700, self_ns: 300, inclusive_ns: 600 });
}
