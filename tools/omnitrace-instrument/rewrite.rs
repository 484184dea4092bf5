//! `-o`: writes a copy of a file with its probes in it.

use crate::lists;
use anyhow::{Context, Result, ensure};
use omnitrace_elf::{Image, MappedFile};
use omnitrace_instrument::{Planned, write_rewritten, write_with_settings};
use omnitrace_settings::{Output, Settings};
use std::fs::{self, Metadata, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

fn is_same_file(path: &Path, other: &Metadata) -> bool {
    path.metadata().is_ok_and(|found| (found.dev(), found.ino()) == (other.dev(), other.ino()))
}

/// A library keeps its name, by which programs find it.
fn default_output(input: &Path, file: &MappedFile, is_executable: bool) -> PathBuf {
    let name = Path::new(input.file_name().unwrap_or_default());
    match (is_same_file(name, file.metadata()), is_executable) {
        (false, _) => name.to_owned(),
        (true, true) => name.with_added_extension("inst"),
        (true, false) => Path::new("instrumented").join(name),
    }
}

/// A new file beside `output`, which takes its place only when it is whole.
fn reserve(output: &Path, input: &MappedFile) -> Result<tempfile::NamedTempFile> {
    ensure!(
        !is_same_file(output, input.metadata()),
        "it is the input, which is never overwritten; give -o another name"
    );
    let is_folder = output.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(
        !is_folder && output.metadata().map_or(true, |found| found.is_file()),
        "it is not a regular file; give -o the name of one"
    );
    let folder = Path::new(".").join(output.parent().unwrap_or(output));
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(input.metadata().mode() & 0o777 | 0o200));
    fs::create_dir_all(&folder)
        .and_then(|()| builder.tempfile_in(&folder))
        .context("give -o a place that you can write to")
}

fn write(image: &Image<'_>, plan: &[u8], baked: &[u8], output: &mut impl Write) -> Result<()> {
    if baked.is_empty() {
        return write_rewritten(image, plan, output);
    }
    let mut with_settings = Vec::new();
    write_with_settings(image, baked, &mut with_settings)?;
    write_rewritten(&Image::parse(&with_settings)?, plan, output)
}

pub fn rewrite(input: &Path, output: &Output, settings: &Settings) -> Result<()> {
    let file = std::sync::Arc::new(MappedFile::open(input)?);
    let image = Image::parse(&file).and_then(|image| omnitrace_instrument::check_supported(&image).map(|()| image));
    let image = image.with_context(|| format!("cannot instrument {}", input.display()))?;
    ensure!(
        image.is_executable() || settings.sources.baked.is_empty(),
        "settings are read before any library is loaded, so --env and -C cannot be baked into one; \
         bake them into the program, or give them to omnitrace-run"
    );
    let output = match output {
        Output::Path(path) => path.clone(),
        Output::Default => default_output(input, &file, image.is_executable()),
    };
    let cannot_write = || format!("cannot write {}", output.display());
    let reserved = (!settings.simulate).then(|| reserve(&output, &file)).transpose().with_context(cannot_write)?;
    let Planned { plan, inventory } = omnitrace_recorder::plan_file(&file, input, settings)?;
    let inventories = [inventory];
    lists::check_skips(&inventories, settings)?;
    let list = || lists::write(&inventories, settings, output.file_name().unwrap_or_default());
    let Some(mut reserved) = reserved else { return list().and_then(|()| lists::print(&inventories, settings)) };

    std::thread::scope(|scope| {
        let listing = scope.spawn(list);
        write(&image, &plan, &settings.sources.baked, &mut reserved).with_context(cannot_write)?;
        reserved.persist(&output).with_context(cannot_write)?;
        // The file is what was asked for, and it is there.
        listing.join().expect("listing does not panic").unwrap_or_else(|error| eprintln!("omnitrace: {error:#}"));
        anyhow::Ok(())
    })?;
    if file.metadata().mode() & 0o6000 != 0 {
        eprintln!("The copy is not setuid or setgid, as the original is: the loader would not let it be traced.");
    }
    let shown =
        Path::new(if output.is_relative() { "." } else { "" }).join(output.strip_prefix(".").unwrap_or(&output));
    match image.is_executable() {
        true => eprintln!("Wrote {0}. To trace it: omnitrace-run -- {0}", shown.display()),
        false => eprintln!(
            "Wrote {}. Have a program load it, as through LD_LIBRARY_PATH, under omnitrace-run.",
            shown.display()
        ),
    }
    lists::print(&inventories, settings)
}
