//! Reads the begins and ends of calls, for capture and for decode alike.

use super::{ANY, Address, Arrival, Class, Envelope, Function, Kind, LARGE, NOBODY, Outcome, PREFACE, Volumes};
use bytemuck::Pod;
use omnitrace_events::Nanos;
use omnitrace_events::message::{Message, Phase};

const LONGEST_PREFACE: usize = 1 << 28;

/// Puts each preface in front of the payload of the message that it belongs to.
#[derive(Default)]
pub struct Prefaces(Vec<u8>);

impl Prefaces {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if the message makes no sense.
    #[inline(always)]
    pub fn join(&mut self, message: &Message<'_>, pass_on: impl FnOnce(&Message<'_>) -> Option<()>) -> Option<()> {
        let (mut message, joined) = (message, &mut None);
        if message.operation == PREFACE || !self.0.is_empty() {
            self.0.extend_from_slice(message.payload);
            if message.operation == PREFACE && self.0.len() < LONGEST_PREFACE {
                return Some(());
            }
            message = joined.insert(Message { payload: &self.0, ..*message });
        }
        let outcome = pass_on(message);
        self.0.clear();
        outcome
    }
}

/// A begin or an end.
#[derive(Clone, Copy)]
pub struct MpiMessage<'a> {
    pub function: &'static Function,
    /// The operation of the begin.
    pub row: u16,
    pub is_begin: bool,
    pub outcome: Outcome,
    pub time: Nanos,
    pub value: u64,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Addresses {
    pub to: Envelope,
    pub from: Envelope,
}

impl<'a> MpiMessage<'a> {
    #[inline(always)]
    pub fn new(&Message { phase, operation, time, value, payload, .. }: &Message<'a>) -> Option<Self> {
        let (function, outcome, row) = (Function::of(operation)?, Outcome::of(operation), operation % (2 * LARGE));
        Some(Self { function, row, is_begin: phase == Phase::Begin, outcome, time, value, payload })
    }

    /// For a begin.
    #[inline(always)]
    pub fn addresses(&self) -> Addresses {
        let signature = &self.function.signature;
        let (has_to, has_from) = (signature.destination.or(signature.send_tag).is_some(), signature.source.is_some());
        Addresses { to: self.envelope(has_to, 0), from: self.envelope(has_from, has_to.into()) }
    }

    #[inline(always)]
    fn envelope(&self, is_given: bool, index: usize) -> Envelope {
        match self.read::<Address>(index * size_of::<Address>()) {
            Some(address) if is_given => address.envelope,
            _ => Envelope { rank: NOBODY, tag: ANY },
        }
    }

    /// For the end of a call that moves data: the bytes sent, and those received or that there is room for.
    #[inline(always)]
    pub fn volumes(&self) -> Option<(u64, u64)> {
        Some(self.read::<Volumes>(0)?.sent_and_received())
    }

    /// For the end of such a call that has a status.
    #[inline(always)]
    pub fn arrival(&self) -> Option<Arrival> {
        self.read(size_of::<Volumes>())
    }

    #[inline(always)]
    fn read<T: Pod>(&self, offset: usize) -> Option<T> {
        Some(bytemuck::pod_read_unaligned(self.payload.get(offset..offset + size_of::<T>())?))
    }

    /// The preface, and the `T` that the payload ends with.
    pub fn split_last<T: Pod>(&self) -> Option<(&'a [u8], T)> {
        let len = self.payload.len().checked_sub(size_of::<T>())?;
        Some((&self.payload[..len], self.read(len)?))
    }

    #[inline(always)]
    pub fn list<T: Pod>(&self) -> impl Iterator<Item = T> + Clone + use<'a, T> {
        items(self.payload)
    }

    /// Whether later calls cannot be decoded without it.
    pub fn is_definition(&self) -> bool {
        let Function { kind, signature, .. } = self.function;
        matches!(kind, Kind::Initialise | Kind::Create(_) | Kind::Free) || signature.makes(Class::PersistentRequest)
    }
}

#[inline(always)]
pub fn items<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> + Clone {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

impl Arrival {
    /// The length of the message that a receive got. `None` if the status does not tell of one.
    #[inline(always)]
    pub fn bytes(&self) -> Option<u64> {
        (self.from.rank >= 0 && self.from.tag >= 0).then_some(self.bytes_and_cancelled & !Self::CANCELLED)
    }
}
