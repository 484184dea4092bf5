//! Finds a function's outermost loops: the strongly connected parts of its flow graph.

use crate::analysis::marks::{ADDRESS_TAKEN, CASE, Marks};
use crate::sites::When;
use crate::x86_64::listing::{Flow, Leads, Listing};
use omnitrace_events::record::Tag;
use petgraph::graph::{DiGraph, NodeIndex};
use std::ops::Range;

pub struct Loop {
    /// In order.
    pub lines: Vec<usize>,
    /// Where it is entered and left, as (line, moment, kind of probe).
    pub edges: Vec<(usize, When, u32)>,
}

/// In order of their first lines. Loops that an indirect jump enters or leaves are not among them.
pub fn outermost(listing: &Listing, function: Range<usize>, marks: &Marks) -> Vec<Loop> {
    // Every indirect jump leads to this extra node, which leads to every case.
    let switch = function.end;
    let is_case = |line: usize| line != function.start && marks.has(listing.lines[line].address, CASE | ADDRESS_TAKEN);
    let mut edges = Vec::new();
    for index in function.clone() {
        let line = &listing.lines[index];
        edges.extend(listing.predecessor(index).map(|before| (before, index, Some((index, When::Arriving)))));
        edges.extend(line.target_line.map(|target| (index, target as usize, Some((index, When::Taken)))));
        edges.extend(
            matches!(line.flow, Flow::IndirectJump(Leads::Inside | Leads::Either)).then_some((index, switch, None)),
        );
        edges.extend(is_case(index).then_some((switch, index, None)));
    }
    let node = |line: usize| (line - function.start) as u32;
    let graph = DiGraph::<(), ()>::from_edges(edges.iter().map(|&(from, to, _)| (node(from), node(to))));
    let line_of = |node: &NodeIndex| function.start + node.index();

    let mut loops = Vec::new();
    let mut loop_of = vec![None; function.len() + 1];
    for nodes in petgraph::algo::kosaraju_scc(&graph).iter().filter(|nodes| nodes.len() > 1) {
        nodes.iter().for_each(|node| loop_of[node.index()] = Some(loops.len()));
        let mut lines: Vec<_> = nodes.iter().map(line_of).filter(|&line| line != switch).collect();
        lines.sort_unstable();
        let edges = (lines[0] == function.start).then_some((function.start, When::Arriving, Tag::ENTRY));
        loops.push(Some(Loop { lines, edges: edges.into_iter().collect() }));
    }
    for (from, to, place) in edges {
        let [left, entered] = [from, to].map(|line| loop_of[node(line) as usize]);
        for (crossed, kind) in [(left, Tag::EXIT), (entered, Tag::ENTRY)].into_iter().filter(|_| left != entered) {
            let Some(found) = crossed.map(|index| &mut loops[index]) else { continue };
            // An arrival probe cannot tell falling through from a case that leads to the same line.
            let place = place.filter(|&(line, when)| when != When::Arriving || kind == Tag::EXIT || !is_case(line));
            match (place, found.as_mut()) {
                (Some((line, when)), Some(found)) => found.edges.push((line, when, kind)),
                // A case that leaves the loop ends it there, if no other loop could be ended by mistake.
                (None, Some(found)) if kind == Tag::EXIT && to != switch && entered.is_none() => {
                    found.edges.push((to, When::Before, kind))
                }
                _ => *found = None,
            }
        }
    }
    let mut loops: Vec<_> = loops.into_iter().flatten().filter(|found| !found.edges.is_empty()).collect();
    loops.sort_by_key(|found| found.lines[0]);
    loops
}
