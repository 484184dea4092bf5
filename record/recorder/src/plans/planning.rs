//! Runs the planner on a file, as the settings ask and with a sign of life for the user.

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use omnitrace_elf::{DebugFile, Image, MappedFile, SharedBytes, SourceLines, find_debug_file};
use omnitrace_instrument::{Coverage, Input, Label, Patterns, Planned, Selection, SizeLimit};
use omnitrace_settings::{self as settings, LabelPart, Mode, Settings};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// For smaller files the planner is done before anyone could read its progress.
const SLOW_FILE_BYTES: usize = 16 << 20;

pub fn selection(settings: &Settings) -> Selection {
    let coverage = match (settings.coverage, settings.mode) {
        (settings::Coverage::BasicBlock, _) => Coverage::BasicBlock,
        (settings::Coverage::Function, _) | (_, Mode::Coverage) => Coverage::Function,
        (settings::Coverage::None, _) => Coverage::None,
    };
    let patterns = |include: &[_], exclude: &[_], restrict: &[_]| Patterns {
        include: include.to_vec(),
        exclude: exclude.to_vec(),
        restrict: restrict.to_vec(),
    };
    let has = |part| settings.label.contains(&part);
    Selection {
        size: SizeLimit { instructions: settings.min_instructions, bytes: settings.min_address_range },
        loop_size: SizeLimit { instructions: settings.min_instructions_loop, bytes: settings.min_address_range_loop },
        functions: patterns(&settings.function_include, &settings.function_exclude, &settings.function_restrict),
        modules: patterns(&settings.module_include, &settings.module_exclude, &settings.module_restrict),
        callees: settings.caller_include.clone(),
        excluded_instructions: settings.instruction_exclude.clone(),
        dynamic_callsites: settings.dynamic_callsites,
        linkages: settings.linkage.iter().map(|linkage| linkage.word().to_owned()).collect(),
        visibilities: settings.visibility.iter().map(|visibility| visibility.word().to_owned()).collect(),
        loops: settings.instrument_loops,
        coverage,
        coverage_only: settings.mode == Mode::Coverage,
        only: (settings.mode == Mode::Sampling).then(|| settings.main_function.clone()),
        label: Label {
            file: has(LabelPart::File),
            line: has(LabelPart::Line),
            arguments: has(LabelPart::Arguments),
            return_type: has(LabelPart::Return),
        },
        list_instructions: settings.print_instructions,
    }
}

pub fn plan_image(
    file: &Arc<MappedFile>,
    image: &Image<'_>,
    debug_file: Option<&DebugFile>,
    path: &Path,
    selection: &Selection,
) -> Result<Planned> {
    let bytes = image.elf.data().len() + debug_file.map_or(0, |file| file.bytes.len());
    // It draws only on a terminal.
    let spinner = if bytes < SLOW_FILE_BYTES { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
    spinner.set_style(ProgressStyle::with_template("omnitrace: {prefix}: {msg} {spinner} {elapsed}")?);
    spinner.set_prefix(path.file_name().unwrap_or_default().to_string_lossy().into_owned());
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    let debug = debug_file.and_then(|file| Image::parse(&file.bytes).ok());
    let lines = SourceLines::load(&SharedBytes::of_shared(Arc::clone(file)), path, debug_file, true);
    let input = Input { image, debug: debug.as_ref(), lines: lines.as_ref(), path: &path.to_string_lossy() };
    let planned = omnitrace_instrument::plan(&input, selection, &|step| spinner.set_message(step));
    spinner.finish_and_clear();
    planned
}

/// Plans for the file at `path`, whose bytes are `file`, without the cache.
pub fn plan_file(file: &Arc<MappedFile>, path: &Path, settings: &Settings) -> Result<Planned> {
    let plan = || {
        let image = Image::parse(file)?;
        plan_image(file, &image, find_debug_file(&image, path).as_ref(), &path.canonicalize()?, &selection(settings))
    };
    plan().with_context(|| format!("cannot instrument {}", path.display()))
}
