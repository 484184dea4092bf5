//! Gives each communicator an identity that all its members arrive at without a word to each other.

use super::inbox::Inbox;
use super::{Class, Envelope, World};
use crate::Promise;
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Mutex, MutexGuard};
use xxhash_rust::xxh3::{Xxh3DefaultBuilder, xxh3_64};

/// The same in every recorder. It is positive in SQL too.
fn digest(value: impl Hash) -> u64 {
    Xxh3DefaultBuilder.hash_one(value) >> 1
}

#[derive(Default)]
pub struct Traffic {
    pub collectives: u64,
    /// How many messages have gone to each place.
    pub sent: FxHashMap<Envelope, u64>,
    pub inbox: Inbox<Promise>,
    /// How many communicators have been made from this one, by what they are like.
    children: FxHashMap<u64, u64>,
}

/// Ranks in the world. A process of another job has a negative one.
struct Members {
    ranks: Vec<i32>,
    /// The rest are an inter-communicator's remote group.
    local_size: usize,
    /// The same from both sides.
    digest: u64,
}

impl Members {
    fn new(ranks: Vec<i32>, local_size: usize) -> Option<Arc<Self>> {
        let (local, remote) = ranks.split_at_checked(local_size)?;
        let digest = digest(local.min(remote)) ^ digest(local.max(remote)).rotate_left(1);
        Some(Arc::new(Self { ranks, local_size, digest }))
    }
}

/// Or a window or a file, which are like duplicates of theirs. It lasts while a request needs it.
pub struct Communicator {
    pub identity: u64,
    /// This process's, in the world.
    pub own_rank: i32,
    members: Arc<Members>,
    traffic: Mutex<Traffic>,
}

impl Communicator {
    pub fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap()
    }

    pub fn size(&self) -> usize {
        self.members.ranks.len()
    }

    /// The rank in the world of the process that is addressed as `rank`.
    pub fn world_rank(&self, rank: i32) -> Option<i32> {
        let (local, remote) = self.members.ranks.split_at(self.members.local_size);
        let peers = if remote.is_empty() { local } else { remote };
        peers.get(usize::try_from(rank).ok()?).copied().filter(|&rank| rank >= 0)
    }

    /// The id of a message's arrow. The ranks are the world's.
    pub fn flow(&self, source: i32, destination: i32, tag: i32, ordinal: u64) -> u64 {
        let words = [self.identity, source as u64, destination as u64, tag as u64, ordinal];
        xxh3_64(bytemuck::bytes_of(&words)) >> 1
    }
}

#[derive(Default)]
pub struct Communicators {
    by_handle: FxHashMap<(Class, u64), Arc<Communicator>>,
    /// Stands in as the parent of those that have none. It is there once MPI has been initialised.
    job: Option<Arc<Communicator>>,
}

impl Communicators {
    pub fn start(job: impl Hash, world: World) -> Option<Self> {
        const MOST_RANKS: i32 = 1 << 24;
        let size = Some(world.size).filter(|size| (1..=MOST_RANKS).contains(size))?;
        let members = Members::new((0..size).collect(), size as usize)?;
        let job = Communicator { identity: digest(job), own_rank: world.rank, members, traffic: Mutex::default() };
        let mut all = Self { by_handle: FxHashMap::default(), job: Some(Arc::new(job)) };
        let job = all.job.clone()?;
        all.duplicate(&job, Class::Communicator, world.handle);
        all.derive(None, 0, world.self_handle, vec![world.rank], 1)?;
        Some(all)
    }

    pub fn get(&self, class: Class, handle: u64) -> Option<Arc<Communicator>> {
        self.by_handle.get(&(class, handle)).cloned()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Communicator>> {
        self.by_handle.values()
    }

    pub fn free(&mut self, class: Class, handle: u64) {
        self.by_handle.remove(&(class, handle));
    }

    pub fn duplicate(&mut self, parent: &Communicator, class: Class, handle: u64) -> u64 {
        self.add(parent, 0, (class, handle), Arc::clone(&parent.members))
    }

    /// Threads that make communicators at the same time tell them apart by `tag`.
    pub fn derive(
        &mut self,
        parent: Option<Arc<Communicator>>,
        tag: i32,
        handle: u64,
        ranks: Vec<i32>,
        local_size: usize,
    ) -> Option<u64> {
        let parent = parent.or(self.job.clone())?;
        Some(self.add(&parent, tag, (Class::Communicator, handle), Members::new(ranks, local_size)?))
    }

    /// Every member has taken part in making each earlier one with the same parent and members, so all count alike.
    fn add(&mut self, parent: &Communicator, tag: i32, key: (Class, u64), members: Arc<Members>) -> u64 {
        let likeness = digest((parent.identity, tag, members.digest));
        let identity =
            digest((likeness, *parent.traffic().children.entry(likeness).and_modify(|n| *n += 1).or_default()));
        let made = Communicator { identity, own_rank: parent.own_rank, members, traffic: Mutex::default() };
        self.by_handle.insert(key, Arc::new(made));
        identity
    }
}
