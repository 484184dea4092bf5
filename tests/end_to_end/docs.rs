//! The pages' links lead somewhere, and the flags that they give exist.

use crate::support::{Sandbox, source};
use regex::Regex;
use std::collections::HashMap;
use std::fs::read_to_string;
use std::path::PathBuf;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = source("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().unwrap() == "md").chain(["README.md", "CHANGELOG.md"].map(source));
    paths.map(|path| (path.clone(), read_to_string(path).unwrap())).collect()
}

fn anchor_of(line: &str) -> Option<String> {
    let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    Some(heading.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect())
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let (link, readme) =
        (Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap(), read_to_string(source("README.md")).unwrap());
    for (page, text) in pages() {
        for (whole, [file, anchor]) in link.captures_iter(&text).map(|found| found.extract()) {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || read_to_string(&target).unwrap().lines().filter_map(anchor_of).any(|it| it == anchor);
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{page:?} has {whole}");
        }
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("{name})")), "the README lacks {name}");
    }
}

#[test]
fn every_flag_in_an_example_is_in_its_commands_help() {
    let (sandbox, mut helps) = (Sandbox::new(), HashMap::new());
    let example = Regex::new(r"(omnitrace-(?:run|sample|instrument|report|avail|session))( [^`#|\n]*)").unwrap();
    for (page, text) in pages() {
        for (whole, [tool, rest]) in example.captures_iter(&text).map(|found| found.extract()) {
            let help =
                helps.entry(tool.to_owned()).or_insert_with(|| sandbox.run(&format!("{tool} --help")).ok().stdout);
            let words: Vec<_> = help.split([' ', ',', '[', ']', '\n']).collect();
            let mut flags = rest.split(' ').take_while(|&word| word != "--").filter(|word| word.starts_with('-'));
            assert!(flags.all(|flag| words.contains(&flag)), "{page:?} has {whole}");
        }
    }
}
