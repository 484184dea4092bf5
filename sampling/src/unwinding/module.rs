//! An executable or library: its functions, source lines and unwind tables, by link address.

use super::walk::own_code;
use crate::x86_64::Unwinder;
use framehop::{ExplicitModuleSectionInfo, Unwinder as _};
use omnitrace_elf::{
    DebugFile, Image, Namesakes, SharedBytes, SourceLines, SymbolIndex, UnwindIndex, demangle, find_debug_file,
    function_name, qualify_across_files, section_bytes,
};
use omnitrace_events::{Frame, FrameInfo, LinkAddress, Name, category};
use rustc_hash::FxHashMap;
use std::cell::LazyCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, OnceLock};

/// Inlined frames share their host's address, so their depth goes into its top bits to tell them apart.
const INLINE_DEPTH_SHIFT: u32 = 56;
const START_UP_BYTES: u64 = 128;
/// How the names of our libraries in the program start.
const OWN_LIBRARIES: &str = "libomnitrace-";

/// They stay in the mapped file: a run uses a few thousand of a large library's entries, and copying all would take
/// longer than everything else. `truncation` covers a file that is overwritten meanwhile.
#[derive(Default)]
struct Tables {
    /// The file offsets of each code segment, and what to add to them for a link address.
    segments: Vec<(Range<u64>, u64)>,
    symbols: SymbolIndex,
    records: UnwindIndex,
    unwinder: Unwinder<SharedBytes>,
    /// For the code that has rules only in `.debug_frame`, which is read when some such code is first met.
    debug_unwinder: OnceLock<Unwinder<SharedBytes>>,
    namesakes: OnceLock<Namesakes>,
    file: SharedBytes,
    path: PathBuf,
    debug_file: Option<DebugFile>,
    entry: u64,
}

/// What frames are called.
#[derive(Clone, Copy)]
pub struct Naming {
    pub category: &'static str,
    /// Show inlined functions as frames, and read even compressed debug information for it.
    pub inlines: bool,
}

pub struct Module {
    path: Name,
    file_name: &'static str,
    category: &'static str,
    inlines: bool,
    /// Most files never get a sample, and are never read.
    tables: LazyLock<Tables, Box<dyn FnOnce() -> Tables + Send>>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// With the sections that are stored plain, and with compressed ones too. Each is read when it is first needed.
    lines: [Option<Option<SourceLines>>; 2],
    places: FxHashMap<LinkAddress, Place>,
    /// By their start, and whether they have a symbol.
    functions: FxHashMap<(u64, bool), Place>,
    /// Innermost first.
    inlined: FxHashMap<LinkAddress, Vec<Frame>>,
}

/// What is at an address. It is small, as each step of a walk finds one in a table that is rarely in the cache.
#[derive(Clone, Copy)]
pub struct Place {
    pub frame: Frame,
    pub is_signal_return: bool,
    /// The loader's start-up code, which has no unwind record to say that nothing called it.
    pub is_first_frame: bool,
    has_record: bool,
    has_inlined: bool,
}

impl Module {
    /// A file that cannot be read, or is no ELF file, gives a module without functions.
    pub fn new(path: &Path, read: impl FnOnce(&Path) -> Option<SharedBytes> + Send + 'static, naming: Naming) -> Self {
        let owned_path = PathBuf::from(path);
        let load = move || read(&owned_path).and_then(|bytes| Tables::load(bytes, &owned_path)).unwrap_or_default();
        let path = Name::new(category::FILE, &path.to_string_lossy());
        Self {
            path,
            file_name: path.text().rsplit('/').next().unwrap_or_default(),
            category: naming.category,
            inlines: naming.inlines,
            tables: LazyLock::new(Box::new(load)),
            known: Mutex::default(),
        }
    }

    /// What to add to the file offsets of an executable mapping for link addresses.
    pub fn link_offset(&self, mapped: &Range<u64>) -> u64 {
        let overlap =
            |segment: &Range<u64>| segment.end.min(mapped.end).saturating_sub(segment.start.max(mapped.start));
        self.tables.segments.iter().max_by_key(|(segment, _)| overlap(segment)).map_or(0, |&(_, offset)| offset)
    }

    pub fn unwinder(&self, place: Place) -> &Unwinder<SharedBytes> {
        let tables = &*self.tables;
        if place.has_record {
            &tables.unwinder
        } else {
            tables.debug_unwinder.get_or_init(|| tables.load_debug_rules())
        }
    }

    pub fn function_start(&self, LinkAddress(address): LinkAddress) -> Option<LinkAddress> {
        let named = self.tables.symbols.find(address).map(|aliases| aliases.addresses().start);
        named.or_else(|| Some(self.tables.records.find(address)?.start)).map(LinkAddress)
    }

    /// Adds the frames at `address`, innermost first: several where functions were inlined.
    pub fn add_frames(&self, address: LinkAddress, frames: &mut Vec<Frame>) -> Place {
        let known = &mut *self.known.lock().unwrap();
        let place = known.places.get(&address).copied().unwrap_or_else(|| self.learn(address, known));
        if place.has_inlined {
            frames.extend(&known.inlined[&address]);
        }
        frames.push(place.frame);
        place
    }

    /// The function at `address`. With debug information, the innermost inlined one and the line in it.
    pub fn locate(&self, address: LinkAddress) -> FrameInfo {
        let known = &mut *self.known.lock().unwrap();
        let host = self.function(address.0, &mut known.functions).frame.info();
        let calls = self.tables.lines(true, &mut known.lines).map(|lines| lines.calls(address.0)).unwrap_or_default();
        // A function's own address means that function, whatever was inlined at its start.
        let is_inlined = calls.len() > 1 && self.function_start(address) != Some(address);
        let Some((symbol, source)) = (if is_inlined { calls.first() } else { calls.last() }) else { return host };
        let function = if is_inlined { self.function_name(&demangle(symbol)) } else { host.function };
        let source = source.map(|source| (Name::new(category::FILE, source.file), source.line));
        FrameInfo { function, source, address, ..host }
    }

    /// The bytes of code just before `address`, as the file has them.
    pub fn code_before<const N: usize>(&self, LinkAddress(address): LinkAddress) -> Option<[u8; N]> {
        let Tables { segments, file, .. } = &*self.tables;
        let offset_in = |(offsets, shift): &(Range<u64>, u64)| {
            Some(address.wrapping_sub(*shift).wrapping_sub(N as u64)).filter(|offset| offsets.contains(offset))
        };
        file.get(segments.iter().find_map(offset_in)? as usize..)?.first_chunk().copied()
    }

    fn function_name(&self, text: &str) -> Name {
        Name::new(self.category, text)
    }

    #[cold]
    fn learn(&self, address: LinkAddress, known: &mut Known) -> Place {
        // Without a line to tell addresses apart, one frame for the whole function keeps the trace small.
        let mut place = self.function(address.0, &mut known.functions);
        // Inflating a distribution's debug information would take longer than most runs.
        let lines = self.tables.lines(self.inlines, &mut known.lines);
        let mut calls = lines.map(|lines| lines.calls(address.0)).unwrap_or_default();
        if let Some((_, Some(source))) = calls.pop() {
            place.frame = self.frame(place.frame.function(), address.0, Some((source.file, source.line)));
        }
        if self.inlines && !calls.is_empty() {
            let inlined = calls.iter().zip(1..).map(|((symbol, source), depth): (_, u64)| {
                let source = source.map(|source| (source.file, source.line));
                self.frame(self.function_name(&demangle(symbol)), address.0 | depth << INLINE_DEPTH_SHIFT, source)
            });
            known.inlined.insert(address, inlined.collect());
            place.has_inlined = true;
        }
        known.places.insert(address, place);
        place
    }

    fn function(&self, address: u64, functions: &mut FxHashMap<(u64, bool), Place>) -> Place {
        let Tables { symbols, records, entry, .. } = &*self.tables;
        let (aliases, record) = (symbols.find(address), LazyCell::new(|| records.find(address)));
        let start = aliases.as_ref().map(|aliases| aliases.addresses().start).or_else(|| Some((*record)?.start));
        let look_up = || {
            let is_signal_return = record.is_some_and(|record| record.is_signal_return);
            let is_first_frame = record.is_none() && address.wrapping_sub(*entry) < START_UP_BYTES && *entry != 0;
            let (symbol, is_local) = aliases.as_ref().map_or((&[][..], false), |aliases| aliases.best_name());
            let place = |frame| Place {
                frame,
                is_signal_return,
                is_first_frame,
                has_record: record.is_some(),
                has_inlined: false,
            };
            if self.file_name.starts_with(OWN_LIBRARIES) && !is_signal_return {
                return place(own_code(self.category));
            }
            let name = match start {
                _ if is_signal_return => "[signal handler]".to_owned(),
                Some(start) if is_local || symbol.contains(&b'.') => self.local_name(symbol, start),
                Some(start) => function_name(symbol, self.file_name, start),
                None if is_first_frame => "_start".to_owned(),
                None => format!("[unknown in {}]", self.file_name),
            };
            place(self.frame(self.function_name(&name), start.unwrap_or(0), None))
        };
        match start {
            Some(start) => *functions.entry((start, aliases.is_some())).or_insert_with(look_up),
            None => look_up(),
        }
    }

    /// The name that the function's probes have too.
    fn local_name(&self, symbol: &[u8], start: u64) -> String {
        let (tables, name) = (&*self.tables, function_name(symbol, self.file_name, start));
        let find = || {
            let debug = tables.debug_file.as_ref().and_then(|debug| Image::parse(&debug.bytes).ok());
            Image::parse(&tables.file).map(|image| Namesakes::find(&image, debug.as_ref())).unwrap_or_default()
        };
        match tables.namesakes.get_or_init(find) {
            namesakes if namesakes.qualifier(start).is_some() => namesakes.qualify(name, start),
            _ => qualify_across_files(name, symbol, self.file_name),
        }
    }

    fn frame(&self, function: Name, address: u64, source: Option<(&str, u32)>) -> Frame {
        let source = source.map(|(file, line)| (Name::new(category::FILE, file), line));
        Frame::new(FrameInfo { function, module: self.path, address: LinkAddress(address), source })
    }
}

fn unwinder_for(sections: ExplicitModuleSectionInfo<SharedBytes>) -> Unwinder<SharedBytes> {
    let mut unwinder = Unwinder::default();
    unwinder.add_module(framehop::Module::new(String::new(), 0..u32::MAX.into(), 0, sections));
    unwinder
}

impl Tables {
    fn lines<'a>(&self, inflates: bool, known: &'a mut [Option<Option<SourceLines>>; 2]) -> Option<&'a SourceLines> {
        let load = || SourceLines::load(&self.file, &self.path, self.debug_file.as_ref(), inflates);
        known[usize::from(inflates)].get_or_insert_with(load).as_ref()
    }

    /// Without such rules, the usual unwinder does what it can for code that has no record.
    fn load_debug_rules(&self) -> Unwinder<SharedBytes> {
        let rules_in = |file: &SharedBytes| {
            section_bytes(file, &Image::parse(file).ok()?.elf, ".debug_frame", true).filter(|bytes| !bytes.is_empty())
        };
        let files = [&self.file].into_iter().chain(self.debug_file.as_ref().map(|debug| &debug.bytes));
        match files.into_iter().find_map(rules_in) {
            None => self.unwinder.clone(),
            debug_frame => unwinder_for(ExplicitModuleSectionInfo { debug_frame, ..Default::default() }),
        }
    }

    fn load(file: SharedBytes, path: &Path) -> Option<Self> {
        let image = Image::parse(&file).ok()?;
        let debug_file = find_debug_file(&image, path);
        let debug = debug_file.as_ref().and_then(|debug| Some((&debug.bytes, Image::parse(&debug.bytes).ok()?)));
        let files = [(&file, &image)].into_iter().chain(debug.as_ref().map(|(bytes, image)| (*bytes, image)));
        let (symbols, records) = (SymbolIndex::new(files), UnwindIndex::new(&file, &image));
        let [(eh_frame_svma, eh_frame), (eh_frame_hdr_svma, eh_frame_hdr)] = records.sections().map(Option::unzip);
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma,
            eh_frame,
            eh_frame_hdr_svma,
            eh_frame_hdr,
            ..Default::default()
        };
        let (segments, entry, unwinder) = (image.code_offsets().collect(), image.entry(), unwinder_for(sections));
        let (debug_unwinder, namesakes, path) = (OnceLock::new(), OnceLock::new(), path.to_owned());
        Some(Self { segments, symbols, records, unwinder, debug_unwinder, namesakes, file, path, debug_file, entry })
    }
}
