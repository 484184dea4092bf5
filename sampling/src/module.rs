//! An executable or library: its functions and its unwind tables, by link address.

use crate::x86_64::Unwinder;
use framehop::{ExplicitModuleSectionInfo, Unwinder as _};
use omnitrace_elf::{Image, MappedFile, UnwindRecords, find_debug_file, function_name, function_symbols};
use omnitrace_events::{Frame, FrameInfo, LinkAddress, Name, category};
use std::cell::{Cell, LazyCell};
use std::ops::{Deref, Range};
use std::path::Path;
use std::rc::Rc;

struct Function {
    addresses: Range<u64>,
    symbol: Range<usize>,
    is_signal_return: bool,
    frame: Cell<Option<Frame>>,
}

/// Copied out of the file, which may be overwritten while we still have samples in it.
#[derive(Default)]
struct Tables {
    /// In address order.
    functions: Vec<Function>,
    symbols: Vec<u8>,
    unwinder: Unwinder<Rc<[u8]>>,
}

pub struct Module {
    path: Name,
    /// The file offsets of each code segment, and what to add to them for a link address.
    segments: Vec<(Range<u64>, u64)>,
    /// Most files never get a sample, and are never read.
    tables: LazyCell<Tables, Box<dyn FnOnce() -> Tables>>,
}

/// What is at an address.
pub struct Place {
    pub frame: Frame,
    pub is_signal_return: bool,
}

impl Module {
    /// A file that cannot be read, or is no ELF file, gives a module without functions.
    pub fn new(path: &Path, bytes: Option<impl Deref<Target = [u8]> + 'static>) -> Self {
        let segments =
            bytes.as_deref().and_then(|bytes| Image::parse(bytes).ok()).map(|image| image.code_offsets().collect());
        let owned_path = path.to_owned();
        let load = move || bytes.and_then(|bytes| Tables::load(&bytes, &owned_path)).unwrap_or_default();
        Self {
            path: Name::new(category::FILE, &path.to_string_lossy()),
            segments: segments.unwrap_or_default(),
            tables: LazyCell::new(Box::new(load)),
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

    pub fn place(&self, LinkAddress(address): LinkAddress) -> Place {
        let file_name = || self.path.text().rsplit('/').next().unwrap_or_default();
        let frame = |name: &str, start| {
            Frame::new(FrameInfo {
                function: Name::new(category::SAMPLED, name),
                module: self.path,
                address: LinkAddress(start),
            })
        };
        let Tables { functions, symbols, .. } = &*self.tables;
        let before = functions[..functions.partition_point(|function| function.addresses.start <= address)].last();
        let Some(function) = before.filter(|function| function.addresses.contains(&address)) else {
            return Place { frame: frame(&format!("[unknown in {}]", file_name()), 0), is_signal_return: false };
        };
        let start = function.addresses.start;
        let found = function
            .frame
            .get()
            .unwrap_or_else(|| frame(&function_name(&symbols[function.symbol.clone()], file_name(), start), start));
        function.frame.set(Some(found));
        Place { frame: found, is_signal_return: function.is_signal_return }
    }
}

impl Tables {
    fn load(bytes: &[u8], path: &Path) -> Option<Self> {
        let image = Image::parse(bytes).ok()?;
        let debug_file: Option<MappedFile> = find_debug_file(&image, path);
        let debug = debug_file.as_deref().and_then(|bytes| Image::parse(bytes).ok());
        let mut tables = Self::default();
        let function = |addresses, symbol, is_signal_return| Function {
            addresses,
            symbol,
            is_signal_return,
            frame: Cell::new(None),
        };
        for symbol in function_symbols(&image, debug.as_ref()).iter().filter(|symbol| symbol.size > 0) {
            let start = tables.symbols.len();
            tables.symbols.extend(symbol.name);
            tables.functions.push(function(
                symbol.address..symbol.address.saturating_add(symbol.size),
                start..tables.symbols.len(),
                false,
            ));
        }
        let named = tables.functions.len();
        for record in UnwindRecords::new(&image).all().unwrap_or_default() {
            let before = tables.functions[..named].partition_point(|function| function.addresses.start <= record.start);
            if record.is_signal_return {
                let start = tables.symbols.len();
                tables.symbols.extend(b"[signal handler]");
                tables.functions.push(function(record.start..record.end, start..tables.symbols.len(), true));
            } else if before == 0 || !tables.functions[before - 1].addresses.contains(&record.start) {
                tables.functions.push(function(record.start..record.end, 0..0, false));
            }
        }
        tables.functions.sort_by_key(|function| function.addresses.start);

        let [records, index] = [".eh_frame", ".eh_frame_hdr"].map(|name| image.section(name));
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: records.map(|section| section.addresses()),
            eh_frame: records.map(|section| section.bytes.into()),
            eh_frame_hdr_svma: index.map(|section| section.addresses()),
            eh_frame_hdr: index.map(|section| section.bytes.into()),
            ..Default::default()
        };
        tables.unwinder.add_module(framehop::Module::new(String::new(), 0..u32::MAX.into(), 0, sections));
        Some(tables)
    }
}
