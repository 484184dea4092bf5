//! CUDA, through CUPTI. The driver starts us from `cuInit`, so a program that uses no GPU runs none of this.
//!
//! `calls` are sent as they happen. The GPU's work comes in `buffers`, which the `flusher` fetches.

mod buffers;
mod calls;
mod devices;
mod flusher;
mod imports;
mod launches;
mod search;

pub use flusher::stop as stop_flushing;
pub use launches::{Launch, RUNTIME_MARKER, bind_runtime};
pub use search::CUPTI_MARKER;

use super::regions::text;
use super::{is_on, note, send};
use crate::binding::{Around, Call, interpose};
use crate::buffer::nanoseconds;
use crate::loader::LinkMap;
use crate::process;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};
use imports::*;
use omnitrace_apis::cuda::Report;
use omnitrace_apis::cuda::records::KINDS;
use omnitrace_apis::{Api, Switch};
use omnitrace_events::NoteKind;
use omnitrace_events::message::Phase;
use rustix::time::ClockId;

const SKIPPED: &str = "CUDA calls and the GPU's work, as";
/// As `cuptiGetVersion` numbers those of CUDA 12 and 13.
const KNOWN_VERSIONS: core::ops::Range<u32> = 18..140_000;

/// Who has CUPTI, which serves one client at a time.
static HOLDER: AtomicU32 = AtomicU32::new(NOBODY);
const NOBODY: u32 = 0;
const STARTING: u32 = 1;
const US: u32 = 2;
const PROGRAM: u32 = 3;

static SUBSCRIBER: AtomicUsize = AtomicUsize::new(0);

fn report(report: Report, value: u64, payload: &[u8]) {
    send(Api::Cuda, Phase::Other, report as u16, value, payload);
}

/// CUPTI converts the GPU's times to this clock. It cannot be taken back, so the next client gets CUPTI's default.
extern "C" fn clock() -> u64 {
    nanoseconds(if HOLDER.load(Relaxed) == PROGRAM { ClockId::Realtime } else { ClockId::Boottime })
}

/// Notes a failure of CUPTI's.
fn check(result: u32) -> Option<()> {
    const MULTIPLE_SUBSCRIBERS: u32 = 39;
    match result {
        0 => return Some(()),
        MULTIPLE_SUBSCRIBERS => {
            note(NoteKind::Skipped, format_args!("{SKIPPED} another profiler or a debugger holds CUPTI."))
        }
        _ => {
            let mut name = core::ptr::null();
            DESCRIBE.get()?(result, &mut name);
            // SAFETY: it is null or one of CUPTI's constants.
            let name = str::from_utf8(unsafe { text(name) }).unwrap_or_default();
            note(
                NoteKind::Skipped,
                format_args!("{SKIPPED} CUPTI failed with {name} ({result}); check that it suits the driver and GPU."),
            );
        }
    }
    None
}

fn subscribe() -> Option<()> {
    let Some(cupti) = search::open_cupti() else {
        note(
            NoteKind::Skipped,
            format_args!(
                "{SKIPPED} there is no libcupti.so.12 or libcupti.so.13 that suits the driver; put its folder in \
             LD_LIBRARY_PATH, or set CUDA_HOME."
            ),
        );
        return None;
    };
    let (mut version, mut subscriber) = (0, 0);
    if bind_cupti(cupti) {
        check(VERSION.get()?(&mut version))?;
    }
    if !KNOWN_VERSIONS.contains(&version) {
        note(
            NoteKind::Skipped,
            format_args!("{SKIPPED} the program's CUPTI (version {version}) is not that of CUDA 12 or 13."),
        );
        return None;
    }
    check(SUBSCRIBE.get()?(&mut subscriber, calls::on_callback, 0))?;
    SUBSCRIBER.store(subscriber, Relaxed);
    Some(())
}

fn start() -> Option<()> {
    check(SET_CLOCK.get()?(clock))?;
    check(SET_BUFFERS.get()?(buffers::lend, buffers::take_back))?;
    KINDS.iter().try_for_each(|&(kind, _)| check(ENABLE_KIND.get()?(kind)))?;
    calls::enable(SUBSCRIBER.load(Relaxed))?;
    launches::start(SUBSCRIBER.load(Relaxed));
    AT_EXIT.get()?(flusher::stop, 0, 0);
    flusher::start().or_else(|| {
        note(NoteKind::Skipped, format_args!("{SKIPPED} no thread could be started to fetch them; raise `ulimit -u`."));
        None
    })
}

fn let_go() -> Option<()> {
    launches::stop();
    let disable = DISABLE_KIND.get()?;
    KINDS.iter().for_each(|&(kind, _)| _ = disable(kind));
    UNSUBSCRIBE.get()?(SUBSCRIBER.load(Relaxed));
    flusher::stop();
    HOLDER.store(PROGRAM, SeqCst);
    // CUPTI relates the GPU's times to the clock only when the clock is set. Without this, the next client would get
    // its records on our clock, and JAX would drop them all as out of range.
    SET_CLOCK.get()?(clock);
    Some(())
}

/// The driver calls this in the library that `CUDA_INJECTION64_PATH` names.
#[unsafe(export_name = "InitializeInjection")]
extern "C" fn inject() -> i32 {
    if process::recording().is_some() && is_on(Switch::Cuda) {
        match HOLDER.compare_exchange(NOBODY, STARTING, SeqCst, SeqCst) {
            Ok(_) => {
                let has_started = subscribe().is_some() && start().or_else(|| let_go().and(None)).is_some();
                HOLDER.store(if has_started { US } else { PROGRAM }, SeqCst);
            }
            Err(PROGRAM) => note(NoteKind::Skipped, format_args!("{SKIPPED} a profiler in the program holds CUPTI.")),
            Err(_) => {}
        }
    }
    1
}

/// A profiler in the program, such as `torch.profiler`, must work as it does without us, so it is given CUPTI.
pub fn bind_rivals(cupti: &'static LinkMap) -> Option<()> {
    fn give_way(call: &Call) -> usize {
        if HOLDER.compare_exchange(US, STARTING, SeqCst, SeqCst).is_ok() {
            let_go();
            note(
                NoteKind::Skipped,
                format_args!(
                    "CUDA calls and the GPU's work from when a profiler in the program asked for CUPTI, which \
                 serves one at a time."
                ),
            );
        }
        let _ = HOLDER.compare_exchange(NOBODY, PROGRAM, SeqCst, SeqCst);
        // SAFETY: none of them has more than four arguments.
        unsafe { call.forward(4) }
    }
    let claims = [
        c"cuptiSubscribe",
        c"cuptiSubscribe_v2",
        c"cuptiActivityEnable",
        c"cuptiActivityRegisterCallbacks",
        c"cuptiActivityRegisterTimestampCallback",
        c"cuptiActivitySetAttribute",
        c"cuptiFinalize",
        // A profiler may read its start from this before it subscribes, and must not get our clock.
        c"cuptiGetTimestamp",
    ];
    if is_on(Switch::Cuda) { interpose(cupti, claims.map(|name| (name, give_way as Around, 0))) } else { Some(()) }
}
