//! A line for each call path: its frames between semicolons, and its self time in nanoseconds.

use crate::Export;
use crate::labels::Spellings;
use crate::output::Output;
use crate::stacks::{Chosen, ROOT, Stacks, Tree};
use omnitrace_analysis::printable;
use omnitrace_events::{Event, Name, Sink};
use std::io::{self, Write};

/// The format has no comments, so this is a path without any time, which changes no other path and no sum.
const ESTIMATED: &str = "[estimated: the timeline lacks some calls] 0\n";

pub struct Folded<'a> {
    output: Output<'a>,
    stacks: Stacks,
}

impl<'a> Folded<'a> {
    pub fn new(destination: &'a mut dyn Write) -> Self {
        Self { output: Output::new(destination), stacks: Stacks::default() }
    }
}

/// The format has no escapes, and readers take a number at the end of a name for a second count.
fn frame(name: Name) -> String {
    let text = printable(name.text(), usize::MAX).replace(';', ":");
    match text.rsplit_once(' ') {
        Some((start, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => format!("{start}_{last}"),
        _ if text.is_empty() => "[no name]".to_owned(),
        _ => text,
    }
}

fn write_below(tree: &Tree, parent: u32, line: &mut String, frames: &mut Spellings, output: &mut Output) {
    let len = line.len();
    for child in tree.children(parent) {
        let path = tree.paths[child as usize];
        line.push_str(frames.of(path.name));
        if path.self_ns > 0 {
            output.text(line).text(" ").number(path.self_ns).end("\n");
        }
        line.push(';');
        write_below(tree, child, line, frames, output);
        line.truncate(len);
    }
}

impl Sink for Folded<'_> {
    fn accept(&mut self, event: Event<'_>) {
        self.stacks.add(event);
    }
}

impl Export for Folded<'_> {
    fn finish(mut self: Box<Self>) -> io::Result<Vec<String>> {
        let Chosen { tree, is_estimate, remarks, .. } = self.stacks.choose();
        if is_estimate {
            self.output.end(ESTIMATED);
        }
        write_below(&tree, ROOT, &mut String::new(), &mut Spellings::new(frame), &mut self.output);
        self.output.finish().map(|()| remarks)
    }
}
