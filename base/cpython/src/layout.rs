//! Where each version of CPython keeps what we read. These are offsets in the structures of its headers, for x86-64.
//!
//! They stay the same within a minor version. Builds without the GIL have others.

/// How a thread's state leads to its innermost frame, and what ties frames to the native stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chain {
    /// Each frame is an object, and has a native call of the evaluator to itself. Nothing says where that call is.
    Objects,
    /// The same, but each such call has a `CFrame` on the native stack, and those make a list too.
    ObjectsAndCFrames,
    /// The innermost `CFrame` points at the frame. One call of the evaluator runs frames up to one that `is_entry`.
    MarkedEntries,
    /// Each call of the evaluator adds a frame of its own, which lies on the native stack.
    EntryFrames { is_behind_c_frame: bool },
}

#[derive(Clone, Copy)]
pub enum LineTable {
    /// `co_lnotab`: steps in bytes and lines, where each line starts.
    Starts,
    /// The lengths of ranges of bytes, with the step in lines to each.
    Ranges,
    /// Entries of several forms, which also have columns.
    Locations,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub chain: Chain,
    pub lines: LineTable,
    /// `_PyRuntime.interpreters.head`
    pub first_interpreter: u64,
    /// `_PyRuntime.gilstate.tstate_current`. Later versions mark the holder of the GIL in its own `thread_status`.
    pub running_thread: Option<u64>,
    // These are in `PyInterpreterState`.
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub is_collecting: u64,
    // These are in `PyThreadState`.
    pub thread_id: u64,
    pub thread_status: u64,
    pub thread_frame: u64,
    pub thread_c_frame: u64,
    // These are in a frame.
    pub frame_previous: u64,
    pub frame_code: u64,
    /// `f_lasti`, or from 3.11 a pointer to the instruction.
    pub frame_instruction: u64,
    /// `is_entry` in 3.11, and later `owner`.
    pub frame_kind: u64,
    // These are in `PyCodeObject`.
    pub code_constants: usize,
    pub code_first_line: usize,
    pub code_file: usize,
    /// `co_qualname` where there is one.
    pub code_name: usize,
    pub code_lines: usize,
    /// `co_version`, which few code objects share.
    pub code_version: Option<usize>,
    pub code_instructions: u64,
    /// Where the characters of a string start, if they are ASCII and if not.
    pub characters: [u64; 2],
}

// These are the same in all versions.
pub const OBJECT_TYPE: usize = 8;
pub const OBJECT_SIZE: u64 = 16;
pub const BYTES_CONTENTS: u64 = 32;
pub const STRING_STATE: u64 = 32;
pub const PREVIOUS_THREAD: u64 = 0;
pub const NEXT_THREAD: u64 = 8;
pub const THREAD_INTERPRETER: u64 = 16;
/// So much of a code object has all of those fields.
pub const CODE_BYTES: usize = 144;

const V9: Layout = Layout {
    chain: Chain::Objects,
    lines: LineTable::Starts,
    first_interpreter: 32,
    running_thread: Some(568),
    next_interpreter: 0,
    first_thread: 8,
    is_collecting: 816,
    thread_id: 176,
    thread_status: 0,
    thread_frame: 24,
    thread_c_frame: 0,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    frame_kind: 0,
    code_constants: 56,
    code_first_line: 40,
    code_file: 104,
    code_name: 112,
    code_lines: 120,
    code_version: None,
    code_instructions: 0,
    characters: [48, 72],
};

const V10: Layout = Layout {
    chain: Chain::ObjectsAndCFrames,
    lines: LineTable::Ranges,
    thread_c_frame: 48,
    frame_instruction: 96,
    ..V9
};

const V11: Layout = Layout {
    chain: Chain::MarkedEntries,
    lines: LineTable::Locations,
    first_interpreter: 40,
    running_thread: Some(576),
    first_thread: 16,
    is_collecting: 848,
    thread_id: 152,
    thread_c_frame: 56,
    frame_previous: 48,
    frame_instruction: 56,
    frame_kind: 68,
    code_constants: 24,
    code_first_line: 72,
    code_file: 112,
    code_name: 128,
    code_lines: 136,
    code_instructions: 184,
    ..V10
};

const V12: Layout = Layout {
    chain: Chain::EntryFrames { is_behind_c_frame: true },
    running_thread: None,
    first_thread: 72,
    is_collecting: 312,
    thread_id: 136,
    thread_status: 24,
    frame_previous: 8,
    frame_code: 0,
    frame_kind: 70,
    code_first_line: 68,
    code_version: Some(92),
    code_instructions: 192,
    characters: [40, 56],
    ..V11
};

const V13: Layout = Layout {
    chain: Chain::EntryFrames { is_behind_c_frame: false },
    first_interpreter: 632,
    next_interpreter: 7264,
    first_thread: 7344,
    is_collecting: 7600,
    thread_id: 152,
    thread_status: 32,
    thread_frame: 72,
    code_instructions: 200,
    ..V12
};

const V14: Layout =
    Layout { first_interpreter: 808, next_interpreter: 7272, frame_kind: 74, code_instructions: 208, ..V13 };

pub const OLDEST: u8 = 9;
pub static LAYOUTS: [Layout; 6] = [V9, V10, V11, V12, V13, V14];
