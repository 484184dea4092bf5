//! Opens the files that processes map, while they are still there. Nothing in them is read until a frame needs a name.

use bytes::Bytes;
use omnitrace_elf::MappedFile;
use omnitrace_events::{LoadedAddress, Nanos};
use omnitrace_log::{CodeFile, CodeMapping, CodeSource, FileIdentity};
use omnitrace_sampling::stacks::fetch;
use omnitrace_sampling::{Mapping, memory_maps, now};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::collections::VecDeque;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

const VDSO: &str = "[vdso]";
/// At each multiple of this many files, those that decode has let go of are forgotten.
const MANY_FILES: usize = 1024;
/// A file that was opened for us is kept for this long, by when the news of its mapping has come.
const HANDOVER_NS: u64 = 2_000_000_000;
/// So many bytes show whether code in no file is a copy of a file's. Probes may have changed some.
const COMPARED_BYTES: usize = 256;

/// A file that was opened while the loader waited, and so before the program could delete it.
#[derive(Clone)]
pub struct LoadedFile {
    /// Any of its mappings.
    pub mapping: Mapping,
    pub contents: Arc<MappedFile>,
}

/// Mappings of `path` hold trampolines, whose time is to be charged to the real code.
pub struct Trampolines {
    /// As the kernel shows it.
    pub path: PathBuf,
    pub plan: MappedFile,
    /// The file that they belong to.
    pub original: LoadedFile,
}

#[derive(Default)]
pub struct CodeFiles {
    /// By path and inode.
    opened: FxHashMap<(PathBuf, u64), Weak<MappedFile>>,
    handed_over: VecDeque<(Nanos, Arc<MappedFile>)>,
    trampolines: FxHashMap<PathBuf, CodeSource>,
    vdso: OnceCell<Bytes>,
}

fn key(mapping: &Mapping) -> (PathBuf, u64) {
    (mapping.file_path().into(), mapping.inode)
}

fn code_file(mapping: &Mapping, contents: Option<Arc<MappedFile>>) -> CodeFile {
    let identity = contents.as_ref().map(|contents| FileIdentity::of(contents.metadata()));
    CodeFile { path: Bytes::copy_from_slice(mapping.file_path().as_os_str().as_encoded_bytes()), identity, contents }
}

impl CodeFiles {
    pub fn add_file(&mut self, LoadedFile { mapping, contents }: LoadedFile) {
        let time = now();
        while self.handed_over.pop_front_if(|(since, _)| time.since(*since) > HANDOVER_NS).is_some() {}
        if self.known(&mapping).is_none() {
            self.opened.insert(key(&mapping), Arc::downgrade(&contents));
            self.handed_over.push_back((time, contents));
        }
    }

    pub fn add_trampolines(&mut self, Trampolines { path, plan, original }: Trampolines) {
        let original = code_file(&original.mapping, Some(original.contents));
        self.trampolines.insert(path, CodeSource::Trampolines { original, plan: Some(plan.into()) });
    }

    /// `pids` are as [`Mapping::locate_file`] takes them.
    pub fn describe(&mut self, mapping: &Mapping, pids: &[u32]) -> CodeMapping {
        let source = if let Some(source) = self.trampolines.get(&mapping.path) {
            source.clone()
        } else if mapping.path == Path::new(VDSO) {
            CodeSource::Vdso(self.vdso.get_or_init(|| own_vdso().unwrap_or_default().into()).clone())
        } else {
            // Compilers at run time map their code from a memfd or shared memory too, which is then no ELF file.
            let is_nameless = || {
                ["/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"]
                    .iter()
                    .any(|start| mapping.path.as_os_str().as_encoded_bytes().starts_with(start.as_bytes()))
            };
            let contents = mapping.is_file().then(|| self.open(mapping, pids));
            match contents {
                Some(Some(file)) if !is_nameless() || file.starts_with(b"\x7fELF") => {
                    CodeSource::File(code_file(mapping, Some(file)))
                }
                Some(None) if !is_nameless() => CodeSource::File(code_file(mapping, None)),
                _ => CodeSource::Generated,
            }
        };
        CodeMapping { addresses: mapping.addresses.clone(), offset: mapping.offset, source }
    }

    /// Recognises code that a program has copied over itself, as it does to get huge pages. The rest of the file is still
    /// mapped just below it. `maps` has all of the process's mappings.
    pub fn describe_copy(&mut self, mapping: &Mapping, maps: &[Mapping], pids: &[u32]) -> Option<CodeMapping> {
        let start = mapping.addresses.start;
        let below = maps.iter().rfind(|below| below.addresses.end == start && below.is_file())?;
        let (offset, file) = (below.offset + (start.0 - below.addresses.start.0), self.open(below, pids)?);
        let (original, mut copy) = (file.get(offset as usize..)?.get(..COMPARED_BYTES)?, [0; COMPARED_BYTES]);
        fetch(pids[0], start.0, &mut copy);
        let equal_bytes = original.iter().zip(copy).filter(|&(&byte, copied)| byte == copied && byte != 0).count();
        let end = LoadedAddress(mapping.addresses.end.0.min(start.0 + (file.len() as u64 - offset)));
        let source = (equal_bytes > COMPARED_BYTES / 2).then(|| CodeSource::File(code_file(below, Some(file))))?;
        Some(CodeMapping { addresses: start..end, offset, source })
    }

    fn known(&self, mapping: &Mapping) -> Option<Arc<MappedFile>> {
        self.opened.get(&key(mapping))?.upgrade()
    }

    fn open(&mut self, mapping: &Mapping, pids: &[u32]) -> Option<Arc<MappedFile>> {
        let (known, found) = (self.known(mapping), mapping.locate_file(pids));
        // The file may have been written over since it was last mapped.
        let is_new = |(_, found): &(_, std::fs::Metadata)| {
            known.as_ref().is_none_or(|known| FileIdentity::of(known.metadata()) != FileIdentity::of(found))
        };
        let Some((path, _)) = found.filter(is_new) else { return known };
        if self.opened.len().is_multiple_of(MANY_FILES) {
            self.opened.retain(|_, contents| contents.strong_count() > 0);
        }
        let contents = Arc::new(MappedFile::open(&path).ok()?);
        self.opened.insert(key(mapping), Arc::downgrade(&contents));
        Some(contents)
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
