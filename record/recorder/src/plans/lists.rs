//! The files under `instrumentation/`, which say what became of each function.

use super::{PlanSource, Registry};
use crate::output::{LISTS, OutputFolder};
use anyhow::Result;
use omnitrace_events::{FrameInfo, Note, NoteKind};
use omnitrace_instrument::{Entry, Inventory, List, ListFiles, ListFormat, Selection};
use omnitrace_settings::{Format, Settings};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64;

const PAUSE: Duration = Duration::from_millis(250);

/// The hash of a function's name, without what tells it from its namesakes.
fn key(name: &str) -> u64 {
    xxh3_64(name.split(" [").next().unwrap_or(name).as_bytes())
}

/// None of the files is made yet.
pub fn list_files(settings: &Settings, output_folder: &OutputFolder) -> ListFiles {
    let formats =
        if settings.print_format.is_empty() { &[Format::Text, Format::Json] } else { &settings.print_format[..] };
    let formats = formats.iter().filter(|_| output_folder.is_first()).map(|format| match format {
        Format::Text => ListFormat::Text,
        Format::Json => ListFormat::Json,
        Format::Xml => ListFormat::Xml,
    });
    let folder =
        settings.print_dir.as_ref().map_or_else(|| output_folder.shared_file(LISTS), |folder| folder.join(LISTS));
    ListFiles::new(folder, formats)
}

/// Writes the lists while the program runs: those of a large library take longer than the rest of the ending.
pub struct Lister {
    pub folder: PathBuf,
    source: Arc<PlanSource>,
    stop: mpsc::Sender<()>,
    /// It also gives the hashes of the names that it has listed.
    thread: JoinHandle<(ListFiles, FxHashSet<u64>, Result<()>)>,
}

impl Lister {
    /// `None` if the source plans nothing itself.
    pub fn spawn(mut files: ListFiles, source: &Arc<PlanSource>) -> io::Result<Option<Self>> {
        if !source.has_selection() {
            return Ok(None);
        }
        let ((stop, stopped), folder, own_source) = (mpsc::channel(), files.folder.clone(), Arc::clone(source));
        let write_until_stopped = move || {
            let (mut names, mut written) = (FxHashSet::default(), Ok(()));
            loop {
                let is_last = stopped.recv_timeout(PAUSE) != Err(mpsc::RecvTimeoutError::Timeout);
                let new = own_source.take_inventories();
                if !new.is_empty() {
                    names.extend(List::Available.of(&new).map(|entry| key(&entry.name)));
                    written = written.and_then(|()| files.add(&new, &List::ALL));
                }
                if is_last {
                    return (files, names, written);
                }
            }
        };
        let thread = std::thread::Builder::new().name("lister".into()).spawn(write_until_stopped)?;
        Ok(Some(Self { folder, source: Arc::clone(source), stop, thread }))
    }

    /// Adds the `hot` code that no list has to the excluded functions. Returns what to tell the user.
    pub fn finish(self, hot: &[FrameInfo], registry: &Registry) -> Vec<Note> {
        let plans = registry.all();
        drop(self.stop);
        let (mut files, listed, written) = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let is_listed = |frame: &FrameInfo| listed.contains(&key(frame.function.text()));
        let skipped = |frame: &FrameInfo| {
            let path = Path::new(frame.module.text());
            let reason = match plans.iter().any(|plan| plan.original_path == path) {
                true => (!is_listed(frame)).then_some("a piece of some other function, whose time includes it")?,
                false => self.source.reason_for_skipping(path)?,
            };
            Some(Entry::of_skipped_file(frame.function.text(), frame.module.text(), frame.address.0, reason))
        };
        let entries: Vec<_> = hot.iter().filter_map(skipped).collect();
        let libraries = entries.iter().filter(|entry| entry.reason == Selection::SYSTEM_LIBRARY);
        let names: BTreeSet<_> =
            libraries.filter_map(|entry| entry.module.rsplit('/').next()?.split(".so").next()).collect();
        let names = names.into_iter().collect::<Vec<_>>().join(" ");
        let advice = (!names.is_empty()).then(|| {
            Note::remark(format!("Not timed: much of the run was in system libraries. To time them, add: -MI {names}"))
        });

        let written = written.and_then(|()| files.add(&[Inventory { entries }], &[List::Excluded]));
        advice.into_iter().chain(written.err().map(|error| Note::new(NoteKind::Error, format!("{error:#}.")))).collect()
    }
}
