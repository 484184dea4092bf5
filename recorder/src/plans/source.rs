//! Where a file's plan comes from.

use super::disk_cache::{CacheEntry, Stored};
use super::planning::{plan_image, selection};
use anyhow::{Context, Result, ensure};
use omnitrace_elf::{Image, MappedFile, find_debug_file};
use omnitrace_instrument::{Inventory, Selection, calls_hooks, check_supported, embedded_plan, plan_for_hooks};
use omnitrace_sampling::memory_maps;
use omnitrace_settings::Settings;
use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;

/// With a selection, files are planned for as they are loaded. A rewritten one brings its own plan, which holds
/// unless the selection has options.
#[derive(Default)]
pub struct PlanSource {
    selection: Option<Selection>,
    planned: Mutex<Vec<Stored>>,
    /// The baked settings that are in force.
    baked: Vec<u8>,
}

impl PlanSource {
    pub fn planning(settings: &Settings) -> Self {
        Self { selection: Some(selection(settings)), ..Self::embedded(settings) }
    }

    /// Only files that bring their own plans or hooks get probes.
    pub fn embedded(settings: &Settings) -> Self {
        Self { baked: settings.sources.baked.clone(), ..Self::default() }
    }

    /// Whether a program carries settings that this run, which had begun by then, does not have.
    pub(super) fn misses_settings_of(&self, image: &Image<'_>) -> bool {
        let is_end = |byte: &u8| *byte == 0;
        let mut pairs =
            omnitrace_instrument::embedded_settings(image).into_iter().flat_map(|baked| baked.split(is_end));
        pairs.any(|pair| !self.baked.split(is_end).any(|known| known == pair))
    }

    pub(super) fn selection(&self) -> Option<&Selection> {
        self.selection.as_ref()
    }

    /// Those of the files that have been planned for since the last call.
    pub fn take_inventories(&self) -> Vec<Inventory> {
        let planned = std::mem::take(&mut *self.planned.lock().unwrap());
        planned.into_iter().map(Stored::into_inventory).collect()
    }

    /// Hands the file's plan, if it is to have one, to `take`.
    pub(super) fn with_plan<T>(
        &self,
        path: &Path,
        file: &MappedFile,
        image: &Image<'_>,
        is_program: bool,
        take: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let embedded = embedded_plan(image);
        if let Some(plan) = embedded.filter(|_| self.selection.as_ref().is_none_or(Selection::is_default)) {
            return take(plan).map(Some);
        }
        let has_code = image.sections.iter().any(|section| section.is_code);
        let selection = self.selection.as_ref().filter(|selection| {
            has_code && (is_program || embedded.is_some() || selection.reason_to_skip(path).is_none())
        });
        if selection.is_none() && !calls_hooks(image) {
            ensure!(
                !self.selection.as_ref().is_some_and(|selection| selection.asks_in_vain_for(path)),
                "the C library and compiler, MPI and GPU runtimes are never patched, even with -MI or -MR; \
                 `omnitrace-sample` shows the time in them"
            );
            return Ok(None);
        }
        let debug_file = find_debug_file(image, path);
        let Some(selection) = selection else {
            return take(&plan_for_hooks(
                image,
                debug_file.as_deref().and_then(|file| Image::parse(file).ok()).as_ref(),
            )?)
            .map(Some);
        };
        check_supported(image)?;
        let entry = CacheEntry::new(path, file, debug_file.as_ref(), selection);
        let stored = entry.as_ref().and_then(CacheEntry::load).map(Ok).unwrap_or_else(|| {
            let planned = plan_image(image, debug_file.as_ref(), path, selection);
            planned.inspect(|planned| entry.iter().for_each(|entry| entry.store(planned))).map(Stored::Fresh)
        })?;
        let taken = take(stored.plan());
        self.planned.lock().unwrap().push(stored);
        taken.map(Some)
    }

    /// Gets the plans for a running process's files into the cache. What fails now is reported when it is asked for.
    pub(crate) fn warm_up(&self, pid: u32) {
        let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        let code = memory_maps(pid).into_iter().flatten().filter(|mapping| mapping.is_code && mapping.is_file());
        for path in code.map(|mapping| mapping.path).collect::<BTreeSet<_>>() {
            let _ = self.plan_for_path(&path, path == program);
        }
        self.planned.lock().unwrap().clear();
    }

    /// Returns the file's loader, if it names one.
    fn plan_for_path(&self, path: &Path, is_program: bool) -> Result<Option<String>> {
        let file = MappedFile::open(path)?;
        let planned = Image::parse(&file).and_then(|image| {
            self.with_plan(&path.canonicalize()?, &file, &image, is_program, |_| Ok(()))?;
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
