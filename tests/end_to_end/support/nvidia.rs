//! NVIDIA's real headers and libraries, as `scripts/install-test-tools` unpacks them from their wheels.

use std::path::PathBuf;

/// Of CUDA.
pub const RELEASES: [u32; 2] = [12, 13];

pub fn folder(release: u32) -> PathBuf {
    let folder = super::test_tools().join(format!("cuda-{release}"));
    assert!(folder.is_dir(), "there is no {}; run scripts/install-test-tools", folder.display());
    folder
}

pub fn include_flags(release: u32) -> String {
    let packages = std::fs::read_dir(folder(release).join("nvidia")).unwrap().flatten();
    let folders = packages.map(|package| package.path().join("include")).filter(|folder| folder.is_dir());
    folders.map(|folder| format!("-isystem {} ", folder.display())).collect()
}
