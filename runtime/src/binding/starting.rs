//! Calls a hook when its library can be called: after relocation, and just before the library's own constructors.

use super::protection::write_data;
use crate::loader::{HOOKED, LinkMap};
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

const DT_INIT: u64 = 12;

type Initialiser = extern "C" fn(i32, usize, usize);

#[derive(Clone, Copy)]
struct Waiting {
    library: &'static LinkMap,
    then: fn(&'static LinkMap),
    own_initialiser: usize,
}

struct Places([Cell<Option<Waiting>>; 8]);

// SAFETY: they are only used under the loader's lock, or before there is a second thread.
unsafe impl Sync for Places {}

static WAITING: Places = Places([const { Cell::new(None) }; _]);

extern "C" fn initialise<const PLACE: usize>(count: i32, arguments: usize, environment: usize) {
    if let Some(Waiting { library, then, own_initialiser }) = WAITING.0[PLACE].take() {
        then(library);
        // SAFETY: the loader would have called it so.
        unsafe { core::mem::transmute::<usize, Initialiser>(own_initialiser)(count, arguments, environment) };
    }
}

/// For a library that has just been mapped. `None` if it cannot be arranged.
pub fn when_relocated(library: &'static LinkMap, then: fn(&'static LinkMap)) -> Option<()> {
    const INITIALISERS: [Initialiser; 8] = [
        initialise::<0>,
        initialise::<1>,
        initialise::<2>,
        initialise::<3>,
        initialise::<4>,
        initialise::<5>,
        initialise::<6>,
        initialise::<7>,
    ];
    if !HOOKED.load(Relaxed) {
        // We are looking from our own constructor, which is after the library's.
        then(library);
        return Some(());
    }
    let (place, ours) = WAITING.0.iter().zip(INITIALISERS).find(|(place, _)| place.get().is_none())?;
    let own_initialiser = library.bias.wrapping_add(library.number(DT_INIT)?);
    // SAFETY: the entry is in the dynamic section, and the loader adds the bias to it when the time comes.
    unsafe { write_data(library.entry(DT_INIT)?, (ours as usize).wrapping_sub(library.bias)) }?;
    place.set(Some(Waiting { library, then, own_initialiser }));
    Some(())
}
