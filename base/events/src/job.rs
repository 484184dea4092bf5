//! How a process learns from its environment that it is a rank of a parallel job.

/// Tells the ranks of a job that is started under a recorder how to get recorders of their own. Open MPI passes on to
/// other hosts only the variables that start like this one.
///
/// Its value is `FINGERPRINT:REST:TOOL`: the [`Launch::fingerprint`] of the recorder that set it in decimal, or 0;
/// what only the tool reads; and the tool's path.
pub const HANDOVER_VARIABLE: &str = "OMPI_OMNITRACE_HANDOVER";

/// The tool's first argument when the runtime calls it in place of a rank. The path that was given to `execve` and the
/// process's arguments follow.
pub const TAKE_OVER_PROCESS: &core::ffi::CStr = c"--take-over-process";
/// The tool's first argument when a launcher calls it in place of a rank. The rank's command follows.
pub const TAKE_OVER_COMMAND: &str = "--take-over-command";

/// The variables that one kind of launcher sets.
pub struct Launcher {
    pub rank: &'static str,
    pub count: &'static str,
    /// Together they tell one job from another.
    pub job: &'static [&'static str],
}

pub const PMI_RANK: &str = "PMI_RANK";
pub const SLURM_STEP: [&str; 2] = ["SLURM_JOB_ID", "SLURM_STEP_ID"];

/// Many scripts set `RANK` themselves, so it counts only beside this variable of `torchrun`'s.
const TORCH_RUN: &str = "TORCHELASTIC_RUN_ID";

/// Slurm comes last, because `mpirun` uses it to start its daemons, whose variables the ranks inherit. Either may start
/// `torchrun`.
const LAUNCHERS: [Launcher; 5] = [
    Launcher {
        rank: "RANK",
        count: "WORLD_SIZE",
        job: &[TORCH_RUN, "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"],
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        count: "OMPI_COMM_WORLD_SIZE",
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"],
    },
    Launcher { rank: "PALS_RANKID", count: "PMI_SIZE", job: &["PALS_APID"] },
    Launcher { rank: PMI_RANK, count: "PMI_SIZE", job: &["I_MPI_HYDRA_UUID", "PMI_JOBID", "FLUX_JOB_ID"] },
    Launcher { rank: "SLURM_PROCID", count: "SLURM_STEP_NUM_TASKS", job: &SLURM_STEP },
];

/// Slurm's steps from here up are no parallel jobs: the batch script, or the shell of `salloc`.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// The programs that start a job, and those that they start on each host.
const LAUNCHING_PROGRAMS: &str = "mpirun mpiexec orterun prterun prte prun srun orted prted hydra_pmi_proxy hydra_bstrap_proxy \
                                  pmi_proxy torchrun";

/// Debian and Intel add the implementation's name after a dot.
pub fn is_launching_program(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let is_script = [&b".sh"[..], b".py"].iter().any(|end| name.ends_with(end));
    let stem = name.split(|&byte| byte == b'.').next();
    !is_script && LAUNCHING_PROGRAMS.split(' ').any(|known| stem == Some(known.as_bytes()))
}

/// What a launcher has told a process.
#[derive(Clone, Copy)]
pub struct Launch {
    pub launcher: &'static Launcher,
    pub rank: u32,
    pub count: Option<u32>,
    /// Equal in a rank and in the processes that it starts, unless it starts them through a launcher.
    pub fingerprint: u64,
}

impl Launch {
    pub fn find<'a>(variable: impl Fn(&str) -> Option<&'a [u8]>) -> Option<Self> {
        let number = |name: &str| core::str::from_utf8(variable(name)?).ok()?.parse::<u32>().ok();
        let mut launchers = LAUNCHERS.iter().filter(|it| it.job[0] != TORCH_RUN || variable(TORCH_RUN).is_some());
        let (launcher, rank) = launchers.find_map(|launcher| Some((launcher, number(launcher.rank)?)))?;
        let is_outside_steps =
            launcher.job == SLURM_STEP && number(SLURM_STEP[1]).is_none_or(|step| step >= FIRST_SPECIAL_STEP);
        // A task's prolog and epilog get the task's variables.
        let is_prolog = variable("SLURM_SCRIPT_CONTEXT").is_some_and(|context| context.ends_with(b"_task"));
        let values = launcher.job.iter().chain(&SLURM_STEP).chain([&launcher.rank]).filter_map(|name| variable(name));
        let fingerprint = values.flatten().fold(1u64, |hash, &byte| hash.wrapping_mul(257).wrapping_add(byte.into()));
        let count = number(launcher.count).filter(|&count| count > rank);
        (!is_outside_steps && !is_prolog).then_some(Self { launcher, rank, count, fingerprint })
    }
}
