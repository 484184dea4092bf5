//! Gives each communicator an identity that all its members arrive at without a word to each other.

use super::point_to_point::Receives;
use super::{Class, Envelope, World};
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use xxhash_rust::xxh3::{Xxh3DefaultBuilder, xxh3_64};

/// The same in every recorder. It is positive in SQL too.
fn digest(value: impl Hash) -> u64 {
    Xxh3DefaultBuilder.hash_one(value) >> 1
}

/// Communicators that have been freed are looked at when there are more than this.
const MOST_FREED: usize = 256;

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
    /// Whether every message and collective so far has been counted, without which an ordinal would be wrong.
    has_whole_history: bool,
    collectives: u64,
    /// How many messages have gone to each place.
    pub sent: FxHashMap<Envelope, u64>,
    pub inbox: Receives,
    /// How many communicators have been made from this one, by what they are like.
    children: FxHashMap<u64, u64>,
}

impl Communicator {
    pub fn size(&self) -> usize {
        self.members.ranks.len()
    }

    /// Returns the ordinal of the first of them.
    pub fn count_collectives(&mut self, calls: u64) -> Option<u64> {
        self.collectives = self.collectives.wrapping_add(calls);
        self.has_whole_history.then_some(self.collectives.wrapping_sub(calls))
    }

    /// The rank in the world of the process that is addressed as `rank`.
    #[inline]
    pub fn world_rank(&self, rank: i32) -> Option<i32> {
        let (local, remote) = self.members.ranks.split_at(self.members.local_size);
        let peers = if remote.is_empty() { local } else { remote };
        peers.get(usize::try_from(rank).ok()?).copied().filter(|&rank| rank >= 0)
    }

    /// The id of a message's arrow. The ranks are the world's. The ids of one channel follow each other, so that most
    /// of their bytes repeat in the trace.
    #[inline]
    pub fn flow(&self, source: i32, destination: i32, tag: i32, ordinal: u64) -> Option<u64> {
        let channel = [self.identity, u64::from(source as u32) << 32 | u64::from(destination as u32), tag as u64];
        self.has_whole_history.then(|| xxh3_64(bytemuck::bytes_of(&channel)).wrapping_add(ordinal) & u64::MAX >> 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CommunicatorId(u32);

pub struct Communicators {
    has_whole_history: bool,
    all: Vec<Communicator>,
    by_handle: FxHashMap<(Class, u64), CommunicatorId>,
    /// Those that have no handle any more, though requests may still need them.
    freed: Vec<CommunicatorId>,
    /// The places in `all` that nothing refers to.
    vacant: Vec<CommunicatorId>,
    /// Stands in as the parent of those that have none. It is there once MPI has been initialised.
    job: Option<CommunicatorId>,
}

impl Index<CommunicatorId> for Communicators {
    type Output = Communicator;

    #[inline]
    fn index(&self, id: CommunicatorId) -> &Communicator {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<CommunicatorId> for Communicators {
    #[inline]
    fn index_mut(&mut self, id: CommunicatorId) -> &mut Communicator {
        &mut self.all[id.0 as usize]
    }
}

impl Communicators {
    pub fn new(has_whole_history: bool) -> Self {
        let (all, by_handle, freed, vacant, job) = Default::default();
        Self { has_whole_history, all, by_handle, freed, vacant, job }
    }

    pub fn start(&mut self, job: impl Hash, world: World) -> Option<()> {
        const MOST_RANKS: i32 = 1 << 24;
        let size = Some(world.size).filter(|size| (1..=MOST_RANKS).contains(size))?;
        let job = self.insert(digest(job), world.rank, Members::new((0..size).collect(), size as usize)?);
        self.freed.extend(self.by_handle.drain().map(|(_, id)| id).chain(self.job.replace(job)));
        self.duplicate(job, Class::Communicator, world.handle);
        self.derive(None, 0, world.self_handle, vec![world.rank], 1).map(drop)
    }

    #[inline]
    pub fn get(&self, class: Class, handle: u64) -> Option<CommunicatorId> {
        self.by_handle.get(&(class, handle)).copied()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Communicator> {
        self.all.iter_mut()
    }

    pub fn free(&mut self, class: Class, handle: u64) {
        self.freed.extend(self.by_handle.remove(&(class, handle)));
    }

    /// Makes room of those that have been freed and are not `in_use`.
    pub fn drop_freed(&mut self, in_use: impl Iterator<Item = CommunicatorId>) {
        if self.freed.len() > MOST_FREED {
            let in_use: FxHashSet<_> = in_use.collect();
            self.vacant.extend(self.freed.extract_if(.., |id| !in_use.contains(id)));
        }
    }

    pub fn duplicate(&mut self, parent: CommunicatorId, class: Class, handle: u64) -> u64 {
        self.add(parent, 0, (class, handle), Arc::clone(&self[parent].members))
    }

    /// Threads that make communicators at the same time tell them apart by `tag`.
    pub fn derive(
        &mut self,
        parent: Option<CommunicatorId>,
        tag: i32,
        handle: u64,
        ranks: Vec<i32>,
        local_size: usize,
    ) -> Option<u64> {
        Some(self.add(parent.or(self.job)?, tag, (Class::Communicator, handle), Members::new(ranks, local_size)?))
    }

    /// Every member has taken part in making each earlier one with the same parent and members, so all count alike.
    fn add(&mut self, parent: CommunicatorId, tag: i32, key: (Class, u64), members: Arc<Members>) -> u64 {
        let parent = &mut self[parent];
        let (likeness, own_rank) = (digest((parent.identity, tag, members.digest)), parent.own_rank);
        let identity = digest((likeness, *parent.children.entry(likeness).and_modify(|n| *n += 1).or_default()));
        let made = self.insert(identity, own_rank, members);
        self.freed.extend(self.by_handle.insert(key, made));
        identity
    }

    fn insert(&mut self, identity: u64, own_rank: i32, members: Arc<Members>) -> CommunicatorId {
        let (has_whole_history, (collectives, sent, inbox, children)) = (self.has_whole_history, Default::default());
        let made = Communicator { identity, own_rank, members, has_whole_history, collectives, sent, inbox, children };
        let Some(id) = self.vacant.pop() else {
            self.all.push(made);
            return CommunicatorId(self.all.len() as u32 - 1);
        };
        self[id] = made;
        id
    }
}
