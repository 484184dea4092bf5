//! HIP and HSA.
//!
//! `hip` has HIP's hook, which tells of calls and of finished work. `hsa` interposes the functions through which
//! devices and kernels appear. Of the queues, `doorbells` only looks into HIP's, while `queues` times the kernels in all
//! others. `sdk` can have rocprofiler-sdk do the work of all but `hsa`.

mod doorbells;
mod flights;
mod functions;
pub mod hip;
mod hip_calls;
pub mod hsa;
pub mod last_records;
mod queues;
pub mod sdk;

use bytemuck::{Pod, bytes_of};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::Api;
use omnitrace_events::message::Phase;

static LAST_CORRELATION: AtomicU64 = AtomicU64::new(0);

fn new_correlation() -> u64 {
    LAST_CORRELATION.fetch_add(1, Relaxed) + 1
}

fn tell(operation: u16, value: u64, payload: &[u8]) {
    super::send(Api::Rocm, Phase::Other, operation, value, payload);
}

#[inline(always)]
fn tell_of(operation: u16, value: u64, subject: &impl Pod) {
    super::send(Api::Rocm, Phase::Other, operation, value, bytes_of(subject));
}
