//! Builds the preloaded runtime, which the tools carry as bytes, so that `cargo install` is all it takes.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let target = env::var("TARGET").unwrap();
    assert!(target.starts_with("x86_64") && target.contains("linux"), "only Linux on x86-64 is supported");

    let mut cargo = Command::new(env::var_os("CARGO").unwrap());
    cargo.args(["rustc", "--locked", "--package", "omnitrace-runtime", "--crate-type", "cdylib"]);
    cargo.args(["--profile", "preload", "--target", &target, "--target-dir"]).arg(out.join("runtime"));
    cargo.args(["--", "-Clink-arg=-nostdlib", "-Clink-arg=-Wl,--hash-style=gnu"]);
    // The user's flags must not reach it: with AVX enabled, its code would clobber registers that probes do not save.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    // The outer build holds the lock on a configured build folder.
    cargo.env("CARGO_BUILD_BUILD_DIR", out.join("runtime"));
    assert!(cargo.status().expect("cannot run cargo").success(), "the runtime did not build");

    let library = out.join("runtime").join(target).join("preload/libomnitrace_runtime.so");
    fs::copy(library, out.join("libomnitrace-runtime.so")).unwrap();
    for input in ["runtime", "apis", "events", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
}
