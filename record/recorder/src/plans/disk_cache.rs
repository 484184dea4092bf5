//! Plans from earlier runs. An entry is the plan, its inventory, the plan's length and a checksum of all that.

use crate::cache;
use omnitrace_elf::{DebugFile, MappedFile};
use omnitrace_instrument::{Inventory, Planned, Selection};
use prost::Message;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

/// Beyond this, the entries that were written longest ago go.
const MOST_BYTES: u64 = 2 << 30;

/// What changes whenever a file does. The device is left out, as hosts number a shared file system differently.
pub fn identity(metadata: &Metadata) -> [i64; 6] {
    [
        metadata.ino() as i64,
        metadata.size() as i64,
        metadata.mtime(),
        metadata.mtime_nsec(),
        metadata.ctime(),
        metadata.ctime_nsec(),
    ]
}

/// A plan and its inventory.
pub enum Stored {
    Fresh(Planned),
    /// The program is waiting for the plan, so the inventory is decoded later.
    Cached {
        bytes: MappedFile,
        inventory: std::ops::Range<usize>,
    },
}

impl Stored {
    pub fn plan(&self) -> &[u8] {
        match self {
            Self::Fresh(planned) => &planned.plan,
            Self::Cached { bytes, inventory } => &bytes[..inventory.start],
        }
    }

    pub fn into_inventory(self) -> Inventory {
        match self {
            Self::Fresh(planned) => planned.inventory,
            Self::Cached { bytes, inventory } => Inventory::decode(&bytes[inventory]).unwrap_or_default(),
        }
    }
}

pub struct CacheEntry(PathBuf);

impl CacheEntry {
    pub fn new(path: &Path, file: &MappedFile, debug_file: Option<&DebugFile>, selection: &Selection) -> Option<Self> {
        // Another build of the planner may plan differently.
        let planner = identity(&fs::metadata("/proc/self/exe").ok()?);
        let key = (
            path,
            identity(file.metadata()),
            debug_file.and_then(|file| file.metadata.as_ref()).map(identity),
            planner,
            selection,
        );
        Some(Self(cache::folder()?.join(format!("plans/{:032x}", xxh3_128(format!("{key:?}").as_bytes())))))
    }

    pub fn load(&self) -> Option<Stored> {
        let bytes = MappedFile::open(&self.0).ok()?;
        let (checked, _) =
            bytes.split_last_chunk().filter(|(checked, checksum)| xxh3_64(checked).to_le_bytes() == **checksum)?;
        let (both, plan_len) =
            checked.split_last_chunk().map(|(both, &len)| (both.len(), usize::from_le_bytes(len)))?;
        (plan_len <= both).then_some(Stored::Cached { bytes, inventory: plan_len..both })
    }

    /// A plan that cannot be stored is only made again next time.
    pub fn store(&self, planned: &Planned) {
        let parts: [&[u8]; 3] = [&planned.plan, &planned.inventory.encode_to_vec(), &planned.plan.len().to_le_bytes()];
        let mut checksum = Xxh3::new();
        parts.iter().for_each(|part| checksum.update(part));
        let _ = cache::store(&self.0, &[parts[0], parts[1], parts[2], &checksum.digest().to_le_bytes()]);

        // Listing the folder for each of a thousand libraries would take longer than planning for them.
        static TRIMMED: Once = Once::new();
        TRIMMED.call_once(|| self.trim_folder());
    }

    fn trim_folder(&self) {
        let entries = self.0.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        let mut entries: Vec<_> = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
        entries.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.mtime()));
        let mut total = 0;
        for (metadata, path) in entries {
            total += metadata.size();
            if total > MOST_BYTES {
                let _ = fs::remove_file(path);
            }
        }
    }
}
