//! NVIDIA's annotations. Each copy of NVTX in the program has a table of functions, which it lets us fill in.

mod payloads;

use super::is_on;
use super::kept::{Kept, keep};
use super::regions::{annotate, text};
use crate::short_text::ShortText;
use core::ffi::c_char;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::Switch;
use omnitrace_apis::regions::{Action, Source};

/// What a push or a pop returns when there is no tool, or one that does not count levels.
const NO_LEVEL: i32 = -2;

/// `None` is the default domain.
type Domain = Option<&'static Kept>;
type Name = ShortText<2048>;

static LAST_RANGE: AtomicU64 = AtomicU64::new(0);

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_type: i32,
    message: usize,
}

/// One of the forms in which the program names things. Its pointers are null, or valid for the length of the call.
trait Message: Copy {
    fn with_text<T>(self, then: impl FnOnce(&[u8]) -> T) -> T;
}

type Narrow = *const c_char;
type Wide = *const u32;
type Extended = *const Attributes;

impl Message for Narrow {
    fn with_text<T>(self, then: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: see `Message`.
        then(unsafe { text(self) })
    }
}

impl Message for Wide {
    fn with_text<T>(self, then: impl FnOnce(&[u8]) -> T) -> T {
        let mut name = Name::of(&[]);
        // SAFETY: see `Message`. Nothing is read beyond the first zero.
        let codes = (0..).map_while(|index| unsafe { self.wrapping_add(index).as_ref() }.filter(|&&code| code != 0));
        for character in codes.map(|&code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)) {
            name.push(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        then(name.bytes())
    }
}

impl Message for Extended {
    fn with_text<T>(self, then: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: see `Message`. The structure tells its own size, and the handles are those of `register`.
        unsafe {
            let is_whole = !self.is_null() && usize::from((*self).size) >= size_of::<Attributes>();
            match is_whole.then(|| ((*self).message_type, (*self).message)) {
                Some((1, narrow)) => (narrow as Narrow).with_text(then),
                Some((2, wide)) => (wide as Wide).with_text(then),
                Some((3, handle)) => then((handle as *const Kept).as_ref().map_or(&[], Kept::name)),
                _ => then(&[]),
            }
        }
    }
}

fn announce(action: Action, value: u64, domain: Domain, message: impl Message) {
    message.with_text(|message| {
        let message = if message.is_empty() { b"[unnamed]" } else { message };
        match domain {
            None => annotate(Source::Nvtx, action, value, message),
            Some(domain) => annotate(Source::Nvtx, action, value, Name::of(&[domain.name(), b": ", message]).bytes()),
        }
    });
}

/// Each domain's pushes nest by themselves.
fn scope(domain: Domain) -> u64 {
    domain.map_or(0, |domain| domain.id.into())
}

extern "C" fn mark_in<M: Message>(domain: Domain, message: M) {
    announce(Action::Mark, 0, domain, message);
}

extern "C" fn start_in<M: Message>(domain: Domain, message: M) -> u64 {
    let range = LAST_RANGE.fetch_add(1, Relaxed) + 1;
    announce(Action::Start, range, domain, message);
    range
}

extern "C" fn stop_in(_: Domain, range: u64) {
    annotate(Source::Nvtx, Action::Stop, range, &[]);
}

extern "C" fn push_in<M: Message>(domain: Domain, message: M) -> i32 {
    announce(Action::Push, scope(domain), domain, message);
    NO_LEVEL
}

extern "C" fn pop_in(domain: Domain) -> i32 {
    annotate(Source::Nvtx, Action::Pop, scope(domain), &[]);
    NO_LEVEL
}

extern "C" fn register_in<M: Message>(_: Domain, message: M) -> Option<&'static Kept> {
    register(message)
}

extern "C" fn mark<M: Message>(message: M) {
    mark_in(None, message);
}

extern "C" fn start<M: Message>(message: M) -> u64 {
    start_in(None, message)
}

extern "C" fn stop(range: u64) {
    stop_in(None, range);
}

extern "C" fn push<M: Message>(message: M) -> i32 {
    push_in(None, message)
}

extern "C" fn pop() -> i32 {
    pop_in(None)
}

extern "C" fn register<M: Message>(message: M) -> Option<&'static Kept> {
    message.with_text(keep)
}

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Tables {
    size: usize,
    of_module: extern "C" fn(u32, &mut *const *mut *const (), &mut u32) -> i32,
}

/// NVTX calls this in the library that `NVTX_INJECTION64_PATH` names. Zero declines.
#[unsafe(export_name = "InitializeInjectionNvtx2")]
extern "C" fn inject(export_table: extern "C" fn(u32) -> Option<&'static Tables>) -> i32 {
    const CALLBACKS: u32 = 1;
    const CORE: u32 = 1;
    const DOMAINS: u32 = 5;
    let Some(tables) = export_table(CALLBACKS).filter(|_| is_on(Switch::Nvtx)) else { return 0 };
    let fill = |module, first: usize, functions: &[*const ()]| {
        let (mut places, mut count) = (core::ptr::null(), 0);
        if (tables.of_module)(module, &mut places, &mut count) != 0 {
            for (index, &function) in (first..count as usize).zip(functions) {
                // SAFETY: the table has `count` pointers to where NVTX keeps its functions.
                unsafe { **places.add(index) = function };
            }
        }
    };
    fill(CORE, 1, &[mark::<Extended> as _, mark::<Narrow> as _, mark::<Wide> as _]);
    fill(CORE, 4, &[start::<Extended> as _, start::<Narrow> as _, start::<Wide> as _, stop as _]);
    fill(CORE, 8, &[push::<Extended> as _, push::<Narrow> as _, push::<Wide> as _, pop as _]);
    fill(DOMAINS, 1, &[mark_in::<Extended> as _, start_in::<Extended> as _, stop_in as _]);
    fill(DOMAINS, 4, &[push_in::<Extended> as _, pop_in as _]);
    fill(DOMAINS, 10, &[register_in::<Narrow> as _, register_in::<Wide> as _]);
    // A domain is no more than its name.
    fill(DOMAINS, 12, &[register::<Narrow> as _, register::<Wide> as _]);
    1
}
