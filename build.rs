//! Builds the libraries that run in traced programs. The tools carry them as bytes, so that `cargo install` is all it
//! takes.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let target = env::var("TARGET").unwrap();
    assert!(target.starts_with("x86_64") && target.contains("linux"), "only Linux on x86-64 is supported");

    let libraries =
        [("runtime", "--hash-style=gnu"), ("user", "-soname,libomnitrace-user.so.1"), ("rocprofiler", "-znodelete")];
    for (name, link_option) in libraries {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap());
        cargo.args(["rustc", "--locked", "--package", &format!("omnitrace-{name}"), "--crate-type", "cdylib"]);
        cargo.args(["--profile", "preload", "--target", &target, "--target-dir"]).arg(out.join("runtime"));
        cargo.args([
            "--",
            "-Cforce-unwind-tables=yes",
            "-Clink-arg=-nostdlib",
            &format!("-Clink-arg=-Wl,{link_option}"),
        ]);
        // The user's flags must not reach it: with AVX enabled, its code would clobber registers that probes do not save.
        cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
        cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
        // The outer build holds the lock on a configured build folder.
        cargo.env("CARGO_BUILD_BUILD_DIR", out.join("runtime"));
        assert!(cargo.status().expect("cannot run cargo").success(), "the {name} library did not build");

        let library = out.join("runtime").join(&target).join(format!("preload/libomnitrace_{name}.so"));
        fs::copy(library, out.join(format!("libomnitrace-{name}.so"))).unwrap();
    }
    for input in
        ["runtime", "gpu/rocprofiler", "record/apis", "base/events", "base/cpython", "Cargo.toml", "Cargo.lock"]
    {
        println!("cargo::rerun-if-changed={input}");
    }
}
