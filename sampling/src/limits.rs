//! Our own resource limits.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// As far as we may. A program that is started afterwards would inherit it.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
