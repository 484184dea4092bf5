//! Lays down what a program needs to be built with the user API.

use anyhow::{Context, Result};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::{fs, io};

const LIBRARY: &str = "libomnitrace-user.so.1";
/// For the linker, and for programs that were linked to Omnitrace's last releases.
const OTHER_NAMES: [&str; 3] = ["libomnitrace-user.so", "libomnitrace-user.so.1.11", "libomnitrace-user.so.1.12"];

const FILES: [(&str, &str, &[u8]); 7] = [
    ("lib", LIBRARY, include_bytes!(concat!(env!("OUT_DIR"), "/libomnitrace-user.so"))),
    (
        "lib/cmake/omnitrace",
        "omnitrace-config.cmake",
        include_bytes!("../../runtime/user/prefix/omnitrace-config.cmake"),
    ),
    ("lib/pkgconfig", "omnitrace-user.pc", include_bytes!("../../runtime/user/prefix/omnitrace-user.pc")),
    ("include/omnitrace", "categories.h", include_bytes!("../../runtime/user/include/omnitrace/categories.h")),
    ("include/omnitrace", "causal.h", include_bytes!("../../runtime/user/include/omnitrace/causal.h")),
    ("include/omnitrace", "types.h", include_bytes!("../../runtime/user/include/omnitrace/types.h")),
    ("include/omnitrace", "user.h", include_bytes!("../../runtime/user/include/omnitrace/user.h")),
];

fn write_files(prefix: &Path) -> io::Result<()> {
    for (folder, name, contents) in FILES {
        let folder = prefix.join(folder);
        fs::create_dir_all(&folder)?;
        // By renaming, as programs may be running with the library.
        let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(&folder)?;
        file.write_all(contents)?;
        file.persist(folder.join(name))?;
    }
    let links = OTHER_NAMES.map(|name| prefix.join("lib").join(name));
    links.iter().filter(|link| link.symlink_metadata().is_err()).try_for_each(|link| symlink(LIBRARY, link))
}

pub fn install(prefix: &Path) -> Result<()> {
    write_files(prefix)
        .with_context(|| format!("cannot install in {}; name a folder that you can write to", prefix.display()))
}
