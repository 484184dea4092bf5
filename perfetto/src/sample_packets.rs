//! Stack samples as `PerfSample` packets, from which the UI draws its flame graph.

use crate::messages::{
    self, AddressSymbols, INFERRED, InternedData, InternedText, Line, Mapping, ModuleSymbols, PerfSample, Stack,
    USER_MODE,
};
use omnitrace_events::{Frame, FrameInfo, LinkAddress, Name, NameTable, Sample, category};
use rustc_hash::FxHashMap;

/// Past this many frames in remembered stacks, they are forgotten and written again when they recur.
const MOST_REMEMBERED_FRAMES: usize = 4 << 20;

#[derive(Default)]
pub struct SampleEncoder {
    is_name_written: NameTable<bool>,
    is_frame_written: Vec<bool>,
    stacks: FxHashMap<Box<[Frame]>, u64>,
    remembered_frames: usize,
    stack_count: u64,
    /// By module: the lines of the frames since [`SampleEncoder::take_symbols`].
    symbols: FxHashMap<Name, Vec<AddressSymbols>>,
}

fn id(index: usize) -> u64 {
    index as u64 + 1
}

/// Perfetto puts a slash before each part of a path.
fn without_root(module: Name) -> &'static str {
    module.text().strip_prefix('/').unwrap_or(module.text())
}

impl SampleEncoder {
    /// Adds whatever the sample is the first to use to `interned`.
    pub fn encode(&mut self, sample: &Sample<'_>, interned: &mut InternedData) -> PerfSample {
        let stack_id =
            self.stacks.get(sample.stack).copied().unwrap_or_else(|| self.intern_stack(sample.stack, interned));
        PerfSample {
            cpu: sample.cpu,
            pid: sample.task.pid,
            tid: sample.task.tid,
            stack_id,
            mode: USER_MODE,
            unwind_error: if sample.is_inferred { INFERRED } else { 0 },
            weight_ns: sample.weight_ns,
        }
    }

    /// They must come after the samples whose frames they describe.
    pub fn take_symbols(&mut self) -> impl Iterator<Item = ModuleSymbols> {
        let path = |module: Name| format!("/{}", without_root(module));
        self.symbols.drain().map(move |(module, addresses)| ModuleSymbols { path: path(module), addresses })
    }

    fn intern_stack(&mut self, stack: &[Frame], interned: &mut InternedData) -> u64 {
        self.remembered_frames += stack.len();
        if self.remembered_frames > MOST_REMEMBERED_FRAMES {
            self.stacks.clear();
            self.remembered_frames = stack.len();
        }
        self.stack_count += 1;
        self.stacks.insert(stack.into(), self.stack_count);
        let frame_ids = stack.iter().map(|&frame| self.intern_frame(frame, interned)).collect();
        interned.stacks.push(Stack { id: self.stack_count, frame_ids });
        self.stack_count
    }

    fn intern_frame(&mut self, frame: Frame, interned: &mut InternedData) -> u64 {
        self.is_frame_written.resize(self.is_frame_written.len().max(frame.index() + 1), false);
        if !std::mem::replace(&mut self.is_frame_written[frame.index()], true) {
            let FrameInfo { function, module, address, source } = frame.info();
            let source =
                source.map(|(file, line)| Line { function: String::new(), file: file.text().to_owned(), line });
            if let Some(source) = &source {
                let line = Some(Line { function: function.text().to_owned(), ..source.clone() });
                self.symbols.entry(module).or_default().push(AddressSymbols { address: address.0, line });
            }
            let (function_name_id, mapping_id) = (id(function.index()), id(module.index()));
            if !std::mem::replace(self.is_name_written.entry(function), true) {
                interned.function_names.push(InternedText { id: function_name_id, text: function.text().to_owned() });
            }
            if !std::mem::replace(self.is_name_written.entry(module), true) {
                let text = without_root(module).to_owned();
                interned.mapping_paths.push(InternedText { id: mapping_id, text });
                interned.mappings.push(Mapping { id: mapping_id, path_id: mapping_id });
            }
            interned.frames.push(messages::Frame {
                id: id(frame.index()),
                function_name_id,
                mapping_id,
                address: address.0,
                source,
                is_overflow: function.category() == category::OVERFLOW,
            });
        }
        id(frame.index())
    }
}

#[derive(Default)]
pub struct SampleDecoder {
    functions: FxHashMap<u64, Name>,
    modules: FxHashMap<u64, Name>,
    frames: FxHashMap<u64, Frame>,
    stacks: FxHashMap<u64, Vec<Frame>>,
}

impl SampleDecoder {
    /// `None` if something refers to what was never defined.
    pub fn learn(&mut self, interned: &InternedData) -> Option<()> {
        self.functions
            .extend(interned.function_names.iter().map(|name| (name.id, Name::new(category::SAMPLED, &name.text))));
        for InternedText { id, text } in &interned.mapping_paths {
            let slash = if text.starts_with('[') { "" } else { "/" };
            self.modules.insert(*id, Name::new(category::FILE, &format!("{slash}{text}")));
        }
        for frame in &interned.frames {
            let (function, module) =
                (*self.functions.get(&frame.function_name_id)?, *self.modules.get(&frame.mapping_id)?);
            let function = if frame.is_overflow { Name::new(category::OVERFLOW, function.text()) } else { function };
            let source = frame.source.as_ref().map(|source| (Name::new(category::FILE, &source.file), source.line));
            self.frames.insert(
                frame.id,
                Frame::new(FrameInfo { function, module, address: LinkAddress(frame.address), source }),
            );
        }
        for stack in &interned.stacks {
            self.stacks.insert(
                stack.id,
                stack.frame_ids.iter().map(|id| self.frames.get(id).copied()).collect::<Option<_>>()?,
            );
        }
        Some(())
    }

    pub fn stack(&self, id: u64) -> Option<&[Frame]> {
        self.stacks.get(&id).map(Vec::as_slice)
    }
}
