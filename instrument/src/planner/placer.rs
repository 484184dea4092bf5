//! Gives every chosen function its probes, in parallel.

use super::Verdict;
use crate::Reason;
use crate::analysis::Analysis;
use crate::layout::Layout;
use crate::piece::Piece;
use crate::sites::Sites;
use crate::tail_calls::TailCalls;
use crate::x86_64::emit::emit;
use crate::x86_64::listing::Listing;
use rayon::prelude::*;
use std::ops::Range;

pub struct Placer<'a> {
    pub may_inline: bool,
    pub analysis: &'a Analysis<'a>,
    pub tail_calls: &'a TailCalls,
    pub defects: &'a [Option<Reason>],
    pub wishes: &'a [Verdict],
}

impl Placer<'_> {
    /// First each function on its own. Those that find no room try again together with their neighbours.
    pub fn place_all(&self) -> (Vec<Piece>, Vec<Verdict>) {
        let mut verdicts = self.wishes.to_vec();
        let mut pieces: Vec<_> = (verdicts.par_iter_mut().enumerate())
            .map(|(index, verdict)| verdict.is_ok().then(|| self.place(index, std::slice::from_mut(verdict))))
            .collect();
        let mut groups: Vec<Range<usize>> = Vec::new();
        for index in (0..verdicts.len()).filter(|&index| verdicts[index] != self.wishes[index]) {
            let neighbours = self.within_a_hop_of(index);
            match groups.last_mut() {
                Some(last) if neighbours.start < last.end => last.end = last.end.max(neighbours.end),
                _ => groups.push(neighbours),
            }
        }
        let retry = |group: Range<usize>| {
            let mut verdicts = verdicts[group.clone()].to_vec();
            (self.place(group.start, &mut verdicts), verdicts, group)
        };
        for (piece, group_verdicts, group) in groups.into_par_iter().map(retry).collect::<Vec<_>>() {
            verdicts[group.clone()].copy_from_slice(&group_verdicts);
            pieces[group.clone()].fill_with(|| None);
            pieces[group.start] = Some(piece);
        }
        (pieces.into_iter().flatten().filter(|piece| !piece.subjects.is_empty()).collect(), verdicts)
    }

    fn within_a_hop_of(&self, index: usize) -> Range<usize> {
        let functions = &self.analysis.functions;
        let own = self.analysis.entry_body(&functions[index]).addresses();
        let start = functions.partition_point(|other| self.analysis.entry_body(other).end() + 128 < own.start);
        start..functions.partition_point(|other| self.analysis.entry_body(other).start < own.end + 128)
    }

    /// Places the functions from `first` on, one for each of `verdicts`. Any whose verdict differs from its wish has
    /// failed before, and goes last, with every tactic allowed.
    fn place(&self, first: usize, verdicts: &mut [Verdict]) -> Piece {
        let mut listing = Listing::default();
        let listed: Vec<_> = (first..first + verdicts.len()).filter(|&index| self.defects[index].is_none()).collect();
        listed.iter().for_each(|&index| listing.push(self.analysis, &self.analysis.functions[index]));
        let mut order: Vec<_> = listed
            .iter()
            .zip(&listing.functions)
            .map(|(&index, lines)| (verdicts[index - first].is_err(), index, lines))
            .collect();
        order.sort_by_key(|&(has_failed, ..)| has_failed);
        let mut sites = Sites::new(self.analysis, self.tail_calls, Layout::new(&listing));
        for (has_failed, index, lines) in order {
            verdicts[index - first] =
                self.wishes[index].and_then(|wish| sites.add(index, lines.clone(), wish, has_failed).map(|()| wish));
        }
        emit(sites, self.may_inline)
    }
}
