//! Our commands beside their peers and the floor, in one run. docs/performance.md has the method and the figures.
//!
//!     cargo bench --bench speed -- [probes] [start] [rewrite] [overhead] [sampling]

mod measure;
mod probes;
mod programs;
mod sampling;

type Part = fn(&measure::Bench);

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, Part); _] = [
        ("probes", probes::calls),
        ("start", probes::start),
        ("rewrite", programs::rewrite),
        ("overhead", programs::overhead),
        ("sampling", sampling::sampling),
    ];
    for (_, part) in parts.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name)) {
        part(&measure::Bench::new());
    }
}
