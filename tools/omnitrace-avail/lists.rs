//! What there is to list.

use crate::table::Shown::{Always, Usually, With};
use crate::table::{Row, Table};
use omnitrace_sampling::perf::{CpuEvent, check_events};
use omnitrace_settings::{Effective, KEYS, PRESETS, Settings, settings_without_effect};
use std::ffi::OsStr;

/// The name, the unit and the meaning.
const COMPONENTS: &[(&str, &str, &str)] = &[
    ("wall_clock", "sec", "Time by the wall clock. It is always measured."),
    ("trip_count", "", "The number of calls. It is always measured."),
    ("cpu_clock", "sec", "The whole process's CPU time."),
    ("cpu_util", "%", "That, over the time by the wall clock."),
    ("thread_cpu_clock", "sec", "The calling thread's CPU time."),
    ("thread_cpu_util", "%", "That, over the time by the wall clock."),
    ("user_clock", "sec", "CPU time outside the kernel."),
    ("system_clock", "sec", "CPU time in the kernel."),
    ("peak_rss", "MB", "The growth of the peak of resident memory."),
    ("page_rss", "MB", "The change in resident memory."),
    ("papi_array", "", "The counters that OMNITRACE_PAPI_EVENTS names."),
];

fn row<const N: usize>(cells: [&str; N], category: &str, is_available: bool) -> Row {
    Row { cells: cells.map(str::to_owned).into(), category: category.into(), is_available }
}

pub fn category_of(setting: &Effective) -> String {
    setting.section.to_ascii_lowercase().replace(' ', "_")
}

pub fn settings(settings: &[Effective], is_advanced: bool) -> Table {
    let own = settings.iter().map(|setting| {
        let (category, origin) = (category_of(setting), setting.origin.as_deref().unwrap_or("default"));
        let flag = format!("--{}", setting.name.split_once('_').unwrap_or_default().1.to_lowercase().replace('_', "-"));
        row(
            [
                &setting.name,
                &setting.value,
                setting.shape.replace('|', ", ").as_str(),
                &flag,
                origin,
                setting.help,
                &category,
            ],
            &category,
            true,
        )
    });
    let idle = settings_without_effect().filter(|_| is_advanced);
    let idle = idle.map(|(name, why)| row([&name, "", "", "", "", why, "no_effect"], "no_effect", false));
    let columns = vec![
        ("ENVIRONMENT VARIABLE", Always),
        ("VALUE", Usually("value")),
        ("DATA TYPE", With("all")),
        ("FLAG", With("string")),
        ("SOURCE", With("filename")),
        ("DESCRIPTION", With("description")),
        ("CATEGORIES", With("categories")),
    ];
    Table { columns, rows: own.chain(idle).collect() }
}

pub fn components(settings: &[Effective]) -> Table {
    let names = settings.iter().filter(|setting| setting.name.ends_with("_TIMEMORY_COMPONENTS"));
    let rows = names.flat_map(|setting| setting.shape.split('|')).map(|name| {
        let forwards = (name, "", "Passes each region on to the tool of that name.");
        let (_, unit, help) = COMPONENTS.iter().copied().find(|component| component.0 == name).unwrap_or(forwards);
        row([name, unit, help], "component", true)
    });
    let columns = vec![("COMPONENT", Always), ("UNIT", Usually("value")), ("DESCRIPTION", Usually("description"))];
    Table { columns, rows: rows.collect() }
}

pub fn counters() -> Table {
    let listed = CpuEvent::listed();
    let checks = check_events(listed.iter().map(|(event, _)| event));
    let rows = listed.iter().zip(checks).map(|((event, aliases), check)| {
        let why_not = check.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        row([&event.name, &check.is_ok().to_string(), &aliases.join(" "), &why_not], "cpu", check.is_ok())
    });
    let columns = vec![
        ("HARDWARE COUNTER", Always),
        ("AVAILABLE", Usually("value")),
        ("OTHER NAMES", Usually("string")),
        ("DESCRIPTION", With("description")),
    ];
    Table { columns, rows: rows.collect() }
}

pub fn presets() -> Table {
    let rows = PRESETS.iter().map(|(name, text)| {
        let (help, lines) = text.split_once('\n').unwrap_or_default();
        let values: Vec<_> = lines.lines().map(|line| line.replace(' ', "")).collect();
        row([name, help.trim_start_matches("# "), &values.join(" ")], "preset", true)
    });
    let columns = vec![("PRESET", Always), ("DESCRIPTION", Usually("description")), ("SETTINGS", With("value"))];
    Table { columns, rows: rows.collect() }
}

pub fn categories(settings: &[Effective]) -> Table {
    let mut names: Vec<_> = settings.iter().map(category_of).collect();
    names.dedup();
    Table { columns: vec![("CATEGORY", Always)], rows: names.iter().map(|name| row([name], name, true)).collect() }
}

pub fn keys(settings: &Settings, tag: &OsStr) -> Table {
    let rows =
        KEYS.iter().map(|(key, help)| row([key, &settings.expand(key, tag).to_string_lossy(), help], "key", true));
    let columns = vec![("KEY", Always), ("VALUE", With("expand-keys")), ("DESCRIPTION", Usually("description"))];
    Table { columns, rows: rows.collect() }
}
