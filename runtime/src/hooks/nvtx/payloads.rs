//! NVTX's extension for marks and ranges that carry structures. A range may be begun through it and ended without it,
//! or the other way round, as NCCL does. Of a structure we take only the entry that its schema calls the message.

use super::{Domain, Message, Narrow, mark_in, pop_in, push_in, scope, start_in, stop_in};
use crate::hooks::is_on;
use crate::hooks::kept::Kept;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use omnitrace_apis::Switch;

// These are among the types of entries, which are also the ids of the schemas of bare values.
const TEXTS: [u64; 2] = [75, 76];
const REGISTERED_TEXT: u64 = 80;

/// `nvtxPayloadSchemaEntry_t`
#[repr(C)]
struct Entry {
    flags: u64,
    kind: u64,
    name_and_description: [usize; 2],
    array_length: u64,
    offset: u64,
    others: [usize; 2],
}

/// `nvtxPayloadSchemaAttr_t`
#[repr(C)]
struct Schema {
    field_mask: u64,
    name_kind_and_flags: [u64; 3],
    entries: *const Entry,
    entry_count: usize,
    size_and_alignment: [usize; 2],
    id: u64,
}

/// `nvtxPayloadData_t`
#[repr(C)]
struct Payload {
    schema: u64,
    size: usize,
    bytes: *const u8,
}

// Where a structure has its message is one of these forms, with the offset in the bits above.
const EMBEDDED: u64 = 1;
const POINTED_TO: u64 = 2;
const REGISTERED: u64 = 3;
const FORM_BITS: u32 = 2;

/// The ids from here on are the tool's to choose, and ours hold the message's place themselves.
const FIRST_CHOSEN_ID: u64 = 1 << 32;
/// For the schemas that have a message and an id of the program's: that id with the domain above it, and the place.
static PLACES: [(AtomicU64, AtomicU64); 256] = [const { (AtomicU64::new(0), AtomicU64::new(0)) }; _];

impl Schema {
    /// `None` if it has no message, or leaves its offset to be worked out.
    fn place_of_message(&self) -> Option<u64> {
        const HAS_ENTRY_COUNT: u64 = 1 << 5;
        const IS_POINTER: u64 = 1 << 1;
        const ARRAY_KIND: u64 = 7 << 4;
        const MEANING: u64 = 3 << 10;
        const MESSAGE: u64 = 1 << 10;
        let count = if self.field_mask & HAS_ENTRY_COUNT == 0 { usize::MAX } else { self.entry_count };
        // SAFETY: there are that many entries, or else they end with one of no type.
        let entries = (0..count).map_while(|index| unsafe { self.entries.wrapping_add(index).as_ref() });
        let (index, entry) =
            entries.take_while(|it| it.kind != 0).enumerate().find(|(_, it)| it.flags & MEANING == MESSAGE)?;
        let form = match entry.kind {
            REGISTERED_TEXT => REGISTERED,
            kind if !TEXTS.contains(&kind) => return None,
            _ if entry.flags & IS_POINTER != 0 || entry.flags & ARRAY_KIND == 0 && entry.array_length == 0 => {
                POINTED_TO
            }
            _ => EMBEDDED,
        };
        (index == 0 || (1..1 << 16).contains(&entry.offset)).then_some(entry.offset << FORM_BITS | form)
    }
}

extern "C" fn register(domain: Domain, schema: Option<&Schema>) -> u64 {
    const HAS_ID: u64 = 1 << 8;
    let Some(schema) = schema else { return 0 };
    let place = schema.place_of_message();
    if schema.field_mask & HAS_ID == 0 || schema.id == 0 {
        return FIRST_CHOSEN_ID + place.unwrap_or(0);
    }
    let claim =
        |(key, _): &&(AtomicU64, _)| key.compare_exchange(0, scope(domain) << 32 | schema.id, Relaxed, Relaxed).is_ok();
    place.and_then(|place| PLACES.iter().find(claim).map(|(_, known)| known.store(place, Release)));
    schema.id
}

/// The structures of one call.
#[derive(Clone, Copy)]
struct Payloads(Domain, *const Payload, usize);

impl Payloads {
    fn place_of_message(self, schema: u64) -> Option<u64> {
        let key = scope(self.0) << 32 | schema;
        let known = || Some(PLACES.iter().find(|(known, _)| known.load(Relaxed) == key)?.1.load(Acquire));
        let place = schema.checked_sub(FIRST_CHOSEN_ID).or(TEXTS.contains(&schema).then_some(EMBEDDED)).or_else(known);
        place.filter(|&place| place != 0)
    }
}

impl Message for Payloads {
    fn with_text<T>(self, then: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: see `Message`. The program passes that many structures, laid out as their schemas say.
        unsafe {
            let mut payloads = (0..self.2).map_while(|index| self.1.wrapping_add(index).as_ref());
            let with_place = |it: &'static Payload| Some((it, self.place_of_message(it.schema)?));
            let Some((&Payload { size, bytes, .. }, place)) =
                payloads.find_map(with_place).filter(|it| !it.0.bytes.is_null())
            else {
                return then(&[]);
            };
            let offset = (place >> FORM_BITS) as usize;
            let (field, room) = (bytes.wrapping_add(offset), size.saturating_sub(offset));
            match place % (1 << FORM_BITS) {
                EMBEDDED => {
                    then(core::slice::from_raw_parts(field, (0..room).take_while(|&at| *field.add(at) != 0).count()))
                }
                _ if room < size_of::<usize>() => then(&[]),
                POINTED_TO => field.cast::<Narrow>().read_unaligned().with_text(then),
                _ => then(field.cast::<Option<&Kept>>().read_unaligned().map_or(&[], Kept::name)),
            }
        }
    }
}

extern "C" fn mark(domain: Domain, first: *const Payload, count: usize) {
    mark_in(domain, Payloads(domain, first, count));
}

extern "C" fn push(domain: Domain, first: *const Payload, count: usize) -> i32 {
    push_in(domain, Payloads(domain, first, count))
}

extern "C" fn start(domain: Domain, first: *const Payload, count: usize) -> u64 {
    start_in(domain, Payloads(domain, first, count))
}

extern "C" fn is_enabled(_: Domain) -> u8 {
    1
}

/// `nvtxExtModuleSegment_t`
#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut *const (),
}

/// `nvtxExtModuleInfo_t`
#[repr(C)]
struct Module {
    version_and_size: [u16; 2],
    id: u16,
    compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

/// NVTX calls this for each extension that the program uses. Zero declines.
#[unsafe(export_name = "InitializeInjectionNvtxExtension")]
extern "C" fn inject(module: &Module) -> i32 {
    const PAYLOADS: u16 = 2;
    if !is_on(Switch::Nvtx) || module.id != PAYLOADS || module.compatibility >> 8 != 1 || module.segment_count == 0 {
        return 0;
    }
    // The two functions that end ranges ignore the structures, which come after their own arguments.
    let functions: [(usize, *const ()); 7] = [
        (0, register as _),
        (2, mark as _),
        (3, push as _),
        (4, pop_in as _),
        (5, start as _),
        (6, stop_in as _),
        (7, is_enabled as _),
    ];
    // SAFETY: there is a segment, and it has that many slots.
    unsafe {
        let Segment { slot_count, slots, .. } = *module.segments;
        functions.into_iter().filter(|&(index, _)| index < slot_count).for_each(|(index, it)| *slots.add(index) = it);
    }
    1
}
