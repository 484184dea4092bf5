//! Reads ELF files for the planner and the sampler: sections, function symbols, unwind records and readable names.

mod debug_file;
mod image;
mod mapped_file;
mod names;
mod namesakes;
mod source_lines;
mod symbols;
mod unwind_records;

pub use debug_file::{DebugFile, find_debug_file};
pub use image::{Elf, Image, Section};
pub use mapped_file::{MappedFile, SharedBytes};
pub use names::{Spelling, demangle, demangle_as, function_name};
pub use namesakes::{Namesakes, qualify_across_files};
pub use source_lines::{SourceLines, SourcePlace, section_bytes};
pub use symbols::{Aliases, Symbol, SymbolIndex, function_symbols};
pub use unwind_records::{UnwindIndex, UnwindRecord, UnwindRecords};
