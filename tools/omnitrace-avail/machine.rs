//! What works on this machine, and the fix for what does not.

use crate::libraries::{Libraries, Toolkit};
use crate::table::Shown::{Always, Usually};
use crate::table::{Row, Table};
use omnitrace_gpu_devices::{Search, Sensors, Vendor};
use omnitrace_sampling::perf::{CpuEvent, Request, Rings, Trigger, check_events};
use rustix::fs::{Access, access};
use rustix::thread::{CapabilitySet, capabilities};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// What was found, or what is wrong and how to fix it.
type Finding = Result<String, String>;

const ROCM: Toolkit = Toolkit { variables: &["ROCM_PATH"], compilers: &["hipcc"], usual_place: Some("/opt/rocm") };
const CUDA: Toolkit =
    Toolkit { variables: &["CUDA_HOME", "CUDA_PATH"], compilers: &["nvcc"], usual_place: Some("/usr/local/cuda") };
const MPI: Toolkit =
    Toolkit { variables: &["MPI_HOME", "I_MPI_ROOT", "MPICH_DIR"], compilers: &["mpicc"], usual_place: None };

fn perf() -> Finding {
    let request = Request { trigger: Trigger::Clock(vec![1_000_000]), ..Request::default() };
    Rings::open(&request).map(|_| "stack samples come from the kernel, without signals".into()).map_err(|error| {
        let fix = match format!("{error:#}") {
            why if why.contains("paranoid") => "run `sysctl kernel.perf_event_paranoid=2` as root",
            why if why.contains("ulimit") => "raise that limit",
            _ => "in a container, add --cap-add=PERFMON",
        };
        format!("{error:#}; {fix}. Until then, timers take the samples")
    })
}

fn hardware_counters() -> Finding {
    let event = CpuEvent::named("instructions").expect("it is listed");
    match check_events([&event]).remove(0) {
        Ok(()) => Ok("`omnitrace-avail -H -A` lists them".into()),
        Err(error) => Err(format!("{error:#}; for the others, enable perf and any hypervisor's virtual PMU")),
    }
}

/// Has a child ask to be traced, which a seccomp filter or a security module may forbid.
fn try_ptrace() -> std::io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    // SAFETY: one system call, which is safe between `fork` and `exec` and touches no memory.
    unsafe {
        command.pre_exec(|| match libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
    let mut child = command.arg("--version").stdout(Stdio::null()).spawn()?;
    child.kill()?;
    child.wait().map(drop)
}

fn ptrace() -> Finding {
    const INSTEAD: &str = "Only `omnitrace-instrument -p` needs it";
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let is_privileged = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE));
    match scope.trim() {
        "3" => Err(format!("kernel.yama.ptrace_scope is 3; lower it in /etc/sysctl.d and reboot. {INSTEAD}")),
        scope @ ("1" | "2") if !is_privileged => Err(format!(
            "kernel.yama.ptrace_scope is {scope}; run `sysctl kernel.yama.ptrace_scope=0` as root. {INSTEAD}"
        )),
        _ => try_ptrace()
            .map(|()| "running processes can be given probes".into())
            .map_err(|error| format!("{error}; in a container, add --cap-add=SYS_PTRACE. {INSTEAD}")),
    }
}

fn tsc() -> Finding {
    match omnitrace_recorder::Clock::kernel_trusts_tsc() {
        true => Ok("probes read the time-stamp counter".into()),
        false => {
            Err("the kernel does not trust it, so probes use a slower clock; `dmesg | grep -i tsc` says why, and \
                      --clock tsc uses it anyway"
                .into())
        }
    }
}

fn driver(device: &str, vendor: &str, in_container: &str) -> Finding {
    if !Path::new(device).exists() {
        return Err(format!("there is no {device}; load {vendor}'s driver, or in a container add {in_container}"));
    }
    let denied = |_| format!("you may not open {device}; join the group that owns it, and log in again");
    access(device, Access::READ_OK | Access::WRITE_OK).map(|()| device.into()).map_err(denied)
}

/// By the same search as in a run.
fn sensors(vendor: Vendor, fix: &str) -> Finding {
    if !vendor.is_present() {
        return Err("there is no such GPU to ask".into());
    }
    let mut search = Search::new(vendor);
    let found = search.try_again(&[]);
    let found =
        found.ok_or_else(|| format!("{}; {fix}", search.failure.as_deref().unwrap_or("there is no library")))?;
    let describe = |sensors: &Sensors| format!("GPU {} at {}", sensors.device.number, sensors.device.address);
    Ok(found.iter().map(describe).collect::<Vec<_>>().join(", "))
}

pub fn check() -> Table {
    let libraries = Libraries::new();
    let library = |stems: &[&str], toolkit: &Toolkit, package: &str| -> Finding {
        let missing = || format!("no {}.so; install {package}, or add its folder to LD_LIBRARY_PATH", stems[0]);
        libraries.find(stems, toolkit).map(|path| path.display().to_string()).ok_or_else(missing)
    };
    let findings = [
        ("perf", perf()),
        ("CPU counters", hardware_counters()),
        ("ptrace", ptrace()),
        ("TSC", tsc()),
        ("MPI", library(&["libmpi", "libmpich", "libmpi_cray"], &MPI, "Open MPI or MPICH")),
        ("ROCm driver", driver("/dev/kfd", "AMD", "--device /dev/kfd --device /dev/dri")),
        ("ROCm HIP", library(&["libamdhip64"], &ROCM, "ROCm's HIP runtime")),
        ("ROCm HSA", library(&["libhsa-runtime64"], &ROCM, "ROCm's HSA runtime")),
        ("ROCm metrics", sensors(Vendor::Amd, "install amd-smi, and set ROCM_PATH")),
        ("CUDA driver", driver("/dev/nvidiactl", "NVIDIA", "--gpus all")),
        ("CUDA", library(&["libcuda"], &CUDA, "NVIDIA's driver")),
        ("CUDA CUPTI", library(&["libcupti"], &CUDA, "the CUDA toolkit's CUPTI")),
        ("CUDA metrics", sensors(Vendor::Nvidia, "install NVML, which comes with the driver")),
    ];
    let rows = findings.into_iter().map(|(name, finding)| {
        let is_available = finding.is_ok();
        let cells = vec![name.into(), is_available.to_string(), finding.unwrap_or_else(|fix| fix)];
        Row { cells, category: "machine".into(), is_available }
    });
    let columns =
        vec![("ON THIS MACHINE", Always), ("AVAILABLE", Always), ("FOUND, OR THE FIX", Usually("description"))];
    Table { columns, rows: rows.collect() }
}
