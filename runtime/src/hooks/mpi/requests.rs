//! The calls that work on requests.

use super::abi::{Abi, Status, UNDEFINED};
use super::arguments::Arguments;
use super::lists::{List, Scratch};
use crate::hooks::{begin, end, note};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::Api;
use omnitrace_apis::mpi::{Class, Outcome};
use omnitrace_events::NoteKind;

/// A copy of its handle, which the library overwrites, and room for its status.
const WORDS_PER_REQUEST: usize = 1 + size_of::<Status>() / 8;
const REQUESTS_ON_STACK: usize = 32;

#[inline(always)]
fn handles<A: Abi>(arguments: Arguments<'_, A>) -> impl ExactSizeIterator<Item = usize> {
    let signature = &arguments.function.signature;
    let count = signature.request_count.map_or(1, |place| arguments.integer(place).max(0) as usize);
    let place = signature.requests.unwrap_or(0);
    (0..count).map(move |index| arguments.element(place, index, A::handle_bytes(Class::Request)))
}

/// Starts, cancels or frees them.
#[inline(always)]
pub fn change<A: Abi>(arguments: Arguments<'_, A>) -> usize {
    let mut list = List::new();
    handles(arguments).for_each(|handle| list.push(handle));
    begin(Api::Mpi, arguments.row(), 0, list.rest());
    let result = arguments.forward();
    end(Api::Mpi, arguments.outcome(result).added_to(arguments.row()), 0, &[]);
    result
}

/// Waits for them or tests them.
#[inline(always)]
pub fn complete<A: Abi>(arguments: Arguments<'_, A>) -> usize {
    let (signature, count) = (&arguments.function.signature, handles(arguments).len());
    let mut on_stack = MaybeUninit::<[usize; WORDS_PER_REQUEST * REQUESTS_ON_STACK]>::uninit();
    let scratch = match (count > REQUESTS_ON_STACK).then(|| Scratch::take(WORDS_PER_REQUEST * count)) {
        Some(None) => {
            note(NoteKind::Lost, format_args!("MPI waits for many requests, as the process ran out of address space."));
            return arguments.forward();
        }
        scratch => scratch.flatten(),
    };
    let copies = scratch.as_ref().map_or(on_stack.as_mut_ptr().cast(), Scratch::words);
    // SAFETY: there is room for them.
    handles(arguments).enumerate().for_each(|(index, handle)| unsafe { copies.add(index).write_volatile(handle) });
    let statuses = arguments.ask_for_status(copies.wrapping_add(count).cast());

    begin(Api::Mpi, arguments.row(), 0, &[]);
    let result = arguments.forward();
    let (mut outcome, mut arrivals) = (arguments.outcome(result), List::new());
    if let (Outcome::Done | Outcome::Flawed, Some(statuses)) = (outcome, statuses) {
        let integer = |place: u8, index: usize| arguments.element(place, index, 4) as i32;
        let completed = match (signature.index_count, signature.indices) {
            (Some(place), _) => Some(integer(place, 0)).filter(|&count| count != UNDEFINED).unwrap_or(0) as usize,
            (None, Some(_)) => 1,
            (None, None) => count,
        };
        let no_request = A::library().no_request.load(Relaxed);
        for nth in 0..completed.min(count) {
            let index = signature.indices.map_or(nth, |place| integer(place, nth) as usize);
            let status = statuses.wrapping_byte_add(nth * A::STATUS_BYTES);
            // SAFETY: the library has filled in that many statuses, with their errors if the call had one.
            unsafe {
                let has_errors = outcome == Outcome::Flawed && signature.has_statuses;
                let is_pending = has_errors && *status.cast::<i32>().add(A::ERROR_FIELD) & A::ERROR_CLASS == A::PENDING;
                if index < count && !is_pending && *copies.add(index) != no_request {
                    arrivals.push(A::arrival(status, *copies.add(index) as u64));
                }
            }
        }
        // Programs go on testing a request that is long complete, to drive others on.
        if outcome == Outcome::Done && arrivals.rest().is_empty() && arguments.function.is_poll() {
            outcome = Outcome::NotYet;
        }
    }
    end(Api::Mpi, outcome.added_to(arguments.row()), 0, arrivals.rest());
    scratch.into_iter().for_each(Scratch::give_back);
    result
}
