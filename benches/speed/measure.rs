//! Times shell lines in a scratch folder.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

pub struct Bench(tempfile::TempDir);

#[derive(Clone)]
pub struct Timing {
    pub seconds: f64,
    /// Of the largest process.
    pub peak_bytes: f64,
    pub stdout: String,
    /// The size of what was written to `out`.
    pub output_bytes: f64,
}

impl Bench {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Our tools are on `PATH`, their results go to `out`, and `$ROOT` is the repository.
    pub fn run(&self, line: &str) -> Timing {
        let tools = Path::new(env!("CARGO_BIN_EXE_omnitrace-run")).parent().unwrap();
        let (folder, mut command) = (self.0.path(), Command::new("sh"));
        let file = |name| std::fs::File::create(folder.join(name)).unwrap();
        command
            .args(["-c", line])
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        command.env("PATH", format!("{}:/usr/bin:/bin", tools.display())).env("ROOT", env!("CARGO_MANIFEST_DIR"));
        command.env("OMNITRACE_OUTPUT_PATH", folder.join("out")).env("XDG_CACHE_HOME", folder.join("cache"));
        let _ = std::fs::remove_dir_all(folder.join("out"));

        let start = Instant::now();
        let pid = command.spawn().unwrap().id() as i32;
        // SAFETY: zeroes are a valid `rusage`, and the call only writes to it and to the status.
        let (status, usage) = unsafe {
            let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
            libc::wait4(pid, &mut status, 0, &mut usage);
            (status, usage)
        };
        let seconds = start.elapsed().as_secs_f64();
        let read = |name| String::from_utf8_lossy(&std::fs::read(folder.join(name)).unwrap()).into_owned();
        assert_eq!(status, 0, "{line}\n{}", read("stderr"));
        let files =
            walkdir::WalkDir::new(folder.join("out")).into_iter().flatten().filter(|file| file.file_type().is_file());
        let output_bytes = files.map(|file| file.metadata().unwrap().len() as f64).sum();
        Timing { seconds, peak_bytes: usage.ru_maxrss as f64 * 1024.0, stdout: read("stdout"), output_bytes }
    }

    /// Runs the lines in turn, `rounds` times, so that a change in the machine's load hits them alike.
    pub fn compare<const N: usize>(&self, rounds: usize, lines: [&str; N]) -> [Runs; N] {
        let mut all = [(); N].map(|()| Runs(Vec::new()));
        for _ in 0..rounds {
            all.iter_mut().zip(lines).for_each(|(runs, line)| runs.0.push(self.run(line)));
        }
        all
    }
}

pub struct Runs(Vec<Timing>);

impl Runs {
    pub fn median(&self, figure: impl Fn(&Timing) -> f64) -> f64 {
        let mut figures: Vec<_> = self.0.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    }

    pub fn seconds(&self) -> f64 {
        self.median(|timing| timing.seconds)
    }
}

impl Timing {
    /// The `index`th number that the program printed.
    pub fn printed(&self, index: usize) -> f64 {
        self.stdout.split_whitespace().nth(index).unwrap().parse().unwrap()
    }
}

/// Prints a row of a Markdown table.
pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

pub fn heading(cells: &[&str]) {
    println!();
    row(cells);
    println!("{}|", "|---".repeat(cells.len()));
}
