//! Runs shell lines in the current folder, where `scripts/check-cuda` has put the programs.

use crate::recording::Recording;
use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

/// The "name value" lines that a program printed.
pub struct Printed(String);

impl Printed {
    pub fn texts<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' '))
    }

    pub fn all(&self, name: &str) -> Vec<f64> {
        self.texts(name).filter_map(|text| text.parse().ok()).collect()
    }

    pub fn one(&self, name: &str) -> Result<f64> {
        self.all(name).pop().with_context(|| format!("the program did not print its {name}"))
    }
}

/// Some of the programs kill themselves.
pub fn run(line: &str) -> Result<Printed> {
    const KILLED: i32 = 128 + libc::SIGKILL;
    let output = Command::new("sh").args(["-c", &format!("{line}; exit $?")]).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(matches!(output.status.code(), Some(0 | KILLED)), "`{line}` ended with {}: {errors}", output.status);
    Ok(Printed(String::from_utf8_lossy(&output.stdout).into_owned()))
}

/// With the default settings. The results replace those in the folder `name`.
pub fn traced(name: &str, line: &str) -> String {
    format!("rm -rf {name}; OMNITRACE_OUTPUT_PATH={name} omnitrace-run -- {line}")
}

pub fn record(name: &str, line: &str) -> Result<(Printed, Recording)> {
    let printed = run(&traced(name, line))?;
    let mut files = walkdir::WalkDir::new(name).into_iter().flatten();
    let trace = files.find(|file| file.file_name().to_string_lossy().starts_with("perfetto-trace"));
    Ok((printed, Recording::read(trace.context("there is no trace")?.path())?))
}

/// A program that answers each line of input with a line.
pub struct Dialogue(Child);

impl Dialogue {
    pub fn start(line: &str) -> Result<Self> {
        let mut shell = Command::new("sh");
        Ok(Self(shell.args(["-c", line]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?))
    }

    pub fn listen(&mut self) -> Result<Printed> {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().context("it has no output")?).read_line(&mut line)?;
        Ok(Printed(line))
    }

    pub fn ask(&mut self) -> Result<Printed> {
        writeln!(self.0.stdin.as_mut().context("it has no input")?)?;
        self.listen()
    }

    pub fn hang_up(&mut self) {
        self.0.stdin = None;
    }
}

impl Drop for Dialogue {
    /// Waiting closes its input.
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
