//! Traces programs on a real NVIDIA GPU, and prints a table of what came out. `scripts/check-cuda` runs it.

mod native;
mod pytorch;
mod recording;
mod running;

use std::process::ExitCode;

/// Rows are printed as they come, in Markdown.
#[derive(Default)]
struct Table {
    has_failure: bool,
}

impl Table {
    fn check(&mut self, what: &str, is_right: bool, found: String) {
        self.has_failure |= !is_right;
        println!("| {} | {what} | {found} |", if is_right { "ok" } else { "FAILED" });
    }

    fn figure(&mut self, what: &str, found: String) {
        println!("| | {what} | {found} |");
    }
}

type Part = fn(&mut Table) -> anyhow::Result<()>;

const PARTS: [(&str, Part); 9] = [
    ("variety", native::variety),
    ("launches", native::launches),
    ("endings", native::endings),
    ("other-release", native::other_release),
    ("training", pytorch::training),
    ("overhead", pytorch::overhead),
    ("nccl", pytorch::nccl),
    ("profiler", pytorch::profiler),
    ("jax", pytorch::jax),
];

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

fn main() -> ExitCode {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|word| PARTS.iter().all(|(name, _)| name != word)) {
        eprintln!("there is no part {unknown}; choose among {}", PARTS.map(|(name, _)| name).join(", "));
        return ExitCode::FAILURE;
    }
    let mut table = Table::default();
    println!("| | Check | Found |\n|---|---|---|");
    for (name, part) in PARTS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name)) {
        if let Err(error) = part(&mut table) {
            table.check(name, false, format!("{error:#}"));
        }
    }
    ExitCode::from(u8::from(table.has_failure))
}
