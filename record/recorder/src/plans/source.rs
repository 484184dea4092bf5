//! Where a file's plan comes from.

use super::disk_cache::{CacheEntry, Stored};
use super::planning::{plan_image, selection};
use anyhow::{Context, Result, ensure};
use memchr::memmem;
use omnitrace_elf::{Image, MappedFile, find_debug_file};
use omnitrace_instrument::{
    Inventory, Links, Selection, calls_hooks, check_supported, embedded_plan, only_for_vendors, plan_for_hooks,
    verified_plan,
};
use omnitrace_sampling::memory_maps;
use omnitrace_sampling::unwinding::is_interpreters_file;
use omnitrace_settings::Settings;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

/// Why a process has loaded a file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Program,
    Library,
    /// Only a vendor's runtime needs it, as ROCm needs its LLVM.
    ForVendor,
}

impl Role {
    /// For files that were loaded together, of which the first may be the program.
    pub fn of_each(paths: &[&Path], has_program: bool, source: Option<&PlanSource>) -> Vec<Self> {
        let mut roles = vec![Self::Library; paths.len()];
        let libraries = paths.get(usize::from(has_program)..).unwrap_or_default();
        if let Some(source) = source.filter(|source| paths.len() > 1 && source.would_take_any(libraries)) {
            let links: Vec<_> = paths.iter().map(|path| source.links_of(path)).collect();
            only_for_vendors(&links).into_iter().for_each(|index| roles[index] = Self::ForVendor);
        }
        roles.iter_mut().take(has_program.into()).for_each(|first| *first = Self::Program);
        roles
    }
}

/// With a selection, files are planned for as they are loaded. A rewritten one brings its own plan, which holds
/// unless the selection has options.
#[derive(Default)]
pub struct PlanSource {
    selection: Option<Selection>,
    /// Whether Python's calls are timed in place of the interpreter's own functions.
    pub(crate) times_python: bool,
    /// The `lib` folders of the interpreters that have been loaded.
    python_libraries: Mutex<FxHashSet<PathBuf>>,
    planned: Mutex<Vec<Stored>>,
    links: Mutex<FxHashMap<PathBuf, Arc<Links>>>,
    for_vendors: Mutex<FxHashSet<PathBuf>>,
    /// The baked settings that are in force.
    baked: Vec<u8>,
}

impl PlanSource {
    pub fn planning(settings: &Settings) -> Self {
        let times_python = settings.python_calls != Some(false) && settings.pid.is_none();
        Self { selection: Some(selection(settings)), times_python, ..Self::embedded(settings) }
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

    /// `None` if the user has left the Python function out, and otherwise whether they have asked for it by name.
    pub(crate) fn decide_on_python(&self, function: &str, file: &str) -> Option<bool> {
        self.selection.as_ref().map_or(Some(false), |selection| selection.decide_on_python(function, file))
    }

    /// Where Python's calls are timed, neither the interpreter nor what is installed with it gets probes unless it is asked
    /// for. PyTorch alone has 200,000 functions, whose calls would crowd Python's out.
    fn reason_to_leave_to_python(&self, path: &Path) -> Option<&'static str> {
        self.selection.as_ref().filter(|selection| self.times_python && !selection.includes(path))?;
        let mut folders = self.python_libraries.lock().unwrap();
        if is_interpreters_file(path) {
            folders.extend(path.ancestors().nth(2).map(|prefix| prefix.join("lib")));
            return Some("in Python's interpreter, which --module-include takes");
        }
        let is_package = path.iter().any(|part| part == "site-packages" || part == "dist-packages");
        folders.iter().any(|folder| is_package || path.starts_with(folder)).then_some(Selection::SYSTEM_LIBRARY)
    }

    pub(super) fn has_selection(&self) -> bool {
        self.selection.is_some()
    }

    fn would_take_any(&self, libraries: &[&Path]) -> bool {
        let takes = |selection: &Selection| {
            libraries.iter().any(|path| {
                selection.reason_to_skip(path, false).or_else(|| self.reason_to_leave_to_python(path)).is_none()
            })
        };
        self.selection.as_ref().is_some_and(takes)
    }

    fn links_of(&self, path: &Path) -> Arc<Links> {
        let known = self.links.lock().unwrap().get(path).cloned();
        known.unwrap_or_else(|| {
            let links = Arc::new(Links::of(path));
            self.links.lock().unwrap().insert(path.into(), Arc::clone(&links));
            links
        })
    }

    /// Why a library got no plan.
    pub(super) fn reason_for_skipping(&self, path: &Path) -> Option<&'static str> {
        let usual = self.selection.as_ref()?.reason_to_skip(path, self.for_vendors.lock().unwrap().contains(path));
        usual.filter(|_| !is_interpreters_file(path)).or_else(|| self.reason_to_leave_to_python(path)).or(usual)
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
        file: &Arc<MappedFile>,
        image: &Image<'_>,
        role: Role,
        take: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let embedded = embedded_plan(image);
        if let Some(plan) = embedded.filter(|_| self.selection.as_ref().is_none_or(Selection::is_default)) {
            return take(verified_plan(plan)?).map(Some);
        }
        let has_code = image.sections.iter().any(|section| section.is_code);
        let is_for_vendor = role == Role::ForVendor;
        self.for_vendors.lock().unwrap().extend(is_for_vendor.then(|| path.to_owned()));
        let selection = self.selection.as_ref().filter(|selection| {
            has_code
                && self.reason_to_leave_to_python(path).is_none()
                && (role == Role::Program
                    || embedded.is_some()
                    || selection.reason_to_skip(path, is_for_vendor).is_none())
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
                debug_file.as_ref().and_then(|file| Image::parse(&file.bytes).ok()).as_ref(),
            )?)
            .map(Some);
        };
        check_supported(image)?;
        let entry = CacheEntry::new(path, file, debug_file.as_ref(), selection);
        let stored = entry.as_ref().and_then(CacheEntry::load).map(Ok).unwrap_or_else(|| {
            let planned = plan_image(file, image, debug_file.as_ref(), path, selection);
            planned.inspect(|planned| entry.iter().for_each(|entry| entry.store(planned))).map(Stored::Fresh)
        })?;
        let taken = take(stored.plan());
        self.planned.lock().unwrap().push(stored);
        taken.map(Some)
    }

    /// Gets the plans for a running process's files into the cache. What fails now is reported when it is asked for.
    pub(crate) fn warm_up(&self, pid: u32) {
        if crate::cache::folder().is_none() {
            return;
        }
        let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        let code = memory_maps(pid).into_iter().flatten().filter(|mapping| mapping.is_code && mapping.is_file());
        let libraries: BTreeSet<_> = code.map(|mapping| mapping.path).filter(|path| *path != program).collect();
        self.plan_for_all(&program, libraries.iter().map(|path| &**path));
        self.planned.lock().unwrap().clear();
    }

    /// The program's outcome comes first.
    fn plan_for_all<'a>(&self, program: &'a Path, libraries: impl Iterator<Item = &'a Path>) -> Vec<Result<()>> {
        let paths: Vec<_> = [program].into_iter().chain(libraries).collect();
        let plan = |(path, role): (&&Path, Role)| {
            let file = Arc::new(MappedFile::open(path)?);
            let planned = Image::parse(&file)
                .and_then(|image| self.with_plan(&path.canonicalize()?, &file, &image, role, |_| Ok(())));
            planned.map(drop).with_context(|| format!("cannot instrument {}", path.display()))
        };
        paths.iter().zip(Role::of_each(&paths, true, Some(self))).map(plan).collect()
    }

    /// Plans for a program and the libraries that it is linked to, without running it. It leaves no thread behind.
    pub fn rehearse(&self, program: &Path) -> Result<()> {
        let libraries =
            linked_libraries(program).with_context(|| format!("cannot instrument {}", program.display()))?;
        let plan = || self.plan_for_all(program, libraries.iter().map(|path| &**path));
        let mut outcomes = omnitrace_instrument::with_passing_threads(plan)?.into_iter();
        outcomes.next().transpose()?;
        outcomes.filter_map(Result::err).for_each(|error| eprintln!("omnitrace: {error:#}"));
        Ok(())
    }
}

/// As the program's own loader finds them.
fn linked_libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let file = MappedFile::open(program)?;
    let Some(loader) = Image::parse(&file)?.interpreter().map(OsStr::from_bytes) else { return Ok(Vec::new()) };
    let listed = Command::new(loader).arg("--list").arg(program.canonicalize()?).stderr(Stdio::inherit()).output();
    let listed =
        listed.with_context(|| format!("cannot run its loader, {}, to list its libraries", loader.display()))?;
    let path_in = |line: &[u8]| {
        let path = line.get(memmem::find(line, b" => ")? + 4..memmem::rfind(line, b" (")?)?;
        Path::new(OsStr::from_bytes(path)).canonicalize().ok()
    };
    Ok(listed.stdout.split(|&byte| byte == b'\n').filter_map(path_in).collect())
}
