//! The library that is preloaded into traced programs. All of it runs inside the traced process.
//!
//! It records a number and a time, and leaves the rest to the recorder. So that the program cannot notice it, it keeps
//! no descriptor, starts no thread, allocates nothing, does nothing at exit, and makes its system calls itself,
//! which leaves `errno` alone. It links no C library. Only tracing CUDA takes a thread and an exit handler.
//!
//! The way in: the loader's relocation runs [`loader::hook`]; the loader then calls [`loader::on_change`] before any
//! constructor runs, which has [`connection`] fetch plans and [`patching`] apply them. From then on probes write
//! their records themselves, and turn to [`buffer`] when a chunk is full. At the same moment, [`hooks`] attach
//! themselves to the libraries that they trace.

#![no_std]

mod attach;
mod binding;
mod buffer;
mod chained;
mod compiler_hooks;
mod confinement;
mod connection;
mod exec;
mod handover;
mod hooks;
mod live_code;
mod loader;
mod modules;
mod patching;
mod process;
mod python;
mod region_metrics;
mod shared_memory;
mod short_text;
mod signals;
mod timers;
mod unwinding;
mod x86_64;

// Only the preload profile aborts. In the others this crate is checked but never linked.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    x86_64::trap()
}
