//! Times shell lines in a scratch folder.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub struct Bench(tempfile::TempDir);

#[derive(Clone)]
pub struct Timing {
    pub seconds: f64,
    /// Of all the processes that were waited for.
    pub cpu_seconds: f64,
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

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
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
        let cpu_seconds =
            [usage.ru_utime, usage.ru_stime].iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum();
        Timing {
            seconds,
            cpu_seconds,
            peak_bytes: usage.ru_maxrss as f64 * 1024.0,
            stdout: read("stdout"),
            output_bytes,
        }
    }

    /// Runs the lines in turn, `rounds` times, so that a change in the machine's load hits them alike.
    pub fn compare<const N: usize>(&self, rounds: usize, lines: [&str; N]) -> [Runs; N] {
        let mut all = [(); N].map(|()| Runs(Vec::new()));
        for _ in 0..rounds {
            all.iter_mut().zip(lines).for_each(|(runs, line)| runs.0.push(self.run(line)));
        }
        all
    }

    /// The same for as many rounds as fit in `budget`, forwards and backwards by turns, so that no line is always first.
    pub fn compare_for<const N: usize>(&self, budget: Duration, lines: [&str; N]) -> [Runs; N] {
        let (mut all, mut order, start) = ([(); N].map(|()| Runs(Vec::new())), Vec::from_iter(0..N), Instant::now());
        for rounds in 1.. {
            order.iter().for_each(|&line| all[line].0.push(self.run(lines[line])));
            order.reverse();
            if start.elapsed() / rounds * (rounds + 1) > budget {
                break;
            }
        }
        all
    }
}

/// Where scripts/install-test-tools puts what Debian does not have.
pub fn test_tools() -> String {
    let cache = std::env::var("XDG_CACHE_HOME").unwrap_or_else(|_| std::env::var("HOME").unwrap() + "/.cache");
    cache + "/omnitrace-test-tools"
}

pub fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

/// Whether a word on the command line names this part or program, or none names any of `all`.
pub fn is_chosen(name: &str, all: &[&str]) -> bool {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| all.contains(&&**word)).collect();
    words.is_empty() || words.iter().any(|word| word == name)
}

pub struct Runs(Vec<Timing>);

impl Runs {
    pub fn median(&self, figure: impl Fn(&Timing) -> f64) -> f64 {
        median(self.0.iter().map(figure))
    }

    /// The median over the rounds of how far `figure` is above `base`'s, in percent, with its standard error.
    pub fn percent_above(&self, base: &Self, figure: impl Fn(&Timing) -> f64) -> String {
        let excesses = self.0.iter().zip(&base.0).map(|(own, base)| 100.0 * (figure(own) / figure(base) - 1.0));
        let middle = median(excesses.clone());
        // For normal noise, 1.48 median deviations are a standard one, and a median varies 1.25 times as much as a mean.
        let error = 1.48 * 1.25 * median(excesses.map(|excess| (excess - middle).abs())) / (self.0.len() as f64).sqrt();
        format!("{middle:.1} ± {error:.1}%")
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
