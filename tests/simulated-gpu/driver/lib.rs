//! AMD's kernel driver, simulated in a preloaded library. Queues are worked off and timed, but no shader code runs.
//!
//! `/dev/kfd` and the render nodes all open one sparse `memfd`, so `mmap` needs no hook, and a GPU's addresses are the
//! process's own. `kfd` and `drm` answer the ioctls. One `engine` thread stands for the hardware behind every `aql` and
//! `sdma` queue. Which devices there are is read from the launcher's /sys.

mod aql;
mod clock;
mod drm;
mod engine;
mod events;
mod kfd;
mod memory;
mod sdma;

use kfd::Driver;
use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

/// The failure is an `errno`.
type Outcome = Result<(), c_int>;

static DRIVER: AtomicPtr<Driver> = AtomicPtr::new(std::ptr::null_mut());

/// A forked child has neither its parent's engine nor, as with the real driver, the use of its queues and memory.
fn own(driver: *mut Driver) -> Option<&'static Driver> {
    // SAFETY: `DRIVER` holds null or a leaked box.
    unsafe { driver.as_ref() }.filter(|driver| driver.pid == std::process::id())
}

fn started_driver() -> &'static Driver {
    loop {
        let current = DRIVER.load(Ordering::Acquire);
        if let Some(driver) = own(current) {
            return driver;
        }
        let fresh = Box::into_raw(Box::new(Driver::new()));
        let _ = DRIVER.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire);
    }
}

/// On x86-64, a variadic function's integer arguments come in the same registers as fixed ones.
macro_rules! replace_open {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
            // SAFETY: the caller passes a C string.
            match unsafe { CStr::from_ptr(path) }.to_bytes() {
                b"/dev/kfd" | b"/dev/dri/renderD128" | b"/dev/dri/renderD129" => started_driver().memory.open(),
                // SAFETY: these are the caller's own arguments.
                _ => unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path, flags, mode) as c_int },
            }
        }
    )*};
}
replace_open!(open, open64, __open_2, __open64_2);

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let [number, family, ..] = request.to_le_bytes();
    let ours = || own(DRIVER.load(Ordering::Acquire)).filter(|driver| driver.memory.is_behind(descriptor));
    // SAFETY: the caller passes the argument that goes with its request.
    unsafe {
        let outcome = match family {
            b'K' if let Some(driver) = ours() => driver.ioctl(number, argument),
            b'd' if ours().is_some() => drm::ioctl(number, argument),
            _ => return libc::syscall(libc::SYS_ioctl, descriptor, request, argument) as c_int,
        };
        outcome.map_err(|errno| *libc::__errno_location() = errno).map_or(-1, |()| 0)
    }
}
