//! A process's memory mappings and threads. `procfs` is no help here: it fails on a path that is not UTF-8.

use omnitrace_events::LoadedAddress;
use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub addresses: Range<LoadedAddress>,
    pub offset: u64,
    /// A file's path, a name such as `[vdso]`, or nothing.
    pub path: PathBuf,
    pub is_code: bool,
}

impl Mapping {
    pub fn is_file(&self) -> bool {
        self.path.is_absolute() && self.path.as_os_str() != "//anon"
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let [addresses, access, offset, _device, _inode] = [(); 5].map(|()| str::from_utf8(fields.next()?).ok());
        let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let (start, end) = addresses?.split_once('-')?;
        Some(Self {
            addresses: LoadedAddress(hex(start)?)..LoadedAddress(hex(end)?),
            offset: hex(offset?)?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
            is_code: access?.contains('x'),
        })
    }
}

/// In address order.
pub fn memory_maps(pid: u32) -> io::Result<Vec<Mapping>> {
    Ok(std::fs::read(format!("/proc/{pid}/maps"))?.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
}

pub fn threads_of(pid: u32) -> io::Result<Vec<u32>> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}
