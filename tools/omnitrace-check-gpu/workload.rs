//! Gives each GPU a copy and some kernels through HIP. hiprtc builds the kernel, so no compiler is needed.

use anyhow::{Context, Result, ensure};
use libloading::Library;
use std::ffi::{CStr, c_char};
use std::path::Path;
use std::ptr::null;
use std::time::Duration;

pub const KERNEL: &CStr = c"omnitrace_check";
const SOURCE: &CStr = c"extern \"C\" __global__ void omnitrace_check() {
    for (int step = 0; step < 200; step++) __builtin_amdgcn_s_sleep(100);
}";
pub const LAUNCHES: usize = 100;
pub const BLOCKS: u32 = 4;
pub const THREADS: u32 = 64;
pub const COPY_BYTES: usize = 16 << 20;
/// For the sensors' library to start and be read.
const LINGERING: Duration = Duration::from_secs(2);

/// Calls a function whose arguments have the types given, and that returns a status.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let status = $library.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name).as_bytes())?($($argument),*);
        ensure!(status == 0, "{} returned {status}", stringify!($name));
    }};
}

/// Prints a line for each device: its PCI address, and the nanoseconds of all its kernels by HIP's own events.
pub fn run(library: &Path) -> Result<()> {
    let beside = library.to_string_lossy().replace("libamdhip64", "libhiprtc");
    // SAFETY: the libraries are the user's choice, and the calls have the signatures of HIP's headers.
    unsafe {
        let hip = Library::new(library).context("cannot load HIP; set ROCM_PATH, or name its libamdhip64.so")?;
        let compiler = Library::new(&beside).context("cannot load hiprtc")?;
        let mut devices = 0;
        call!(hip, hipGetDeviceCount(&mut devices => &mut i32));
        for device in 0..devices {
            let mut address = [0u8; 32];
            call!(hip, hipSetDevice(device => i32));
            call!(hip, hipDeviceGetPCIBusId(&mut address => &mut [u8; 32], 32 => i32, device => i32));
            let nanoseconds = exercise(&hip, &compile(&compiler)?)?;
            println!("{} {nanoseconds:.0}", CStr::from_bytes_until_nul(&address)?.to_string_lossy());
        }
        std::thread::sleep(LINGERING);
        // Their threads are still running.
        std::mem::forget((hip, compiler));
    }
    Ok(())
}

/// A code object for the current device.
///
/// # Safety
/// The library is hiprtc.
unsafe fn compile(compiler: &Library) -> Result<Vec<u8>> {
    type Text = *const c_char;
    let (mut program, mut bytes) = (0, 0);
    // SAFETY: by the caller's word.
    unsafe {
        call!(compiler, hiprtcCreateProgram(
            &mut program => &mut usize, SOURCE.as_ptr() => Text, KERNEL.as_ptr() => Text,
            0 => i32, null() => *const Text, null() => *const Text
        ));
        call!(compiler, hiprtcCompileProgram(program => usize, 0 => i32, null() => *const Text));
        call!(compiler, hiprtcGetCodeSize(program => usize, &mut bytes => &mut usize));
        let mut code = vec![0; bytes];
        call!(compiler, hiprtcGetCode(program => usize, code.as_mut_ptr() => *mut u8));
        Ok(code)
    }
}

/// # Safety
/// The library is HIP, and `code` has the kernel.
unsafe fn exercise(hip: &Library, code: &[u8]) -> Result<f32> {
    let [mut module, mut kernel, mut start, mut stop, mut on_device] = [0; _];
    let (on_host, mut milliseconds) = (vec![1u8; COPY_BYTES], 0.0);
    // SAFETY: by the caller's word.
    unsafe {
        call!(hip, hipModuleLoadData(&mut module => &mut usize, code.as_ptr() => *const u8));
        call!(hip, hipModuleGetFunction(&mut kernel => &mut usize, module => usize, KERNEL.as_ptr() => *const c_char));
        call!(hip, hipMalloc(&mut on_device => &mut usize, COPY_BYTES => usize));
        call!(hip, hipMemcpyHtoD(on_device => usize, on_host.as_ptr() => *const u8, COPY_BYTES => usize));
        call!(hip, hipEventCreate(&mut start => &mut usize));
        call!(hip, hipEventCreate(&mut stop => &mut usize));
        call!(hip, hipEventRecord(start => usize, 0 => usize));
        for _ in 0..LAUNCHES {
            call!(hip, hipModuleLaunchKernel(
                kernel => usize, BLOCKS => u32, 1 => u32, 1 => u32, THREADS => u32, 1 => u32, 1 => u32,
                0 => u32, 0 => usize, [0].as_ptr() => *const usize, 0 => usize
            ));
        }
        call!(hip, hipEventRecord(stop => usize, 0 => usize));
        call!(hip, hipDeviceSynchronize());
        call!(hip, hipEventElapsedTime(&mut milliseconds => &mut f32, start => usize, stop => usize));
    }
    Ok(milliseconds * 1e6)
}
