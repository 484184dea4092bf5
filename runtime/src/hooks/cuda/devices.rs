//! Where the program's devices are on the PCI bus.

use super::imports::{DEVICE_ATTRIBUTE, DEVICE_COUNT};
use super::report;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};
use omnitrace_apis::cuda::Report;

/// The attributes for the domain, the bus and the device.
const ADDRESS_PARTS: [u32; 3] = [50, 33, 34];

static ADDRESSES: [[AtomicU32; 3]; 128] = [const { [const { AtomicU32::new(0) }; _] }; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// For when the driver has started.
pub fn look_up() -> Option<()> {
    let (attribute, mut count) = (DEVICE_ATTRIBUTE.get()?, 0);
    DEVICE_COUNT.get()?(&mut count);
    for (device, address) in (0..count).zip(&ADDRESSES) {
        for (part, place) in ADDRESS_PARTS.into_iter().zip(address) {
            let mut value = 0;
            (attribute(&mut value, part, device) == 0).then(|| place.store(value, Relaxed))?;
        }
        COUNT.store(device as usize + 1, Release);
    }
    Some(())
}

pub fn announce() {
    for (device, address) in (0..).zip(&ADDRESSES[..COUNT.load(Acquire)]) {
        report(Report::Device, device, bytemuck::bytes_of(&address.each_ref().map(|part| part.load(Relaxed))));
    }
}
