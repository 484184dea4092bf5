//! CUDA's calls, and the work of NVIDIA's GPUs, as CUPTI tells of them.
//!
//! A message that begins a call has its [`Function`] as its operation, the correlation as its value and, at least the
//! first time on each thread, the name as its payload. The one that ends it has the call's result as its value. All
//! others are a [`Report`].

#[cfg(feature = "std")]
mod decoder;
pub mod records;
#[cfg(feature = "std")]
pub(crate) use decoder::{CudaDecoder, is_definition};

/// How often CUPTI is made to hand over its records.
pub const FLUSH_PERIOD_MS: u32 = 250;

/// One of CUPTI's callbacks for a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Function(pub u16);

impl Function {
    pub const DRIVER_DOMAIN: u32 = 1;
    pub const RUNTIME_DOMAIN: u32 = 2;
    /// Of the ids in each domain. CUDA 13 has under a thousand.
    pub const ID_LIMIT: u32 = 2048;
    pub const COUNT: usize = 2 * Self::ID_LIMIT as usize;

    #[inline]
    pub const fn new(domain: u32, id: u32) -> Option<Self> {
        let is_call = matches!(domain, Self::DRIVER_DOMAIN | Self::RUNTIME_DOMAIN) && id < Self::ID_LIMIT;
        if is_call { Some(Self(((domain - 1) * Self::ID_LIMIT + id) as u16)) } else { None }
    }

    pub fn is_in_driver(self) -> bool {
        u32::from(self.0) < Self::ID_LIMIT
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Report {
    /// The value is the size that the thread's next call is given.
    Bytes,
    /// The value is the device's index, and the payload its PCI domain, bus and device, as `u32`s.
    Device,
    /// The value is the address at which the thread's next records have the symbol that is the payload.
    Symbol,
    /// The payload is the start of one of CUPTI's [`records`].
    Record,
    /// The value is how many records CUPTI had no room for.
    Dropped,
    /// Every record up to now has been sent.
    Flushed,
}

impl Report {
    pub const ALL: [Self; 6] = [Self::Bytes, Self::Device, Self::Symbol, Self::Record, Self::Dropped, Self::Flushed];
}

fn contains(name: &[u8], word: &str) -> bool {
    name.windows(word.len()).any(|window| window == word.as_bytes())
}

/// Whether a function only asks or sets what the driver keeps on the host. Frameworks make several such calls for
/// each launch, and poll with them.
pub fn is_query(name: &[u8]) -> bool {
    const WORDS: [&str; 11] = [
        "Get",
        "Peek",
        "Query",
        "IsCapturing",
        "Occupancy",
        "CallConfiguration",
        "Current",
        "CaptureMode",
        "ChannelDesc",
        "TensorMap",
        "TotalMem",
    ];
    WORDS.iter().any(|word| contains(name, word))
}

/// Which of a function's parameters is a size in bytes, if any is. Those before it take a word each. The name has
/// CUPTI's suffix.
pub fn size_parameter(name: &[u8]) -> Option<u8> {
    const SECOND: &str = "cudaMalloc_ cudaMallocHost_ cudaMallocManaged_ cudaMallocAsync_ cudaMallocFromPoolAsync_ \
        cudaHostAlloc_ cudaHostRegister_ cuMemAlloc_v2 cuMemAllocHost_v2 cuMemAllocManaged cuMemAllocAsync \
        cuMemAllocFromPoolAsync cuMemHostAlloc cuMemHostRegister cuMemCreate";
    const THIRD: &str = "cudaMemcpy_ cudaMemcpyAsync_ cudaMemcpyToSymbol cudaMemcpyFromSymbol cudaMemset_ \
        cudaMemsetAsync_ cuMemcpyAsync cuMemcpyHtoD_v2 cuMemcpyDtoH_v2 cuMemcpyDtoD_v2 cuMemcpyHtoDAsync_v2 \
        cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemsetD8_v2 cuMemsetD8Async";
    let is_among = |starts: &str| starts.split(' ').any(|start| name.starts_with(start.as_bytes()));
    [(SECOND, 1), (THIRD, 2)].into_iter().find_map(|(starts, index)| is_among(starts).then_some(index))
}
