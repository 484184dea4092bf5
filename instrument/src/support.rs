//! The kinds of file that cannot take probes, and what their users can do instead.

use anyhow::{Result, ensure};
use object::elf;
use omnitrace_elf::Image;

pub fn check(image: &Image<'_>) -> Result<()> {
    const SAMPLE: &str = "`omnitrace-sample` works on it as it is";
    let is_go = [".gopclntab", ".go.buildinfo", ".note.go.buildid"].iter().any(|name| image.section(name).is_some());
    ensure!(
        !is_go,
        "it is a Go program, whose runtime moves stacks and aborts in code that it does not know; {SAMPLE}"
    );
    ensure!(
        !image.is_statically_linked(),
        "it is statically linked, so the library that runs the probes cannot be loaded into it; \
         link it without -static, or sample it: {SAMPLE}"
    );
    let has_text_relocations = image.dynamic(elf::DT_TEXTREL).is_some()
        || image.dynamic(elf::DT_FLAGS).is_some_and(|flags| flags & elf::DF_TEXTREL.0 != 0);
    ensure!(
        !has_text_relocations,
        "the loader changes its code (text relocations); build it with -fPIC, or sample it: {SAMPLE}"
    );
    Ok(())
}
