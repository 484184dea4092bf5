//! MPI. Both names of each function are interposed in the real library, so a call arrives once whether it comes from
//! C, through the Fortran bindings, or through another tool's wrapper.

mod abi;
mod arguments;
mod job;
mod library;
mod lists;
mod nesting;
mod requests;
mod volumes;

pub use nesting::OuterCall;

use super::{begin, end, is_on, note};
use crate::binding::{Around, Call, find, interpose};
use crate::loader::{LinkMap, loaded_files};
use crate::x86_64::probe::thread_state;
use crate::{buffer, process};
use abi::{Abi, Mpich, OpenMpi, Status};
use arguments::Arguments;
use bytemuck::{Zeroable, bytes_of};
use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use lists::List;
use omnitrace_apis::mpi::{Address, Birth, CALLBACK, FUNCTIONS, Function, Kind, LARGE, Lineage, Outcome, Volumes};
use omnitrace_apis::{Api, Switch};
use omnitrace_events::NoteKind;

pub fn bind(file: &'static LinkMap) -> Option<()> {
    // SAFETY: the loader's names are C strings.
    let path = unsafe { CStr::from_ptr(file.name) }.to_str().unwrap_or("a library");
    // The recorder tells of a program that has MPI linked in, whether or not it exports that.
    if !is_on(Switch::Mpi) || path.is_empty() {
        Some(())
    } else if find(file, OpenMpi::MARKER).is_some() {
        bind_as::<OpenMpi>(file)
    } else if find(file, Mpich::MARKER).is_some() {
        bind_as::<Mpich>(file)
    } else {
        note(
            NoteKind::Skipped,
            format_args!("calls of the MPI in {path}, which has neither Open MPI's ABI nor MPICH's."),
        );
        Some(())
    }
}

fn bind_as<A: Abi>(file: &'static LinkMap) -> Option<()> {
    let (library, address) = (A::library(), |file: &LinkMap| core::ptr::from_ref(file).addr());
    // Of two such libraries, the program is bound to the first.
    let earlier = library.file.load(Relaxed);
    loaded_files().all(|other| address(other) != earlier || earlier == address(file)).then_some(())?;
    library.file.store(address(file), Relaxed);
    library.bind(file);
    let forms = |(text, row): (&'static [u8; NAME_BYTES], u16)| {
        [&text[..], &text[1..]].map(|text| Some((CStr::from_bytes_until_nul(text).ok()?, hook::<A>(row), row)))
    };
    let rows = (0..).flat_map(|row| [row, row | LARGE]);
    interpose(file, NAMES.as_flattened().iter().zip(rows).flat_map(forms).flatten())
}

const NAME_BYTES: usize = 40;

/// The `PMPI_` names of each function's usual and large form, padded with zeroes.
static NAMES: [[[u8; NAME_BYTES]; 2]; FUNCTIONS.len()] = {
    let (mut names, mut row) = ([[[0; _]; 2]; _], 0);
    while row < FUNCTIONS.len() {
        let ([usual, large], name) = (&mut names[row], FUNCTIONS[row].name.as_bytes());
        let (prefix, rest) = usual.split_at_mut(5);
        prefix.copy_from_slice(b"PMPI_");
        rest.split_at_mut(name.len()).0.copy_from_slice(name);
        *large = *usual;
        (large[5 + name.len()], large[6 + name.len()]) = (b'_', b'c');
        row += 1;
    }
    names
};

/// The calls that programs make millions of get copies of the hook, in which all that the table says is a constant.
fn hook<A: Abi>(row: u16) -> Around {
    macro_rules! copies {
        ($($name:literal)+) => {
            [$((const { row_of($name) }, (|call| around::<A>(call, const { row_of($name) })) as Around)),+]
        };
    }
    let copies = copies!(
        "Send" "Ssend" "Isend" "Recv" "Irecv" "Sendrecv" "Iprobe" "Start" "Startall" "Wait" "Waitall" "Waitany" "Test"
        "Testall" "Testany" "Testsome" "Barrier" "Bcast" "Reduce" "Allreduce" "Put" "Get" "Win_flush"
    );
    copies.into_iter().find(|&(own, _)| own == row).map_or(|call| around::<A>(call, call.row), |(_, copy)| copy)
}

const fn row_of(name: &str) -> u16 {
    let mut row = 0;
    while !FUNCTIONS[row].name.eq_ignore_ascii_case(name) {
        row += 1;
    }
    row as u16
}

#[inline(always)]
fn around<A: Abi>(call: &Call, row: u16) -> usize {
    let outer = &thread_state().hooks.mpi_call;
    // SAFETY: the call is one of this function, in a library with this ABI.
    let arguments = unsafe { Arguments::<A>::new(call, row) };
    if !process::is_recording() {
        return arguments.forward();
    } else if !outer.enter(call) {
        return within_call::<A>(call, row);
    }
    let result = match arguments.function.kind {
        Kind::Complete => requests::complete(arguments),
        Kind::Start | Kind::Cancel | Kind::FreeRequest => requests::change(arguments),
        _ => trace(arguments),
    };
    outer.leave();
    result
}

#[cold]
#[inline(never)]
fn within_call<A: Abi>(call: &Call, row: u16) -> usize {
    // SAFETY: the call is one of this function, in a library with this ABI.
    let arguments = unsafe { Arguments::<A>::new(call, row) };
    if !nesting::is_from_callback(call, arguments.function.kind, A::library().file.load(Relaxed)) {
        return arguments.forward();
    }
    begin(Api::Mpi, CALLBACK, 0, &[]);
    let result = thread_state().hooks.mpi_call.set_aside(|| around::<A>(call, row));
    end(Api::Mpi, CALLBACK, 0, &[]);
    result
}

#[inline(always)]
fn trace<A: Abi>(arguments: Arguments<'_, A>) -> usize {
    let (Function { kind, signature, .. }, row) = (arguments.function, arguments.row());
    let subject = arguments.subject() as u64;
    let to = arguments.address(signature.destination, signature.send_tag);
    match (to, arguments.address(signature.source, signature.receive_tag)) {
        (Some(to), Some(from)) => begin(Api::Mpi, row, subject, bytes_of::<[Address; 2]>(&[to, from])),
        (Some(only), None) | (None, Some(only)) => begin(Api::Mpi, row, subject, bytes_of(&only)),
        (None, None) => begin(Api::Mpi, row, subject, &[]),
    }
    if *kind == Kind::Finalise {
        buffer::wind_down();
    }
    let mut own_status = Status::zeroed();
    let status = arguments.ask_for_status(&raw mut own_status);
    let result = arguments.forward();
    let outcome = arguments.outcome(result);
    // Only after a success are the handles known to be valid. Asking about one that is not would be a fatal error.
    let (ending, has_acted) = (outcome.added_to(row), matches!(outcome, Outcome::Done | Outcome::Flawed));
    if has_acted && arguments.function.has_volumes() {
        let ((sent, mut received), made) = (volumes::of(arguments), arguments.made() as u64);
        if let Some(status) = status {
            // SAFETY: the library has filled it in.
            let arrival = unsafe { A::arrival(status, 0) };
            if !matches!(kind, Kind::Io { .. }) {
                let [first, second]: [[u32; 3]; 2] = bytemuck::cast(arrival);
                let payload: [[u32; 3]; 3] = [bytemuck::cast(Volumes::new(sent, received)), first, second];
                end(Api::Mpi, ending, made, bytes_of(&payload));
                return result;
            }
            received = received.min(arrival.bytes_and_cancelled);
        }
        end(Api::Mpi, ending, made, bytes_of(&Volumes::new(sent, received)));
    } else if has_acted && (signature.made.is_some() || *kind == Kind::Initialise) {
        describe_communicator(arguments);
    } else {
        end(Api::Mpi, ending, 0, &[]);
    }
    result
}

/// Ends a call that has made the world or some other communicator.
#[cold]
fn describe_communicator<A: Abi>(arguments: Arguments<'_, A>) {
    let finish = |payload: &[u8]| end(Api::Mpi, Outcome::Done.added_to(arguments.row()), 0, payload);
    if let Kind::Create(Lineage::Division | Lineage::Subgroup | Lineage::Union) = arguments.function.kind {
        let (handle, mut members) = (arguments.made(), List::new());
        // SAFETY: the call has just made it.
        let local_size = unsafe { library::members::<A>(handle, |rank| members.push(rank)) };
        members.flush();
        finish(bytes_of(&local_size.map_or(Birth::zeroed(), |local_size| Birth { handle: handle as u64, local_size })));
    } else {
        job::send_key();
        // SAFETY: the call has just initialised the library.
        finish(bytes_of(&unsafe { library::world::<A>() }));
    }
}
