//! Finds the OpenMP runtimes that no hook reaches, by looking at their files.

use memchr::memmem;
use omnitrace_elf::Image;
use omnitrace_events::{Note, NoteKind};
use std::path::Path;

const VENDORS: [(&str, &str); 4] =
    [("libnvomp", "NVIDIA's"), ("libpgmp", "PGI's"), ("libcraymp", "Cray's"), ("libxlsmp", "IBM's")];

/// A sentence for the summary, if the file at `path` is or contains such a runtime.
pub fn note_on_untraceable_runtime(image: &Image<'_>, path: &Path) -> Option<Note> {
    let name = path.file_name()?.to_string_lossy();
    if let Some((_, vendor)) = VENDORS.iter().find(|(start, _)| name.starts_with(start)) {
        return Some(Note::new(NoteKind::Skipped, format!("OpenMP in {name}, as {vendor} runtime cannot be traced.")));
    }
    let has = |section, text: &str| {
        image.section(section).is_some_and(|section| memmem::find(section.bytes, text.as_bytes()).is_some())
    };
    // Texts outlast stripping. Few files but libgomp import this function, so few are searched.
    let is_static = image.is_statically_linked();
    let is_hooked = || !image.is_executable() && image.dynamic_symbol("GOMP_barrier").is_some();
    let runtime = if (is_static || has(".dynstr", "pthread_attr_setaffinity_np") && !is_hooked())
        && has(".rodata", "GOMP_SPINCOUNT")
    {
        "libgomp"
    } else if is_static && has(".rodata", "KMP_BLOCKTIME") {
        "libomp"
    } else {
        return None;
    };
    Some(Note::new(
        NoteKind::Skipped,
        format!("OpenMP in {name}, which has {runtime} linked in statically; link the shared library."),
    ))
}
