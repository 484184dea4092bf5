//! What each id in a tag stands for, and how often it has fired.

use crate::output::coverage::Block;
use crate::plans::Registry;
use omnitrace_events::plan::Function;
use omnitrace_events::record::Tag;
use omnitrace_events::{Name, Role, category};
use std::sync::Arc;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Unseen,
    Timed(Name),
    /// It has no slices.
    Counted,
    Silenced,
}

impl State {
    fn name(self) -> Option<Name> {
        if let Self::Timed(name) = self { Some(name) } else { None }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Subject {
    pub state: State,
    /// How often it has fired since [`Subjects::take_recent`].
    pub recent: u64,
}

pub struct Subjects {
    registry: Arc<Registry>,
    by_id: Vec<Subject>,
    /// By id: the counts that [`Subjects::take_recent`] has taken.
    earlier: Vec<u64>,
    /// The ids that have fired, and whether the user has asked for each by name.
    seen: Vec<(u32, bool)>,
    /// How many records have been counted.
    pub fired: u64,
    pub damaged_records: u64,
}

impl Subjects {
    pub fn new(registry: Arc<Registry>) -> Self {
        let (by_id, earlier, seen) = Default::default();
        let mut subjects = Self { registry, by_id, earlier, seen, fired: 0, damaged_records: 0 };
        subjects.add(Tag::WAIT_ID, State::Timed(Name::new(category::TRACER, "waiting for the recorder")));
        subjects
    }

    fn add(&mut self, id: u32, state: State) {
        let len = self.by_id.len().max(id as usize + 1);
        self.earlier.resize(len, 0);
        self.by_id.resize(len, Subject::default());
        self.by_id[id as usize].state = state;
    }

    /// Whoever counts entries here also adds them to `fired`.
    pub fn by_id(&mut self) -> &mut [Subject] {
        &mut self.by_id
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
        self.by_id[id as usize].recent += 1;
        self.by_id[id as usize].state.name()
    }

    fn look_up(&mut self, id: u32) -> Option<()> {
        let (plan, function) = self.registry.find(id)?;
        self.add(
            id,
            if function.flags & Function::BLOCK == 0 {
                let name = plan.name(&function);
                State::Timed(Name::with_role(category::HOST, &name, Role::of_function(&name)))
            } else {
                State::Counted
            },
        );
        self.seen.push((id, function.flags & Function::WANTED != 0));
        Some(())
    }

    /// How often each id has fired since the last call, as (count, id).
    pub fn take_recent(&mut self, includes_wanted: bool) -> Vec<(u64, u32)> {
        let mut take = |id: u32| {
            let recent = std::mem::take(&mut self.by_id[id as usize].recent);
            self.earlier[id as usize] += recent;
            (recent > 0).then_some((recent, id))
        };
        self.seen.iter().filter_map(|&(id, is_wanted)| take(id).filter(|_| includes_wanted || !is_wanted)).collect()
    }

    /// Ignores the id's records from now on, and gives its name if it had slices.
    pub fn silence(&mut self, id: u32) -> Option<Name> {
        std::mem::replace(&mut self.by_id[id as usize].state, State::Silenced).name()
    }

    pub fn is_silenced(&self, id: u32) -> bool {
        self.by_id.get(id as usize).is_some_and(|subject| subject.state == State::Silenced)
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
