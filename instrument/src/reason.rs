//! Why a function has no probes.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    // Left out by choice.
    SmallLeaf,
    TooSmall,
    ExcludedFunction,
    ExcludedModule,
    ExcludedInstruction,
    NotInRestriction,
    Linkage,
    StartUpCode,
    // Left out because probing it cannot be shown to be safe.
    Fragment,
    Overlapping,
    Undecodable,
    DataInCode,
    Copied,
    JumpIntoInstruction,
    CallsIntoItself,
    TooManyLabels,
    UnreadableHandlers,
    WritableCode,
    NoRoomAtEntry,
    NoRoomAtExit,
}

impl Reason {
    pub fn is_by_choice(self) -> bool {
        self <= Self::StartUpCode
    }

    /// A fragment is no function, so it does not count as one that was missed.
    pub fn is_for_safety(self) -> bool {
        self > Self::Fragment
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::SmallLeaf => "small, with no loop and no call",
            Self::TooSmall => "below the size limit",
            Self::ExcludedFunction => "matches --function-exclude",
            Self::ExcludedModule => "matches --module-exclude",
            Self::ExcludedInstruction => "matches --instruction-exclude",
            Self::NotInRestriction => "matches no restriction",
            Self::Linkage => "its linkage or visibility was not asked for",
            Self::StartUpCode => "the C library's start-up code",
            Self::Fragment => "a piece of some other function",
            Self::Overlapping => "overlaps another function",
            Self::Undecodable => "has bytes that are no known instruction",
            Self::DataInCode => "keeps data among its instructions",
            Self::Copied => "the program copies its code",
            Self::JumpIntoInstruction => "is entered in the middle of an instruction",
            Self::CallsIntoItself => "calls into its own middle",
            Self::TooManyLabels => "takes the addresses of too many of its own labels",
            Self::UnreadableHandlers => "its exception table cannot be read",
            Self::WritableCode => "is not in a read-only code segment",
            Self::NoRoomAtEntry => "no room for a jump at its entry",
            Self::NoRoomAtExit => "no room for a jump at one of its exits",
        })
    }
}
