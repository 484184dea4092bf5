//! RCCL and NCCL.

use super::{begin, end, is_on, news, pausing, send};
use crate::binding::{Around, Call, Import, interpose};
use crate::loader::LinkMap;
use bytemuck::bytes_of;
use core::ffi::c_int;
use omnitrace_apis::collectives::{CALLS, IS_NCCL, Kind, MEMBERSHIP, Membership, Parameter, Request, UnevenCounts};
use omnitrace_apis::{Api, Switch};
use omnitrace_events::message::Phase;

type Question = Import<extern "C" fn(u64, &mut c_int) -> c_int>;

/// RCCL's and NCCL's.
static QUESTIONS: [[Question; 2]; 2] = [const {
    // SAFETY: that is their signature.
    unsafe { [Import::new(c"ncclCommUserRank"), Import::new(c"ncclCommCount")] }
}; 2];

pub fn bind(library: &'static LinkMap) -> Option<()> {
    if !is_on(Switch::Collectives) {
        return Some(());
    }
    let is_nccl = !library.path().rsplit(|&byte| byte == b'/').next()?.starts_with(b"librccl");
    QUESTIONS[usize::from(is_nccl)].iter().for_each(|question| question.bind(library));
    let rows = (u16::from(is_nccl) * IS_NCCL..).zip(CALLS);
    interpose(library, rows.map(|(row, &(name, _))| (name, trace as Around, row)))
}

fn trace(call: &Call) -> usize {
    let (kind, is_traced) = (CALLS[usize::from(call.row % IS_NCCL)].1, !pausing::is_paused());
    if let (Kind::Transfer(parameters, ..), true) = (kind, is_traced) {
        return transfer(call, parameters);
    }
    if is_traced {
        begin(Api::Collectives, call.row, call.arguments()[0] as u64, &[]);
    }
    // SAFETY: the table says what arguments it has.
    let result = unsafe {
        match kind {
            Kind::Transfer(parameters, ..) => call.forward(parameters.len()),
            Kind::Joining => join(call),
            Kind::Ending | Kind::Plain => call.forward(6),
        }
    };
    if let Kind::Ending = kind {
        // Another communicator may get its address.
        news::forget_all();
    }
    if is_traced {
        end(Api::Collectives, call.row, u64::from(result as u32), &[]);
    }
    result
}

/// # Safety
/// The call's third argument is an `ncclUniqueId`, and its others are at most four integers and pointers.
unsafe fn join(call: &Call) -> usize {
    #[repr(C)]
    struct UniqueId([usize; 16]);
    let [communicator, ranks, rank, configuration, ..] = call.arguments();
    // SAFETY: a structure that large is passed on the stack, and takes no register.
    unsafe {
        let join: extern "C" fn(usize, usize, UniqueId, usize, usize) -> usize = core::mem::transmute(call.real());
        join(communicator, ranks, UniqueId(core::array::from_fn(|word| call.argument(6 + word))), rank, configuration)
    }
}

fn transfer(call: &Call, parameters: &[Parameter]) -> usize {
    let (mut request, mut uneven) = (Request::default(), [0; 2]);
    for (index, parameter) in parameters.iter().enumerate() {
        // SAFETY: it has these parameters.
        let argument = unsafe { call.argument(index) };
        match parameter {
            Parameter::Count => request.count = argument as u64,
            Parameter::SendCounts => uneven[0] = argument,
            Parameter::ReceiveCounts => uneven[1] = argument,
            Parameter::Type => request.element_type = argument as u32,
            Parameter::Root | Parameter::Peer => request.root_or_peer = argument as i32,
            Parameter::Communicator => request.communicator = argument as u64,
            Parameter::Stream => request.stream = argument as u64,
            Parameter::Other => {}
        }
    }
    begin(Api::Collectives, call.row, 0, bytes_of(&request));
    // SAFETY: it has that many.
    let result = unsafe { call.forward(parameters.len()) };
    let (communicator, is_uneven) = (request.communicator, !uneven.contains(&0));
    // Only success shows that the communicator is valid, and ready to be asked.
    let is_wanted = result as u32 == 0 && (is_uneven || news::is_news(communicator));
    let membership = is_wanted.then(|| tell_membership(call.row, communicator)).flatten();
    let counts: Option<UnevenCounts> = membership.filter(|_| is_uneven).map(|Membership { ranks, .. }| {
        // SAFETY: the library has just read a count for each rank there.
        let counts = |first: usize| unsafe { core::slice::from_raw_parts(first as *const u64, ranks as usize) };
        uneven.map(|first| counts(first).iter().fold(0u64, |sum, &count| sum.wrapping_add(count)))
    });
    end(Api::Collectives, call.row, u64::from(result as u32), counts.as_ref().map_or(&[], bytes_of));
    result
}

fn tell_membership(row: u16, communicator: u64) -> Option<Membership> {
    let [rank, ranks] = QUESTIONS[usize::from(row / IS_NCCL)].each_ref().map(|question| {
        let mut answer = 0;
        (question.get()?(communicator, &mut answer) == 0).then_some(answer)
    });
    let membership = Membership { rank: rank?, ranks: ranks? };
    send(Api::Collectives, Phase::Other, MEMBERSHIP, communicator, bytes_of(&membership));
    Some(membership)
}
