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
    Live,
    Silenced,
}

/// What every record needs.
#[derive(Clone, Copy, Default)]
pub struct Timed {
    /// `None` unless it is live and has slices.
    pub name: Option<Name>,
    /// How often it has fired since [`Subjects::take_recent`].
    pub recent: u64,
}

#[derive(Clone, Copy, Default)]
struct Subject {
    state: State,
    /// The counts that [`Subjects::take_recent`] has taken.
    earlier: u64,
}

pub struct Subjects {
    registry: Arc<Registry>,
    /// Both by id, and equally long.
    timed: Vec<Timed>,
    by_id: Vec<Subject>,
    /// The ids that have fired and may be throttled.
    throttleable: Vec<u32>,
    /// How many records have been counted.
    pub fired: u64,
    pub damaged_records: u64,
}

impl Subjects {
    pub fn new(registry: Arc<Registry>) -> Self {
        let (timed, by_id, throttleable) = Default::default();
        let mut subjects = Self { registry, timed, by_id, throttleable, fired: 0, damaged_records: 0 };
        subjects.add(Tag::WAIT_ID, Some(Name::new(category::TRACER, "waiting for the recorder")));
        subjects
    }

    fn add(&mut self, id: u32, name: Option<Name>) {
        let len = self.by_id.len().max(id as usize + 1);
        self.by_id.resize(len, Subject::default());
        self.timed.resize(len, Timed::default());
        (self.by_id[id as usize].state, self.timed[id as usize].name) = (State::Live, name);
    }

    /// By id. Whoever counts entries here also adds them to `fired`.
    pub fn timed(&mut self) -> &mut [Timed] {
        &mut self.timed
    }

    /// Counts an entry or a hit, and gives the name of the slice that it begins, if any.
    pub fn count(&mut self, id: u32) -> Option<Name> {
        match self.by_id.get(id as usize).map_or(State::Unseen, |subject| subject.state) {
            State::Silenced => return None,
            State::Unseen if self.look_up(id).is_none() => {
                self.damaged_records += 1;
                return None;
            }
            _ => {}
        }
        self.fired += 1;
        self.timed[id as usize].recent += 1;
        self.timed[id as usize].name
    }

    fn look_up(&mut self, id: u32) -> Option<()> {
        let (plan, function) = self.registry.find(id)?;
        self.add(id, (function.flags & Function::BLOCK == 0).then(|| Name::new(category::HOST, &plan.name(&function))));
        self.throttleable.extend((function.flags & Function::WANTED == 0).then_some(id));
        Some(())
    }

    /// How often each id that may be throttled has fired since the last call, as (count, id).
    pub fn take_recent(&mut self) -> Vec<(u64, u32)> {
        let mut take = |id: u32| {
            let recent = std::mem::take(&mut self.timed[id as usize].recent);
            self.by_id[id as usize].earlier += recent;
            (recent > 0).then_some((recent, id))
        };
        self.throttleable.iter().filter_map(|&id| take(id)).collect()
    }

    /// Ignores the id's records from now on, and gives its name if it had slices.
    pub fn silence(&mut self, id: u32) -> Option<Name> {
        self.by_id[id as usize].state = State::Silenced;
        self.timed[id as usize].name.take()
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
                let count = subject.earlier + self.timed.get(id).map_or(0, |timed| timed.recent);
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
