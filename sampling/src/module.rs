//! An executable or library: its functions, source lines and unwind tables, by link address.

use crate::StackOptions;
use crate::x86_64::Unwinder;
use framehop::{ExplicitModuleSectionInfo, Unwinder as _};
use omnitrace_elf::{
    Image, SharedBytes, SharedLines, UnwindIndex, demangle, find_debug_file, function_name, function_symbols,
};
use omnitrace_events::{Frame, FrameInfo, LinkAddress, Name, category};
use rustc_hash::FxHashMap;
use std::cell::{LazyCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

/// Inlined frames share their host's address, so their depth goes into its top bits to tell them apart.
const INLINE_DEPTH_SHIFT: u32 = 56;
const START_UP_BYTES: u64 = 128;

/// All but the lines are copied out of the file, which may be overwritten while we still have samples in it.
#[derive(Default)]
struct Tables {
    /// In address order: each function's addresses, and its symbol as a range of `symbols`.
    functions: Vec<(Range<u64>, Range<usize>)>,
    symbols: Vec<u8>,
    records: UnwindIndex,
    unwinder: Unwinder<Rc<[u8]>>,
    lines: Option<SharedLines>,
    entry: u64,
}

pub struct Module {
    path: Name,
    category: &'static str,
    inlines: bool,
    /// The file offsets of each code segment, and what to add to them for a link address.
    segments: Vec<(Range<u64>, u64)>,
    /// Most files never get a sample, and are never read.
    tables: LazyCell<Tables, Box<dyn FnOnce() -> Tables>>,
    places: RefCell<FxHashMap<LinkAddress, Rc<Place>>>,
    /// By their ends: ranges of addresses that are all the same place.
    ranges: RefCell<BTreeMap<u64, Rc<Place>>>,
}

/// What is at an address.
pub struct Place {
    addresses: Range<u64>,
    /// Innermost first; several where functions were inlined.
    pub frames: Vec<Frame>,
    pub function_start: Option<LinkAddress>,
    pub is_signal_return: bool,
    /// The loader's start-up code, which has no unwind record to say that nothing called it.
    pub is_first_frame: bool,
}

impl Module {
    /// A file that cannot be read, or is no ELF file, gives a module without functions.
    pub fn new(path: &Path, bytes: Option<SharedBytes>, options: &StackOptions) -> Self {
        let segments =
            bytes.as_deref().and_then(|bytes| Image::parse(bytes).ok()).map(|image| image.code_offsets().collect());
        let (owned_path, inlines) = (path.to_owned(), options.inlines);
        let load = move || bytes.and_then(|bytes| Tables::load(bytes, &owned_path, inlines)).unwrap_or_default();
        Self {
            path: Name::new(category::FILE, &path.to_string_lossy()),
            category: options.category,
            inlines,
            segments: segments.unwrap_or_default(),
            tables: LazyCell::new(Box::new(load)),
            places: RefCell::default(),
            ranges: RefCell::default(),
        }
    }

    /// What to add to the file offsets of an executable mapping for link addresses.
    pub fn link_offset(&self, mapped: Range<u64>) -> u64 {
        let overlap =
            |segment: &Range<u64>| segment.end.min(mapped.end).saturating_sub(segment.start.max(mapped.start));
        self.segments.iter().max_by_key(|(segment, _)| overlap(segment)).map_or(0, |&(_, offset)| offset)
    }

    pub fn unwinder(&self) -> &Unwinder<Rc<[u8]>> {
        &self.tables.unwinder
    }

    pub fn place(&self, address: LinkAddress) -> Rc<Place> {
        let find = || {
            let mut ranges = self.ranges.borrow_mut();
            let known = ranges.range(address.0.saturating_add(1)..).next().map(|(_, place)| Rc::clone(place));
            known.filter(|place| place.addresses.contains(&address.0)).unwrap_or_else(|| {
                let place = Rc::new(self.look_up(address.0));
                ranges.extend((!place.addresses.is_empty()).then(|| (place.addresses.end, Rc::clone(&place))));
                place
            })
        };
        Rc::clone(self.places.borrow_mut().entry(address).or_insert_with(find))
    }

    fn look_up(&self, address: u64) -> Place {
        let Tables { functions, symbols, records, lines, entry, .. } = &*self.tables;
        let file_name = self.path.text().rsplit('/').next().unwrap_or_default();
        let (before, after) =
            functions.split_at(functions.partition_point(|(addresses, _)| addresses.start <= address));
        let before = before.last();
        let named = before
            .filter(|(addresses, _)| addresses.contains(&address))
            .map(|(addresses, symbol)| (addresses.start, &symbols[symbol.clone()]));
        let record = records.find(address);
        let is_signal_return = record.is_some_and(|record| record.is_signal_return);
        let is_first_frame = record.is_none() && address.wrapping_sub(*entry) < START_UP_BYTES && *entry != 0;
        let function = named.or(record.map(|record| (record.start, &[][..])));
        let name = match function {
            _ if is_signal_return => "[signal handler]".to_owned(),
            Some((start, symbol)) => function_name(symbol, file_name, start),
            None if is_first_frame => "_start".to_owned(),
            None => format!("[unknown in {file_name}]"),
        };

        let frame = |name: &str, address, source: Option<(&str, u32)>| {
            let source = source.map(|(file, line)| (Name::new(category::FILE, file), line));
            Frame::new(FrameInfo {
                function: Name::new(self.category, name),
                module: self.path,
                address: LinkAddress(address),
                source,
            })
        };
        let mut calls = lines.as_ref().map(|lines| lines.calls(address)).unwrap_or_default();
        let own_source = calls.pop().and_then(|(_, place)| place).map(|place| (place.file, place.line));
        let inlined = calls.iter().filter(|_| self.inlines).enumerate().map(|(index, (symbol, place))| {
            frame(
                &demangle(symbol),
                address | (index as u64 + 1) << INLINE_DEPTH_SHIFT,
                place.map(|place| (place.file, place.line)),
            )
        });
        // Without a line to tell addresses apart, one frame for the whole function keeps the trace small.
        let own = frame(
            &name,
            if own_source.is_some() { address } else { function.map_or(0, |(start, _)| start) },
            own_source,
        );
        let edges = before.into_iter().chain(after.first()).flat_map(|(addresses, _)| [addresses.start, addresses.end]);
        let narrow = |range: Range<u64>, edge: u64| {
            if edge <= address { range.start.max(edge)..range.end } else { range.start..range.end.min(edge) }
        };
        Place {
            addresses: record
                .filter(|_| lines.is_none())
                .map_or(0..0, |record| edges.fold(record.start..record.end, narrow)),
            frames: inlined.chain([own]).collect(),
            function_start: function.map(|(start, _)| LinkAddress(start)),
            is_signal_return,
            is_first_frame,
        }
    }
}

impl Tables {
    fn load(bytes: SharedBytes, path: &Path, inlines: bool) -> Option<Self> {
        let image = Image::parse(&bytes).ok()?;
        let debug_file = find_debug_file(&image, path).map(SharedBytes::new);
        let debug = debug_file.as_deref().and_then(|bytes| Image::parse(bytes).ok());
        // Inflating a distribution's debug information would take longer than most runs.
        let lines =
            [Some(&bytes), debug_file.as_ref()].into_iter().flatten().find_map(|file| SharedLines::load(file, inlines));
        let mut tables = Self { records: UnwindIndex::new(&image), lines, entry: image.entry(), ..Self::default() };
        for symbol in function_symbols(&image, debug.as_ref()).iter().filter(|symbol| symbol.size > 0) {
            let start = tables.symbols.len();
            tables.symbols.extend(symbol.name);
            tables
                .functions
                .push((symbol.address..symbol.address.saturating_add(symbol.size), start..tables.symbols.len()));
        }
        let [(eh_frame_svma, eh_frame), (eh_frame_hdr_svma, eh_frame_hdr)] =
            tables.records.sections().map(Option::unzip);
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma,
            eh_frame,
            eh_frame_hdr_svma,
            eh_frame_hdr,
            ..Default::default()
        };
        tables.unwinder.add_module(framehop::Module::new(String::new(), 0..u32::MAX.into(), 0, sections));
        Some(tables)
    }
}
