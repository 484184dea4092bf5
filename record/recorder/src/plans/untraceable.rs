//! Recognises a file that has MPI or OpenMP linked in. Those calls never pass the loader, so no hook sees them.

use memchr::memmem;
use omnitrace_apis::openmp::note_on_untraceable_runtime;
use omnitrace_apis::{Switch, Switches};
use omnitrace_elf::Image;
use omnitrace_events::{Note, NoteKind};
use std::path::Path;

/// Both families name their start-up function in error messages, which stripping leaves. Those names are matched in
/// two parts, or our own executables would have them.
fn has_mpi(constants: &[u8]) -> bool {
    let before = |text: &'static str| memmem::find_iter(constants, text).map(|at| &constants[..at]);
    before("_Init_thread").any(|start| matches!(start, [.., b'M', b'P', b'I', b'I' | b'R']))
        || before("mpi_init: ").any(|start| matches!(start, [.., b'o', b'm', b'p', b'i', b'_']))
}

fn note_on_mpi(image: &Image<'_>, program: &Path) -> Option<Note> {
    let is_exported = image.dynamic_symbol("PMPI_Init").is_some_and(|address| address != 0);
    (is_exported || has_mpi(image.section(".rodata")?.bytes)).then_some(())?;
    Some(Note::new(
        NoteKind::Skipped,
        format!(
            "the MPI calls of {}, which has MPI linked in statically; link it with the shared library.",
            program.display()
        ),
    ))
}

/// `file` has the bytes of what is at `path`.
pub fn notes_on_untraceable_apis(
    file: &[u8],
    path: &Path,
    is_program: bool,
    switches: Switches,
) -> impl Iterator<Item = Note> + use<> {
    let image = Image::parse(file).ok();
    let if_on = |switch: Switch| image.as_ref().filter(|_| switches.has(switch));
    let openmp = if_on(Switch::OpenMp).and_then(|image| note_on_untraceable_runtime(image, path));
    openmp.into_iter().chain(if_on(Switch::Mpi).filter(|_| is_program).and_then(|image| note_on_mpi(image, path)))
}
