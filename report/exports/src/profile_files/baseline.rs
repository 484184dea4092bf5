//! `--profile-diff`: this run's call tree less that of an earlier one, which may be Omnitrace's.

use super::sheet::{Sheet, Thread, indentation};
use anyhow::{Context, Result};
use omnitrace_analysis::CallTree;
use omnitrace_events::{CallPath, Name, Sums, category};
use omnitrace_settings::Settings;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The dated folder, a prefix's, and the one for what was moved aside.
const SEARCH_DEPTH: usize = 4;

#[derive(Deserialize)]
struct File {
    timemory: BTreeMap<String, Component>,
}

#[derive(Deserialize)]
struct Component {
    ranks: Vec<Rank>,
}

#[derive(Deserialize)]
struct Rank {
    graph: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    prefix: String,
    depth: u16,
    entry: Entry,
}

#[derive(Deserialize)]
struct Entry {
    laps: i64,
    accum: f64,
}

/// The newest `START.json` or `START-NUMBER.json`.
fn find(folder: &Path, start: &str) -> Option<PathBuf> {
    let is_it = |path: &Path| {
        let stem = path.to_str()?.strip_suffix(".json")?;
        let stem = stem.rsplit_once('-').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(stem, |it| it.0);
        stem.strip_suffix(start)?.ends_with('/').then_some(())
    };
    let files = walkdir::WalkDir::new(folder).max_depth(SEARCH_DEPTH).into_iter().flatten();
    let files = files.filter(|file| file.file_type().is_file() && is_it(file.path()).is_some());
    Some(files.filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file.into_path()))).max()?.1)
}

/// Each row is its depth, name, calls and time.
fn add<'a>(tree: &mut CallTree, rows: impl Iterator<Item = (usize, &'a str, i64, i64)>) {
    let mut stack = Vec::<(CallPath, Name)>::new();
    for (depth, name, calls, time) in rows {
        stack.truncate(depth);
        let (name, time) = (Name::new(category::TEXT, name), time as u64);
        let caller = stack.last().map_or(CallPath::ROOT, |&(path, caller)| {
            tree.node(path, caller).sums += Sums { self_ns: time.wrapping_neg(), ..Sums::default() };
            path.then(caller)
        });
        tree.node(caller, name).sums += Sums { calls: calls as u64, total_ns: time, self_ns: time, inclusive_ns: time };
        stack.push((caller, name));
    }
}

fn take_off(tree: &mut CallTree, text: &[u8], component: &str) -> Result<()> {
    let file: File = serde_json::from_slice(text)?;
    let ranks = &file.timemory.get(component).with_context(|| format!("it has no {component}"))?.ranks;
    let rows = ranks.iter().flat_map(|rank| &rank.graph).map(|Row { prefix, depth, entry }| {
        let (depth, name) = (usize::from(*depth), prefix.split_once(">>> ").map_or(&**prefix, |(_, name)| name));
        let name = name.strip_prefix(&indentation(depth)).unwrap_or(name);
        (depth, name, entry.laps.wrapping_neg(), -entry.accum as i64)
    });
    add(tree, rows);
    Ok(())
}

/// Threads and ranks are added up, as two runs need not have the same.
pub fn compare(sheet: &Sheet, settings: &Settings, program: &str) -> Result<Sheet> {
    let expand = |pattern: &Path| settings.expand(pattern, program.as_ref());
    let (folder, name) = (expand(settings.input_path.as_ref().unwrap_or(&settings.output_path)), sheet.component.name);
    let prefix = expand(&settings.input_prefix.0).to_string_lossy().into_owned();
    let path = find(&folder, &format!("{prefix}{name}")).or_else(|| find(&folder, &format!("{prefix}-{name}")));
    let path =
        path.with_context(|| format!("there is no {prefix}{name}.json under {} to compare with", folder.display()))?;

    let mut tree = CallTree::default();
    let rows = sheet.threads.iter().flat_map(|thread| &thread.rows);
    add(&mut tree, rows.map(|row| (row.depth, row.label(), row.count() as i64, row.figures.sums.inclusive_ns as i64)));
    let taken_off = std::fs::read(&path).map_err(Into::into).and_then(|text| take_off(&mut tree, &text, name));
    taken_off.with_context(|| format!("cannot compare with {}", path.display()))?;
    let threads = [Thread { rank: None, pid: None, number: None, rows: tree.rows(false) }].into();
    let notes = [format!("This run less {}.", path.display())].into_iter().chain(sheet.notes.iter().cloned()).collect();
    Ok(Sheet { component: sheet.component, threads, throttled: Default::default(), notes })
}

#[test]
fn damaged_files_are_refused_or_read() {
    let text = br#"{"timemory": {"c": {"ranks": [{"graph": [
        {"prefix": "|0>>> main", "depth": 0, "entry": {"laps": 1, "accum": 90}},
        {"prefix": "|0>>> |_work", "depth": 1, "entry": {"laps": 12, "accum": 7e1}}]}]}}}"#;
    let read = |text: &[u8]| {
        let mut tree = CallTree::default();
        take_off(&mut tree, text, "c").ok()?;
        let row =
            |row: &omnitrace_analysis::TreeRow| (row.label(), row.count() as i64, row.figures.sums.self_ns as i64);
        Some(tree.rows(false).iter().map(row).collect::<Vec<_>>())
    };
    assert_eq!(read(text).unwrap(), [("main", -1, -20), ("work", -12, -70)]);
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..5000 {
        let mut text = *text;
        text[random.usize(..text.len())] = random.choice(*b"-019e\"[}|> \xff").unwrap();
        assert!(read(&text).is_none_or(|rows| rows.len() <= 2));
    }
}
