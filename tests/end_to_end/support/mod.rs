//! A folder to build and trace programs in.

pub mod job;
pub mod mpi;
pub mod nvidia;
pub mod rocm;
pub mod sampling;
mod trace;

pub use trace::Trace;

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(240);

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Where scripts/install-test-tools puts what Debian does not have.
pub fn test_tools() -> PathBuf {
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join("omnitrace-test-tools")
}

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Ran {
    /// The exit code, or the negated number of the signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// It failed before the program ran, with all of `words` in its message.
    #[track_caller]
    pub fn refused(self, words: &[&str]) {
        assert!(
            self.status == 1 && self.stdout.is_empty() && words.iter().all(|word| self.stderr.contains(word)),
            "{self:#?}"
        );
    }
}

/// A command in a process group of its own, which is killed if it hangs or the test fails.
pub struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
    _watchdog: mpsc::Sender<()>,
}

pub fn signal(pid: i32, signal: i32) {
    // SAFETY: it touches no memory.
    unsafe { libc::kill(pid, signal) };
}

pub fn children(pid: i32) -> Vec<i32> {
    omnitrace_sampling::procfs::children_of(pid as u32).into_iter().map(|pid| pid as i32).collect()
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("{command:?}: {error}; run scripts/install-test-tools"));
        let ((_watchdog, dropped), group) = (mpsc::channel(), -(child.id() as i32));
        std::thread::spawn(move || {
            if dropped.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                signal(group, libc::SIGKILL);
            }
        });
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child, _watchdog }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    /// That of the child that records, for a command that has started a program.
    pub fn recorder_pid(&self) -> i32 {
        let is_recorder =
            |pid: &i32| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap().starts_with("omnitrace");
        children(self.pid()).into_iter().find(is_recorder).unwrap()
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn type_in(&mut self, text: &str) {
        std::io::Write::write_all(self.child.stdin.as_mut().unwrap(), text.as_bytes()).unwrap();
    }

    /// Closes its input and waits for it.
    pub fn finish(mut self) -> Ran {
        fn text(mut pipe: impl Read) -> String {
            let mut bytes = Vec::new();
            pipe.read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        }
        drop(self.child.stdin.take());
        let stderr = self.child.stderr.take().unwrap();
        let stderr = std::thread::spawn(move || text(stderr));
        let (stdout, stderr, status) = (text(&mut self.stdout), stderr.join().unwrap(), self.child.wait().unwrap());
        Ran { status: status.code().unwrap_or_else(|| -status.signal().unwrap()), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            signal(-self.pid(), libc::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

/// Waits for something that must happen.
#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE / 4, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        // Under /tmp, where libraries are not taken for the system's.
        Self(tempfile::tempdir().unwrap())
    }

    /// With `./app` built from a file in tests/programs.
    pub fn with(program: &str, flags: &str) -> Self {
        let sandbox = Self::new();
        let compiler = if program.ends_with(".cpp") { "g++" } else { "gcc" };
        sandbox.run(&format!("{compiler} -O2 -pthread $TESTS/programs/{program} -o app {flags}")).ok();
        sandbox
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// A shell line, with our tools on `PATH`, results going to `results`, and `$TESTS` naming this folder's parent.
    pub fn shell(&self, line: &str) -> Command {
        let tools = Path::new(env!("CARGO_BIN_EXE_omnitrace-run")).parent().unwrap();
        // A test run in the background starts with SIGINT ignored.
        let mut command = Command::new("env");
        command
            .args(["--default-signal", "bash", "-c", line])
            .current_dir(self.0.path())
            .env_clear()
            .env("TESTS", source("tests"))
            .env("HOME", self.path("home"));
        command
            .env("PATH", [tools.as_os_str(), "/usr/bin:/bin".as_ref()].join(OsStr::new(":")))
            .env("OMNITRACE_OUTPUT_PATH", self.path("results"));
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Running::start(&mut self.shell(line)).finish()
    }

    /// The line's one command has the pid that [`Running`] tells.
    pub fn start(&self, line: &str) -> Running {
        Running::start(&mut self.shell(&format!("exec {line}")))
    }

    /// Runs a line that records one trace, in place of any earlier results.
    pub fn record(&self, line: &str) -> (Ran, Trace) {
        let _ = std::fs::remove_dir_all(self.path("results"));
        let ran = self.run(line);
        let trace = self.find_trace().unwrap_or_else(|| panic!("no trace from {line}: {ran:#?}"));
        (ran, trace)
    }

    /// Waits until the trace that is being written has so many readings of the tracks whose names have this start.
    #[track_caller]
    pub fn await_readings(&self, start: &str, count: usize) {
        eventually(|| self.find_trace().map_or(0, |trace| trace.readings_so_far(start).len()) >= count);
    }

    pub fn find_trace(&self) -> Option<Trace> {
        let files = walkdir::WalkDir::new(self.path("results")).into_iter().flatten();
        let mut traces: Vec<_> =
            files.filter(|file| file.file_name().to_string_lossy().starts_with("perfetto-trace")).collect();
        assert!(traces.len() <= 1, "{traces:?}");
        traces.pop().map(|file| Trace(file.into_path()))
    }
}

/// Each version of Python from conda-forge, and Debian's, which is stripped.
pub fn interpreters() -> impl Iterator<Item = String> {
    let of_conda = |minor| format!("{}/python-3.{minor}/bin/python", test_tools().display());
    (9..=14).map(of_conda).chain(["/usr/bin/python3".to_owned()])
}
