//! Notes tell the user what a trace lacks, or how it was made. Readers act on a note's kind, and only show its text.

macro_rules! kinds {
    ($($(#[$comment:meta])* $kind:ident = $code:literal, $opening:literal;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "std", derive(serde::Serialize, serde::Deserialize))]
        pub enum NoteKind {
            $($(#[$comment])* $kind = $code,)+
        }

        impl NoteKind {
            pub const ALL: &[Self] = &[$(Self::$kind,)+];

            /// The words with which a note of this kind starts when it is shown.
            pub const fn opening(self) -> &'static str {
                match self {
                    $(Self::$kind => $opening,)+
                }
            }
        }
    };
}

// Traces store the codes, so a code never changes its meaning.
kinds! {
    /// The note is only for the user: no reader acts on it.
    Remark = 0, "";
    /// A file could not be written.
    Error = 1, "Error: ";
    /// Something that should have been recorded was not.
    Lost = 2, "Lost: ";
    /// A rank's trace lacks its end.
    CutOff = 3, "Cut off: ";
    /// Some ranks have no trace.
    Missing = 4, "Missing: ";
    /// A signal ended the program.
    Killed = 5, "Killed: ";
    /// The program's exit status was not zero.
    Failed = 6, "Failed: ";
    /// Some processes outlived the recording.
    CutShort = 7, "Cut short: ";
    /// Only some windows were recorded.
    Paused = 8, "Paused: ";
    /// Something cannot be traced in this program.
    Skipped = 9, "Skipped: ";
    /// Some functions lost their probes during the run, so their totals are lower bounds.
    Throttled = 10, "Throttled: ";
    /// Short calls are in the profile but not on the timeline.
    Thinned = 11, "Thinned: ";
    /// The flight recorder has dropped the run's start.
    Forgotten = 12, "Forgotten: ";
    /// The trace holds only the profile.
    NoTimeline = 13, "The timeline is off, ";
    /// No function was timed.
    NoProbes = 14, "Nothing had probes, ";
    /// API calls beyond the budget are only in the totals. The timeline has the long ones, and windows of full detail.
    Summarised = 15, "Summarised: ";
    /// The trace was written again with less on its timeline, so that it fits the slice budget.
    Overview = 16, "This overview ";
    /// The profile was added up from a timeline that lacks some calls, so its figures are estimates.
    Estimated = 17, "Estimated: ";
}

use NoteKind::*;

impl NoteKind {
    /// The number that stands for this kind in traces and in the runtime's messages.
    pub const fn code(self) -> u16 {
        self as u16
    }

    pub fn from_code(code: u16) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.code() == code)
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

    /// The timeline lacks calls that the profile has, so whatever is computed from the timeline is an estimate.
    pub fn is_thinning(self) -> bool {
        matches!(self, Thinned | Summarised | Overview | Forgotten | NoTimeline)
    }

    /// The timeline lacks something that the program did.
    pub fn is_timeline_gap(self) -> bool {
        self.is_thinning() || matches!(self, Throttled | Lost | CutOff | Missing | CutShort | Paused)
    }
}

/// Its `Display` is the sentence that the user sees.
#[cfg(feature = "std")]
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Note {
    pub kind: NoteKind,
    /// The rest of the sentence, after the kind's [`NoteKind::opening`].
    pub text: String,
}

#[cfg(feature = "std")]
impl Note {
    pub fn new(kind: NoteKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }

    pub fn remark(text: impl Into<String>) -> Self {
        Self::new(Remark, text)
    }

    /// The same note, followed by where it applies, such as `(ranks 0-2)`.
    pub fn applying_to(&self, place: &str) -> Self {
        Self::new(self.kind, format!("{} ({place})", self.text))
    }
}

#[cfg(feature = "std")]
impl std::fmt::Display for Note {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}{}", self.kind.opening(), self.text)
    }
}
