//! Reads a call's arguments by its function's signature.

use super::abi::{Abi, Status};
use crate::binding::Call;
use core::marker::PhantomData;
use omnitrace_apis::mpi::{ANY, Address, Class, Envelope, FUNCTIONS, Function, Kind, LARGE, NOBODY, Outcome};

#[derive(Clone, Copy)]
pub struct Arguments<'a, A> {
    call: &'a Call,
    row: u16,
    pub function: &'static Function,
    abi: PhantomData<A>,
}

impl<'a, A: Abi> Arguments<'a, A> {
    /// # Safety
    /// The call is one of the function in that row, in a library with this ABI. So its pointers are null or point at what the
    /// standard says, as far as the library itself would follow them.
    #[inline(always)]
    pub unsafe fn new(call: &'a Call, row: u16) -> Self {
        Self { call, row, function: &FUNCTIONS[usize::from(row & !LARGE)], abi: PhantomData }
    }

    #[inline(always)]
    pub fn row(&self) -> u16 {
        self.row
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
        if let Some(partitions) = self.function.signature.partitions {
            return (self.word(place) as u64).wrapping_mul(self.integer(partitions) as u64);
        }
        let is_large = self.row() & LARGE != 0;
        let word = match index {
            Some(index) => self.element(place, index, if is_large { 8 } else { 4 }),
            None => self.word(place),
        };
        if is_large { word as u64 } else { u64::from(word as u32) }
    }

    #[inline(always)]
    pub fn subject(&self) -> usize {
        let signature = &self.function.signature;
        match signature.subject {
            Some((place, class)) if signature.is_subject_indirect => self.element(place, 0, A::handle_bytes(class)),
            Some((place, class)) => self.handle(place, class),
            None => 0,
        }
    }

    #[inline(always)]
    pub fn made(&self) -> usize {
        let Some((place, class)) = self.function.signature.made else { return 0 };
        self.element(place, 0, A::handle_bytes(class))
    }

    #[inline(always)]
    pub fn address(&self, rank: Option<u8>, tag: Option<u8>) -> Option<Address> {
        rank.or(tag)?;
        let rank = if let Some(place) = rank { A::rank(self.integer(place)) } else { NOBODY };
        let tag = if let Some(place) = tag { self.integer(place) } else { ANY };
        Some(Address { envelope: Envelope { rank, tag }, padding: 0 })
    }

    /// Where the status will be, if the function has one: in `own` if the program does not want it.
    #[inline(always)]
    pub fn ask_for_status(&self, own: *mut Status) -> Option<*mut Status> {
        let place = self.function.signature.status?;
        if self.word(place) == A::STATUS_IGNORE {
            // SAFETY: the function has that argument.
            unsafe { self.call.replace_argument(place.into(), own.expose_provenance()) };
        }
        Some(self.word(place) as *mut Status)
    }

    /// The arguments are spelt out, as copying an array of them would stall on the stores that have just made it.
    #[inline(always)]
    pub fn forward(&self) -> usize {
        type Word = usize;
        type Seven = unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word) -> Word;
        let [a, b, c, d, e, f] = [self.word(0), self.word(1), self.word(2), self.word(3), self.word(4), self.word(5)];
        // SAFETY: they are the program's arguments, but for room for as many statuses.
        unsafe {
            match usize::from(self.function.signature.arguments) {
                count @ 8.. => self.call.forward(count),
                count => {
                    let last = if count == 7 { self.word(6) } else { 0 };
                    core::mem::transmute::<usize, Seven>(self.call.real())(a, b, c, d, e, f, last)
                }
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
