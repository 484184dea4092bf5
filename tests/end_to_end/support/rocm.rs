//! AMD's real libraries, on the simulated driver in tests/simulated-gpu. scripts/install-rocm installs them.

use super::{Sandbox, source, test_tools};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

/// Beside the tools' own build, which holds no lock on it.
fn build_folder() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_omnitrace-run")).with_file_name("gpu-tests")
}

/// The command that runs another on a machine with two GPUs, for the start of a shell line.
pub fn simulated_gpu() -> &'static str {
    static LAUNCHER: LazyLock<String> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--locked", "--release", "--package", "omnitrace-simulated-gpu"]).current_dir(source(""));
        cargo.env("CARGO_TARGET_DIR", build_folder()).env("CARGO_BUILD_BUILD_DIR", build_folder());
        let built = cargo.output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        build_folder().join("release/simulated-gpu").display().to_string()
    });
    &LAUNCHER
}

pub fn installed(folder: &str) -> PathBuf {
    test_tools().join(folder)
}

/// Runs a compiler's `line`, less its `-o`, once for all the tests, and gives the path of the result.
fn compiled_once(name: &str, line: &str) -> String {
    static RESULTS: Mutex<BTreeMap<String, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    let output = build_folder().join(name).display().to_string();
    let result = RESULTS.lock().unwrap().entry(name.to_owned()).or_default().clone();
    result.get_or_init(|| {
        std::fs::create_dir_all(build_folder()).unwrap();
        Sandbox::new().run(&format!("{line} -o made && mv made {output}.$$ && mv {output}.$$ {output}")).ok();
    });
    output
}

/// An installed set of AMD's libraries.
pub struct Rocm {
    pub version: &'static str,
    /// The folder above `include`, and above `libraries`.
    pub prefix: PathBuf,
    pub libraries: PathBuf,
    /// Debian's newer builds need a newer C library, which lies among them.
    loader: Option<PathBuf>,
}

impl Rocm {
    /// HIP, HSA and rocm-smi.
    pub fn v6() -> Self {
        let prefix = installed("rocm-6.3.3");
        assert!(prefix.exists(), "{} is missing; run scripts/install-test-tools", prefix.display());
        Self { version: "6.3.3", libraries: prefix.join("lib"), prefix, loader: None }
    }

    /// HIP, HSA, ROCTx, RCCL and amd-smi.
    pub fn v7() -> Self {
        Self::from_debian("rocm", "7.2.4")
    }

    /// Only amd-smi.
    pub fn old_amd_smi() -> Self {
        Self::from_debian("amd-smi", "6.1")
    }

    /// Every version of HIP.
    pub fn all() -> [Self; 2] {
        [Self::v6(), Self::v7()]
    }

    fn from_debian(name: &str, version: &'static str) -> Self {
        let prefix = installed(&format!("{name}-{version}/usr"));
        assert!(prefix.exists(), "{} is missing; run scripts/install-test-tools", prefix.display());
        let libraries = prefix.join("lib/x86_64-linux-gnu");
        Self { version, prefix, loader: Some(libraries.join("ld-linux-x86-64.so.2")), libraries }
    }

    /// With these, a program finds this version by itself. Unlike `RUNPATH`, `RPATH` also holds for what its libraries
    /// load.
    pub fn link_flags(&self) -> String {
        let libraries = self.libraries.display();
        let loader = self.loader.iter().map(|loader| format!(",--dynamic-linker,{}", loader.display()));
        format!("-Wl,--disable-new-dtags,-rpath,{libraries},--allow-shlib-undefined{}", String::from_iter(loader))
    }

    /// The path of a library such as `amdhip64`, to link with. `-L` would bring in the C library too.
    pub fn library(&self, name: &str) -> String {
        format!("{}/lib{name}.so", self.libraries.display())
    }

    /// What goes in front of a program that was not linked for these libraries, so that it can load them.
    pub fn loader(&self) -> String {
        let line = |loader: &PathBuf| format!("{} --library-path {}", loader.display(), self.libraries.display());
        self.loader.as_ref().map(line).unwrap_or_default()
    }

    /// What goes in front of an offload program, whose runtime looks for HSA by itself and would find the system's.
    pub fn library_path(&self) -> String {
        format!("env LD_LIBRARY_PATH={}", self.libraries.display())
    }

    /// A sandbox with `./app` built from a HIP file in tests/programs, and linked with `flags` too.
    pub fn hip_program(&self, program: &str, flags: &str) -> Sandbox {
        let (sandbox, object, hip) = (Sandbox::new(), hip_object(program), self.library("amdhip64"));
        sandbox.run(&format!("g++ -pthread {object} -o app {hip} {flags} {}", self.link_flags())).ok();
        sandbox
    }

    /// A sandbox with `./app` built by clang 19 from a C file in tests/programs that has `omp target` regions.
    pub fn offload_program(&self, program: &str) -> Sandbox {
        let runtimes = installed("offload-19/usr/lib/llvm-19/lib").display().to_string();
        let clang = format!("clang-19 -O2 -fopenmp --offload-arch=gfx90a -nogpulib -L{runtimes}");
        let object = compiled_once(&format!("{program}.o"), &format!("{clang} -c $TESTS/programs/{program}"));
        let (sandbox, flags) = (Sandbox::new(), self.link_flags());
        sandbox.run(&format!("{clang} {object} -lomptarget.devicertl -o app {flags} -Wl,-rpath,{runtimes}")).ok();
        sandbox
    }
}

/// The path of the object for a HIP file in tests/programs. Its headers are those of HIP 5.2, so it must keep to calls
/// whose structures have not changed since, which rules out `hipGetDeviceProperties`.
pub fn hip_object(program: &str) -> String {
    let line = format!("hipcc -O2 -g -fPIC --offload-arch=gfx90a -c $TESTS/programs/{program}");
    compiled_once(&format!("{program}.o"), &line)
}

/// Makes `idle.co`, a code object with the one kernel `idle`, for tests/programs/hsa_kernel.h.
pub fn add_code_object(sandbox: &Sandbox) {
    let clang = "clang-19 -x cl -O2 --target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -cl-no-stdinc -";
    let object = compiled_once("idle.co", &format!("echo 'kernel void idle(long duration) {{}}' | {clang}"));
    sandbox.run(&format!("cp {object} idle.co")).ok();
}

/// A query for the GPU's work and the slices that have arrows to it, which are `work` and `launch`, and its `lane`.
/// `@key` in `columns` stands for an argument of the work, and `@@key` for one of the launch.
pub fn launched_work(columns: &str, rest: &str) -> String {
    let column = |column: &str| match (column.strip_prefix("@@"), column.strip_prefix('@')) {
        (Some(key), _) => format!("ifnull(extract_arg(launch.arg_set_id, 'debug.{key}'), '-')"),
        (_, Some(key)) => format!("ifnull(extract_arg(work.arg_set_id, 'debug.{key}'), '-')"),
        _ => column.to_owned(),
    };
    format!(
        "select {} from slice work join track lane on lane.id = work.track_id left join flow on slice_in = work.id \
         left join slice launch on launch.id = slice_out where work.category glob 'device_*' {rest}",
        Vec::from_iter(columns.split(", ").map(column)).join(", ")
    )
}
