//! How many bytes a call that has succeeded sends and receives. Arguments that the standard calls insignificant in a
//! process may hold anything there, so they are never looked at.

use super::abi::Abi;
use super::arguments::Arguments;
use super::library::{ask, neighbours, predefined};
use core::ops::Range;
use omnitrace_apis::mpi::{Buffer, CALLER, Class, Function, Kind, NOBODY, Pattern};

#[inline(always)]
fn block<A: Abi>(arguments: Arguments<'_, A>, buffer: &Buffer, peer: usize) -> u64 {
    let count =
        if let Some(place) = buffer.count { arguments.count(place, buffer.has_counts.then_some(peer)) } else { 1 };
    let Some(place) = buffer.datatype.filter(|_| count != 0) else { return 0 };
    let datatype = match buffer.has_datatypes {
        true => arguments.element(place, peer, A::handle_bytes(Class::Request)),
        false => arguments.word(place),
    };
    // SAFETY: the library has just accepted it.
    count.wrapping_mul(unsafe { ask(&A::library().type_size, datatype) })
}

#[inline(always)]
fn blocks<A: Abi>(arguments: Arguments<'_, A>, buffer: &Buffer, peers: Range<i32>) -> u64 {
    match peers.len() as u64 {
        _ if buffer.has_counts => unequal_blocks(arguments, buffer, peers),
        0 => 0,
        count => block(arguments, buffer, 0).wrapping_mul(count),
    }
}

fn unequal_blocks<A: Abi>(arguments: Arguments<'_, A>, buffer: &Buffer, peers: Range<i32>) -> u64 {
    peers.fold(0, |sum, peer| sum.wrapping_add(block(arguments, buffer, peer as usize)))
}

#[inline(always)]
pub fn of<A: Abi>(arguments: Arguments<'_, A>) -> (u64, u64) {
    let Function { kind, signature, .. } = arguments.function;
    let has_peer = |rank: Option<u8>| rank.is_some_and(|place| A::rank(arguments.integer(place)) != NOBODY);
    let (sends, receives) = match *kind {
        // The status of a blocking receive tells.
        Kind::Transfer => (
            has_peer(signature.destination),
            signature.made.is_some() && (has_peer(signature.source) || signature.is_subject_indirect),
        ),
        Kind::Access { puts, gets } if has_peer(signature.destination) => {
            // SAFETY: the library is at work.
            let none = || unsafe { predefined::<A>(&A::library().operation_from_fortran, A::NO_OPERATION) };
            (puts && signature.operation.is_none_or(|place| arguments.handle(place, Class::Request) != none()), gets)
        }
        Kind::Io { writes, .. } => (writes, !writes),
        Kind::Collective(Pattern::Barrier) => (false, false),
        Kind::Collective(Pattern::ReduceToAll) => {
            let bytes = block(arguments, &signature.outgoing, 0);
            return (bytes, bytes);
        }
        Kind::Collective(pattern) => return of_collective(arguments, pattern),
        _ => (false, false),
    };
    (
        if sends { block(arguments, &signature.outgoing, 0) } else { 0 },
        if receives { block(arguments, &signature.incoming, 0) } else { 0 },
    )
}

#[inline(always)]
fn of_collective<A: Abi>(arguments: Arguments<'_, A>, pattern: Pattern) -> (u64, u64) {
    let (signature, library, communicator) = (&arguments.function.signature, A::library(), arguments.subject());
    // SAFETY: the library has just accepted the communicator.
    let about = |question| unsafe { ask::<i32>(question, communicator) };
    let (is_inter, rank) = (about(&library.is_inter) != 0, about(&library.rank));
    let peers = || 0..about(if is_inter { &library.remote_size } else { &library.size });
    let outgoing = |peers| blocks(arguments, &signature.outgoing, peers);
    let incoming = |peers| blocks(arguments, &signature.incoming, peers);
    let own = || rank..rank + 1;
    let is_in_place = signature.in_place.is_some_and(|place| arguments.word(place) == A::IN_PLACE);
    let root = signature.destination.map(|place| A::rank(arguments.integer(place)));
    let is_root = root == Some(if is_inter { CALLER } else { rank });
    // On an inter-communicator, the root's own group stands by.
    let takes_part = root.is_none_or(|root| root >= 0);
    let only_if = |is_so: bool, bytes: &dyn Fn() -> u64| if is_so { bytes() } else { 0 };
    let contribution = || if is_in_place { incoming(own()) } else { outgoing(own()) };
    match pattern {
        Pattern::Broadcast | Pattern::Reduce if !is_root && !takes_part => (0, 0),
        Pattern::Broadcast | Pattern::Reduce => {
            let bytes = block(arguments, &signature.outgoing, 0);
            let (sends, receives) =
                if pattern == Pattern::Reduce { (takes_part, is_root) } else { (is_root, !is_root) };
            (bytes * u64::from(sends), bytes * u64::from(receives))
        }
        Pattern::ReduceAndScatter => (incoming(0..about(&library.size)), incoming(own())),
        Pattern::Gather => (only_if(takes_part, &contribution), only_if(is_root, &|| incoming(peers()))),
        Pattern::Scatter => (
            only_if(is_root, &|| outgoing(peers())),
            only_if(takes_part, &|| if is_in_place { outgoing(own()) } else { incoming(own()) }),
        ),
        Pattern::GatherToAll => (contribution(), incoming(peers())),
        Pattern::AllToAll => (if is_in_place { incoming(peers()) } else { outgoing(peers()) }, incoming(peers())),
        Pattern::GatherFromNeighbours | Pattern::SwapWithNeighbours => {
            // SAFETY: the call would have failed without a topology.
            let (destinations, sources) = unsafe { neighbours::<A>(communicator) };
            let sent = if pattern == Pattern::SwapWithNeighbours { destinations } else { destinations.min(1) };
            (outgoing(0..sent), incoming(0..sources))
        }
        Pattern::Barrier | Pattern::ReduceToAll => (0, 0),
    }
}
