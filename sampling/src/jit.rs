//! Names of generated code, from the `/tmp/perf-PID.map` that JIT compilers write.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

#[derive(Clone, Default)]
pub struct JitMap {
    /// By start: the end and the name.
    functions: BTreeMap<u64, (u64, String)>,
    /// Whose file has been read, and how far. A forked child has its parent's functions, but a file of its own.
    pid: u32,
    bytes_read: u64,
}

impl JitMap {
    /// The name and start of the function at `address`. The file only grows, and what is new in it is read first.
    pub fn find(&mut self, pid: u32, address: u64) -> Option<(&str, u64)> {
        self.read_on(pid);
        let (&start, (_, name)) =
            self.functions.range(..=address).next_back().filter(|(_, (end, _))| address < *end)?;
        Some((name, start))
    }

    fn read_on(&mut self, pid: u32) -> Option<()> {
        if std::mem::replace(&mut self.pid, pid) != pid {
            self.bytes_read = 0;
        }
        // Anyone can put anything in /tmp, such as a FIFO.
        let mut file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
            .open(format!("/tmp/perf-{pid}.map"))
            .ok()?;
        let (metadata, us) = (file.metadata().ok()?, rustix::process::geteuid());
        (metadata.is_file() && metadata.len() > self.bytes_read && (metadata.uid() == us.as_raw() || us.is_root()))
            .then_some(())?;
        file.seek(SeekFrom::Start(self.bytes_read)).ok()?;
        let (mut lines, mut line) = (BufReader::new(file), Vec::new());
        while lines.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.bytes_read += line.len() as u64;
            self.functions.extend(parse(&String::from_utf8_lossy(&line)));
            line.clear();
        }
        Some(())
    }
}

/// `START SIZE NAME`, with the numbers in hexadecimal.
fn parse(line: &str) -> Option<(u64, (u64, String))> {
    let mut fields = line.trim().splitn(3, ' ');
    let [start, size] = [(); 2].map(|()| u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok());
    Some((start?, (start?.checked_add(size?)?, fields.next()?.to_owned())))
}

#[test]
fn a_forked_child_has_its_parents_names_and_all_of_its_own() {
    // No process has these ids.
    let [parent, child] = [1 << 30, 1 << 31].map(|high| high | std::process::id());
    let find = |map: &mut JitMap, pid: u32, lines: &str, address: u64| {
        let path = format!("/tmp/perf-{pid}.map");
        std::io::Write::write_all(&mut File::create_new(&path).unwrap(), lines.as_bytes()).unwrap();
        let found = map.find(pid, address).map(|(name, start)| format!("{name} at {start:x}"));
        std::fs::remove_file(path).unwrap();
        found
    };
    let mut map = JitMap::default();
    assert_eq!(find(&mut map, parent, "1000 20 inherited\n", 0x1010).unwrap(), "inherited at 1000");
    assert_eq!(find(&mut map, child, "2000 20 own\n", 0x2010).unwrap(), "own at 2000");
    assert_eq!(map.find(child, 0x1010), Some(("inherited", 0x1000)));
}
