//! What code each process has where.

use crate::jit::JitMap;
use crate::module::Module;
use crate::{Mapping, StackOptions, memory_maps};
use omnitrace_elf::{MappedFile, SharedBytes};
use omnitrace_events::plan::Plan;
use omnitrace_events::{Frame, FrameInfo, LinkAddress, LoadedAddress, Name, category};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

const VDSO: &str = "[vdso]";

/// Past this many files, those that no process has mapped are forgotten.
const MOST_IDLE_FILES: usize = 1024;

/// Tells the sampler that mappings of `path` hold trampolines, so that it can charge their time to the real code.
pub struct Trampolines {
    /// As the kernel shows it.
    pub path: PathBuf,
    pub plan: MappedFile,
    /// The file that they belong to.
    pub original_path: PathBuf,
}

#[derive(Clone)]
enum Code {
    Generated,
    File(MappedCode),
    /// The offset leads from loaded addresses to offsets in the plan's file.
    Trampolines(Rc<Module>, Rc<MappedFile>, u64),
}

/// The file behind a mapping.
#[derive(Clone)]
pub struct MappedCode {
    pub module: Rc<Module>,
    file_offsets: Range<u64>,
    to_file_offset: u64,
    /// It takes reading the file, which waits for a sample.
    to_link_address: OnceCell<u64>,
}

impl MappedCode {
    pub fn link_address(&self, address: LoadedAddress) -> LinkAddress {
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

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// By their start, with their end.
    mappings: BTreeMap<LoadedAddress, (LoadedAddress, Code)>,
    jit: JitMap,
}

impl AddressSpace {
    /// What the process has mapped according to `mappings`.
    pub fn of(mappings: &[Mapping], files: &mut Files) -> Self {
        let mut space = Self::default();
        mappings.iter().filter(|mapping| mapping.is_code).for_each(|mapping| space.map(mapping, files));
        space
    }

    fn code(&self, address: LoadedAddress) -> Option<&Code> {
        self.mappings.range(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, (_, code))| code)
    }

    /// `Some` for code that is in no file, with its frame if the process has given it a name.
    pub fn generated(&mut self, pid: u32, address: LoadedAddress, category: &str) -> Option<Option<Frame>> {
        self.code(address).filter(|code| matches!(code, Code::Generated))?;
        Some(self.jit.find(pid, address.0).map(|(name, start)| {
            let module = Name::new(category::FILE, "[generated]");
            Frame::new(FrameInfo {
                function: Name::new(category, name),
                module,
                address: LinkAddress(start),
                source: None,
            })
        }))
    }

    pub fn instruction(&self, address: LoadedAddress) -> Option<Instruction<'_>> {
        Some(match self.code(address)? {
            Code::Generated => return None,
            Code::File(code) => Instruction {
                module: &code.module,
                address: Some(code.link_address(address)),
                stack_shift: None,
                is_probe: false,
            },
            Code::Trampolines(module, plan, offset) => {
                let plan = Plan::parse(plan).ok()?;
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
    pub fn map(&mut self, mapped: &Mapping, files: &mut Files) {
        let (start, end) = (mapped.addresses.start, mapped.addresses.end);
        let covered = self.mappings.range(..end).rev().take_while(|(_, (old_end, _))| *old_end > start);
        for (old_start, (old_end, code)) in
            covered.map(|(&start, mapping)| (start, mapping.clone())).collect::<Vec<_>>()
        {
            self.mappings.remove(&old_start);
            self.mappings.extend((old_start < start).then(|| (old_start, (start, code.clone()))));
            self.mappings.extend((old_end > end).then_some((end, (old_end, code))));
        }
        let to_file_offset = mapped.offset.wrapping_sub(start.0);
        let code = if let Some((module, plan)) = files.trampolines.get(&mapped.path) {
            Code::Trampolines(Rc::clone(module), Rc::clone(plan), to_file_offset)
        } else if !mapped.is_file() && mapped.path != Path::new(VDSO)
            || mapped.path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
        {
            Code::Generated
        } else {
            Code::File(files.code_at(mapped))
        };
        self.mappings.insert(start, (end, code));
    }
}

/// The files that any process has mapped. Each is read once.
pub struct Files {
    options: StackOptions,
    /// With the time at which the file was last changed.
    modules: FxHashMap<PathBuf, (Option<SystemTime>, Rc<Module>)>,
    trampolines: FxHashMap<PathBuf, (Rc<Module>, Rc<MappedFile>)>,
}

impl Files {
    pub fn new(options: StackOptions) -> Self {
        Self { options, modules: FxHashMap::default(), trampolines: FxHashMap::default() }
    }

    pub fn add_trampolines(&mut self, new: Trampolines) {
        let module = self.module(&new.original_path);
        self.trampolines.insert(new.path, (module, Rc::new(new.plan)));
    }

    pub fn code_at(&mut self, Mapping { addresses, offset, path, .. }: &Mapping) -> MappedCode {
        MappedCode {
            module: self.module(path),
            file_offsets: *offset..offset.saturating_add(addresses.end.0 - addresses.start.0),
            to_file_offset: offset.wrapping_sub(addresses.start.0),
            to_link_address: OnceCell::new(),
        }
    }

    fn module(&mut self, path: &Path) -> Rc<Module> {
        let changed = path.metadata().and_then(|metadata| metadata.modified()).ok();
        if let Some((_, module)) = self.modules.get(path).filter(|(known, _)| changed.is_none() || *known == changed) {
            return Rc::clone(module);
        }
        if self.modules.len().is_multiple_of(MOST_IDLE_FILES) {
            self.modules.retain(|_, (_, module)| Rc::strong_count(module) > 1);
        }
        let bytes = if path == Path::new(VDSO) {
            own_vdso().map(SharedBytes::new)
        } else {
            MappedFile::open(path).ok().map(SharedBytes::new)
        };
        let module = Rc::new(Module::new(path, bytes, &self.options));
        self.modules.insert(path.to_owned(), (changed, Rc::clone(&module)));
        module
    }
}

/// The kernel gives every 64-bit process the same one.
fn own_vdso() -> Option<Vec<u8>> {
    let addresses =
        memory_maps(std::process::id()).ok()?.into_iter().find(|mapping| mapping.path == Path::new(VDSO))?.addresses;
    let (start, end) = (addresses.start.0, addresses.end.0);
    let mut bytes = vec![0; (end - start) as usize];
    std::fs::File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(bytes)
}
