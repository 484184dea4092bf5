//! Lists the settings, components and counters, writes a config file, and says what works on this machine.

mod flags;
mod libraries;
mod lists;
mod machine;
mod manuals;
mod table;
mod user_api;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ArgMatches;
use omnitrace_settings::{Effective, Environment, Format, Settings, config_text};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use table::Printer;

const FORMATS: [(Format, &str); 3] = [(Format::Text, "cfg"), (Format::Json, "json"), (Format::Xml, "xml")];

fn main() -> std::process::ExitCode {
    omnitrace::exit_code(flags::NAME, avail(&flags::command().get_matches()))
}

fn present_settings(flags: &ArgMatches) -> Result<Settings> {
    let mut environment: Environment = std::env::vars_os().collect();
    if let Some(presets) = flags.get_many::<String>("preset") {
        environment.insert("OMNITRACE_PRESET".into(), presets.cloned().collect::<Vec<_>>().join(",").into());
    }
    let settings = Settings::of(environment).map_err(|error| anyhow!(error))?;
    settings.sources.notes.iter().for_each(|note| eprintln!("{}: {note}", flags::NAME));
    Ok(settings)
}

/// The files that `-G NAME` stands for.
fn config_files(name: &Path, flags: &ArgMatches) -> Vec<(PathBuf, Format)> {
    let has = |extension: &str| name.extension().is_some_and(|own| own == extension);
    let named = FORMATS.into_iter().find(|(format, extension)| has(extension) || has(format.word()));
    let asked: Vec<_> = flags.get_many::<String>("config-format").into_iter().flatten().collect();
    let is_chosen = |format: Format| match asked.is_empty() {
        true => format == named.map_or(Format::Text, |(format, _)| format),
        false => asked.iter().any(|word| word.eq_ignore_ascii_case(format.word())),
    };
    let file = |(format, extension)| match named {
        Some((own, _)) if own == format => (name.to_owned(), format),
        Some(_) => (name.with_extension(extension), format),
        None => (name.with_added_extension(extension), format),
    };
    FORMATS.into_iter().filter(|(format, _)| is_chosen(*format)).map(file).collect()
}

fn generate_config(name: &Path, mut settings: Vec<Effective>, flags: &ArgMatches, printer: &Printer<'_>) -> Result<()> {
    // What those two brought in is among the values.
    let includes = |name: &str| name.ends_with("_CONFIG_FILE") || name.ends_with("_PRESET");
    settings
        .retain(|setting| !includes(&setting.name) && printer.admits(&[&setting.name], &lists::category_of(setting)));
    let files = config_files(name, flags);
    for (path, _) in &files {
        ensure!(flags.get_flag("force") || !path.exists(), "{} exists; --force replaces it", path.display());
    }
    for (path, format) in files {
        let with_help = flags.get_flag("all") || flags.get_flag("description");
        let text = config_text(&settings, format, with_help).map_err(|error| anyhow!(error))?;
        let written =
            std::fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Wrote {0}. To use it: omnitrace-run -c {0} -- PROGRAM", path.display());
    }
    Ok(())
}

fn avail(flags: &ArgMatches) -> Result<()> {
    if let Some(shell) = flags.get_one("completions") {
        return Ok(std::io::stdout().write_all(&manuals::completions(*shell))?);
    }
    if let Some(share) = flags.get_one::<PathBuf>("write-manuals") {
        return manuals::write(share);
    }
    if let Some(prefix) = flags.get_one::<PathBuf>("install-user-api") {
        return user_api::install(prefix);
    }
    let (settings, printer) = (present_settings(flags)?, Printer::new(flags)?);
    let (mut effective, tag) = (settings.effective(), flags.get_one::<String>("tag").expect("it has a default"));
    if flags.get_flag("expand-keys") {
        let paths = effective.iter_mut().filter(|setting| ["PATH", "PREFIX"].contains(&setting.shape));
        paths.for_each(|setting| setting.value = settings.expand(&setting.value, tag.as_ref()).display().to_string());
    }
    if let Some(name) = flags.get_one::<PathBuf>("generate-config") {
        return generate_config(name, effective, flags, &printer);
    }

    let (has, is_bare) = (|flag| flags.get_flag(flag), std::env::args_os().len() == 1);
    let mut tables = Vec::new();
    tables.extend((has("components") || has("all")).then(|| lists::components(&effective)));
    tables.extend((has("hw-counters") || has("all")).then(lists::counters));
    tables.extend(has("list-presets").then(lists::presets));
    tables.extend(has("list-categories").then(|| lists::categories(&effective)));
    tables.extend(has("list-keys").then(|| lists::keys(&settings, tag.as_ref())));
    if has("settings") || has("all") || tables.is_empty() && !has("check") {
        tables.insert(0, lists::settings(&effective, has("advanced")));
    }
    tables.extend((has("check") || has("all") || is_bare).then(machine::check));

    let mut output: BufWriter<Box<dyn Write>> = BufWriter::new(match flags.get_one::<PathBuf>("output") {
        Some(path) => Box::new(File::create(path).with_context(|| format!("cannot write {}", path.display()))?),
        None => Box::new(std::io::stdout()),
    });
    for (index, table) in tables.iter().enumerate() {
        output.write_all(if index > 0 { b"\n" } else { b"" })?;
        printer.print(table, &mut output)?;
    }
    Ok(output.flush()?)
}
