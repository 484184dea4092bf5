//! Calls within calls. Those that the library makes are its own business, but those of the program's callbacks are traced,
//! as their messages take places in the same channels as any other.

use crate::binding::Call;
use crate::loader::{loaded_files, with_steady_files};
use crate::x86_64::follows_call_by_name;
use core::cell::Cell;
use omnitrace_apis::mpi::Kind;

/// How the files of Open MPI's components, and the libraries that they use, are named.
const COMPONENTS: [&[u8]; 3] = [b"mca_", b"libmca_", b"libhcoll"];

/// The traced call that a thread is in.
///
/// An error handler may leave the call by an exception or `longjmp`. So the mark holds only for calls that are further
/// down the same stack, and while the return address is still in its place.
pub struct OuterCall {
    place: Cell<usize>,
    return_address: Cell<usize>,
}

impl OuterCall {
    /// Says whether the call is within no other, in which case it becomes the outer one.
    #[inline(always)]
    pub(super) fn enter(&self, call: &Call) -> bool {
        const SAME_STACK_BYTES: usize = 1 << 20;
        let (outer, own) = (self.place.get(), call.return_address_place());
        // SAFETY: both are on this thread's stack, above its pointer.
        unsafe {
            let is_below = (1..SAME_STACK_BYTES).contains(&outer.wrapping_sub(own.addr()));
            if is_below && (outer as *const usize).read_volatile() == self.return_address.get() {
                return false;
            }
            self.return_address.set(*own);
        }
        self.place.set(own.expose_provenance());
        true
    }

    #[inline(always)]
    pub(super) fn leave(&self) {
        self.place.set(0);
    }

    /// Runs `work` as if the thread were in no call.
    pub(super) fn set_aside<T>(&self, work: impl FnOnce() -> T) -> T {
        let (place, return_address) = (self.place.take(), self.return_address.get());
        let result = work();
        self.place.set(place);
        self.return_address.set(return_address);
        result
    }
}

/// Whether a call within another comes from the program. `library` is the address of the loader's record of MPI's file.
pub fn is_from_callback(call: &Call, kind: Kind, library: usize) -> bool {
    let address = call.return_address();
    let is_in_mpi = with_steady_files(|| {
        loaded_files().filter(|file| file.bias <= address).max_by_key(|file| file.bias).is_some_and(|file| {
            let name = file.path().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            core::ptr::from_ref(file).addr() == library || COMPONENTS.iter().any(|start| name.starts_with(start))
        })
    });
    // A callback that ends in a tail call leaves the address at which the library called it, through a pointer.
    // SAFETY: a return address follows a call, in a library's code.
    let is_tail_call = || !unsafe { follows_call_by_name(address) };
    is_in_mpi == Some(false) || matches!(kind, Kind::Transfer | Kind::Start | Kind::Complete) && is_tail_call()
}
