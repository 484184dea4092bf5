//! Writes the trampolines and the patches that a layout calls for.

use super::assembler::{Assembler, Blank, JMP, RED_ZONE};
use super::listing::{Flow, Line, Listing};
use super::probe::{Detour, Form};
use super::{HOP_BYTES, JUMP_BYTES, decode_one};
use crate::analysis::marks::{ADDRESS_TAKEN, CALLED, CASE, JUMPED_TO, LANDING_PAD};
use crate::layout::Door;
use crate::piece::{Piece, PiecePatch, Redirection};
use crate::sites::{Extent, Site, Sites, When};
use iced_x86::{Code, Encoder, Instruction, OpKind, Register};
use omnitrace_events::plan::Row;
use omnitrace_events::record::Tag;
use rustc_hash::FxHashMap;
use std::ops::Range;

const JMP_SHORT: u8 = 0xeb;
const CALL: u8 = 0xe8;
pub const INT3: u8 = 0xcc;

/// Pieces start at multiples of this.
pub const ALIGNMENT: usize = 16;

#[derive(Clone, Copy)]
enum Target {
    Line(usize),
    Address(u64),
}

/// Where a moved line's code starts.
#[derive(Clone, Copy)]
struct Labels {
    /// For doors and falling through.
    arrival: u32,
    /// For the function's own jumps.
    inner: u32,
}

struct Emitter<'a> {
    sites: &'a Sites<'a>,
    listing: &'a Listing,
    may_inline: bool,
    code: Assembler,
    detours: Vec<Detour>,
    labels: FxHashMap<usize, Labels>,
    /// Displacements to fill in once every label is known.
    jumps_to_lines: Vec<(Blank, usize)>,
}

pub fn emit(mut sites: Sites<'_>, may_inline: bool) -> Piece {
    // At one moment the order is: loop exits, then functions, then what lies inside them.
    let subjects = &sites.subjects;
    sites.placed.sort_by_key(|site| {
        let is_function = subjects[site.subject].extent == Extent::Function;
        let rank = match (site.kind, is_function) {
            (Tag::RESUME, _) => 0,
            (Tag::EXIT, false) => 1,
            (Tag::ENTRY, true) => 2,
            (Tag::EXIT | Tag::TAIL_CALL, true) => 4,
            _ => 3,
        };
        (site.line, site.when, rank)
    });
    let listing = sites.layout.listing;
    let mut emitter = Emitter {
        sites: &sites,
        listing,
        may_inline,
        code: Assembler::default(),
        detours: Vec::new(),
        labels: FxHashMap::default(),
        jumps_to_lines: Vec::new(),
    };
    let moved: Vec<_> = (0..listing.lines.len()).filter(|&line| sites.layout.is_moved(line)).collect();
    moved.iter().for_each(|&line| emitter.line(line));
    emitter.stubs();
    emitter.resolve();
    // Lines are in one run if a door over one may cover the next.
    let only_padding_between = |&a: &usize, &b: &usize| {
        (a..b).all(|line| !listing.lines[line].ends_part)
            && (a + 1..b).all(|line| listing.lines[line].flow == Flow::Dead)
    };
    for run in moved.chunk_by(|a, b| only_padding_between(a, b) && sites.layout.door(*b).is_none()) {
        emitter.connect(run);
    }
    let piece = emitter.code.piece;
    Piece { subjects: sites.subjects, ..piece }.shrunk()
}

impl<'a> Emitter<'a> {
    fn bytes_of(&self, line: &Line) -> &'a [u8] {
        &self.sites.analysis.image.bytes_at(line.address)[..line.len.into()]
    }

    fn sites_in(&self, lines: Range<usize>) -> &'a [Site] {
        let placed = &self.sites.placed;
        &placed[placed.partition_point(|site| site.line < lines.start)
            ..placed.partition_point(|site| site.line < lines.end)]
    }

    fn sites_at(&self, line: usize, when: When) -> impl Iterator<Item = &'a Site> + Clone + use<'a> {
        self.sites_in(line..line + 1).iter().filter(move |site| site.when == when)
    }

    fn jump(&mut self, opcode: &[u8], target: Target) {
        match target {
            Target::Line(line) => self.jumps_to_lines.push((self.code.blank(opcode), line)),
            Target::Address(target) => self.code.refer_to_file(opcode, target, true),
        }
    }

    fn form(&self, site: &Site) -> Form {
        // The other kinds fire too rarely, or are too many, to be worth the room.
        if !self.may_inline || ![Tag::ENTRY, Tag::EXIT, Tag::TAIL_CALL].contains(&site.kind) {
            return Form::Compact;
        }
        let (analysis, line) = (self.sites.analysis, &self.listing.lines[site.line]);
        let is_function = self.sites.subjects[site.subject].extent == Extent::Function;
        // A call overwrites the red zone, and a return leaves it behind. A jump may be to a piece of the same function.
        let is_called = site.when == When::Arriving
            && !analysis.marks.has(line.address, JUMPED_TO | CASE | LANDING_PAD)
            && analysis.marks.has(line.address, CALLED | ADDRESS_TAKEN);
        let is_boundary = is_function && if site.kind == Tag::ENTRY { is_called } else { line.flow == Flow::Return };
        Form::Inline { keeps_flags: !is_boundary || analysis.passes_flags, keeps_red_zone: !is_boundary }
    }

    fn probes(&mut self, line: usize, when: When) {
        // To an unwinder a call has not been made yet, and its return address is something that we pushed.
        let stack_shift = if when == When::Calling { 8 } else { 0 };
        let address =
            if when == When::After { self.listing.lines[line].end() } else { self.listing.lines[line].address };
        for site in self.sites_at(line, when) {
            let form = self.form(site);
            let tag = Tag::new(site.subject as u32, site.kind);
            self.detours.extend(self.code.probe(form, tag, address, stack_shift, site.stack_offset));
        }
    }

    /// Where one of the function's own jumps goes on.
    fn target_of(&self, line: &Line) -> Target {
        let moved = line.target_line.map(|line| line as usize).filter(|&line| self.sites.layout.is_moved(line));
        moved.map_or(Target::Address(line.target), Target::Line)
    }

    fn line(&mut self, index: usize) {
        let line = &self.listing.lines[index];
        let (address, bytes) = (line.address, self.bytes_of(line));
        self.redirect_callers(index);
        let arrival = self.code.position();
        self.probes(index, When::Arriving);
        self.labels.insert(index, Labels { arrival, inner: self.code.position() });
        self.probes(index, When::Before);
        let has_taken_probe = self.sites_at(index, When::Taken).next().is_some();
        match line.flow {
            Flow::Jump => self.taken(index),
            Flow::Branch => self.branch(index, has_taken_probe),
            Flow::IndirectJump(_) if has_taken_probe => self.jump_either_way(index),
            _ => {
                self.code.row(Row::COPY, address, 0);
                self.code.copy(bytes, address);
            }
        }
        self.probes(index, When::After);
        if line.falls_through() && (line.ends_part || !self.sites.layout.is_moved(index + 1)) {
            self.code.row(Row::GLUE, line.end(), 0);
            self.jump(&[JMP], Target::Address(line.end()));
        }
    }

    fn taken(&mut self, index: usize) {
        let line = &self.listing.lines[index];
        self.probes(index, When::Taken);
        self.code.row(Row::GLUE, line.address, 0);
        self.jump(&[JMP], self.target_of(line));
    }

    fn branch(&mut self, index: usize, has_taken_probe: bool) {
        let line = &self.listing.lines[index];
        let bytes = self.bytes_of(line);
        let opcode_at = bytes.len() - if line.is_short() { 2 } else { 5 };
        let (opcode, prefixes) = (bytes[opcode_at], &bytes[..opcode_at]);
        self.code.row(Row::GLUE, line.address, 0);
        let not_taken = if (0xe0..=0xe3).contains(&opcode) {
            // `jrcxz` and `loop` have neither a long form nor an opposite: they hop over the way on.
            self.code.bytes(prefixes);
            self.code.blank(&[opcode, JUMP_BYTES as u8, JMP])
        } else if has_taken_probe {
            self.code.blank(&[0x0f, 0x80 | (opcode & 0xf) ^ 1])
        } else {
            return self.jump(&[0x0f, 0x80 | opcode & 0xf], self.target_of(line));
        };
        self.taken(index);
        self.code.point_here(not_taken);
    }

    /// An indirect jump that fires its probes only if the target is not in the function's own middle.
    fn jump_either_way(&mut self, index: usize) {
        let line = &self.listing.lines[index];
        let (address, bytes, code) = (line.address, self.bytes_of(line), &mut self.code);
        code.row(Row::GLUE, address, 0);
        code.lower_stack(RED_ZONE);
        code.copy(&push_target(decode_one(bytes, address)), address);
        code.moving_stack(&[], 8);
        code.moving_stack(&[0x9c], 8); // pushf
        code.moving_stack(&[0x50], 8); // push rax
        let function = self.listing.function_of(index).clone();
        let (mut inside, mut outside) = (Vec::new(), Vec::new());
        for &ret in self.sites.stranded.iter().filter(|ret| function.contains(ret)) {
            code.refer_to_file(&[0x48, 0x8d, 0x05], self.listing.lines[ret].address, false); // lea rax, [ret]
            outside.push(code.blank(&[0x48, 0x3b, 0x44, 0x24, 16, 0x0f, 0x84])); // cmp rax, [rsp + 16]; je
        }
        for part in self.listing.parts(function.clone()) {
            // A jump to the entry itself is a new call.
            let start = self.listing.lines[part.start].address + u64::from(part.start == function.start);
            let len = self.listing.lines[part.end - 1].end() - start;
            code.refer_to_file(&[0x48, 0x8d, 0x05], start, false); // lea rax, [start]
            code.bytes(&[0x48, 0xf7, 0xd8]); // neg rax
            code.bytes(&[0x48, 0x03, 0x44, 0x24, 16]); // add rax, [rsp + 16]
            code.bytes(&[0x48, 0x3d]); // cmp rax, len
            code.bytes(&(len as u32).to_le_bytes());
            inside.push(code.blank(&[0x0f, 0x82])); // jb
        }
        for (leaves, branches) in [(true, outside), (false, inside)] {
            branches.into_iter().for_each(|branch| self.code.point_here(branch));
            self.code.row(Row::GLUE, address, RED_ZONE + 24);
            self.code.moving_stack(&[0x58], -8); // pop rax
            self.code.moving_stack(&[0x9d], -8); // popf
            self.code.lower_stack(-RED_ZONE - 8);
            if leaves {
                self.probes(index, When::Taken);
            }
            self.code.row(Row::GLUE, address, 0);
            self.code.copy(bytes, address);
        }
    }

    /// If the function's callers are to be redirected, this is where to.
    fn redirect_callers(&mut self, index: usize) {
        let Some(site) = self.sites_at(index, When::Called).next() else { return };
        let entry = self.listing.lines[index].address;
        self.code.piece.redirections.push(Redirection { entry, position: self.code.position(), subject: site.subject });
        self.probes(index, When::Called);
    }

    /// The code for probes on lines that stay where they are.
    fn stubs(&mut self) {
        for group in self.sites.placed.chunk_by(|a, b| (a.line, a.when) == (b.line, b.when)) {
            let Site { line: index, when, subject, .. } = group[0];
            let (line, position) = (&self.listing.lines[index], self.code.position());
            if when == When::Called && !self.sites.layout.is_moved(index) {
                self.redirect_callers(index);
                self.code.row(Row::GLUE, line.address, 0);
                self.code.refer_to_file(&[JMP], line.address, false);
            } else if when == When::Calling {
                self.probes(index, When::Calling);
                self.code.row(Row::GLUE, line.address, 8);
                match *self.bytes_of(line) {
                    [0xff, 0x15, a, b, c, d] => self.code.copy(&[0xff, 0x25, a, b, c, d], line.address),
                    _ => self.jump(&[JMP], Target::Address(line.target)),
                }
                // The address-size prefix does nothing to a call; linkers use it to the same end.
                let opcode = &[0x67, CALL][6 - usize::from(line.len)..];
                self.patch(line.address, opcode, Some(position), subject, group.len() == 1);
            }
        }
    }

    fn resolve(&mut self) {
        std::mem::take(&mut self.detours).into_iter().for_each(|detour| self.code.detour(detour));
        for (blank, line) in std::mem::take(&mut self.jumps_to_lines) {
            self.code.point(blank, self.labels[&line].inner);
        }
    }

    fn patch(&mut self, address: u64, bytes: &[u8], leads_to: Option<u32>, subject: usize, is_removable: bool) {
        self.code.piece.patches.push(PiecePatch { address, bytes: bytes.into(), leads_to, subject, is_removable });
    }

    /// Makes the door of a run of moved lines, and points the branches that stayed behind at their new targets.
    fn connect(&mut self, run: &[usize]) {
        let (layout, lines) = (&self.sites.layout, &self.listing.lines);
        let (first, last) = (run[0], run[run.len() - 1]);
        let subject = self.sites_in(first..last + 1).first().map_or(0, |site| site.subject);
        let (address, arrival) = (lines[first].address, Some(self.labels[&first].arrival));
        let is_removable = self.is_removable(first, subject);
        match layout.door(first) {
            Some(Door::Jump) => self.patch(address, &[JMP], arrival, subject, is_removable),
            Some(Door::Hop { slot }) => {
                self.patch(
                    address,
                    &[JMP_SHORT, slot.wrapping_sub(address + HOP_BYTES) as u8],
                    None,
                    subject,
                    is_removable,
                );
                self.patch(slot, &[JMP], arrival, subject, false);
            }
            None => {}
        }
        for &line in run {
            let Labels { arrival, inner } = self.labels[&line];
            if layout.door(line).is_none() || arrival != inner {
                for source in self.listing.sources(line).filter(|&source| !layout.is_moved(source)) {
                    self.patch(lines[source].end() - 4, &[], Some(inner), subject, false);
                }
            }
        }
    }

    /// Whether the original code may run again from the door at `first` once `subject` is throttled: it must be
    /// intact as far as it leads, and no other subject's probe may be passed by.
    fn is_removable(&self, first: usize, subject: usize) -> bool {
        let (layout, lines) = (&self.sites.layout, &self.listing.lines);
        let is_covered = |line: usize| layout.is_moved(line) && layout.door(line).is_none();
        let goes_on =
            |&line: &usize| !lines[line - 1].ends_part && (is_covered(line) || lines[line].flow == Flow::Dead);
        let run = first..(first + 1..lines.len()).find(|line| !goes_on(line)).unwrap_or(lines.len());
        let is_safe_target = |target: usize| {
            run.contains(&target)
                || !layout.is_moved(target)
                || !is_covered(target) && self.sites_at(target, When::Arriving).all(|site| site.subject == subject)
        };
        let sites = self.sites_in(run.clone());
        !sites.is_empty()
            && sites.iter().all(|site| site.subject == subject)
            && run.clone().filter(|&line| lines[line].flow != Flow::Dead).all(|line| {
                !layout.has_slot_in(lines[line].address..lines[line].end())
                    && lines[line].target_line.is_none_or(|target| is_safe_target(target as usize))
            })
    }
}

/// `push` with the operand of an indirect jump, for use below the red zone.
fn push_target(mut jump: Instruction) -> Vec<u8> {
    jump.set_code(Code::Push_rm64);
    jump.set_has_repne_prefix(false);
    if jump.segment_prefix() == Register::DS {
        jump.set_segment_prefix(Register::None);
    }
    if jump.op0_kind() == OpKind::Memory && jump.memory_base() == Register::RSP {
        jump.set_memory_displacement64(jump.memory_displacement64().wrapping_add(RED_ZONE as u64));
        jump.set_memory_displ_size(8);
    }
    let mut encoder = Encoder::new(64);
    // Only a displacement within 128 of the limit fails, which no frame has; it is then taken for a tail call.
    encoder.encode(&jump, jump.ip()).map_or(vec![0x6a, 0], |_| encoder.take_buffer())
}
