//! The files under `instrumentation/`, which say what became of each function.

use super::PlanSource;
use crate::output::{LISTS, OutputFolder};
use anyhow::Result;
use omnitrace_events::FrameInfo;
use omnitrace_instrument::{Entry, Inventory, List, ListFormat, Selection};
use omnitrace_settings::{Format, Settings};
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

/// Where and how the lists are written.
#[derive(Clone)]
pub struct Lists {
    pub folder: PathBuf,
    formats: Vec<ListFormat>,
}

impl Lists {
    pub fn new(settings: &Settings, output_folder: &OutputFolder) -> Self {
        let formats =
            if settings.print_format.is_empty() { &[Format::Text, Format::Json] } else { &settings.print_format[..] };
        let formats = formats.iter().filter(|_| output_folder.is_first()).map(|format| match format {
            Format::Text => ListFormat::Text,
            Format::Json => ListFormat::Json,
            Format::Xml => ListFormat::Xml,
        });
        Self {
            folder: settings
                .print_dir
                .as_ref()
                .map_or_else(|| output_folder.shared_file(LISTS), |folder| folder.join(LISTS)),
            formats: formats.collect(),
        }
    }

    pub fn write(&self, inventories: &[Inventory]) -> Result<()> {
        omnitrace_instrument::write_lists(inventories, &List::ALL, &self.formats, &self.folder)
    }
}

/// Writes the lists while the program runs: those of a large library take longer than the rest of the ending.
pub struct Lister {
    pub lists: Lists,
    source: Arc<PlanSource>,
    stop: mpsc::Sender<()>,
    thread: JoinHandle<(Vec<Inventory>, Result<()>)>,
}

impl Lister {
    /// `None` if the source plans nothing itself.
    pub fn spawn(lists: Lists, source: &Arc<PlanSource>) -> io::Result<Option<Self>> {
        if source.selection().is_none() {
            return Ok(None);
        }
        let ((stop, stopped), own_lists, own_source) = (mpsc::channel(), lists.clone(), Arc::clone(source));
        let write_until_stopped = move || {
            let (mut inventories, mut written, mut pause) = (Vec::new(), Ok(()), Duration::from_millis(500));
            loop {
                let is_last = stopped.recv_timeout(pause) != Err(mpsc::RecvTimeoutError::Timeout);
                let new = own_source.take_inventories();
                if !new.is_empty() {
                    inventories.extend(new);
                    written = own_lists.write(&inventories);
                    // Each time writes them whole, so a program that keeps loading files must not make us keep doing so.
                    pause *= 4;
                }
                if is_last {
                    return (inventories, written);
                }
            }
        };
        let thread = std::thread::Builder::new().name("lister".into()).spawn(write_until_stopped)?;
        Ok(Some(Self { lists, source: Arc::clone(source), stop, thread }))
    }

    /// Adds the `hot` code that no list has to the excluded functions. Returns what to tell the user.
    pub fn finish(self, hot: &[FrameInfo], has_plan: impl Fn(&Path) -> bool) -> Vec<String> {
        drop(self.stop);
        let (mut inventories, written) = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let is_listed = |frame: &FrameInfo| {
            inventories.iter().flat_map(|inventory| &inventory.entries).any(|entry| entry.name == frame.function.text())
        };
        let skipped = |frame: &FrameInfo| {
            let path = Path::new(frame.module.text());
            let reason = match has_plan(path) {
                true => (!is_listed(frame)).then_some("a piece of some other function, whose time includes it")?,
                false => self.source.selection()?.reason_to_skip(path)?,
            };
            Some(Entry::of_skipped_file(frame.function.text(), frame.module.text(), frame.address.0, reason))
        };
        let entries: Vec<_> = hot.iter().filter_map(skipped).collect();
        let libraries = entries.iter().filter(|entry| entry.reason == Selection::SYSTEM_LIBRARY);
        let names: BTreeSet<_> =
            libraries.filter_map(|entry| entry.module.rsplit('/').next()?.split(".so").next()).collect();
        let names = names.into_iter().collect::<Vec<_>>().join(" ");
        let advice = (!names.is_empty())
            .then(|| format!("Not timed: much of the run was in system libraries. To time them, add: -MI {names}"));

        inventories.push(Inventory { entries });
        let Lists { folder, formats } = &self.lists;
        let written =
            written.and_then(|()| omnitrace_instrument::write_lists(&inventories, &[List::Excluded], formats, folder));
        advice.into_iter().chain(written.err().map(|error| format!("Error: {error:#}."))).collect()
    }
}
