//! Opens the files that processes map, while they are still there. Nothing in them is read until a frame needs a name.

use bytes::Bytes;
use omnitrace_elf::MappedFile;
use omnitrace_log::{CodeFile, CodeMapping, CodeSource, FileIdentity};
use omnitrace_sampling::{Mapping, memory_maps};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

const VDSO: &str = "[vdso]";
/// At each multiple of this many files, those that decode has let go of are forgotten.
const MANY_FILES: usize = 1024;

/// Mappings of `path` hold trampolines, whose time is to be charged to the real code.
pub struct Trampolines {
    /// As the kernel shows it.
    pub path: PathBuf,
    pub plan: MappedFile,
    /// The file that they belong to.
    pub original_path: PathBuf,
}

#[derive(Default)]
pub struct CodeFiles {
    opened: FxHashMap<PathBuf, (FileIdentity, Weak<MappedFile>)>,
    trampolines: FxHashMap<PathBuf, CodeSource>,
    vdso: OnceCell<Bytes>,
}

impl CodeFiles {
    pub fn add_trampolines(&mut self, Trampolines { path, plan, original_path }: Trampolines) {
        let source = CodeSource::Trampolines { original: self.file(&original_path), plan: Some(plan.into()) };
        self.trampolines.insert(path, source);
    }

    pub fn describe(&mut self, mapping: &Mapping) -> CodeMapping {
        let path = &mapping.path;
        let source = if let Some(source) = self.trampolines.get(path) {
            source.clone()
        } else if path == Path::new(VDSO) {
            CodeSource::Vdso(self.vdso.get_or_init(|| own_vdso().unwrap_or_default().into()).clone())
        } else if !mapping.is_file() || path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") {
            CodeSource::Generated
        } else {
            CodeSource::File(self.file(path))
        };
        CodeMapping { addresses: mapping.addresses.clone(), offset: mapping.offset, source }
    }

    /// A file that has been deleted is taken to be the one that last had its path.
    fn file(&mut self, path: &Path) -> CodeFile {
        let now = path.metadata().ok().as_ref().map(FileIdentity::of);
        let known = self.opened.get(path).filter(|(known, _)| now.is_none_or(|now| now == *known));
        let contents = known.and_then(|(_, contents)| contents.upgrade()).or_else(|| {
            if self.opened.len().is_multiple_of(MANY_FILES) {
                self.opened.retain(|_, (_, contents)| contents.strong_count() > 0);
            }
            let contents = Arc::new(MappedFile::open(path).ok()?);
            self.opened.insert(path.into(), (FileIdentity::of(contents.metadata()), Arc::downgrade(&contents)));
            Some(contents)
        });
        let identity = contents.as_ref().map(|contents| FileIdentity::of(contents.metadata()));
        CodeFile { path: Bytes::copy_from_slice(path.as_os_str().as_encoded_bytes()), identity, contents }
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
