//! `KEY = value` lines, with comments, quotes and variables.

use super::{Fault, Item};
use crate::value::is_separator;
use std::collections::HashMap;

/// Variables that are made of each other grow without end.
const LONGEST_VALUE: usize = 1 << 16;
/// The opening and the closing one, and whether variables are read between them. Word processors type the last two.
const QUOTES: [(char, char, bool); 4] = [('"', '"', true), ('\'', '\'', false), ('“', '”', true), ('‘', '’', false)];

struct Variables<F> {
    own: HashMap<String, String>,
    exported: HashMap<String, String>,
    environment: F,
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(text.len()))
}

impl<F: Fn(&str) -> Option<String>> Variables<F> {
    /// The value of the reference that `text` starts with, after its `$`, and what follows it.
    fn read<'t>(&self, text: &'t str) -> Result<Option<(String, &'t str)>, String> {
        let braced = text.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let reference = braced.map_or(text, |(inside, _)| inside);
        let (name, after) = split_name(reference.strip_prefix("env:").unwrap_or(reference));
        let rest = braced.map_or(after, |(_, rest)| rest);
        if reference.starts_with("env:") {
            let value = (self.environment)(name).or_else(|| self.exported.get(name).cloned());
            return Ok(Some((value.unwrap_or_default(), rest)));
        }
        // `$env{X}` and `$cfg{X}` are keys of paths, and a lone `$` ends a regular expression.
        if name.is_empty() || ["env", "cfg"].contains(&name) && after.starts_with('{') {
            return Ok(None);
        }
        let missing = || format!("${name} is not defined above; for the environment's, write $env:{name}");
        Ok(Some((self.own.get(&name.to_ascii_uppercase()).ok_or_else(missing)?.clone(), rest)))
    }

    /// Without its quotes and its comment, and with its variables filled in.
    fn value(&self, text: &str) -> Result<String, String> {
        let (mut value, mut kept, mut rest) = (String::new(), 0, text);
        let (mut quote, mut is_between_words) = (None, true);
        while let Some(letter) = rest.chars().next() {
            rest = &rest[letter.len_utf8()..];
            let opened = QUOTES.iter().find(|(opening, ..)| is_between_words && *opening == letter);
            let was_between_words = std::mem::replace(&mut is_between_words, is_separator(letter));
            match (quote, opened) {
                (None, _) if letter == '#' && was_between_words => break,
                (None, Some(&(_, closing, expands))) => quote = Some((closing, expands)),
                (Some((closing, _)), _) if letter == closing => (quote, is_between_words) = (None, true),
                (None | Some((_, true)), _) if letter == '$' => {
                    let text;
                    (text, rest) = self.read(rest)?.unwrap_or(("$".into(), rest));
                    value.push_str(&text);
                }
                _ => value.push(letter),
            }
            if quote.is_some() || !letter.is_whitespace() {
                kept = value.len();
            }
            if value.len() > LONGEST_VALUE {
                return Err("the value is longer than 64 KB".into());
            }
        }
        value.truncate(kept);
        quote.map_or(Ok(value), |(closing, _)| Err(format!("the closing {closing} is missing")))
    }
}

pub fn items(text: &str, environment: impl Fn(&str) -> Option<String>) -> Result<Vec<Item>, Fault> {
    let mut variables = Variables { own: HashMap::new(), exported: HashMap::new(), environment };
    let mut items = Vec::new();
    // Files that were joined with `cat` have a byte-order mark within.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    for (line, text) in (1..).zip(lines).filter(|(_, text)| !text.is_empty() && !text.starts_with('#')) {
        // Lines get pasted from job scripts.
        let exported = text.strip_prefix("export").filter(|rest| rest.starts_with(char::is_whitespace));
        let text = exported.map_or(text, str::trim_start);
        let (key, rest) =
            text.split_at(text.find(|letter: char| letter.is_whitespace() || letter == '=').unwrap_or(text.len()));
        let rest = rest.trim_start();
        let export = key.strip_prefix("$env:").or(exported.map(|_| key));
        if export.unwrap_or(key).is_empty() || rest.is_empty() || rest.starts_with('#') {
            return Err((line, format!("expected NAME = VALUE, or # before a comment, but found {text:?}")));
        }
        let value =
            variables.value(rest.strip_prefix('=').unwrap_or(rest).trim_start()).map_err(|fault| (line, fault))?;
        match (export, key.strip_prefix('$')) {
            (Some(name), _) => {
                variables.exported.insert(name.into(), value.clone());
                items.push(Item { line, key: name.into(), value, is_export: true });
            }
            (None, Some(name)) => drop(variables.own.insert(name.to_ascii_uppercase(), value)),
            (None, None) => items.push(Item { line, key: key.into(), value, is_export: false }),
        }
    }
    Ok(items)
}
