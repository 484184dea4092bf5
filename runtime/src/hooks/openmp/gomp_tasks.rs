//! Tasks on libgomp. The library copies a task's data, so a header in front of that carries its number to whichever
//! thread runs it.

use super::gomp::{Group, arguments, construct};
use super::{begin_at, end, new_task};
use crate::binding::Call;
use core::mem::MaybeUninit;
use core::ptr::copy_nonoverlapping;
use omnitrace_apis::openmp::Construct::*;

pub const GROUPS: &[Group] =
    &[(create, CreateTask, 10, &[c"GOMP_task"]), (create, Taskloop, 11, &[c"GOMP_taskloop", c"GOMP_taskloop_ull"])];

const WORD: usize = size_of::<usize>();
const IS_DETACHED: usize = 1 << 13;
const HAS_REDUCTIONS: usize = 1 << 12;

/// Those of both functions. The first five are the task's function, its data, a function that copies those, their
/// size and their alignment.
type Arguments = [usize; 11];

#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    /// What libgomp takes for the start of the data. It writes the event of a detached task or the bounds of a loop
    /// here, and reads a loop's reductions from the third word.
    shared: [usize; 3],
    function: usize,
    number: u64,
    /// From the header to the data.
    offset: u32,
    /// How many of the shared words libgomp writes.
    written: u32,
}

extern "C" fn run_task(header: *mut Header) {
    // SAFETY: it is a copy of what `create` made, and the data start with the words that libgomp writes.
    unsafe {
        let Header { shared, function, number, offset, written } = *header;
        let data = header.byte_add(offset as usize).cast::<usize>();
        match written {
            0 => {}
            1 => data.write(shared[0]),
            _ => data.cast::<[usize; 2]>().write([shared[0], shared[1]]),
        }
        begin_at(function, Task, number);
        core::mem::transmute::<usize, extern "C" fn(*mut usize)>(function)(data);
        end(Task, number);
    }
}

fn create(call: &Call) -> usize {
    let mut arguments: Arguments = arguments(call);
    let [function, data, copy, bytes, alignment, loop_flags, task_flags, ..] = arguments;
    let (construct, offset) = (construct(call), size_of::<Header>().next_multiple_of(alignment.max(1)));
    let written = if construct == Taskloop { 2 } else { u32::from(task_flags & IS_DETACHED != 0 && bytes >= WORD) };
    let mut header = Header { shared: [0; 3], function, number: new_task(), offset: offset as u32, written };
    if construct == Taskloop && loop_flags & HAS_REDUCTIONS != 0 {
        // SAFETY: libgomp would read the same word.
        header.shared[2] = unsafe { *(data as *const usize).add(2) };
    }
    [arguments[0], arguments[3], arguments[4]] = [run_task as *const () as usize, offset + bytes, alignment.max(WORD)];
    begin_at(function, construct, header.number);
    // A copying function of ours would have libgomp keep all the undeferred tasks of a loop on the stack at once, and
    // run cancelled tasks. So where the program has none, the header is joined to the data here if that can be done.
    let result = match offset + bytes {
        _ if copy != 0 || alignment > align_of::<Joined<0>>() => create_with_copy(call, arguments, header, bytes),
        size if size <= SMALL => create_joined::<SMALL>(call, arguments, header, bytes),
        size if size <= LARGE => create_joined::<LARGE>(call, arguments, header, bytes),
        _ => create_with_copy(call, arguments, header, bytes),
    };
    if construct == Taskloop {
        end(Taskloop, 0);
    }
    result
}

/// Undeferred tasks nest, so most should take little of the stack.
const SMALL: usize = 192;
const LARGE: usize = 2048;

#[repr(align(64))]
struct Joined<const BYTES: usize>(MaybeUninit<[u8; BYTES]>);

#[inline(never)]
fn create_joined<const BYTES: usize>(call: &Call, mut arguments: Arguments, header: Header, bytes: usize) -> usize {
    let mut joined = Joined::<BYTES>(MaybeUninit::uninit());
    let start = joined.0.as_mut_ptr().cast::<u8>();
    // SAFETY: the caller has chosen a size that holds both. libgomp is done with them when it returns.
    unsafe {
        start.cast::<Header>().write(header);
        if bytes != 0 {
            copy_nonoverlapping(arguments[1] as *const u8, start.add(header.offset as usize), bytes);
        }
        arguments[1] = start.expose_provenance();
        call.forward_with(arguments)
    }
}

#[repr(C)]
struct Source {
    header: Header,
    data: *mut u8,
    copy: Option<extern "C" fn(*mut u8, *mut u8)>,
    bytes: usize,
}

#[inline(never)]
fn create_with_copy(call: &Call, mut arguments: Arguments, header: Header, bytes: usize) -> usize {
    // SAFETY: the program gave it as such a function, or null.
    let copy = unsafe { core::mem::transmute::<usize, Option<extern "C" fn(*mut u8, *mut u8)>>(arguments[2]) };
    let mut source = Source { header, data: arguments[1] as *mut u8, copy, bytes };
    [arguments[1], arguments[2]] = [(&raw mut source).expose_provenance(), copy_task as *const () as usize];
    // SAFETY: `copy_task` takes a `Source`, and libgomp is done with it when it returns.
    unsafe { call.forward_with(arguments) }
}

extern "C" fn copy_task(to: *mut Header, &Source { mut header, data, copy, bytes }: &Source) {
    // SAFETY: libgomp has made the room that `create` asked for.
    unsafe {
        // An event is written before the copy, and bounds after it.
        if header.written == 1 {
            data.cast::<usize>().write(header.shared[0]);
            header.written = 0;
        }
        to.write(header);
        let to = to.byte_add(header.offset as usize).cast::<u8>();
        match copy {
            Some(copy) => copy(to, data),
            None => copy_nonoverlapping(data, to, bytes),
        }
    }
}
