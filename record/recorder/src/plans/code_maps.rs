//! Whose code an address is in, for the decoders that name slices after it.

use omnitrace_apis::{Locator, Sender};
use omnitrace_events::LoadedAddress;
use omnitrace_sampling::{Mapping, locate, memory_maps};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex};

/// Each process's code as it was when the process last told of new files. It may be gone when its messages are read.
#[derive(Clone, Default)]
pub struct CodeMaps(Arc<Mutex<FxHashMap<u32, Vec<Mapping>>>>);

impl CodeMaps {
    /// `lowest` are all the mappings up to some address. What is known above it stays.
    pub fn set(&self, pid: u32, lowest: &[Mapping]) {
        let mut processes = self.0.lock().unwrap();
        let known = processes.entry(pid).or_default();
        known.retain(|mapping| lowest.last().is_none_or(|last| mapping.addresses.start >= last.addresses.end));
        known.extend(lowest.iter().filter(|mapping| mapping.is_code).cloned());
    }

    pub fn forget(&self, pid: u32) {
        self.0.lock().unwrap().remove(&pid);
    }

    fn mapping(&self, sender: Sender, address: LoadedAddress) -> Option<Mapping> {
        let among =
            |mappings: &Vec<Mapping>| mappings.iter().find(|mapping| mapping.addresses.contains(&address)).cloned();
        let known = [sender.task.pid, sender.origin].iter().find_map(|pid| among(self.0.lock().unwrap().get(pid)?));
        known.or_else(|| among(&memory_maps(sender.task.pid).ok()?))
    }

    pub fn locator(&self) -> Locator {
        let maps = self.clone();
        Arc::new(move |sender, address| locate(&maps.mapping(sender, address)?, address))
    }
}
