//! Finds the program as a shell would, and refuses what cannot be traced before anything runs.

use anyhow::{Context, Result, ensure};
use omnitrace_elf::{Image, MappedFile};
use omnitrace_events::program_file::ProgramKind;
use rustix::fs::{Access, StatVfsMountFlags, access};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Program {
    pub path: PathBuf,
    /// As the user typed them, from the program's own name on.
    pub words: Vec<OsString>,
}

impl Program {
    pub fn find(words: Vec<OsString>) -> Result<Self> {
        let name = Path::new(&words[0]);
        let path = if name.as_os_str().as_encoded_bytes().contains(&b'/') {
            name.to_owned()
        } else {
            let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
            let mut candidates = env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(name));
            let hint = if name.is_file() {
                format!("write ./{} for the one in this folder", name.display())
            } else {
                "check the name, or give its path".into()
            };
            let found = candidates.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok());
            found.with_context(|| format!("there is no program {} on PATH; {hint}", name.display()))?
        };
        Ok(Self { path, words })
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or(self.path.as_os_str())
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg0(&self.words[0]).args(&self.words[1..]);
        command
    }

    pub fn check_runnable(&self) -> Result<()> {
        let check = || {
            let metadata = self.path.metadata().context("check the path")?;
            ensure!(metadata.is_file(), "it is not a regular file; name the program itself");
            // A program may be run without being readable.
            if let Some(file) = MappedFile::open(&self.path).ok().filter(|file| !file.starts_with(b"#!")) {
                let image = Image::parse(&file)?;
                ensure!(
                    image.is_executable() || image.is_loader(),
                    "it is a shared library; run a program that loads it"
                );
            }
            ensure!(
                access(&self.path, Access::EXEC_OK).is_ok(),
                "it is not executable; `chmod +x` it, or move it off a noexec mount"
            );
            Ok(())
        };
        check().with_context(|| format!("cannot run {}", self.path.display()))
    }

    /// Whether its loader, or that of its interpreter, would fail on the runtime library.
    pub fn refuses_runtime(&self) -> bool {
        let Ok(file) = MappedFile::open(&self.path) else { return false };
        match ProgramKind::of(&file) {
            ProgramKind::Script(interpreter) => MappedFile::open(OsStr::from_bytes(interpreter).as_ref())
                .is_ok_and(|interpreter| ProgramKind::of(&interpreter).refuses_runtime()),
            kind => kind.refuses_runtime(),
        }
    }

    /// Whether it only asks a service to start the processes that the user means.
    pub fn hands_work_to_a_daemon(&self) -> bool {
        self.name() == "docker" && self.words.iter().any(|word| word == "run" || word == "exec")
    }

    /// For an error from starting it.
    pub fn explain(&self, error: std::io::Error) -> anyhow::Error {
        let hint = if error.kind() == std::io::ErrorKind::NotFound {
            "; the interpreter or loader that it names is missing"
        } else {
            ""
        };
        anyhow::anyhow!("cannot run {}: {error}{hint}", self.path.display())
    }

    /// Whether it runs with more rights than we have. The loader then preloads nothing, and the kernel stops perf.
    pub fn gains_privileges(&self) -> bool {
        let changes_id = |found: std::fs::Metadata| {
            found.mode() & libc::S_ISUID != 0 && found.uid() != rustix::process::getuid().as_raw()
                || found.mode() & libc::S_ISGID != 0 && found.gid() != rustix::process::getgid().as_raw()
        };
        let has_capabilities = !rustix::process::getuid().is_root()
            && rustix::fs::getxattr(&self.path, "security.capability", &mut [0u8; 64]).is_ok();
        (self.path.metadata().is_ok_and(changes_id) || has_capabilities)
            && rustix::fs::statvfs(&self.path).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOSUID))
    }
}
