//! Draws one thread's constructs, whose messages `nesting` has made to nest. Threads are decoded side by side, and
//! turn to their process only for a name that is new to them.

use super::Construct::{self, *};
use super::names::title;
use super::nesting::{BARRIER_BITS, RESUMED, bytes_moved};
use crate::{FlowKind, ProcessAccess, ThreadTimeline};
use omnitrace_events::message::{Message, Phase};
use omnitrace_events::{Fact, Name, key};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
struct Open {
    name: Name,
    /// These two are passed on to what is inside.
    function: Option<Name>,
    region: u64,
}

/// A construct, its site and the function around it.
type NameKey = (u16, u64, Option<Name>);

#[derive(Default)]
pub struct OpenMpDecoder {
    /// Outermost first.
    open: Vec<Open>,
    /// The name, and the function in that.
    names: FxHashMap<NameKey, (Name, Option<Name>)>,
}

impl OpenMpDecoder {
    /// Returns the construct, its name and its region.
    #[inline(always)]
    fn enter(
        &mut self,
        (operation, site, value): (u16, u64, u64),
        thread: &ThreadTimeline,
        process: &mut ProcessAccess<'_>,
    ) -> Option<(Construct, Name, u64)> {
        let &(construct, _) = Construct::ALL.get(usize::from(operation & !RESUMED))?;
        let (around, region) = self.open.last().map_or((None, 0), |open| (open.function, open.region));
        let key = (construct as u16, site, around);
        let (name, function) = match site {
            0 => (title(construct), around),
            _ if let Some(&known) = self.names.get(&key) => known,
            _ => {
                let (found, is_final) = process.get().name_construct(thread.sender, construct, site, around);
                self.names.extend(is_final.then_some((key, found)));
                found
            }
        };
        let region = if matches!(construct, Parallel | Teams | Share) { value } else { region };
        self.open.push(Open { name, function, region });
        Some((construct, name, region))
    }

    /// For calls that were only added up. Returns their name, and whether they continue earlier calls.
    pub fn enter_omitted(
        &mut self,
        operation: u16,
        site: u64,
        thread: &ThreadTimeline,
        process: &mut ProcessAccess<'_>,
    ) -> Option<(Name, bool)> {
        Some((self.enter((operation, site, 0), thread, process)?.1, operation & RESUMED != 0))
    }

    pub fn leave(&mut self) -> Option<Name> {
        Some(self.open.pop()?.name)
    }

    /// `None` if the message makes no sense.
    #[inline(always)]
    pub fn decode(
        &mut self,
        message: &Message<'_>,
        thread: &mut ThreadTimeline,
        process: &mut ProcessAccess<'_>,
    ) -> Option<()> {
        let Message { operation, value, .. } = *message;
        if message.phase != Phase::Begin {
            self.leave().into_iter().for_each(|name| _ = thread.end(Some(name)));
            return Some(());
        }
        let (construct, name, region) = self.enter((operation, super::site(message), value), thread, process)?;
        let [team, task] = [FlowKind::OpenMpTeam, FlowKind::OpenMpTask].map(|kind| thread.flow(kind, value));
        let mut facts = thread.begin(name);
        if region != 0 {
            facts.unsigned(key!("region"), region);
        }
        match construct {
            Parallel | Teams => facts.add(Fact::FlowOut(team)),
            Share => facts.add(Fact::FlowIn(team)),
            Taskloop | CreateTask if value != 0 => facts.add(Fact::FlowOut(task)),
            Task if operation & RESUMED != 0 => facts.add(Fact::Resumed),
            Task => facts.add(Fact::FlowIn(task)),
            Barrier if value != 0 => facts.pointer(key!("object"), value),
            OrderedWait | Ordered if value == 0 => facts.pointer(key!("object"), region << BARRIER_BITS),
            SetLock | UnsetLock | CriticalWait | OrderedWait | Critical | Ordered => {
                facts.pointer(key!("object"), value)
            }
            Target | TargetEnterData | TargetExitData | TargetUpdate => facts.integer(key!("device"), value as i32),
            _ if let Some(bytes) = bytes_moved(message) => facts.unsigned(key!("bytes"), bytes),
            _ => &mut facts,
        };
        Some(())
    }
}
