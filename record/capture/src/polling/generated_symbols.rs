//! Follows the `/tmp/perf-PID.map` in which a JIT compiler names its code. An address may be used again for other code,
//! so the lines have to be in the log in their order with the samples.

use omnitrace_log::Record;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

/// No more is taken in one round.
const MOST_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct GeneratedSymbols {
    bytes_read: u64,
}

impl GeneratedSymbols {
    /// The whole lines that are new. The file only grows.
    pub fn read_on(&mut self, pid: u32) -> Option<Record> {
        // Anyone can put anything in /tmp, such as a FIFO.
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        let mut file = File::options().read(true).custom_flags(flags).open(format!("/tmp/perf-{pid}.map")).ok()?;
        let (metadata, us) = (file.metadata().ok()?, rustix::process::geteuid());
        (metadata.is_file() && metadata.len() > self.bytes_read && (metadata.uid() == us.as_raw() || us.is_root()))
            .then_some(())?;
        let mut lines = Vec::new();
        file.seek(SeekFrom::Start(self.bytes_read)).ok()?;
        file.take(MOST_BYTES).read_to_end(&mut lines).ok()?;
        lines.truncate(lines.iter().rposition(|&byte| byte == b'\n')? + 1);
        self.bytes_read += lines.len() as u64;
        Some(Record::GeneratedSymbols { pid, lines: lines.into() })
    }
}

#[test]
fn each_whole_line_is_read_once() {
    // No process has this id.
    let (pid, mut symbols) = (1 << 30 | std::process::id(), GeneratedSymbols::default());
    let path = format!("/tmp/perf-{pid}.map");
    let mut file = File::create_new(&path).unwrap();
    let read = ["10 2 a\n20 2", "", " b\n"].map(|text| {
        std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
        if let Some(Record::GeneratedSymbols { lines, .. }) = symbols.read_on(pid) { lines } else { "".into() }
    });
    std::fs::remove_file(path).unwrap();
    assert_eq!(read, ["10 2 a\n", "", "20 2 b\n"]);
}
