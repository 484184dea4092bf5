//! `simulated-gpu COMMAND...` becomes the command, on a machine that seems to have two AMD GPUs: it has a made-up /sys
//! in a mount namespace of its own, and the simulated driver preloaded. Its descendants are on that machine too.

mod cards;
mod namespace;
mod sysfs;

use anyhow::{Context, Result, ensure};
use std::os::unix::process::CommandExt;

fn main() -> Result<()> {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().context("usage: simulated-gpu COMMAND...")?;
    let driver = std::env::current_exe()?.with_file_name("libsimulated_gpu_driver.so");
    ensure!(driver.exists(), "{} is missing: build the whole package", driver.display());
    let preloads = std::env::join_paths(std::env::var_os("LD_PRELOAD").into_iter().chain([driver.into()]))?;

    namespace::enter().context("cannot make a mount namespace; that takes root, or user namespaces")?;
    namespace::replace("/sys", &["devices/system", "fs", "kernel"]).context("cannot replace /sys")?;
    // The SMI libraries leave their locks here.
    namespace::replace("/dev/shm", &[]).context("cannot replace /dev/shm")?;
    sysfs::populate().context("cannot fill /sys")?;

    let failure = std::process::Command::new(&program).args(words).env("LD_PRELOAD", preloads).exec();
    Err(failure).with_context(|| format!("cannot run {}", program.display()))
}
