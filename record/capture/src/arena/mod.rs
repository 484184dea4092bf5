//! The recorder's side of the memory that it shares with the program: the mapping, who has which chunk, and the clock
//! that the records in it go by.

mod clock;
mod pool;
mod shared_memory;
mod x86_64;

pub use clock::{Clock, Conversion};
pub use pool::{Announced, Pool};
pub use shared_memory::{Doorbell, SharedMemory, take_timer_sample};
pub use x86_64::prefetch_for_writing;
