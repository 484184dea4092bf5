//! The settings that are one of a few words.

use crate::value::{Arity, Value, split_list, text};
use std::ffi::{OsStr, OsString};

/// Defines a setting that is one of a few words. With `bare`, its flag may stand alone for that choice.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* } $(bare $bare:ident)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $first, $($variant),* }

        impl $name {
            pub fn word(self) -> &'static str {
                match self { Self::$first => $first_word, $(Self::$variant => $word),* }
            }
        }

        impl Value for $name {
            $(const ARITY: Arity = { let _ = Self::$bare; Arity::Optional };)?
            const SHAPE: &'static str = concat!($first_word $(, "|", $word)*);

            fn parse(word: &OsStr) -> Result<Self, String> {
                match &*text(word) {
                    $first_word => Ok(Self::$first),
                    $($word => Ok(Self::$variant),)*
                    $("" => Ok(Self::$bare),)?
                    _ => Err(format!("one of {}", Self::SHAPE.replace('|', ", "))),
                }
            }

            fn split(text: OsString) -> Vec<OsString> {
                split_list(&text)
            }
        }
    };
}

choice!(Clock { Auto = "auto", Tsc = "tsc", Kernel = "kernel" });
choice!(FillPolicy { Stream = "discard", Ring = "ring_buffer" });
choice!(Mode { Trace = "trace", Sampling = "sampling", Coverage = "coverage" });
choice!(Coverage { None = "none", Function = "function", BasicBlock = "basic_block" } bare Function);
choice!(LabelPart { File = "file", Line = "line", Return = "return", Arguments = "args" });
choice!(Linkage { Global = "global", Local = "local", Weak = "weak", Unique = "unique" });
choice!(Visibility { Default = "default", Hidden = "hidden", Protected = "protected", Internal = "internal" });
choice!(
    /// What a `--print-*` flag lists. A `+` adds the whole label.
    Listing { Modules = "modules", Functions = "functions", Labels = "functions+", Pairs = "pair", LabelledPairs = "pair+" }
);
choice!(TimerKind { Cpu = "cputime", Real = "realtime" });
choice!(Component {
    WallClock = "wall_clock", TripCount = "trip_count", CpuClock = "cpu_clock", CpuUtilisation = "cpu_util",
    ThreadCpuClock = "thread_cpu_clock", ThreadCpuUtilisation = "thread_cpu_util", UserClock = "user_clock",
    SystemClock = "system_clock", PeakMemory = "peak_rss", ResidentMemory = "page_rss", Counters = "papi_array",
    Roctx = "roctx_marker", Nvtx = "nvtx_marker", IttTasks = "vtune_event", IttFrames = "vtune_frame",
    Likwid = "likwid_marker", Caliper = "caliper_marker", Tau = "tau_marker", CrayPat = "craypat_region"
});
choice!(GpuMetric {
    Busy = "busy", Temperature = "temp", Power = "power", Memory = "mem_usage", ShaderClock = "gfx_clock",
    MemoryClock = "mem_clock", All = "all", None = "none"
});
choice!(RocmBackend { Auto = "auto", Hooks = "hooks", Sdk = "sdk" });
choice!(RocmDomain {
    HipApi = "hip_api", HipRuntimeApi = "hip_runtime_api", HipCompilerApi = "hip_compiler_api", HsaApi = "hsa_api",
    HsaCoreApi = "hsa_core_api", HsaAmdExtApi = "hsa_amd_ext_api", HsaImageExtApi = "hsa_image_ext_api",
    HsaFinalizeExtApi = "hsa_finalize_ext_api", Roctx = "roctx", MarkerApi = "marker_api",
    MarkerCoreApi = "marker_core_api", KernelDispatch = "kernel_dispatch", MemoryCopy = "memory_copy",
    RcclApi = "rccl_api", ScratchMemory = "scratch_memory", MemoryAllocation = "memory_allocation",
    PageMigration = "page_migration", KfdEvents = "kfd_events", RocdecodeApi = "rocdecode_api",
    RocjpegApi = "rocjpeg_api"
});
choice!(Format { Text = "txt", Json = "json", Xml = "xml" });
choice!(ReportFormat {
    Text = "text",
    Csv = "csv",
    KernelsCsv = "kernels-csv",
    Json = "json",
    Ctf = "ctf",
    Sqlite = "sqlite",
    Folded = "folded",
    FlameGraph = "flamegraph",
    Perfetto = "perfetto"
});
choice!(Split { Thread = "thread", Rank = "rank" });
