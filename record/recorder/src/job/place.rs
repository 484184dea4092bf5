//! Which host this is, and which rank of which job.

use omnitrace_capture::status_field;
use omnitrace_events::job::{Launch, Launcher, PMI_RANK, SLURM_STEP};
use omnitrace_events::{Name, Origin, Rank, category};
use omnitrace_sampling::{now, read_together};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs};
use xxhash_rust::xxh3::xxh3_64;

pub struct Place {
    pub rank: Rank,
    /// For its folder.
    pub job_name: String,
    /// Whether a rank of another job has started ours, by `MPI_Comm_spawn`.
    pub is_spawned: bool,
}

/// What our own environment says.
pub fn launch() -> Option<Launch> {
    let variables: BTreeMap<_, _> = env::vars_os().collect();
    Launch::find(|name| variables.get(OsStr::new(name)).map(|value| value.as_bytes()))
}

/// Hydra puts nothing in the environment that names the job, but tells its proxy on each host where `mpiexec` listens.
fn hydra_address() -> Option<Vec<u8>> {
    std::iter::successors(status_field("self", "PPid"), |pid| status_field(pid, "PPid")).find_map(|pid| {
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let after = |flag: &[u8]| line.split(|&byte| byte == 0).skip_while(|word| *word != flag).nth(1);
        Some([after(b"--control-port")?, after(b"--pgid")?].join(&0))
    })
}

fn values(names: &[&str]) -> Option<Vec<u8>> {
    let values: Vec<_> = names.iter().filter_map(env::var_os).collect();
    (!values.is_empty()).then(|| values.join(".".as_ref()).into_encoded_bytes())
}

/// Whether the launcher's variables are those of the Slurm step itself, which its MPI plugins set in every step.
fn is_set_by_slurm(launcher: &Launcher, rank: u32) -> bool {
    let is_own_rank = || env::var("SLURM_PROCID").is_ok_and(|id| id.parse() == Ok(rank));
    launcher.job == SLURM_STEP || !launcher.rank.starts_with("OMPI_") && is_own_rank() && hydra_address().is_none()
}

impl Place {
    /// `None` unless a launcher started us.
    pub fn find() -> Option<Self> {
        let Launch { launcher, rank: number, count, .. } = launch()?;
        // A command that is typed into the shell of `srun --pty` runs alone.
        if env::var_os("SLURM_PTY_PORT").is_some()
            && std::io::stdin().is_terminal()
            && is_set_by_slurm(launcher, number)
        {
            return None;
        }
        let hydra = (launcher.rank == PMI_RANK).then(hydra_address).flatten();
        let identity = hydra.or_else(|| values(launcher.job)).or_else(|| values(&SLURM_STEP)).unwrap_or_default();
        let job = xxh3_64(&identity);
        let step = str::from_utf8(&identity).ok().filter(|step| {
            values(&SLURM_STEP).as_ref() == Some(&identity) && step.split('.').all(|id| id.parse::<u32>().is_ok())
        });
        let job_name = step.map_or_else(|| format!("{:010x}", job >> 24), str::to_owned);
        let is_spawned =
            env::var_os("OMPI_PARENT_PORT").is_some() || env::var_os("PMI_SPAWNED").is_some_and(|it| it == "1");
        Some(Self { rank: Rank { job, number, count }, job_name, is_spawned })
    }
}

fn wall_offset_ns() -> i64 {
    let wall = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    let (ours, wall) = read_together(|| now().0, wall);
    wall as i64 - ours as i64
}

pub fn origin(rank: Option<Rank>) -> Origin {
    let host = Name::new(category::TEXT, &rustix::system::uname().nodename().to_string_lossy()).text();
    // A clock starts when its machine boots, and a time namespace shifts it.
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host.into());
    let shift = fs::read("/proc/self/timens_offsets").unwrap_or_default();
    Origin { host, clock: xxh3_64(&[boot, shift].concat()), wall_offset_ns: wall_offset_ns(), rank, probe_cost_ns: 0 }
}
