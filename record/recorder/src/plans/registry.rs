//! The plans of this run. Each has a range of ids that is the same in every process.

use anyhow::{Context, Result};
use memmap2::MmapMut;
use omnitrace_capture::{FunctionInfo, SharedMemory};
use omnitrace_elf::{Image, MappedFile};
use omnitrace_events::plan::{Function, Plan, Probe};
use omnitrace_events::record::Tag;
use omnitrace_instrument::{checked_plan, renumber};
use omnitrace_log::FunctionName;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// A plan with its final tags, in a sealed `memfd` for processes to map.
pub struct LoadedPlan {
    pub first_id: u32,
    pub file: File,
    pub bytes: MappedFile,
    /// What the kernel calls mappings of `file`.
    pub mapped_path: PathBuf,
    pub original_path: PathBuf,
}

impl LoadedPlan {
    pub fn plan(&self) -> Plan<'_> {
        Plan::parse(&self.bytes).expect("it was checked before it was sealed")
    }

    fn info(&self, function: &Function) -> FunctionInfo {
        let (plan, has) = (self.plan(), |flag| function.flags & flag != 0);
        let name = (!has(Function::BLOCK | Function::RETURN_SITES)).then(|| match has(Function::LABELLED) {
            true => FunctionName::Label(String::from_utf8_lossy(plan.name(function)).into_owned()),
            false => FunctionName::Symbol {
                symbol: plan.name(function).to_vec().into(),
                file_name: self.original_path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                address: plan.address(function.offset.into()).0,
                is_local: has(Function::LOCAL),
            },
        });
        FunctionInfo { name, is_wanted: has(Function::WANTED) }
    }
}

pub struct Registry {
    plans: Mutex<Vec<Arc<LoadedPlan>>>,
    /// Python's functions take their ids there too.
    pub memory: &'static SharedMemory,
}

impl Registry {
    pub fn new(memory: &'static SharedMemory) -> Self {
        Self { plans: Mutex::default(), memory }
    }

    /// `bytes` is a plan for `image`, which was read from `path`.
    pub fn add(&self, bytes: &[u8], image: &Image<'_>, path: &Path) -> Result<Arc<LoadedPlan>> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("omnitrace-probes-{}", COUNT.fetch_add(1, Relaxed));
        let mut file = File::from(memfd_create(&name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.write_all(bytes)?;
        // SAFETY: no other process has the file yet.
        let mut copy = unsafe { MmapMut::map_mut(&file) }?;
        let plan = checked_plan(&copy, image)?;
        let count = plan.header.functions;
        let first_id = self.memory.arena.header.reserve_ids(count).with_context(|| {
            format!("the run has used up its {} function ids; leave some files out with -ME", Tag::ID_LIMIT)
        })?;
        let up_to_tag = |probe: &Probe| {
            let start = plan.code_at + probe.position as usize;
            start..start + usize::from(probe.tag_at) + size_of::<Tag>()
        };
        for code in Vec::from_iter(plan.probes.iter().map(up_to_tag)) {
            renumber(&mut copy[code], first_id);
        }
        drop(copy);
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE | SealFlags::SEAL)?;
        let loaded = Arc::new(LoadedPlan {
            first_id,
            bytes: MappedFile::map(&file)?,
            file,
            mapped_path: format!("/memfd:{name} (deleted)").into(),
            original_path: path.to_owned(),
        });
        let mut plans = self.plans.lock().unwrap();
        let place =
            plans.partition_point(|other| (other.first_id, other.plan().functions.len()) <= (first_id, count as usize));
        plans.insert(place, Arc::clone(&loaded));
        Ok(loaded)
    }

    pub fn find(&self, id: u32) -> Option<FunctionInfo> {
        let plans = self.plans.lock().unwrap();
        let loaded = plans[..plans.partition_point(|plan| plan.first_id <= id)].last()?;
        Some(loaded.info(loaded.plan().functions.get((id - loaded.first_id) as usize)?))
    }

    pub fn all(&self) -> Vec<Arc<LoadedPlan>> {
        self.plans.lock().unwrap().clone()
    }
}
