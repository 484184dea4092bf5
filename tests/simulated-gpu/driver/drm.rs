//! The ioctls of a render node, as far as libdrm needs them to accept a device. The structures are from `drm.h` and
//! `amdgpu_drm.h`.

use crate::memory::VRAM_BYTES;
use crate::{Outcome, clock};
use std::ffi::c_void;

const VERSION: u8 = 0x00;
const GET_CLIENT: u8 = 0x05;
const AMDGPU_INFO: u8 = 0x45;

const INFO_ACCEL_WORKING: u32 = 0x00;
const INFO_VRAM_GTT: u32 = 0x14;
const INFO_DEV_INFO: u32 = 0x16;

#[repr(C)]
struct Version {
    numbers: [i32; 3],
    /// The name, the date and the description.
    texts: [Text; 3],
}

#[repr(C)]
struct Text {
    length: usize,
    buffer: *mut u8,
}

#[repr(C)]
struct Info {
    buffer: *mut u8,
    length: u32,
    query: u32,
}

/// The start of `drm_amdgpu_info_device`, as pairs of an offset and a value.
const DEVICE_INFO: [(usize, u32); 8] = [
    (0, 0x740f),            // device_id
    (16, 141),              // family
    (20, 1),                // num_shader_engines
    (28, clock::KILOHERTZ), // gpu_counter_freq
    (48, 104),              // cu_active_number
    (144, 1 << 21),         // virtual_address_offset
    (156, 1 << 15),         // the upper half of virtual_address_max
    (160, 4096),            // virtual_address_alignment
];

fn answer(query: u32, buffer: &mut [u8]) {
    buffer.fill(0);
    let mut put = |offset: usize, bytes: &[u8]| buffer.iter_mut().skip(offset).zip(bytes).for_each(|(to, &b)| *to = b);
    match query {
        INFO_ACCEL_WORKING => put(0, &[1]),
        INFO_VRAM_GTT => put(0, &VRAM_BYTES.to_le_bytes()),
        INFO_DEV_INFO => DEVICE_INFO.iter().for_each(|(offset, value)| put(*offset, &value.to_le_bytes())),
        _ => {}
    }
}

/// # Safety
/// `argument` is what the kernel's driver expects for `number`.
pub unsafe fn ioctl(number: u8, argument: *mut c_void) -> Outcome {
    // SAFETY: the caller's promise, which covers the buffers that the argument points to.
    unsafe {
        match number {
            VERSION => {
                let version: &mut Version = &mut *argument.cast();
                version.numbers = [3, 57, 0];
                for (wanted, text) in version.texts.iter_mut().zip(["amdgpu", "20150101", "simulated"]) {
                    if !wanted.buffer.is_null() {
                        wanted.buffer.copy_from(text.as_ptr(), wanted.length.min(text.len()));
                    }
                    wanted.length = text.len();
                }
            }
            // The second field says that the client is authenticated.
            GET_CLIENT => argument.cast::<i32>().add(1).write(1),
            AMDGPU_INFO => {
                let info: &Info = &*argument.cast();
                answer(info.query, std::slice::from_raw_parts_mut(info.buffer, info.length as usize));
            }
            _ => return Err(libc::EINVAL),
        }
    }
    Ok(())
}
