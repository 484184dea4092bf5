//! Works out a file's functions and every way into their code. It knows nothing of probes.

pub mod bodies;
pub mod functions;
mod jump_tables;
mod landing_pads;
pub mod marks;
mod pointers;

use crate::Reason;
use crate::x86_64::survey::{self, Survey};
use anyhow::{Context, Result, ensure};
use bodies::Body;
use functions::Function;
use marks::{DATA, Marks};
use omnitrace_elf::{Image, Symbol, UnwindRecords, function_symbols};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_CODE_BYTES: u64 = 1 << 30;

pub struct Analysis<'a> {
    pub image: &'a Image<'a>,
    pub unwind_records: UnwindRecords<'a>,
    pub marks: Marks,
    pub bodies: Vec<Body<'a>>,
    /// One for each body.
    pub surveys: Vec<Survey>,
    /// One for each body.
    pub explained: Vec<jump_tables::Explained>,
    /// In the order of their entries.
    pub functions: Vec<Function>,
    /// Whether any code takes flags from its caller or callee, which only assembly does.
    pub passes_flags: bool,
    /// Where bodies jump to with displacements too small to be pointed elsewhere.
    pub short_jump_targets: FxHashSet<u64>,
    /// The symbols that PLT entries and slots of the global offset table lead to, by address.
    pub imports: FxHashMap<u64, &'a [u8]>,
}

impl<'a> Analysis<'a> {
    pub fn new(image: &'a Image<'a>, debug: Option<&Image<'a>>) -> Result<Self> {
        let mut code = image.sections.iter().filter(|section| section.is_code).map(|section| section.addresses());
        let first =
            code.next().context("it has no code sections; name the program itself, with its section headers")?;
        let code = first.start..code.next_back().unwrap_or(first).end;
        ensure!(code.end - code.start <= MOST_CODE_BYTES, "its code spans more than 1 GiB, which is the limit");

        let damaged = "it is damaged; copy or build it again";
        let unwind_records = UnwindRecords::new(image);
        let (symbols, records) = rayon::join(|| function_symbols(image, debug), || UnwindRecords::new(image).all());
        let mut bodies = bodies::find(image, &symbols, &records.context(damaged)?);
        // One more byte, for jump tables that send an impossible case to the end of the last function.
        let marks = Marks::new(code.start..code.end + 1);
        let mut imports = pointers::mark(image, &marks).context(damaged)?;
        for (stub, slot) in image.sections.iter().filter(|section| bodies::is_plt(section)).flat_map(survey::stubs) {
            imports.extend(imports.get(&slot).map(|&name| (stub, name)));
        }

        let offset_table = image.dynamic(object::elf::DT_PLTGOT);
        let surveys: Vec<_> = (bodies.par_iter_mut())
            .map(|body| {
                let handlers = body.unwind.and_then(|record| record.handlers);
                if handlers.is_some_and(|table| landing_pads::mark(image, table, body.start, &marks).is_none()) {
                    body.defect = Some(Reason::UnreadableHandlers);
                }
                marks.set_instruction(body.end());
                survey::survey(body, image.is_position_independent(), offset_table, &marks)
            })
            .collect();

        bodies::mark_copied(&mut bodies, &surveys, &code);

        let tables: Vec<_> = bodies
            .par_iter()
            .zip(&surveys)
            .map(|(body, survey)| jump_tables::candidates(image, &marks, body, survey))
            .collect();
        let wide_tables = || tables.iter().flatten().filter(|table| !table.is_narrow());
        let mut table_starts: Vec<_> = wide_tables().map(|table| table.address).collect();
        table_starts.sort_unstable();
        // A table inside a function is data, however well it decodes.
        wide_tables().filter(|table| !table.counts_from_label()).for_each(|table| marks.set(table.address, DATA));
        let (cases, explained): (Vec<_>, Vec<_>) = (bodies.par_iter().zip(&tables))
            .map(|(body, tables)| {
                (jump_tables::mark(&marks, body, tables, &table_starts), jump_tables::explained(&marks, body, tables))
            })
            .unzip();

        let functions = functions::group(&bodies, &surveys, &cases, &marks);
        let passes_flags = functions.iter().any(|function| surveys[function.parts[0]].reads_flags_at_start)
            || surveys.iter().any(|survey| survey.reads_flags_after_call);
        let short_jumps = surveys.iter().flat_map(|survey| &survey.references).filter(|reference| reference.is_short);
        let short_jump_targets = short_jumps.map(|jump| jump.target).collect();
        Ok(Self {
            short_jump_targets,
            passes_flags,
            image,
            unwind_records,
            marks,
            bodies,
            surveys,
            explained,
            functions,
            imports,
        })
    }

    pub fn entry_body(&self, function: &Function) -> &Body<'a> {
        &self.bodies[function.parts[0]]
    }

    pub fn symbol(&self, function: &Function) -> Option<Symbol<'a>> {
        self.entry_body(function).symbol
    }

    pub fn surveys_of<'s>(&'s self, function: &'s Function) -> impl Iterator<Item = &'s Survey> {
        function.parts.iter().map(|&part| &self.surveys[part])
    }

    pub fn is_in(&self, function: &Function, address: u64) -> bool {
        function.parts.iter().any(|&part| self.bodies[part].addresses().contains(&address))
    }

    /// The index of the function whose entry is `address`.
    pub fn function_at(&self, address: u64) -> Option<usize> {
        self.functions.binary_search_by_key(&address, |function| self.entry_body(function).start).ok()
    }
}
