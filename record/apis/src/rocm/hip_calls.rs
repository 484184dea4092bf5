//! Which of HIP's calls can give the GPU work, and where the arguments that matter are.

use Parameter::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parameter {
    /// These three are not shown.
    Word,
    Int,
    /// A pointer to a word, after which HIP's hook leaves room for that word.
    Indirect,
    /// A kernel, by its stub on the host or by its `hipFunction_t`. It only ever comes first.
    Stub,
    Function,
    Blocks,
    Threads,
    WorkItems,
    SharedBytes,
    SharedBytesInt,
    Bytes,
    /// A count of elements of this size.
    Elements(u8),
    /// It multiplies the bytes before it.
    Rows,
    Direction,
    Device,
    Stream,
    Event,
    Graph,
    Address,
}

/// Names without `hip`, and their parameters up to the last that is shown.
const CALLS: &[(&str, &[Parameter])] = &[
    ("LaunchKernel ExtLaunchKernel", &[Stub, Blocks, Threads, Indirect, SharedBytes, Stream]),
    ("LaunchCooperativeKernel", &[Stub, Blocks, Threads, Indirect, SharedBytesInt, Stream]),
    ("LaunchByPtr", &[Stub]),
    ("ModuleLaunchKernel ModuleLaunchCooperativeKernel", &[Function, Blocks, Threads, SharedBytesInt, Stream]),
    ("ExtModuleLaunchKernel HccModuleLaunchKernel", &[Function, WorkItems, Threads, SharedBytes, Stream]),
    ("GraphLaunch GraphUpload", &[Graph, Stream]),
    ("Memcpy", &[Word, Word, Bytes, Direction]),
    ("MemcpyAsync MemcpyWithStream", &[Word, Word, Bytes, Direction, Stream]),
    ("MemcpyHtoD MemcpyDtoH MemcpyDtoD", &[Word, Word, Bytes]),
    ("MemcpyHtoDAsync MemcpyDtoHAsync MemcpyDtoDAsync", &[Word, Word, Bytes, Stream]),
    ("MemcpyPeer", &[Word, Device, Word, Int, Bytes]),
    ("MemcpyPeerAsync", &[Word, Device, Word, Int, Bytes, Stream]),
    ("MemcpyToSymbol MemcpyFromSymbol", &[Word, Word, Bytes, Word, Direction]),
    ("MemcpyToSymbolAsync MemcpyFromSymbolAsync", &[Word, Word, Bytes, Word, Direction, Stream]),
    ("Memcpy2D", &[Word, Word, Word, Word, Bytes, Rows, Direction]),
    ("Memcpy2DAsync", &[Word, Word, Word, Word, Bytes, Rows, Direction, Stream]),
    ("Memset MemsetD8", &[Address, Int, Bytes]),
    ("MemsetAsync MemsetD8Async", &[Address, Int, Bytes, Stream]),
    ("MemsetD16", &[Address, Int, Elements(2)]),
    ("MemsetD16Async", &[Address, Int, Elements(2), Stream]),
    ("MemsetD32", &[Address, Int, Elements(4)]),
    ("MemsetD32Async", &[Address, Int, Elements(4), Stream]),
    ("Memset2D", &[Address, Word, Int, Bytes, Rows]),
    ("Memset2DAsync", &[Address, Word, Int, Bytes, Rows, Stream]),
    ("MemPrefetchAsync", &[Address, Bytes, Device, Stream]),
    ("Malloc MallocManaged MallocHost HostMalloc HostAlloc ExtMallocWithFlags", &[Indirect, Bytes]),
    ("MallocAsync", &[Indirect, Bytes, Stream]),
    ("MallocFromPoolAsync", &[Indirect, Bytes, Word, Stream]),
    ("MallocPitch", &[Indirect, Indirect, Bytes, Rows]),
    ("HostRegister", &[Address, Bytes]),
    ("Free FreeHost HostFree HostUnregister", &[Address]),
    ("FreeAsync", &[Address, Stream]),
    ("SetDevice", &[Device]),
    ("StreamSynchronize StreamQuery StreamDestroy StreamBeginCapture StreamEndCapture", &[Stream]),
    ("LaunchHostFunc StreamAddCallback StreamWaitValue32 StreamWaitValue64", &[Stream]),
    ("StreamWaitEvent", &[Stream, Event]),
    ("EventRecord EventRecordWithFlags", &[Event, Stream]),
    ("EventSynchronize EventQuery", &[Event]),
];

/// The starts of the names of calls that only ask or set something on the host.
const PASSIVE: &str = "__hip hipGet hipPeek hipSet hipCtx hipDeviceGet hipDevicePrimary hipPointer hipDrvPointer \
    hipOccupancy hipModuleOccupancy hipFunc hipEventCreate hipEventElapsed hipEventQuery hipStreamQuery \
    hipStreamGet hipStreamIs hipThread";

pub fn is_passive(name: &[u8]) -> bool {
    PASSIVE.split(' ').any(|start| name.starts_with(start.as_bytes()))
}

pub fn parameters(name: &[u8]) -> &'static [Parameter] {
    // That suffix is for the variants that use a default stream for each thread.
    let name = name.strip_suffix(b"_spt").unwrap_or(name).strip_prefix(b"hip");
    let row = CALLS.iter().find(|(names, _)| names.split(' ').any(|known| Some(known.as_bytes()) == name));
    row.map_or(&[], |row| row.1)
}

/// Where each parameter is in the structure of arguments.
pub fn layout(
    parameters: &[Parameter],
    is_from_sdk: bool,
) -> impl Iterator<Item = (Parameter, core::ops::Range<usize>)> {
    parameters.iter().scan(0usize, move |end, &parameter| {
        let (bytes, alignment) = match parameter {
            Int | SharedBytesInt | Direction | Device => (4, 4),
            Blocks | Threads | WorkItems => (12, 4),
            Indirect if !is_from_sdk => (16, 8),
            _ => (8, 8),
        };
        let start = end.next_multiple_of(alignment);
        *end = start + bytes;
        Some((parameter, start..*end))
    })
}
