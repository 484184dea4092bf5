//! Finds shared libraries where a program would, without loading them.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Where a vendor's compiler tells the programs that it links to look.
pub struct Toolkit {
    pub variables: &'static [&'static str],
    pub compilers: &'static [&'static str],
    pub usual_place: Option<&'static str>,
}

const SUBFOLDERS: [&str; 4] = ["lib", "lib64", "extras/CUPTI/lib64", "targets/x86_64-linux/lib"];

pub struct Libraries {
    /// Those in the loader's cache.
    cached: Vec<PathBuf>,
}

fn folders_in(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).map(|list| env::split_paths(&list).collect()).unwrap_or_default()
}

fn files_in(folder: PathBuf) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    files.sort();
    files
}

impl Toolkit {
    fn roots(&self) -> Vec<PathBuf> {
        let on_path = |name| folders_in("PATH").iter().find_map(|folder| folder.join(name).canonicalize().ok());
        let of_compilers = self.compilers.iter().filter_map(|name| Some(on_path(name)?.parent()?.parent()?.to_owned()));
        let named = self.variables.iter().flat_map(|variable| folders_in(variable));
        named.chain(of_compilers).chain(self.usual_place.map(PathBuf::from)).collect()
    }
}

impl Libraries {
    pub fn new() -> Self {
        let listing = Command::new("/sbin/ldconfig").arg("-p").output().map(|output| output.stdout).unwrap_or_default();
        let listing = String::from_utf8_lossy(&listing);
        let lines = listing.lines().filter(|line| line.contains("x86-64"));
        Self { cached: lines.filter_map(|line| Some(line.split_once(" => ")?.1.into())).collect() }
    }

    /// The first file called `STEM.so`, with or without a version, for any of the `stems`.
    pub fn find(&self, stems: &[&str], toolkit: &Toolkit) -> Option<PathBuf> {
        let is_it = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.split_once(".so").is_some_and(|(stem, _)| stems.contains(&stem)) && path.is_file()
        };
        let of_toolkit = toolkit.roots().into_iter().flat_map(|root| SUBFOLDERS.map(|folder| root.join(folder)));
        let folders = folders_in("LD_LIBRARY_PATH").into_iter().chain(of_toolkit);
        folders.flat_map(files_in).chain(self.cached.iter().cloned()).find(|path| is_it(path))
    }
}
