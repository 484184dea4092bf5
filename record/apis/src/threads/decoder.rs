use super::{CREATE, LIFE, WAITS};
use crate::{Decoder, FlowKind, Message, Switch, Timeline};
use omnitrace_events::message::Phase;
use omnitrace_events::{Fact, Name, Role, key};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// By operation.
static NAMES: LazyLock<Vec<Name>> = LazyLock::new(|| {
    let waits = WAITS.iter().map(|&(name, _, role)| (name, role));
    let all = waits.chain([(c"pthread_create", Role::Plain), (c"start_thread", Role::Life)]);
    all.map(|(name, role)| Name::with_role("pthread", &name.to_string_lossy(), role)).collect()
});

pub fn name(operation: u16) -> Option<Name> {
    NAMES.get(usize::from(operation)).copied()
}

#[derive(Default)]
pub struct ThreadDecoder {
    /// By thread id: the value at the begin of the creation or join that the thread is in.
    subjects: FxHashMap<u32, u64>,
    /// By `pthread_t`, which the C library uses again and again.
    serials: FxHashMap<u64, u64>,
}

impl Decoder for ThreadDecoder {
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        let Message { operation, value, .. } = message;
        let (name, tid) = (name(operation)?, timeline.task().tid);
        let is_join = WAITS.get(usize::from(operation)).is_some_and(|wait| wait.1 == Switch::Joins);
        let [start, end] = [FlowKind::ThreadStart, FlowKind::ThreadEnd].map(|kind| timeline.flow(kind, value));
        match (operation, message.phase == Phase::Begin) {
            (CREATE, true) => {
                self.subjects.insert(tid, value);
                timeline.begin(name).add(Fact::FlowOut(start));
            }
            (CREATE, false) => {
                self.serials.extend(self.subjects.remove(&tid).map(|serial| (value, serial)));
                timeline.end_named(name);
            }
            (LIFE, true) => _ = timeline.begin(name).add(Fact::FlowIn(start)),
            (LIFE, false) => _ = timeline.end_named(name).add(Fact::FlowOut(end)),
            (_, true) if is_join => {
                self.subjects.insert(tid, value);
                timeline.begin(name);
            }
            (_, true) => _ = timeline.begin(name).pointer(key!("object"), value),
            (_, false) => {
                let joined = is_join.then(|| self.subjects.remove(&tid)).flatten().filter(|_| value == 0);
                let flow = joined
                    .and_then(|thread| self.serials.remove(&thread))
                    .map(|serial| timeline.flow(FlowKind::ThreadEnd, serial));
                let mut facts = timeline.end_named(name);
                if let Some(flow) = flow {
                    facts.add(Fact::FlowIn(flow));
                }
                if value != 0 {
                    facts.integer(key!("failed"), 1);
                }
            }
        }
        Some(())
    }
}
