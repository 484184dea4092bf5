//! Rows and columns, as the flags choose and print them.

use anyhow::{Context, Result, ensure};
use clap::ArgMatches;
use omnitrace_analysis::printable;
use regex::{Regex, RegexBuilder};
use std::io::Write;

const NARROWEST: usize = 8;

#[derive(Clone, Copy)]
pub enum Shown {
    Always,
    /// Unless `--brief` is given without this flag.
    Usually(&'static str),
    /// With this flag.
    With(&'static str),
}

pub struct Row {
    pub cells: Vec<String>,
    pub category: String,
    pub is_available: bool,
}

pub struct Table {
    pub columns: Vec<(&'static str, Shown)>,
    pub rows: Vec<Row>,
}

struct Patterns {
    wanted: Vec<Regex>,
    unwanted: Vec<Regex>,
}

impl Patterns {
    fn new<'a>(texts: impl Iterator<Item = &'a String>, ignores_case: bool) -> Result<Self> {
        let mut patterns = Self { wanted: Vec::new(), unwanted: Vec::new() };
        for text in texts {
            let (list, pattern) = match text.strip_prefix('~') {
                Some(pattern) => (&mut patterns.unwanted, pattern),
                None => (&mut patterns.wanted, &**text),
            };
            let built = RegexBuilder::new(pattern).case_insensitive(ignores_case).build();
            list.push(built.with_context(|| format!("{text:?} is not a regular expression"))?);
        }
        Ok(patterns)
    }

    fn admit(&self, texts: &[&str]) -> bool {
        let any_matches = |list: &[Regex]| list.iter().any(|pattern| texts.iter().any(|text| pattern.is_match(text)));
        (self.wanted.is_empty() || any_matches(&self.wanted)) && !any_matches(&self.unwanted)
    }
}

pub struct Printer<'a> {
    flags: &'a ArgMatches,
    cells: Patterns,
    categories: Patterns,
}

impl<'a> Printer<'a> {
    pub fn new(flags: &'a ArgMatches) -> Result<Self> {
        let words = |id| flags.get_many::<String>(id).into_iter().flatten();
        let cells = Patterns::new(words("filter").chain(words("words")), flags.get_flag("ignore-case"))?;
        let categories = Patterns::new(words("category-filter").chain(words("categories")), true)?;
        Ok(Self { flags, cells, categories })
    }

    pub fn admits(&self, cells: &[&str], category: &str) -> bool {
        self.cells.admit(cells) && self.categories.admit(&[category])
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.value_source(flag) == Some(clap::parser::ValueSource::CommandLine)
    }

    /// The heading and the rows, with the columns that are shown.
    fn choose<'t>(&self, table: &'t Table) -> Vec<Vec<&'t str>> {
        let is_shown = |shown| match shown {
            Shown::Always => true,
            Shown::Usually(flag) => !self.has("brief") || self.has(flag),
            Shown::With(flag) => self.has(flag) || self.has("all") && !self.has("brief"),
        };
        let shown = |cells: Vec<&'t str>| -> Vec<&'t str> {
            cells
                .into_iter()
                .zip(&table.columns)
                .filter(|(_, column)| is_shown(column.1))
                .map(|(cell, _)| cell)
                .collect()
        };
        let rows = table.rows.iter().filter(|row| row.is_available || !self.has("available"));
        let rows = rows.map(|row| (shown(row.cells.iter().map(String::as_str).collect()), &row.category));
        let mut rows: Vec<_> =
            rows.filter(|(cells, category)| self.admits(cells, category)).map(|(cells, _)| cells).collect();
        if self.has("alphabetical") {
            rows.sort();
        }
        rows.insert(0, shown(table.columns.iter().map(|column| column.0).collect()));
        rows
    }

    fn widths(&self, rows: &[Vec<String>]) -> Vec<usize> {
        let limit = |flag| self.flags.get_one::<usize>(flag).copied().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let mut widths: Vec<_> =
            (0..rows[0].len()).map(|column| widest(column).min(limit("column-width").max(NARROWEST))).collect();
        while widths.iter().map(|width| width + 3).sum::<usize>() + 1 > limit("max-total-width") {
            let Some(width) = widths.iter_mut().filter(|width| **width > NARROWEST).max() else { break };
            *width -= 1;
        }
        widths
    }

    pub fn print(&self, table: &Table, output: &mut dyn Write) -> Result<()> {
        let rows = self.choose(table);
        if self.has("csv") {
            let separator = self.flags.get_one::<String>("csv-separator").map_or(&b","[..], String::as_bytes);
            ensure!(separator.len() == 1, "--csv-separator must be one ASCII character");
            let mut writer = csv::WriterBuilder::new().delimiter(separator[0]).from_writer(Vec::new());
            rows.iter().try_for_each(|row| writer.write_record(row))?;
            return Ok(output.write_all(&writer.into_inner()?)?);
        }
        let bar = if self.has("markdown") { r"\|" } else { "|" };
        let text = |cell: &&str| printable(cell, usize::MAX).replace('|', bar);
        let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(text).collect()).collect();
        let widths = self.widths(&rows);
        for (index, row) in rows.iter().enumerate() {
            for (cell, &width) in row.iter().zip(&widths) {
                let mut cell = printable(cell, width);
                let padding = width.saturating_sub(cell.chars().count());
                if let Some(pattern) =
                    self.cells.wanted.iter().find(|pattern| self.has("highlight") && pattern.is_match(&cell))
                {
                    cell = pattern.replace_all(&cell, "\x1b[1m$0\x1b[0m").into_owned();
                }
                write!(output, "| {cell}{:padding$} ", "")?;
            }
            writeln!(output, "|")?;
            if index == 0 {
                writeln!(output, "|{}", widths.iter().map(|width| "-".repeat(width + 2) + "|").collect::<String>())?;
            }
        }
        Ok(())
    }
}
