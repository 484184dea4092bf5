//! `docs/settings.md`, made from the table.

use crate::Tool;
use crate::table::{Entry, TABLE, VARIABLE_PREFIX};
use crate::value::Arity;

const INTRODUCTION: &str = "# Settings

[configuration.md](configuration.md) says which source wins, and how config files and output paths are written.

The first `--`, or else the first word that belongs to no flag, starts the program.
A list takes the words up to the next flag; without a `--` it takes one. A switch stands alone or takes
`on` or `off` (also `true`, `yes`, `1` and their opposites, in any case).

This page is generated from `base/settings/src/table.rs`: run `UPDATE_DOCS=1 cargo test -p omnitrace-settings`.
";

fn row(entry: &Entry) -> String {
    let flags = entry.flags.iter().map(|flag| {
        let short = if flag.short.is_empty() { String::new() } else { format!("`-{}`, ", flag.short) };
        let tools: Vec<_> = flag.tools.iter().map(|tool| Tool::name(*tool).trim_start_matches("omnitrace-")).collect();
        format!("{short}`--{}` ({})", flag.long, tools.join(", "))
    });
    let flags = flags.collect::<Vec<_>>().join("<br>");
    let variables: Vec<_> = entry.variables.iter().map(|name| format!("`{VARIABLE_PREFIX}{name}`")).collect();
    let shape = entry.shape.replace('|', "\\|");
    let value = match entry.arity {
        Arity::Switch | Arity::Optional => format!("`[{shape}]`"),
        Arity::One => format!("`{shape}`"),
        Arity::Many | Arity::Fitting(_) => format!("`{shape}`..."),
    };
    let default = if entry.default.is_empty() { String::new() } else { format!("`{}`", entry.default) };
    format!("| {flags} | {} | {value} | {default} | {} |\n", variables.join("<br>"), entry.help)
}

pub fn reference() -> String {
    let section = |entries: &[Entry]| {
        let rows: String = entries.iter().map(row).collect();
        format!(
            "\n## {}\n\n| Flag | Variable | Value | Default | Meaning |\n|---|---|---|---|---|\n{rows}",
            entries[0].section
        )
    };
    [INTRODUCTION.to_owned()].into_iter().chain(TABLE.chunk_by(|a, b| a.section == b.section).map(section)).collect()
}

#[test]
fn the_page_in_the_docs_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, reference()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == reference(),
        "run UPDATE_DOCS=1 cargo test -p omnitrace-settings"
    );
}
