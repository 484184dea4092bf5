//! Recognises a file that has MPI or OpenMP linked in. Those calls never pass the loader, so no hook sees them.

use memchr::memmem;
use omnitrace_apis::openmp::note_on_untraceable_runtime;
use omnitrace_apis::{Switch, Switches};
use omnitrace_elf::{Image, MappedFile};
use omnitrace_events::{Note, NoteKind};
use std::path::Path;

/// Both families name their start-up function in error messages, which stripping leaves. Those names are matched in
/// two parts, or our own executables would have them.
fn has_mpi(constants: &[u8]) -> bool {
    let before = |text: &'static str| memmem::find_iter(constants, text).map(|at| &constants[..at]);
    before("_Init_thread").any(|start| matches!(start, [.., b'M', b'P', b'I', b'I' | b'R']))
        || before("mpi_init: ").any(|start| matches!(start, [.., b'o', b'm', b'p', b'i', b'_']))
}

fn note_on_mpi(program: &Path) -> Option<Note> {
    let file = MappedFile::open(program).ok()?;
    let image = Image::parse(&file).ok()?;
    let is_exported = image.dynamic_symbol("PMPI_Init").is_some_and(|address| address != 0);
    (is_exported || has_mpi(image.section(".rodata")?.bytes)).then_some(())?;
    Some(Note::new(
        NoteKind::Skipped,
        format!(
            "the MPI calls of {}, which has MPI linked in statically; link it with the shared library.",
            program.canonicalize().ok()?.display()
        ),
    ))
}

pub fn notes_on_untraceable_apis(
    path: &Path,
    is_program: bool,
    switches: Switches,
) -> impl Iterator<Item = Note> + use<> {
    let is_on = |switch: Switch| switches.has(switch);
    let openmp = is_on(Switch::OpenMp).then(|| note_on_untraceable_runtime(path));
    [openmp, (is_program && is_on(Switch::Mpi)).then(|| note_on_mpi(path))].into_iter().flatten().flatten()
}
