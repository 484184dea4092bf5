//! What each id in a tag stands for, and how often it has fired.

use crate::coverage::Block;
use crate::plans::Registry;
use omnitrace_events::plan::Function;
use omnitrace_events::record::Tag;
use omnitrace_events::{Name, category};
use std::sync::Arc;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Unseen,
    Timed(Name),
    Counted,
    Silenced,
}

#[derive(Clone, Copy, Default)]
struct Subject {
    state: State,
    /// Since [`Subjects::take_recent`].
    recent: u64,
}

pub struct Subjects {
    registry: Arc<Registry>,
    by_id: Vec<Subject>,
    /// By id: the counts that `take_recent` has taken.
    earlier: Vec<u64>,
    /// The ids that have fired and may be throttled.
    throttleable: Vec<u32>,
    /// How many records have been counted.
    pub fired: u64,
    pub damaged_records: u64,
}

impl Subjects {
    pub fn new(registry: Arc<Registry>) -> Self {
        let mut by_id = vec![Subject::default(); Tag::WAIT_ID as usize + 1];
        by_id[Tag::WAIT_ID as usize].state = State::Timed(Name::new(category::TRACER, "waiting for the recorder"));
        Self { registry, by_id, earlier: Vec::new(), throttleable: Vec::new(), fired: 0, damaged_records: 0 }
    }

    /// Counts an entry or a hit, and gives the name of the slice that it begins, if any.
    #[inline]
    pub fn count(&mut self, id: u32) -> Option<Name> {
        match self.by_id.get_mut(id as usize) {
            Some(Subject { state: State::Timed(name), recent }) => {
                *recent += 1;
                self.fired += 1;
                Some(*name)
            }
            _ => self.count_unusual(id),
        }
    }

    #[cold]
    fn count_unusual(&mut self, id: u32) -> Option<Name> {
        let subject = self.by_id.get(id as usize).copied().unwrap_or_default();
        match subject.state {
            State::Unseen if self.look_up(id).is_some() => return self.count(id),
            State::Unseen => self.damaged_records += 1,
            State::Counted => {
                self.by_id[id as usize].recent += 1;
                self.fired += 1;
            }
            State::Timed(_) | State::Silenced => {}
        }
        None
    }

    fn look_up(&mut self, id: u32) -> Option<()> {
        let (plan, function) = self.registry.find(id)?;
        self.by_id.resize(self.by_id.len().max(id as usize + 1), Subject::default());
        let is_block = function.flags & Function::BLOCK != 0;
        self.by_id[id as usize].state =
            if is_block { State::Counted } else { State::Timed(Name::new(category::HOST, &plan.name(&function))) };
        self.throttleable.extend((function.flags & Function::WANTED == 0).then_some(id));
        Some(())
    }

    /// How often each id that may be throttled has fired since the last call, as (count, id).
    pub fn take_recent(&mut self) -> Vec<(u64, u32)> {
        self.earlier.resize(self.by_id.len(), 0);
        let mut take = |id: u32| {
            let recent = std::mem::take(&mut self.by_id[id as usize].recent);
            self.earlier[id as usize] += recent;
            (recent > 0).then_some((recent, id))
        };
        self.throttleable.iter().filter_map(|&id| take(id)).collect()
    }

    /// Ignores the id's records from now on, and gives its name if it had slices.
    pub fn silence(&mut self, id: u32) -> Option<Name> {
        match std::mem::replace(&mut self.by_id[id as usize].state, State::Silenced) {
            State::Timed(name) => Some(name),
            _ => None,
        }
    }

    pub fn is_silenced(&self, id: u32) -> bool {
        self.by_id[id as usize].state == State::Silenced
    }

    /// Every block that was probed for coverage, whether it ran or not.
    pub fn blocks(&self) -> Vec<Block> {
        let mut blocks = Vec::new();
        for loaded in self.registry.all() {
            let plan = loaded.plan();
            for (id, function) in (loaded.first_id as usize..)
                .zip(plan.functions)
                .filter(|(_, function)| function.flags & Function::BLOCK != 0)
            {
                let subject = self.by_id.get(id).copied().unwrap_or_default();
                let count = subject.recent + self.earlier.get(id).unwrap_or(&0);
                blocks.push(Block::new(
                    plan.name(function),
                    plan.address(function.offset.into()),
                    count,
                    subject.state == State::Silenced,
                ));
            }
        }
        blocks
    }
}
