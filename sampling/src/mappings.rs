//! A process's memory mappings. Paths need not be UTF-8.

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
            path: OsStr::from_bytes(&unescape(fields.next().unwrap_or_default().trim_ascii_start())).into(),
            is_code: access?.contains('x'),
        })
    }
}

/// The kernel writes a path's newlines in octal, and nothing else.
fn unescape(mut path: &[u8]) -> Vec<u8> {
    let next = || {
        let (byte, rest) = path.strip_prefix(br"\012").map(|rest| (&b'\n', rest)).or(path.split_first())?;
        path = rest;
        Some(*byte)
    };
    std::iter::from_fn(next).collect()
}

/// In address order.
pub fn memory_maps(pid: u32) -> io::Result<Vec<Mapping>> {
    let mut text = std::fs::read(format!("/proc/{pid}/maps"))?;
    if text.is_empty() {
        // The main thread has ended before the others.
        let read = |tid| std::fs::read(format!("/proc/{pid}/task/{tid}/maps")).ok().filter(|text| !text.is_empty());
        text = crate::threads_of(pid)?.into_iter().find_map(read).unwrap_or_default();
    }
    Ok(text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
}
