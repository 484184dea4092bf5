//! What code one process has where.

use super::jit::JitMap;
use super::module::Module;
use super::python::PythonFrames;
use omnitrace_elf::MappedFile;
use omnitrace_events::plan::Plan;
use omnitrace_events::{Frame, FrameInfo, LinkAddress, LoadedAddress, Name, category};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

#[derive(Clone)]
pub enum Code {
    Generated,
    File(MappedCode),
    /// The offset leads from loaded addresses to offsets in the plan's file, which a stored log lacks.
    Trampolines(Arc<Module>, Option<Arc<MappedFile>>, u64),
}

/// The file behind a mapping.
#[derive(Clone)]
pub struct MappedCode {
    module: Arc<Module>,
    file_offsets: Range<u64>,
    to_file_offset: u64,
    /// It takes reading the file, which waits for a sample.
    to_link_address: OnceLock<u64>,
}

impl MappedCode {
    pub fn new(module: Arc<Module>, addresses: &Range<LoadedAddress>, offset: u64) -> Self {
        let file_offsets = offset..offset.saturating_add(addresses.end.0.saturating_sub(addresses.start.0));
        Self {
            module,
            file_offsets,
            to_file_offset: offset.wrapping_sub(addresses.start.0),
            to_link_address: OnceLock::new(),
        }
    }

    fn link_address(&self, address: LoadedAddress) -> LinkAddress {
        let offset = || self.to_file_offset.wrapping_add(self.module.link_offset(&self.file_offsets));
        LinkAddress(address.0.wrapping_add(*self.to_link_address.get_or_init(offset)))
    }
}

/// The original instruction that an address stands for.
pub struct Instruction<'a> {
    pub module: &'a Module,
    /// `None` in the probes' routine, which goes back to the address on top of the stack.
    pub address: Option<LinkAddress>,
    /// `Some` in a trampoline: what to add to the stack pointer.
    pub stack_shift: Option<i64>,
    pub is_probe: bool,
}

#[derive(Default)]
pub struct AddressSpace {
    /// By their start, with their end.
    mappings: BTreeMap<LoadedAddress, (LoadedAddress, Code)>,
    jit: JitMap,
    /// A forked child does not inherit them.
    pub(super) python: PythonFrames,
}

impl AddressSpace {
    pub(super) fn for_child(&self) -> Self {
        Self { mappings: self.mappings.clone(), jit: self.jit.clone(), python: PythonFrames::default() }
    }

    pub(super) fn unmap_all(&mut self) {
        self.mappings.clear();
    }

    /// Takes lines of the process's `/tmp/perf-PID.map`.
    pub fn add_generated_symbols(&mut self, lines: &[u8]) {
        self.jit.add(lines);
    }

    fn code(&self, address: LoadedAddress) -> Option<&Code> {
        self.mappings.range(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, (_, code))| code)
    }

    /// `Some` for code that is in no file, with its frame if the process has given it a name.
    pub(super) fn generated(&self, address: LoadedAddress, category: &str) -> Option<Option<Frame>> {
        self.code(address).filter(|code| matches!(code, Code::Generated))?;
        Some(self.jit.find(address.0).map(|(name, start)| {
            let module = Name::new(category::FILE, "[generated]");
            Frame::new(FrameInfo {
                function: Name::new(category, name),
                module,
                address: LinkAddress(start),
                source: None,
            })
        }))
    }

    pub(super) fn instruction(&self, address: LoadedAddress) -> Option<Instruction<'_>> {
        Some(match self.code(address)? {
            Code::Generated => return None,
            Code::File(code) => Instruction {
                module: &code.module,
                address: Some(code.link_address(address)),
                stack_shift: None,
                is_probe: false,
            },
            Code::Trampolines(module, plan, offset) => {
                let plan = Plan::parse(plan.as_ref()?).ok()?;
                let origin = plan.origin(address.0.wrapping_add(*offset).checked_sub(plan.code_at as u64)? as u32)?;
                Instruction {
                    module,
                    address: origin.address,
                    stack_shift: Some(origin.stack_shift),
                    is_probe: origin.is_probe,
                }
            }
        })
    }

    /// The kernel reports no unmapping, so a new mapping is what ends the old ones under it.
    pub(super) fn map(&mut self, Range { start, end }: Range<LoadedAddress>, code: Code) {
        let covered = self.mappings.range(..end).rev().take_while(|(_, (old_end, _))| *old_end > start);
        for (old_start, (old_end, code)) in
            covered.map(|(&start, mapping)| (start, mapping.clone())).collect::<Vec<_>>()
        {
            self.mappings.remove(&old_start);
            self.mappings.extend((old_start < start).then(|| (old_start, (start, code.clone()))));
            self.mappings.extend((old_end > end).then_some((end, (old_end, code))));
        }
        self.mappings.insert(start, (end, code));
    }
}
