//! Made-up runs of any size, in shapes that are hard on a reader.

use fastrand::Rng;
use omnitrace_analysis::{Profiler, SampleSlices};
use omnitrace_events::*;
use omnitrace_merge::prepare_rank;
use omnitrace_perfetto::TraceWriter;
use std::path::Path;

/// Writes a run of about so many slices to a folder.
pub type Shape = fn(&Path, u64);

pub const SHAPES: [(&str, Shape); 7] = [
    ("names", many_long_names),
    ("recursion", deep_recursion),
    ("threads", many_threads),
    ("samples", samples),
    ("locks", locks),
    ("kernels", kernels),
    ("messages", |folder, slices| job(folder, 16, RANKS_PER_HOST, slices.div_ceil(16 * SLICES_PER_ROUND))),
];

/// One process, with its profile as the recorder would store it.
struct Recording {
    writer: TraceWriter,
    profiler: Profiler,
    pid: u32,
    threads: u32,
    batch: Batch,
}

impl Sink for Recording {
    fn accept(&mut self, event: Event<'_>) {
        self.profiler.accept(event);
        self.writer.accept(event);
        self.writer.wait_for_room();
    }
}

impl Recording {
    fn new(folder: &Path, origin: Origin, pid: u32, threads: u32) -> Self {
        let path = folder.join(format!("perfetto-trace-{}.proto", origin.rank.map_or(pid, |rank| rank.number)));
        let writer = TraceWriter::new(std::fs::File::create(path).unwrap()).unwrap();
        let mut new = Self { writer, profiler: Profiler::default(), pid, threads, batch: Batch::default() };
        new.accept(Event::Origin(origin));
        new.accept(Event::Process { pid, parent: 0, name: "app" });
        (0..threads).for_each(|number| new.accept(Event::Thread { task: new.task(number), number, name: "app" }));
        new
    }

    fn alone(folder: &Path, threads: u32) -> Self {
        Self::new(
            folder,
            Origin { host: "node", clock: 0, wall_offset_ns: 0, rank: None, probe_cost_ns: 0 },
            1000,
            threads,
        )
    }

    fn task(&self, thread: u32) -> Task {
        Task { pid: self.pid, tid: self.pid + thread }
    }

    fn edge(&mut self, time: u64, name: Name, turn: Turn) -> Facts<'_> {
        self.batch.push(Edge { time: Nanos(time), name, turn })
    }

    /// Returns the facts of its begin.
    fn slice(&mut self, name: Name, begin: u64, end: u64) -> Facts<'_> {
        self.edge(begin, name, Turn::Begin);
        self.edge(end, name, Turn::End);
        Facts::about(self.batch.edges.len() - 2, &mut self.batch.details)
    }

    fn send(&mut self, track: Track) {
        let mut batch = std::mem::take(&mut self.batch);
        batch.send(track, self);
        self.batch = batch;
    }

    fn send_calls(&mut self, thread: u32) {
        self.send(Track::Calls(self.task(thread)));
    }

    /// A random call tree of so many calls, which starts at `time`.
    fn calls(&mut self, thread: u32, names: &[Name], count: u64, time: &mut u64, random: &mut Rng) {
        let (mut open, mut left) = (Vec::new(), count);
        while left > 0 || !open.is_empty() {
            *time += random.u64(20..400);
            let must_end = left == 0 || open.len() == 30;
            match open.pop_if(|_| must_end || random.bool()) {
                Some(name) => _ = self.edge(*time, name, Turn::End),
                None => {
                    self.edge(*time, *open.push_mut(names[random.usize(..names.len())]), Turn::Begin);
                    left -= 1;
                }
            }
            if self.batch.edges.len() == 2048 {
                self.send_calls(thread);
            }
        }
        self.send_calls(thread);
    }

    fn finish(mut self) {
        (0..self.threads).for_each(|number| self.accept(Event::ThreadEnd(self.task(number))));
        self.accept(Event::ProcessEnd(self.pid));
        self.writer.accept(Event::Totals(&self.profiler.take_totals()));
        self.writer.accept(Event::End);
        self.writer.finish().unwrap();
    }
}

fn functions(category: &str, count: u64, spell: impl Fn(u64) -> String) -> Vec<Name> {
    (0..count.max(1)).map(|index| Name::new(category, &spell(index))).collect()
}

fn short(index: u64) -> String {
    format!("function_{index}")
}

/// Some 300 characters.
fn template(index: u64) -> String {
    let view = format!("Kokkos::View<double**, Kokkos::LayoutLeft, Kokkos::MemoryTraits<{}u> >", index % 7);
    format!("void solver::Stage{index}<{view}, {view}>::apply({view} const&, {view}&, int)")
}

/// A name for every 50 calls.
fn many_long_names(folder: &Path, slices: u64) {
    let mut run = Recording::alone(folder, 1);
    run.calls(0, &functions(category::HOST, slices / 50, template), slices, &mut 1, &mut Rng::with_seed(1));
    run.finish();
}

/// Fifty descents.
fn deep_recursion(folder: &Path, slices: u64) {
    let (mut run, names, mut time) = (Recording::alone(folder, 1), functions(category::HOST, 3, short), 0);
    let levels = 0..slices as usize / 50;
    for _ in 0..50 {
        let begins = levels.clone().map(|level| (level, Turn::Begin));
        for (level, turn) in begins.chain(levels.clone().rev().map(|level| (level, Turn::End))) {
            time += 30 + level as u64 % 7;
            run.edge(time, names[level % 3], turn);
        }
        run.send_calls(0);
    }
    run.finish();
}

/// A thread for every 1,000 calls, all alive at once. Each has a few of the program's functions.
fn many_threads(folder: &Path, slices: u64) {
    let threads = slices.div_ceil(1000) as u32;
    let (mut run, mut random) = (Recording::alone(folder, threads), Rng::with_seed(2));
    let names = functions(category::HOST, 20 + 4 * u64::from(threads), short);
    for (round, thread) in (0..10).flat_map(|round| (0..threads).map(move |thread| (round, thread))) {
        run.calls(thread, &names[4 * thread as usize..][..3], 100, &mut (1 + round * 100_000), &mut random);
    }
    run.finish();
}

/// A sample for every five slices, of stacks that are some 25 deep.
fn samples(folder: &Path, slices: u64) {
    let (mut run, mut drawing, mut random) =
        (Recording::alone(folder, 8), SampleSlices::new(category::SAMPLED), Rng::with_seed(3));
    let module = Name::new(category::FILE, "/app");
    let frame =
        |(address, function)| Frame::new(FrameInfo { function, module, address: LinkAddress(address), source: None });
    let frames: Vec<_> = (0..).zip(functions(category::SAMPLED, 2000, short)).map(frame).collect();
    for sample in 0..slices / 5 {
        let mut stack = frames[..20].to_vec();
        for _ in 0..random.usize(2..9) {
            let skewed = (random.f64().powi(3) * 6.0) as usize;
            stack.push(frames[(stack[stack.len() - 1].info().address.0 as usize * 7 + skewed) % frames.len()]);
        }
        let (task, time) = (run.task(sample as u32 % 8), Nanos((sample / 8 + 1) * 1_000_000));
        let sample = Sample { task, time, weight_ns: 1_000_000, cpu: None, stack: &stack, is_inferred: false };
        run.accept(Event::Sample(sample));
        drawing.add(&sample, &mut run);
    }
    (0..8).for_each(|thread| drawing.end_thread(run.task(thread), &mut run));
    run.finish();
}

/// Eight threads pass a lock round, so the path changes thread at every third slice.
fn locks(folder: &Path, slices: u64) {
    let (mut run, work) = (Recording::alone(folder, 8), Name::new(category::HOST, "work"));
    let [lock, unlock] = [("pthread_mutex_lock", Role::AcquireMutex), ("pthread_mutex_unlock", Role::ReleaseAtBegin)]
        .map(|(name, role)| Name::with_role("pthread", name, role));
    let mut random = Rng::with_seed(4);
    for (rounds, thread) in
        (0..slices / 24).step_by(20).flat_map(|first| (0..8).map(move |thread| (first..first + 20, thread)))
    {
        for turn in rounds.map(|round| (8 * round + u64::from(thread) + 8) * 1000) {
            run.slice(lock, turn - 6900, turn + random.u64(50..100)).pointer(key!("object"), 0x5000);
            run.slice(work, turn + 150, turn + random.u64(500..900));
            run.slice(unlock, turn + 950, turn + 1000 + random.u64(..50)).pointer(key!("object"), 0x5000);
        }
        run.send_calls(thread);
    }
    run.finish();
}

/// Launches of 300 kernels on one queue, with a wait after each hundred.
fn kernels(folder: &Path, slices: u64) {
    let (mut run, names, mut random) =
        (Recording::alone(folder, 1), functions("device_hip", 300, template), Rng::with_seed(5));
    let [launch, wait] = [("hipLaunchKernel", Role::Plain), ("hipDeviceSynchronize", Role::GpuWait)]
        .map(|(name, role)| Name::with_role("rocm_hip", name, role));
    let names = Vec::from_iter(names.iter().map(|name| Name::with_role(name.category(), name.text(), Role::GpuKernel)));
    let pci_address = Name::new(category::TEXT, "0000:03:00.0");
    let queue = gpu::Queue { runtime: gpu::Runtime::Hip, device: 0, pci_address, id: 1 }.lane();
    let figures = "device queue grid_x grid_y grid_z workgroup_x workgroup_y workgroup_z lds_bytes scratch_bytes \
                   vector_registers scalar_registers wave_size tid";
    let figures: Vec<_> = figures.split(' ').map(|key| Name::new(category::ARGUMENT, key)).collect();
    for step in 0..slices.div_ceil(201) {
        let (start, ids) = (1 + step * 1_100_000, || (0..100).zip(100 * step + 1..));
        for (index, id) in ids() {
            let begin = start + index * 3000;
            run.slice(launch, begin, begin + random.u64(1000..2500))
                .unsigned(key!("corr_id"), id)
                .add(Fact::FlowOut(id << 8));
        }
        run.slice(wait, start + 300_000, start + 1_020_000);
        run.send_calls(0);
        for (index, id) in ids() {
            let (begin, kernel) = (start + (index + 1) * 10_000, id % 300);
            let mut facts = run.slice(names[kernel as usize], begin, begin + random.u64(5000..9900));
            (0..).zip(&figures).for_each(|(place, &key)| {
                _ = facts.unsigned(key, if place % 3 == 2 { 64 << (kernel % 5) } else { 1u64 })
            });
            facts.unsigned(key!("corr_id"), id).add(Fact::FlowIn(id << 8));
        }
        run.send(Track::Lane { pid: run.pid, name: queue, row: 0 });
    }
    run.finish();
}

/// Does to the files of a [`job`] what each rank's recorder does when it ends.
pub fn prepare_ranks(folder: &Path) {
    let budget = Some(omnitrace_settings::Settings::default().slice_budget.into());
    for file in omnitrace_merge::Job::all_under(folder, 1).into_iter().flat_map(|job| job.files) {
        prepare_rank(&file.path, file.rank, budget).unwrap();
    }
}

pub const RANKS_PER_HOST: u32 = 8;
const ROUND_NS: u64 = 1_000_000;
const CALLS_PER_ROUND: u64 = 8;
pub const SLICES_PER_ROUND: u64 = CALLS_PER_ROUND + 4;

/// In each round a rank computes, and then trades messages with the two that are [`RANKS_PER_HOST`] away. Hosts
/// have the same pids, and clocks that are seconds apart and drift.
pub fn job(folder: &Path, ranks: u32, per_host: u32, rounds: u64) {
    (0..ranks).for_each(|number| rank(folder, number, ranks, per_host, rounds));
}

fn rank(folder: &Path, number: u32, count: u32, per_host: u32, rounds: u64) {
    let (host, mut random) = (number / per_host, Rng::with_seed(number.into()));
    let mut of_host = Rng::with_seed(host.into());
    let (ahead_ns, rate) = (of_host.u64(..10_000_000_000), 1.0 + (of_host.f64() - 0.5) * 100e-6);
    let rank = Some(Rank { job: 1, number, count: Some(count) });
    let origin =
        Origin { host: format!("node{host}").leak(), clock: host.into(), wall_offset_ns: 0, rank, probe_cost_ns: 0 };
    let mut run = Recording::new(folder, origin, 1000 + number % per_host, 1);
    let (names, [send, receive]) = (
        functions(category::HOST, 200, short),
        ["MPI_Send", "MPI_Recv"].map(|name| Name::with_role("mpi", name, Role::Mpi)),
    );
    let peers = [RANKS_PER_HOST, count - RANKS_PER_HOST].map(|distance| (number + distance) % count);
    for round in 0..rounds {
        let time = |within_ns: u64| ahead_ns + ((round * ROUND_NS + within_ns) as f64 * rate) as u64;
        let flow = |side: usize, from: u32| Rng::with_seed(round << 32 | (side as u64) << 31 | u64::from(from)).u64(..);
        for start in (0..CALLS_PER_ROUND).map(|call| call * 100_000) {
            let (begin, end) = (start + random.u64(..1000), start + random.u64(1000..100_000));
            run.slice(names[random.usize(..names.len())], time(begin), time(end));
        }
        for (index, name) in [send, send, receive, receive].into_iter().enumerate() {
            let (side, start) = (index % 2, 900_000 + index as u64 * 4000);
            let mut begin = run.edge(time(start + random.u64(..500)), name, Turn::Begin);
            begin
                .unsigned(key!("communicator"), u64::MAX / 3)
                .integer(key!("peer"), peers[side])
                .integer(key!("tag"), 0);
            begin.unsigned(key!("bytes"), random.u64(..100_000));
            if name == send {
                begin.add(Fact::FlowOut(flow(side, number)));
            }
            let mut end = run.edge(time(start + random.u64(500..4000)), name, Turn::End);
            if name == receive {
                end.add(Fact::FlowIn(flow(1 - side, peers[side])));
            }
        }
        run.send_calls(0);
    }
    run.finish();
}
