//! The one owner of what code every process has where, and of the files' symbols. Stack samples and the APIs' decoders
//! both ask it.

use super::address_space::{AddressSpace, Code, MappedCode};
use super::module::{Module, Naming};
use super::python::PythonNames;
use super::truncation;
use omnitrace_elf::{MappedFile, SharedBytes};
use omnitrace_events::{FrameInfo, LoadedAddress};
use omnitrace_log::{CodeFile, CodeMapping, CodeSource, FileIdentity, PythonFrame};
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Past this many files, those that no process has mapped are forgotten.
const MOST_IDLE_FILES: usize = 1024;

#[derive(Default)]
struct Process {
    space: AddressSpace,
    /// That of the program before its latest `exec`, whose last calls may be decoded after the news of that.
    previous: AddressSpace,
}

pub struct CodeMap {
    naming: Naming,
    pub python_names: PythonNames,
    processes: FxHashMap<u32, Process>,
    modules: FxHashMap<(PathBuf, Option<FileIdentity>), Arc<Module>>,
}

/// `None` if the file is gone, or is no longer the one that the process had.
fn contents(path: &Path, identity: FileIdentity, opened: Option<Arc<MappedFile>>) -> Option<SharedBytes> {
    let Some(opened) = opened else {
        return MappedFile::open(path)
            .ok()
            .filter(|file| FileIdentity::of(file.metadata()) == identity)
            .map(SharedBytes::new);
    };
    let is_overwritten = path.metadata().is_ok_and(|now| identity.is_overwritten_by(FileIdentity::of(&now)));
    (!is_overwritten).then(|| SharedBytes::of_shared(opened))
}

impl CodeMap {
    pub fn new(naming: Naming) -> Self {
        truncation::read_lost_pages_as_zeroes();
        Self {
            naming,
            python_names: PythonNames::new(naming.category),
            processes: FxHashMap::default(),
            modules: FxHashMap::default(),
        }
    }

    pub fn space(&mut self, pid: u32) -> &mut AddressSpace {
        &mut self.processes.entry(pid).or_default().space
    }

    pub fn fork(&mut self, parent: u32, child: u32) {
        let space = self.processes.get(&parent).map(|parent| parent.space.for_child()).unwrap_or_default();
        // Without perf, the news may come after the child's first samples.
        let python = self.processes.remove(&child).map(|known| known.space.python).unwrap_or_default();
        self.processes.insert(child, Process { space, ..Process::default() });
        self.space(child).python = python;
    }

    pub fn define_python_frame(&mut self, pid: u32, frame: &PythonFrame) {
        let named = self.python_names.frame(frame);
        self.space(pid).python.insert(frame.id, named);
    }

    pub fn execute(&mut self, pid: u32) {
        let process = self.processes.entry(pid).or_default();
        process.previous = std::mem::take(&mut process.space);
        // Capture defines no id twice for a process.
        process.space.python = std::mem::take(&mut process.previous.python);
    }

    pub fn end_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    /// These are all the mappings that the process has now.
    pub fn remap(&mut self, pid: u32, mappings: &[CodeMapping]) {
        self.space(pid).unmap_all();
        mappings.iter().for_each(|mapping| self.map(pid, mapping));
    }

    pub fn map(&mut self, pid: u32, CodeMapping { addresses, offset, source }: &CodeMapping) {
        let code = match source {
            CodeSource::Generated => Code::Generated,
            CodeSource::File(file) => Code::File(MappedCode::new(self.file(file), addresses, *offset)),
            CodeSource::Vdso(bytes) => {
                let bytes = bytes.clone();
                let module = self.module("[vdso]".into(), None, move |_| Some(SharedBytes::new(bytes.to_vec())));
                Code::File(MappedCode::new(module, addresses, *offset))
            }
            CodeSource::Trampolines { original, plan } => {
                Code::Trampolines(self.file(original), plan.clone(), offset.wrapping_sub(addresses.start.0))
            }
        };
        self.space(pid).map(addresses.clone(), code);
    }

    fn file(&mut self, CodeFile { path, identity, contents: opened }: &CodeFile) -> Arc<Module> {
        let (identity, opened) = (*identity, opened.clone());
        self.module(OsStr::from_bytes(path).into(), identity, move |path| contents(path, identity?, opened))
    }

    fn module(
        &mut self,
        path: PathBuf,
        identity: Option<FileIdentity>,
        read: impl FnOnce(&Path) -> Option<SharedBytes> + Send + 'static,
    ) -> Arc<Module> {
        let key = (path, identity);
        if let Some(known) = self.modules.get(&key) {
            return Arc::clone(known);
        }
        if self.modules.len().is_multiple_of(MOST_IDLE_FILES) {
            self.modules.retain(|_, module| Arc::strong_count(module) > 1);
        }
        let module = Arc::new(Module::new(&key.0, read, self.naming));
        self.modules.insert(key, Arc::clone(&module));
        module
    }

    /// The function at an address of the first of the processes that has a file there. With debug information, the
    /// innermost inlined one and the line in it.
    pub fn locate(&self, pids: [u32; 2], address: LoadedAddress) -> Option<FrameInfo> {
        let processes = pids.iter().filter_map(|pid| self.processes.get(pid));
        let mut spaces = processes.flat_map(|process| [&process.space, &process.previous]);
        let instruction = spaces.find_map(|space| space.instruction(address))?;
        Some(instruction.module.locate(instruction.address?))
    }
}
