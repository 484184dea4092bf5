//! A process's memory mappings. Paths need not be UTF-8.

use omnitrace_events::LoadedAddress;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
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
    memory_maps_up_to(pid, LoadedAddress(u64::MAX))
}

/// Those that start at or below `limit`. The kernel lists them as they are read, and a new library is usually the
/// lowest, so this is quick where hundreds are loaded one by one.
pub fn memory_maps_up_to(pid: u32, limit: LoadedAddress) -> io::Result<Vec<Mapping>> {
    let read = |path: String| {
        let mut mappings = Vec::new();
        for line in BufReader::new(File::open(path)?).split(b'\n') {
            match Mapping::parse(&line?) {
                Some(mapping) if mapping.addresses.start > limit => break,
                mapping => mappings.extend(mapping),
            }
        }
        io::Result::Ok(mappings)
    };
    let mappings = read(format!("/proc/{pid}/maps"))?;
    if !mappings.is_empty() {
        return Ok(mappings);
    }
    // The main thread has ended before the others.
    let of_thread = |tid| read(format!("/proc/{pid}/task/{tid}/maps")).ok().filter(|mappings| !mappings.is_empty());
    Ok(crate::threads_of(pid)?.into_iter().find_map(of_thread).unwrap_or_default())
}
