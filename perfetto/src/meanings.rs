//! Reads the typed facts of a trace: names' roles, notes' kinds, lanes' queues and counters' owners.

use crate::messages::{LaneDescriptor, LedgerNote, Ours, QueueDescriptor, TrackDescriptor};
use crate::old_formats;
use omnitrace_events::gpu::{Queue, Runtime};
use omnitrace_events::{Name, Note, NoteKind, Role, Task, category};

/// Where a trace has those facts. A code that this release does not know is read as if nothing were declared.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Meanings {
    #[default]
    InFields,
    /// Formats 1 to 3 have no fields for them, so [`old_formats`] works them out.
    InTexts,
}

impl From<Queue> for QueueDescriptor {
    fn from(Queue { runtime, device, pci_address, id }: Queue) -> Self {
        Self { runtime: runtime as u32, device, pci_address: pci_address.text().to_owned(), id }
    }
}

fn stored_queue(&QueueDescriptor { runtime, device, ref pci_address, id }: &QueueDescriptor) -> Option<Queue> {
    let runtime = Runtime::ALL.into_iter().find(|&known| known as u32 == runtime)?;
    Some(Queue { runtime, device, pci_address: Name::new(category::TEXT, pci_address), id })
}

fn stored_role(code: u32) -> Role {
    Role::from_code(code).unwrap_or(Role::Plain)
}

impl Meanings {
    pub fn of_format(version: u32) -> Self {
        if version <= old_formats::LAST_VERSION { Self::InTexts } else { Self::InFields }
    }

    /// The name of a slice, or one in the profile.
    pub fn name(self, category: &str, text: &str, role: u32) -> Name {
        let role = match self {
            Self::InFields => stored_role(role),
            Self::InTexts => old_formats::role_of_slice(category, text),
        };
        Name::with_role(category, text, role)
    }

    pub fn note(self, note: &LedgerNote) -> Note {
        match self {
            Self::InFields => {
                let kind = u16::try_from(note.kind).ok().and_then(NoteKind::from_code);
                Note::new(kind.unwrap_or(NoteKind::Remark), &note.text)
            }
            Self::InTexts => old_formats::note(&note.text),
        }
    }

    pub fn lane(self, lane: &LaneDescriptor) -> Name {
        let queue = match self {
            Self::InFields => lane.queue.as_ref().and_then(stored_queue),
            Self::InTexts => old_formats::queue(&lane.name),
        };
        queue.map_or_else(|| Name::new(category::TEXT, &lane.name), Queue::lane)
    }

    /// A counter's role, and the thread that it belongs to, if any. `thread_numbered` finds one of its process.
    pub fn counter(
        self,
        track: &TrackDescriptor,
        ours: &Ours,
        thread_numbered: impl FnOnce(u32) -> Option<Task>,
    ) -> (Role, Option<Task>) {
        match self {
            Self::InFields => (stored_role(ours.counter_role), ours.counter_of.as_ref().map(crate::reader::task)),
            Self::InTexts => (
                old_formats::role_of_counter(&track.name),
                old_formats::thread_number_of_counter(&track.name).and_then(thread_numbered),
            ),
        }
    }
}
