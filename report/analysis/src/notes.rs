//! The kinds of note that readers act on. A trace stores only a note's text, which starts with its kind.
//!
//! Released traces have these words, and so does the code that runs in the traced process, so they never change.

use std::fmt;

macro_rules! kinds {
    ($($(#[$comment:meta])* $kind:ident $words:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum NoteKind {
            $($(#[$comment])* $kind,)+
        }

        const KINDS: &[(NoteKind, &str)] = &[$((NoteKind::$kind, $words),)+];
    };
}

kinds! {
    /// A file could not be written.
    Error "Error",
    /// Something that should have been recorded was not.
    Lost "Lost",
    /// A rank's trace lacks its end.
    CutOff "Cut off",
    /// Some ranks have no trace.
    Missing "Missing",
    /// A signal ended the program.
    Killed "Killed",
    /// The program's exit status was not zero.
    Failed "Failed",
    /// Some processes outlived the recording.
    CutShort "Cut short",
    /// Only some windows were recorded.
    Paused "Paused",
    /// Something cannot be traced in this program.
    Skipped "Skipped",
    Throttled "Throttled",
    Thinned "Thinned",
    /// The flight recorder has dropped the run's start.
    Forgotten "Forgotten",
    NoTimeline "The timeline is off",
    NoProbes "Nothing had probes",
}

use NoteKind::*;

impl NoteKind {
    pub fn of(note: &str) -> Option<Self> {
        let starts = |words: &str| note.strip_prefix(words).is_some_and(|rest| rest.starts_with([':', ',']));
        KINDS.iter().find(|(_, words)| starts(words)).map(|&(kind, _)| kind)
    }

    /// Even a user who asked for quiet must know.
    pub fn is_loss(self) -> bool {
        matches!(self, Error | Lost | CutOff | Missing)
    }

    /// The profile is of less than the program would have done.
    pub fn is_incomplete_run(self) -> bool {
        matches!(self, CutOff | Missing | Killed)
    }

    /// The profile may be of more or less work than another run's.
    pub fn skews_comparison(self) -> bool {
        matches!(self, Lost | Failed | CutShort | Paused)
    }

    /// The timeline lacks calls that the profile has.
    pub fn is_thinning(self) -> bool {
        matches!(self, Thinned | Forgotten | NoTimeline)
    }

    /// The timeline lacks something that the program did.
    pub fn is_timeline_gap(self) -> bool {
        self.is_thinning() || matches!(self, Throttled | Lost | CutOff | Missing | CutShort | Paused)
    }
}

impl fmt::Display for NoteKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(KINDS[*self as usize].1)
    }
}

#[test]
fn a_kind_is_the_whole_start_of_a_note() {
    assert!(KINDS.iter().all(|&(kind, _)| NoteKind::of(&format!("{kind}: something.")) == Some(kind)));
    assert_eq!(NoteKind::of("The timeline is off, so the trace holds only the profile."), Some(NoTimeline));
    assert_eq!(NoteKind::of("LostAndFound has no probes: it is static."), None);
}
