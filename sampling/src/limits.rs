//! Our own resource limits.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::sync::OnceLock;

static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// As far as we may.
pub fn raise_descriptor_limit() {
    let limit = *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// For a program that we start, as one that uses `select` relies on the limit. It is safe between `fork` and `exec`.
pub fn restore_descriptor_limit() {
    ORIGINAL.get().into_iter().for_each(|&limit| _ = setrlimit(Resource::Nofile, limit));
}
