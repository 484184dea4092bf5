//! A flame graph as one SVG file. Each frame is a nested `svg`, which clips its name at any width of the window.

use crate::Export;
use crate::output::Output;
use crate::stacks::{Chosen, ROOT, Stacks, Tree};
use omnitrace_analysis::{count, duration, printable};
use omnitrace_events::{Event, Sink};
use std::hash::BuildHasher;
use std::io::{self, Write};

const ROW_HEIGHT: usize = 18;
/// Frames below this part of the whole are not drawn.
const NARROWEST: u64 = 10_000;

/// Names are never put in here.
const STYLE_AND_SCRIPT: &str = r##"<style>
text { font: 12px sans-serif; pointer-events: none }
.frame { cursor: pointer }
.frame rect { stroke: white; stroke-width: 0.5 }
</style>
<script><![CDATA[
const frames = [...document.querySelectorAll(".frame")].map(node =>
  ({ node, left: parseFloat(node.getAttribute("x")), width: parseFloat(node.getAttribute("width")) }));
for (const chosen of frames) chosen.node.addEventListener("click", () => {
  const scaled = place => Math.min(100, Math.max(0, 100 * (place - chosen.left) / chosen.width));
  for (const { node, left, width } of frames) {
    node.setAttribute("x", scaled(left) + "%");
    node.setAttribute("width", (scaled(left + width) - scaled(left)).toFixed(6) + "%");
  }
});
]]></script>
"##;

pub struct FlameGraph<'a> {
    output: Output<'a>,
    stacks: Stacks,
}

impl<'a> FlameGraph<'a> {
    pub fn new(destination: &'a mut dyn Write) -> Self {
        Self { output: Output::new(destination), stacks: Stacks::default() }
    }
}

/// XML has no way to write control characters, nor these two.
fn xml(text: &str, width: usize) -> String {
    quick_xml::escape::escape(printable(text, width).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")).into_owned()
}

struct Frame {
    path: u32,
    depth: usize,
    left_ns: u64,
}

/// Children go in the order of their names, so that two runs look alike.
fn lay_out(tree: &Tree, totals: &[u64]) -> Vec<Frame> {
    let (mut frames, mut done) = (vec![Frame { path: ROOT, depth: 0, left_ns: 0 }], 0);
    let least = (totals[ROOT as usize] / NARROWEST).max(1);
    while let Some(&Frame { path, depth, mut left_ns }) = frames.get(done) {
        let mut children: Vec<_> = tree.children(path).filter(|&child| totals[child as usize] >= least).collect();
        children.sort_by_cached_key(|&child| tree.paths[child as usize].name.text());
        for path in children {
            frames.push(Frame { path, depth: depth + 1, left_ns });
            left_ns = left_ns.saturating_add(totals[path as usize]);
        }
        done += 1;
    }
    frames
}

impl Sink for FlameGraph<'_> {
    fn accept(&mut self, event: Event<'_>) {
        self.stacks.add(event);
    }
}

impl Export for FlameGraph<'_> {
    fn finish(self: Box<Self>) -> io::Result<Vec<String>> {
        let (mut output, Chosen { tree, title, counted, is_estimate, remarks }) = (self.output, self.stacks.choose());
        let (caveat, about) =
            if is_estimate { (" (estimated: the timeline lacks some calls)", "about ") } else { ("", "") };
        let title = format!("{title}{caveat}");
        let totals = tree.totals();
        let frames = lay_out(&tree, &totals);
        let percent = |nanoseconds: u64| 100.0 * nanoseconds as f64 / totals[ROOT as usize].max(1) as f64;
        let bottom = (frames.last().map_or(0, |deepest| deepest.depth) + 2) * ROW_HEIGHT;
        output.text(&format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"100%\" height=\"{}\">\n<title>{title}</title>\n\
             <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
             <text x=\"4\" y=\"16\">{title}, over all threads. Click a frame to zoom in, and the lowest to zoom out.</text>\n",
            bottom + ROW_HEIGHT
        ));
        for Frame { path: index, depth, left_ns } in frames {
            let (path, total) = (tree.paths[index as usize], totals[index as usize]);
            let (text, left, width, top) =
                (path.name.text(), percent(left_ns), percent(total), bottom - depth * ROW_HEIGHT);
            let hash = rustc_hash::FxBuildHasher.hash_one(text);
            let (hue, lightness) = (hash % 50, 62 + (hash >> 8) % 14);
            let times = if index == ROOT { String::new() } else { format!(", {} {counted}", count(path.count)) };
            output.end(&format!(
                "<svg class=\"frame\" x=\"{left:.6}%\" y=\"{top}\" width=\"{width:.6}%\" height=\"{ROW_HEIGHT}\">\
                 <title>{} ({about}{}, {width:.2}%{times})</title><rect width=\"100%\" height=\"17\" fill=\"hsl({hue},90%,{lightness}%)\"/>\
                 <text x=\"3\" y=\"13\">{}</text></svg>\n",
                xml(text, usize::MAX),
                duration(total),
                xml(text, 300),
            ));
        }
        output.text(STYLE_AND_SCRIPT).text("</svg>\n");
        output.finish().map(|()| remarks)
    }
}
