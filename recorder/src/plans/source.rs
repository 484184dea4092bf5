//! Where a file's plan comes from.

use super::disk_cache::CacheEntry;
use super::planning::{plan_image, selection};
use anyhow::{Context, Result};
use omnitrace_elf::{Image, MappedFile, find_debug_file};
use omnitrace_instrument::{
    Inventory, Planned, Selection, calls_hooks, check_supported, embedded_plan, plan_for_hooks,
};
use omnitrace_sampling::memory_maps;
use omnitrace_settings::Settings;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;

/// A rewritten file always brings its own plan. With a selection, other files are planned for as they are loaded.
#[derive(Default)]
pub struct PlanSource {
    selection: Option<Selection>,
    inventories: Mutex<Vec<Inventory>>,
}

impl PlanSource {
    pub fn planning(settings: &Settings) -> Self {
        Self { selection: Some(selection(settings)), ..Self::default() }
    }

    pub(crate) fn is_planning(&self) -> bool {
        self.selection.is_some()
    }

    /// Those of the files that have been planned for since the last call.
    pub fn take_inventories(&self) -> Vec<Inventory> {
        std::mem::take(&mut self.inventories.lock().unwrap())
    }

    pub(super) fn plan_for<'a>(
        &self,
        path: &Path,
        file: &MappedFile,
        image: &Image<'a>,
        is_program: bool,
    ) -> Result<Option<Cow<'a, [u8]>>> {
        if let Some(plan) = embedded_plan(image) {
            return Ok(Some(plan.into()));
        }
        let is_taken = |selection: &&Selection| {
            (is_program || selection.takes_library(path)) && image.sections.iter().any(|section| section.is_code)
        };
        let Some(selection) = self.selection.as_ref().filter(is_taken) else {
            let for_hooks = || {
                plan_for_hooks(
                    image,
                    find_debug_file(image, path).as_deref().and_then(|file| Image::parse(file).ok()).as_ref(),
                )
            };
            return calls_hooks(image).then(|| for_hooks().map(Cow::from)).transpose();
        };
        check_supported(image)?;
        let debug_file = find_debug_file(image, path);
        let entry = CacheEntry::new(path, file, debug_file.as_ref(), selection);
        let Planned { plan, inventory } = match entry.as_ref().and_then(CacheEntry::load) {
            Some(planned) => planned,
            None => plan_image(image, debug_file.as_ref(), path, selection)
                .inspect(|planned| entry.iter().for_each(|entry| entry.store(planned)))?,
        };
        self.inventories.lock().unwrap().push(inventory);
        Ok(Some(plan.into()))
    }

    /// Gets the plans for a running process's files into the cache. What fails now is reported when it is asked for.
    pub(crate) fn warm_up(&self, pid: u32) {
        let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        let code = memory_maps(pid).into_iter().flatten().filter(|mapping| mapping.is_code && mapping.is_file());
        for path in code.map(|mapping| mapping.path).collect::<BTreeSet<_>>() {
            let _ = self.plan_for_path(&path, path == program);
        }
        self.take_inventories();
    }

    /// Returns the file's loader, if it names one.
    fn plan_for_path(&self, path: &Path, is_program: bool) -> Result<Option<String>> {
        let file = MappedFile::open(path)?;
        let planned = Image::parse(&file).and_then(|image| {
            self.plan_for(&path.canonicalize()?, &file, &image, is_program)?;
            Ok(image.interpreter().map(|loader| String::from_utf8_lossy(loader).into_owned()))
        });
        planned.with_context(|| format!("cannot instrument {}", path.display()))
    }

    /// Plans for a program and the libraries that it is linked to, without running it.
    pub fn rehearse(&self, program: &Path) -> Result<()> {
        let Some(loader) = self.plan_for_path(program, true)? else { return Ok(()) };
        let listed = Command::new(&loader).arg("--list").arg(program.canonicalize()?).stderr(Stdio::inherit()).output();
        let listed =
            listed.with_context(|| format!("cannot run the program's loader, {loader}, to list its libraries"))?;
        for line in String::from_utf8_lossy(&listed.stdout).lines() {
            if let Some((path, _address)) = line.split_once(" => ").and_then(|(_, found)| found.rsplit_once(" (")) {
                self.plan_for_path(path.as_ref(), false).map_or_else(|error| eprintln!("omnitrace: {error:#}"), drop);
            }
        }
        Ok(())
    }
}
