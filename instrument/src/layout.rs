//! Decides which instructions move to trampolines, and how control gets to them.
//!
//! An instruction with a probe must move. Wherever control can still arrive at the old place of a moved instruction,
//! that place needs a *door*: a jump to the copy. A door takes five bytes, of moved instructions or of padding, with
//! no other door among them. Where they are lacking, the search below moves more: the next instruction, for its
//! bytes; or the previous one and the branches that lead here, so that this door is not needed at all. Failing that,
//! a door is a two-byte *hop* to a *slot*, which is five spare bytes nearby.
//!
//! Moving an instruction never harms a door that is already there, so only newly moved ones need checking.

use crate::x86_64::listing::{Flow, Listing};
use crate::x86_64::{HOP_BYTES, JUMP_BYTES};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;

/// What the search may do. Each rung of the ladder allows more, and costs more at run time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tactic {
    hop: bool,
    /// Move short branches, which cannot reach a trampoline from where they are.
    move_branches: bool,
    /// Move unrelated instructions, for their bytes to become a slot.
    evict: bool,
    /// Look for slots in neighbouring functions too.
    borrow: bool,
}

impl Tactic {
    pub const WIDEN: Self = Self { hop: false, move_branches: false, evict: false, borrow: false };
    const HOP: Self = Self { hop: true, ..Self::WIDEN };
    const REDIRECT: Self = Self { move_branches: true, ..Self::HOP };
    const EVICT: Self = Self { evict: true, ..Self::REDIRECT };
    const BORROW: Self = Self { borrow: true, ..Self::EVICT };

    pub fn ladder(may_borrow: bool) -> &'static [Self] {
        &[Self::WIDEN, Self::HOP, Self::REDIRECT, Self::EVICT, Self::BORROW][..4 + usize::from(may_borrow)]
    }
}

/// The search makes many short lists of lines.
pub type Lines = smallvec::SmallVec<[usize; 8]>;

/// The most choices that one search makes in a row.
const DEEPEST: u32 = 8;
/// The most steps that one search takes, which keeps odd code from taking exponential time.
const STEPS: u32 = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Original,
    Moved,
    /// It has a copy that only redirected calls reach. The original stays as it is.
    Copied,
}

enum Change {
    Moved(usize),
    Hop(usize),
}

pub enum Door {
    Jump,
    Hop { slot: u64 },
}

pub struct Layout<'a> {
    pub listing: &'a Listing,
    places: Vec<Place>,
    hops: FxHashMap<usize, u64>,
    slots: BTreeSet<u64>,
    history: Vec<Change>,
    steps_left: u32,
}

impl<'a> Layout<'a> {
    pub fn new(listing: &'a Listing) -> Self {
        let places = vec![Place::Original; listing.lines.len()];
        Self { listing, places, hops: FxHashMap::default(), slots: BTreeSet::new(), history: Vec::new(), steps_left: 0 }
    }

    pub fn is_moved(&self, line: usize) -> bool {
        self.places[line] != Place::Original
    }

    pub fn door(&self, line: usize) -> Option<Door> {
        self.needs_door(line).then(|| self.hops.get(&line).map_or(Door::Jump, |&slot| Door::Hop { slot }))
    }

    pub fn has_slot_in(&self, addresses: Range<u64>) -> bool {
        self.slots.range(addresses.start.saturating_sub(JUMP_BYTES - 1)..addresses.end).next().is_some()
    }

    pub fn checkpoint(&self) -> usize {
        self.history.len()
    }

    pub fn roll_back(&mut self, checkpoint: usize) {
        for change in self.history.drain(checkpoint..) {
            match change {
                Change::Moved(line) => self.places[line] = Place::Original,
                Change::Hop(line) => drop(self.hops.remove(&line).map(|slot| self.slots.remove(&slot))),
            }
        }
    }

    /// Moves `lines` and whatever else that takes, or changes nothing.
    pub fn place(&mut self, lines: &[usize], tactic: Tactic) -> bool {
        self.steps_left = STEPS;
        (1..=DEEPEST).any(|depth| self.try_moving(lines, &[], tactic, depth))
    }

    /// Gives a whole function a private copy, if nothing in it has to stay.
    pub fn copy(&mut self, function: Range<usize>) -> bool {
        let lines = &self.listing.lines;
        let live = function.clone().filter(|&line| lines[line].flow != Flow::Dead);
        let can_copy = |line: usize| {
            lines[line].can_move() && !self.is_moved(line) && (line == function.start || !lines[line].is_pinned)
        };
        if !live.clone().all(can_copy) {
            return false;
        }
        for line in live {
            self.places[line] = Place::Copied;
            self.history.push(Change::Moved(line));
        }
        true
    }

    /// The lines that keep `line` reachable at its old place, and would stop doing so if they moved.
    fn arrivals(&self, line: usize) -> impl Iterator<Item = usize> + '_ {
        let short_branches = self.listing.sources(line).filter(|&source| self.listing.lines[source].is_short());
        self.listing.predecessor(line).into_iter().chain(short_branches).filter(|&from| !self.is_moved(from))
    }

    fn needs_door(&self, line: usize) -> bool {
        self.places[line] == Place::Moved
            && (self.listing.lines[line].is_pinned || self.arrivals(line).next().is_some())
    }

    /// Whether the line's bytes are there for a door before it to use.
    fn is_spare(&self, line: usize) -> bool {
        self.listing.lines[line].flow == Flow::Dead || self.places[line] == Place::Moved && !self.needs_door(line)
    }

    /// How many bytes a door at `line` has, and the line that ends them if they are too few.
    fn room(&self, line: usize) -> (u64, Option<usize>) {
        let lines = &self.listing.lines;
        let start = lines[line].address;
        let mut last = line;
        let is_wanting = |last: usize| lines[last].end() - start < JUMP_BYTES && !lines[last].ends_part;
        while is_wanting(last) && self.is_spare(last + 1) {
            last += 1;
        }
        match self.slots.range(start..lines[last].end()).next() {
            Some(slot) => (slot - start, None),
            None => (lines[last].end() - start, is_wanting(last).then_some(last + 1)),
        }
    }

    fn try_moving(&mut self, lines: &[usize], unchecked: &[usize], tactic: Tactic, depth: u32) -> bool {
        if !lines.iter().all(|&line| self.listing.lines[line].can_move()) {
            return false;
        }
        let checkpoint = self.checkpoint();
        let mut unchecked = Lines::from_slice(unchecked);
        for &line in lines {
            if !self.is_moved(line) {
                self.places[line] = Place::Moved;
                self.history.push(Change::Moved(line));
                unchecked.push(line);
            }
        }
        self.make_room(&unchecked, tactic, depth) || {
            self.roll_back(checkpoint);
            false
        }
    }

    /// Sees to it that each of the `unchecked` lines has room for its door, if it needs one.
    fn make_room(&mut self, unchecked: &[usize], tactic: Tactic, depth: u32) -> bool {
        let is_cramped =
            |&line: &usize| self.needs_door(line) && !self.hops.contains_key(&line) && self.room(line).0 < JUMP_BYTES;
        let Some(position) = unchecked.iter().position(is_cramped) else { return true };
        if depth == 0 || self.steps_left == 0 {
            return false;
        }
        self.steps_left -= 1;
        let line = unchecked[position];
        let (room, obstacle) = self.room(line);
        // The lines to move so that `line` needs no door.
        let closing = |line: usize| {
            let arrivals: Lines = self.arrivals(line).collect();
            let is_allowed =
                tactic.move_branches || arrivals.iter().all(|&from| Some(from) == self.listing.predecessor(line));
            (is_allowed && !self.listing.lines[line].is_pinned).then_some(arrivals)
        };
        let forward = obstacle
            .and_then(closing)
            .zip(obstacle)
            .map(|(arrivals, next)| [next].into_iter().chain(arrivals).collect());
        // Past a `ret` or a `jmp` lies unrelated code, which is better left alone.
        let mut choices = [forward, closing(line)];
        if !self.listing.lines[line].falls_through() {
            choices.reverse();
        }
        choices.iter().flatten().any(|lines| self.try_moving(lines, unchecked, tactic, depth - 1))
            || tactic.hop && room >= HOP_BYTES && self.try_hop(line, unchecked, tactic, depth - 1)
    }

    fn try_hop(&mut self, line: usize, unchecked: &[usize], tactic: Tactic, depth: u32) -> bool {
        let checkpoint = self.checkpoint();
        let from = self.listing.lines[line].address + HOP_BYTES;
        let reach = from.saturating_sub(128)..from + 128;
        let searched = if tactic.borrow { 0..self.listing.lines.len() } else { self.listing.function_of(line).clone() };
        let nearby = self.lines_near(line, &reach, searched);
        // Until its slot is known, the door counts as a hop to nowhere.
        self.hops.insert(line, 0);
        self.history.push(Change::Hop(line));
        let slot = self.find_slot(&nearby, &reach).or_else(|| tactic.evict.then(|| self.evict(&nearby, &reach))?);
        if let Some(slot) = slot {
            self.hops.insert(line, slot);
            self.slots.insert(slot);
            if self.make_room(unchecked, tactic, depth) {
                return true;
            }
        }
        self.roll_back(checkpoint);
        false
    }

    /// Runs of adjacent lines that touch `reach`, with the few before it whose doors may stretch into it.
    fn lines_near(&self, line: usize, reach: &Range<u64>, searched: Range<usize>) -> Vec<Range<usize>> {
        let lines = &self.listing.lines;
        let is_near =
            |index: &usize| lines[*index].end() + JUMP_BYTES > reach.start && lines[*index].address < reach.end + 16;
        // Wider than the reach, as a neighbour's cold part may be listed in between.
        let around = line.saturating_sub(512).max(searched.start)..(line + 512).min(searched.end);
        let near: Vec<_> = around.filter(is_near).collect();
        near.chunk_by(|&a, &b| a + 1 == b && !lines[a].ends_part).map(|run| run[0]..run[0] + run.len()).collect()
    }

    fn find_slot(&self, nearby: &[Range<usize>], reach: &Range<u64>) -> Option<u64> {
        nearby.iter().find_map(|run| {
            let mut free_from = 0;
            run.clone().find_map(|index| {
                let line = &self.listing.lines[index];
                let taken = match self.door(index) {
                    Some(Door::Jump) => JUMP_BYTES,
                    Some(Door::Hop { .. }) => HOP_BYTES,
                    None if self.is_spare(index) => 0,
                    None => line.len.into(),
                };
                if taken > 0 || index == run.start {
                    free_from = free_from.max(line.address + taken);
                }
                let mut starts = free_from.max(reach.start)..(line.end() + 1).saturating_sub(JUMP_BYTES).min(reach.end);
                starts.find(|&start| !self.has_slot_in(start..start + JUMP_BYTES))
            })
        })
    }

    /// Moves a run of instructions that is long enough for its own door and a slot. The caller rolls back.
    fn evict(&mut self, nearby: &[Range<usize>], reach: &Range<u64>) -> Option<u64> {
        let lines = &self.listing.lines;
        for run in nearby {
            for first in run.clone().filter(|&first| lines[first].can_move()) {
                let checkpoint = self.checkpoint();
                let is_straight = |&next: &usize| {
                    lines[next].can_move() && (next == first || self.listing.predecessor(next).is_some())
                };
                let is_needed = |&next: &usize| lines[next].address < lines[first].address + 2 * JUMP_BYTES;
                let evicted: Vec<_> = (first..run.end).take_while(is_straight).take_while(is_needed).collect();
                if self.try_moving(&evicted, &[], Tactic::WIDEN, 0) {
                    let slot = self.find_slot(std::slice::from_ref(run), reach);
                    if slot.is_some() {
                        return slot;
                    }
                    self.roll_back(checkpoint);
                }
            }
        }
        None
    }
}
