//! A process's memory mappings. Paths need not be UTF-8.

use omnitrace_events::LoadedAddress;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// No more of a process's descriptors are searched for a deleted file.
const MOST_DESCRIPTORS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub addresses: Range<LoadedAddress>,
    pub offset: u64,
    /// A file's path, a name such as `[vdso]`, or nothing.
    pub path: PathBuf,
    /// Zero if it is no file's.
    pub inode: u64,
    pub is_code: bool,
}

impl Mapping {
    pub fn is_file(&self) -> bool {
        self.path.is_absolute() && self.path.as_os_str() != "//anon"
    }

    /// The path without the remark that the kernel adds once the file has been deleted or replaced.
    pub fn file_path(&self) -> &Path {
        let bytes = self.path.as_os_str().as_bytes();
        OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).as_ref()
    }

    /// A path at which we find the very file that is mapped, with its metadata. `pids` are the process and then others
    /// that may have the same root, in case it is gone.
    ///
    /// The mapping's path is the process's own, which in a container may name another file for us, or none.
    pub fn locate_file(&self, pids: &[u32]) -> Option<(PathBuf, Metadata)> {
        let (path, pid) = (self.file_path(), *pids.first()?);
        let under_root =
            |pid: &u32| Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path));
        let (start, end) = (self.addresses.start.0, self.addresses.end.0);
        // A deleted file is still there as the program, as a descriptor, or for root as the mapping itself.
        let links =
            ["exe".into(), format!("map_files/{start:x}-{end:x}")].into_iter().map(|it| format!("/proc/{pid}/{it}"));
        let descriptors = std::iter::once_with(|| std::fs::read_dir(format!("/proc/{pid}/fd")));
        let descriptors = descriptors.flatten().flatten().flatten().take(MOST_DESCRIPTORS).map(|entry| entry.path());
        let descriptors = descriptors
            .filter(|link| link.read_link().is_ok_and(|target| target.starts_with(path) || target == self.path));
        let named = [path.to_owned()].into_iter().chain(pids.iter().map(under_root));
        let with_metadata = |path: PathBuf| path.metadata().ok().filter(Metadata::is_file).map(|found| (path, found));
        // An overlay file system may add bits above the inode's number.
        let is_mapped_file = |(_, found): &(PathBuf, Metadata)| found.ino() as u32 == self.inode as u32;
        let found =
            named.chain(links.map(PathBuf::from)).chain(descriptors).filter_map(with_metadata).find(is_mapped_file);
        found.or_else(|| with_metadata(under_root(&pid)).filter(|it| path == self.path && has_two_inodes(it)))
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let [addresses, access, offset, _device, inode] = [(); 5].map(|()| str::from_utf8(fields.next()?).ok());
        let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let (start, end) = addresses?.split_once('-')?;
        Some(Self {
            addresses: LoadedAddress(hex(start)?)..LoadedAddress(hex(end)?),
            offset: hex(offset?)?,
            path: OsStr::from_bytes(&unescape(fields.next().unwrap_or_default().trim_ascii_start())).into(),
            inode: inode?.parse().ok()?,
            is_code: access?.contains('x'),
        })
    }
}

/// Whether a file is on an overlay file system, where older kernels give a mapping the inode of another layer, and was
/// there before it was mapped.
fn has_two_inodes((path, found): &(PathBuf, Metadata)) -> bool {
    let changed = SystemTime::UNIX_EPOCH + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
    rustix::fs::statfs(path).is_ok_and(|system| system.f_type == libc::OVERLAYFS_SUPER_MAGIC)
        && changed.elapsed().is_ok_and(|age| age > Duration::from_millis(200))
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
