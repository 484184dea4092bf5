//! Reads a call's arguments by its function's signature.

use super::abi::{Abi, Status};
use crate::binding::Call;
use core::marker::PhantomData;
use omnitrace_apis::mpi::{ANY, Addresses, Class, Envelope, Function, Kind, LARGE, NOBODY, Outcome};

pub struct Arguments<'a, A> {
    call: &'a Call,
    pub function: &'static Function,
    abi: PhantomData<A>,
}

impl<'a, A: Abi> Arguments<'a, A> {
    /// # Safety
    /// The call is one of `function`, in a library with this ABI. So its pointers are null or point at what the
    /// standard says, as far as the library itself would follow them.
    #[inline(always)]
    pub unsafe fn new(call: &'a Call, function: &'static Function) -> Self {
        Self { call, function, abi: PhantomData }
    }

    #[inline(always)]
    pub fn row(&self) -> u16 {
        self.call.row
    }

    /// `place` is from the function's signature, here and below.
    #[inline(always)]
    pub fn word(&self, place: u8) -> usize {
        // SAFETY: the function has that argument.
        unsafe { self.call.argument(place.into()) }
    }

    #[inline(always)]
    pub fn integer(&self, place: u8) -> i32 {
        self.word(place) as i32
    }

    /// An element of an array of numbers or handles, or zero if the argument is null.
    #[inline(always)]
    pub fn element(&self, place: u8, index: usize, bytes: usize) -> usize {
        // SAFETY: see `new`.
        unsafe {
            match self.word(place) {
                0 => 0,
                array if bytes == 4 => (array as *const u32).add(index).read() as usize,
                array => (array as *const usize).add(index).read(),
            }
        }
    }

    #[inline(always)]
    pub fn handle(&self, place: u8, class: Class) -> usize {
        if A::handle_bytes(class) == 4 { self.word(place) as u32 as usize } else { self.word(place) }
    }

    /// A count, or with an index one of an array of them.
    #[inline(always)]
    pub fn count(&self, place: u8, index: Option<usize>) -> u64 {
        let is_large = self.row() & LARGE != 0;
        let word = index.map_or(self.word(place), |index| self.element(place, index, if is_large { 8 } else { 4 }));
        if is_large { word as u64 } else { u64::from(word as u32) }
    }

    #[inline(always)]
    pub fn subject(&self) -> usize {
        let signature = &self.function.signature;
        signature.subject.map_or(0, |(place, class)| match signature.is_subject_indirect {
            true => self.element(place, 0, A::handle_bytes(class)),
            false => self.handle(place, class),
        })
    }

    #[inline(always)]
    pub fn made(&self) -> usize {
        self.function.signature.made.map_or(0, |(place, class)| self.element(place, 0, A::handle_bytes(class)))
    }

    #[inline(always)]
    pub fn addresses(&self) -> Option<Addresses> {
        let signature = &self.function.signature;
        let envelope = |rank: Option<u8>, tag: Option<u8>| Envelope {
            rank: rank.map_or(NOBODY, |place| A::rank(self.integer(place))),
            tag: tag.map_or(ANY, |place| self.integer(place)),
        };
        signature.destination.or(signature.source).or(signature.send_tag).map(|_| Addresses {
            to: envelope(signature.destination, signature.send_tag),
            from: envelope(signature.source, signature.receive_tag),
        })
    }

    /// Where the status is to go, if the function has one: to `own` if the program does not want it.
    #[inline(always)]
    pub fn status_or(&self, own: *mut Status) -> Option<*mut Status> {
        let given = self.word(self.function.signature.status?);
        Some(if given == A::STATUS_IGNORE { own } else { given as *mut Status })
    }

    /// Makes the call. A status is always its last argument.
    #[inline(always)]
    pub fn forward(&self, status: Option<*mut Status>) -> usize {
        let count = usize::from(self.function.signature.arguments);
        let argument = |at: usize| match status {
            Some(status) if at + 1 == count => status.expose_provenance(),
            _ if at < count => self.word(at as u8),
            _ => 0,
        };
        // SAFETY: they are the program's arguments, but for room for as many statuses.
        unsafe {
            match count {
                ..=6 => self.call.forward_with::<6>(core::array::from_fn(argument)),
                7..=8 => self.call.forward_with::<8>(core::array::from_fn(argument)),
                _ => self.call.forward_with::<13>(core::array::from_fn(argument)),
            }
        }
    }

    #[inline(always)]
    pub fn outcome(&self, result: usize) -> Outcome {
        let Function { kind, signature, .. } = self.function;
        let is_zero = |place: Option<u8>| place.is_some_and(|place| self.element(place, 0, 4) == 0);
        let has_statuses = signature.status.is_some() && matches!(kind, Kind::Transfer | Kind::Complete);
        match result as i32 {
            0 if is_zero(signature.flag) || is_zero(signature.index_count) => Outcome::NotYet,
            0 => Outcome::Done,
            code if has_statuses && [A::TRUNCATED, A::ERROR_IN_STATUS].contains(&(code & A::ERROR_CLASS)) => {
                Outcome::Flawed
            }
            _ => Outcome::Refused,
        }
    }
}
