//! Where a function's probes go, and the order in which to try for them.

use crate::analysis::Analysis;
use crate::analysis::functions::Function;
use crate::analysis::marks::{ADDRESS_TAKEN, CALLED, CATCH, INDIRECT, JUMPED_TO, LANDING_PAD};
use crate::layout::{Layout, Lines, Tactic};
use crate::selection::{Coverage, Wish};
use crate::tail_calls::TailCalls;
use crate::x86_64::listing::{Flow, Leads, Line, stack_growth};
use crate::x86_64::survey::Via;
use crate::{Reason, loops};
use omnitrace_events::record::Tag;
use std::ops::Range;

/// A probe in a function's body reports a stack pointer this much lower than the real one. That is below the
/// function's own frame, even if it has none, and above the return address of whatever it calls.
pub const INSIDE_FRAME: i8 = -4;

/// When a probe fires, in the order of the code at one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum When {
    /// On the way in from callers, which are all redirected to a stub that goes on to the instruction.
    Called,
    /// When control comes to the instruction other than by one of the function's own direct jumps.
    Arriving,
    Before,
    /// When the jump is taken; for an indirect jump, when it leaves the function or leads to a stranded `ret`.
    Taken,
    /// When the instruction goes on to the next.
    After,
    /// Between the call, which stays where it is, and its callee.
    Calling,
}

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub line: usize,
    pub when: When,
    /// An index into the subjects.
    pub subject: usize,
    /// One of [`Tag`]'s kinds.
    pub kind: u32,
    /// Added to the stack pointer that the probe reports.
    pub stack_offset: i8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    Function,
    /// Loops count from 1 in each function. The addresses are those of its instructions.
    Loop {
        number: usize,
        addresses: Vec<u64>,
    },
    Block,
    /// The places in a function to which calls return that may have ended in a tail call. See [`crate::tail_calls`].
    ReturnSites,
}

/// Something that gets an id of its own.
#[derive(Clone, Debug)]
pub struct Subject {
    /// An index into the analysis's functions.
    pub function: usize,
    pub address: u64,
    pub extent: Extent,
}

/// The probes of the functions in one listing.
pub struct Sites<'a> {
    pub analysis: &'a Analysis<'a>,
    tail_calls: &'a TailCalls,
    pub layout: Layout<'a>,
    pub subjects: Vec<Subject>,
    pub placed: Vec<Site>,
    /// The lines of `ret` instructions with no room for a door, whose probes are on the ways to them instead.
    pub stranded: Vec<usize>,
}

impl<'a> Sites<'a> {
    pub fn new(analysis: &'a Analysis<'a>, tail_calls: &'a TailCalls, layout: Layout<'a>) -> Self {
        Self { analysis, tail_calls, layout, subjects: Vec::new(), placed: Vec::new(), stranded: Vec::new() }
    }

    /// Places the probes of the function at `lines`, or none of them. `function` indexes the analysis's functions.
    pub fn add(&mut self, function: usize, lines: Range<usize>, wish: Wish, last_resort: bool) -> Result<(), Reason> {
        let ladder = Tactic::ladder(last_resort);
        let address = self.line(lines.start).address;
        let whole = |extent| Subject { function, address, extent };
        if wish.trace {
            let in_place = self
                .attempt(whole(Extent::Function), |sites, subject| sites.trace(subject, lines.clone(), ladder, false));
            in_place.or_else(|reason| match last_resort && self.has_only_known_callers(function) {
                true => self.attempt(whole(Extent::Function), |sites, subject| {
                    sites.trace(subject, lines.clone(), ladder, true)
                }),
                false => Err(reason),
            })?;
            if wish.loops {
                self.add_loops(function, lines.clone(), ladder);
            }
            self.add_return_sites(function, lines.clone(), &ladder[..3]);
        }
        let covered = match wish.coverage {
            Coverage::None => Ok(()),
            Coverage::Function => self.attempt(whole(Extent::Block), |sites, subject| {
                let entry = Site { line: lines.start, when: When::Arriving, subject, kind: Tag::HIT, stack_offset: 0 };
                sites.enter(entry, ladder, last_resort && sites.has_only_known_callers(function))
            }),
            Coverage::BasicBlock => self.add_blocks(function, lines, ladder),
        };
        if wish.trace { Ok(()) } else { covered }
    }

    fn line(&self, index: usize) -> &'a Line {
        &self.layout.listing.lines[index]
    }

    /// Adds a subject with whatever `place` places for it, or on failure leaves everything as it was.
    fn attempt(
        &mut self,
        subject: Subject,
        place: impl FnOnce(&mut Self, usize) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        let (checkpoint, placed, stranded) = (self.layout.checkpoint(), self.placed.len(), self.stranded.len());
        self.subjects.push(subject);
        place(self, self.subjects.len() - 1).inspect_err(|_| {
            self.layout.roll_back(checkpoint);
            self.placed.truncate(placed);
            self.stranded.truncate(stranded);
            self.subjects.pop();
        })
    }

    fn place(&mut self, site: Site, tactics: &[Tactic]) -> bool {
        let listing = self.layout.listing;
        // The function's own jumps must get past an arrival probe, and short ones can only do that from a trampoline.
        let passing = listing
            .sources(site.line)
            .filter(|&source| site.when == When::Arriving && listing.lines[source].is_short());
        let lines: Lines = [site.line].into_iter().chain(passing).collect();
        let is_switch = matches!(listing.lines[site.line].flow, Flow::IndirectJump(_));
        if is_switch
            && self.placed.iter().any(|it| (it.line, it.when, it.subject) == (site.line, site.when, site.subject))
        {
            // One test of a switch's target serves all the exits that it leads to.
            return true;
        }
        let is_placed = tactics.iter().any(|&tactic| self.layout.place(&lines, tactic));
        self.placed.extend(is_placed.then_some(site));
        is_placed
    }

    fn trace(
        &mut self,
        subject: usize,
        lines: Range<usize>,
        ladder: &[Tactic],
        through_callers: bool,
    ) -> Result<(), Reason> {
        let site = |line, when, kind| Site { line, when, subject, kind, stack_offset: 0 };
        let entry = site(lines.start, When::Arriving, Tag::ENTRY);
        let exits =
            lines.clone().filter_map(|line| Some(self.exit(site(line, exit_moment(self.line(line))?, Tag::EXIT))));
        let mut hard_exits: Vec<_> = exits.collect();
        if through_callers {
            self.layout.copy(lines.clone());
        }
        // The easy ones go first, so that no slot takes the padding that they need.
        let has_entry = !through_callers && self.place(entry, &[Tactic::WIDEN]);
        hard_exits.retain(|&exit| !self.place(exit, &[Tactic::WIDEN]));
        if !has_entry {
            self.enter(entry, ladder, through_callers)?;
        }
        if !hard_exits.into_iter().all(|exit| self.place(exit, ladder) || self.exit_on_the_way(exit, ladder)) {
            return Err(Reason::NoRoomAtExit);
        }
        // These only sharpen the ends of abandoned frames, so they are not worth a detour.
        for line in lines.skip(1) {
            if self.is_resumption(line)
                && !self
                    .place(Site { stack_offset: INSIDE_FRAME, ..site(line, When::Before, Tag::RESUME) }, &ladder[..3])
                && self.line(line).flow == Flow::Call
                && can_redirect_call(self.line(line))
            {
                // By then the call has pushed its return address.
                self.placed.push(Site { stack_offset: INSIDE_FRAME + 8, ..site(line, When::Calling, Tag::RESUME) });
            }
        }
        Ok(())
    }

    /// Makes an exit a tail call, if it is a jump and some caller will report the return.
    fn exit(&self, site: Site) -> Site {
        let (line, function) = (self.line(site.line), self.subjects[site.subject].function);
        let target = if matches!(line.flow, Flow::Jump | Flow::Branch) { line.target } else { 0 };
        match self.tail_calls.is_return_seen(self.analysis, function, target).filter(|_| line.flow != Flow::Return) {
            Some(is_certain) => {
                let stack_offset = if is_certain { 0 } else { Tag::RETURN_MAY_BE_UNSEEN as i8 };
                Site { kind: Tag::TAIL_CALL, stack_offset, ..site }
            }
            None => site,
        }
    }

    /// They have an id of their own, so that they are throttled when they fire often, although their function is not.
    fn add_return_sites(&mut self, function: usize, lines: Range<usize>, tactics: &[Tactic]) {
        let follows_such_call = |&line: &usize| {
            let call = self.layout.listing.predecessor(line).map(|before| self.line(before));
            call.is_some_and(|call| {
                call.flow == Flow::Call && self.tail_calls.needs_return_probe(self.analysis, call.target)
            }) && self.line(line).flow != Flow::Dead
        };
        let returns = Vec::from_iter(lines.skip(1).filter(follows_such_call));
        let Some(&first) = returns.first() else { return };
        let subject = Subject { function, address: self.line(first).address, extent: Extent::ReturnSites };
        let _ = self.attempt(subject, |sites, subject| {
            // The probe reports where the callee's return address was.
            let site = |line| Site { line, when: When::Arriving, subject, kind: Tag::HIT, stack_offset: -8 };
            let placed = returns.into_iter().filter(|&line| sites.place(site(line), tactics)).count();
            (placed > 0).then_some(()).ok_or(Reason::NoRoomAtEntry)
        });
    }

    /// Puts a `ret`'s probe on every edge that leads to it, where the stack is already as it will be.
    fn exit_on_the_way(&mut self, exit: Site, ladder: &[Tactic]) -> bool {
        let (listing, marks, ret) = (self.layout.listing, &self.analysis.marks, self.line(exit.line));
        let function = listing.function_of(exit.line).clone();
        let is_switch =
            |line: &usize| matches!(listing.lines[*line].flow, Flow::IndirectJump(Leads::Inside | Leads::Either));
        let switches: Vec<_> = function.clone().filter(|line| ret.is_pinned && is_switch(line)).collect();
        let is_entered_otherwise =
            exit.line == function.start || marks.has(ret.address, LANDING_PAD | CALLED | JUMPED_TO);
        if ret.flow != Flow::Return || is_entered_otherwise || ret.is_pinned && switches.is_empty() {
            return false;
        }
        self.stranded.push(exit.line);
        let jumps = listing.sources(exit.line).chain(switches).map(|line| (line, When::Taken));
        jumps
            .chain(listing.predecessor(exit.line).map(|line| (line, When::After)))
            .all(|(line, when)| self.place(Site { line, when, ..exit }, ladder))
    }

    fn enter(&mut self, entry: Site, ladder: &[Tactic], through_callers: bool) -> Result<(), Reason> {
        if through_callers {
            self.placed.push(Site { when: When::Called, ..entry });
        } else if !self.place(entry, &ladder[..3]) {
            match self.first_call(entry.line) {
                Some((line, pushed)) => {
                    self.placed.push(Site { line, when: When::Calling, stack_offset: pushed, ..entry })
                }
                None if self.place(entry, &ladder[3..]) => {}
                None => return Err(Reason::NoRoomAtEntry),
            }
        }
        Ok(())
    }

    /// A call that every entry reaches at once, and how much is on the stack by the time it has been made.
    fn first_call(&self, entry: usize) -> Option<(usize, i8)> {
        let mut pushed = 0;
        for index in entry.. {
            let line = self.line(index);
            if index != entry && line.is_pinned || self.layout.listing.sources(index).next().is_some() {
                break;
            }
            pushed = stack_growth(self.analysis, line)?.checked_add(pushed)?;
            if line.flow == Flow::Call {
                return can_redirect_call(line)
                    .then_some((index, i8::try_from(pushed).ok().filter(|&pushed| pushed > 0)?));
            }
            if line.ends_part || index == entry + 4 {
                break;
            }
        }
        None
    }

    /// Whether an exception, a `longjmp` or a coroutine can come back to this line.
    fn is_resumption(&self, index: usize) -> bool {
        let (before, line, marks) = (self.line(index - 1), self.line(index), &self.analysis.marks);
        let is_builtin_setjmp = || {
            let function = &self.analysis.functions[self.subjects[self.subjects.len() - 1].function];
            self.analysis
                .surveys_of(function)
                .any(|survey| !survey.has_indirect_jump && survey.labels.contains(&line.address))
        };
        line.is_pinned
            && (marks.has(line.address, CATCH)
                || before.flow == Flow::Call && self.tail_calls.resumes(self.analysis, before.target)
                || marks.has(line.address, ADDRESS_TAKEN) && is_builtin_setjmp())
    }

    /// Whether every way into the function is a direct call or jump in this file that can be pointed elsewhere.
    fn has_only_known_callers(&self, function: usize) -> bool {
        let function: &Function = &self.analysis.functions[function];
        let entry = self.analysis.entry_body(function).start;
        !self.analysis.marks.has(entry, INDIRECT)
            && !self.analysis.symbol(function).is_some_and(|symbol| symbol.is_exported)
            && self
                .analysis
                .surveys_of(function)
                .skip(1)
                .flat_map(|part| &part.references)
                .all(|jump| jump.via == Via::Call || jump.target != entry)
            && !self.analysis.short_jump_targets.contains(&entry)
    }

    fn add_loops(&mut self, function: usize, lines: Range<usize>, ladder: &[Tactic]) {
        let listing = self.layout.listing;
        for (index, found) in loops::outermost(listing, lines, &self.analysis.marks).into_iter().enumerate() {
            let addresses: Vec<_> = found.lines.iter().map(|&line| listing.lines[line].address).collect();
            let subject =
                Subject { function, address: addresses[0], extent: Extent::Loop { number: index + 1, addresses } };
            // A loop whose edges cannot all be probed is left as part of its function.
            let _ = self.attempt(subject, |sites, subject| {
                let site = |&(line, when, kind)| Site { line, when, subject, kind, stack_offset: INSIDE_FRAME };
                found
                    .edges
                    .iter()
                    .map(site)
                    .all(|site| sites.place(site, ladder))
                    .then_some(())
                    .ok_or(Reason::NoRoomAtEntry)
            });
        }
    }

    /// Counts each block at the first of its instructions that has room.
    fn add_blocks(&mut self, function: usize, lines: Range<usize>, ladder: &[Tactic]) -> Result<(), Reason> {
        let (listing, marks) = (self.layout.listing, &self.analysis.marks);
        let continues = |_: &usize, &next: &usize| {
            listing.predecessor(next).is_some_and(|before| listing.lines[before].flow != Flow::Branch)
                && listing.sources(next).next().is_none()
                && !marks.has(listing.lines[next].address, INDIRECT)
        };
        let live: Vec<_> = lines.filter(|&line| listing.lines[line].flow != Flow::Dead).collect();
        let mut outcome = Err(Reason::NoRoomAtEntry);
        for block in live.chunk_by(continues) {
            let subject = Subject { function, address: listing.lines[block[0]].address, extent: Extent::Block };
            let placed = self.attempt(subject, |sites, subject| {
                let site = |line, when| Site { line, when, subject, kind: Tag::HIT, stack_offset: 0 };
                // After a call the block may not go on.
                let call = block.iter().position(|&line| listing.lines[line].flow == Flow::Call);
                let certain = &block[..call.unwrap_or(block.len())];
                let mut place_with =
                    |tactic| certain.iter().any(|&line| sites.place(site(line, When::Before), &[tactic]));
                if !ladder.iter().copied().any(&mut place_with) {
                    let call = call.map(|call| block[call]).filter(|&call| can_redirect_call(&listing.lines[call]));
                    sites.placed.push(site(call.ok_or(Reason::NoRoomAtEntry)?, When::Calling));
                }
                Ok(())
            });
            outcome = outcome.or(placed);
        }
        outcome
    }
}

/// When the line leaves its function, if it does.
fn exit_moment(line: &Line) -> Option<When> {
    match line.flow {
        Flow::Return | Flow::IndirectJump(Leads::Outside) => Some(When::Before),
        Flow::IndirectJump(Leads::Either) => Some(When::Taken),
        Flow::Jump | Flow::Branch if line.target_line.is_none() => Some(When::Taken),
        _ => None,
    }
}

/// A direct call or one through a fixed slot, without prefixes to speak of.
fn can_redirect_call(line: &Line) -> bool {
    line.target != 0 && (5..=6).contains(&line.len)
}
