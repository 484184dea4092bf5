//! Follows the files in which a JIT compiler names its code: `/tmp/perf-PID.map`, and a jitdump file that it has mapped.
//! An address may be used again for other code, so the names have to be in the log in their order with the samples.

use crate::process::status_field;
use omnitrace_log::Record;
use omnitrace_sampling::Mapping;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

/// No more is taken of a file in one round.
const MOST_BYTES: u64 = 16 << 20;
const JITDUMP_MAGIC: u32 = 0x4a69_5444;

#[derive(Default)]
pub struct GeneratedSymbols {
    /// The process's id as it knows it itself, which in a container is another.
    own_pid: Option<u32>,
    map_bytes_read: u64,
    /// With how much of it has been read.
    jitdump: Option<(File, u64)>,
}

fn read_from(mut file: &File, start: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    (file.metadata().ok()?.len() > start).then_some(())?;
    file.seek(SeekFrom::Start(start)).ok()?;
    file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Adds a line of a map for each piece of code that a jitdump file's whole records load. `bytes` start with a record, or
/// with the file's header. Returns how many of them were used.
fn translate_jitdump(bytes: &[u8], lines: &mut Vec<u8>) -> usize {
    const CODE_LOAD: u32 = 0;
    const SHORTEST_RECORD: usize = 16;
    let word = |bytes: &[u8], at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let mut rest = bytes;
    while let Some(kind) = word(rest, 0)
        && let Some(len) = word(rest, if kind == JITDUMP_MAGIC { 8 } else { 4 })
        && let Some(record) = rest.split_off(..(len as usize).max(SHORTEST_RECORD))
    {
        if let (CODE_LOAD, Some((fields, name))) = (kind, record.split_first_chunk::<56>()) {
            let [.., address, size, _index] = bytemuck::pod_read_unaligned::<[u64; 7]>(fields);
            let _ = write!(lines, "{address:x} {size:x} ");
            lines.extend(
                name.iter().take_while(|&&byte| byte != 0).map(|&byte| if byte == b'\n' { b' ' } else { byte }),
            );
            lines.push(b'\n');
        }
    }
    bytes.len() - rest.len()
}

impl GeneratedSymbols {
    /// Whether it is the mapping by which a compiler shows profilers its jitdump file.
    pub fn is_jitdump(mapping: &Mapping) -> bool {
        let name = mapping.file_path().file_name().unwrap_or_default().as_encoded_bytes();
        name.starts_with(b"jit-") && name.ends_with(b".dump")
    }

    /// `pids` are as [`Mapping::locate_file`] takes them.
    pub fn follow_jitdump(&mut self, mapping: &Mapping, pids: &[u32]) {
        if self.jitdump.as_ref().is_none_or(|(file, _)| file.metadata().is_ok_and(|known| known.ino() != mapping.inode))
        {
            self.jitdump = mapping.locate_file(pids).and_then(|(path, _)| Some((File::open(path).ok()?, 0)));
        }
    }

    /// What is new, as whole lines of a map. Both files only grow.
    pub fn read_on(&mut self, pid: u32) -> Option<Record> {
        let mut lines = self.read_map(pid).unwrap_or_default();
        if let Some((file, bytes_read)) = &mut self.jitdump {
            *bytes_read += read_from(file, *bytes_read).map_or(0, |bytes| translate_jitdump(&bytes, &mut lines)) as u64;
        }
        (!lines.is_empty()).then(|| Record::GeneratedSymbols { pid, lines: lines.into() })
    }

    fn read_map(&mut self, pid: u32) -> Option<Vec<u8>> {
        let innermost_pid = || status_field(pid, "NSpid")?.split_whitespace().next_back()?.parse().ok();
        let own_pid = *self.own_pid.get_or_insert_with(|| innermost_pid().unwrap_or(pid));
        // Anyone can put anything in /tmp, such as a FIFO.
        let open = |path| File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path).ok();
        let paths = [format!("/proc/{pid}/root/tmp/perf-{own_pid}.map"), format!("/tmp/perf-{pid}.map")];
        let file = paths.into_iter().find_map(open)?;
        let (metadata, us) = (file.metadata().ok()?, rustix::process::geteuid());
        (metadata.is_file() && (metadata.uid() == us.as_raw() || us.is_root())).then_some(())?;
        let mut lines = read_from(&file, self.map_bytes_read)?;
        lines.truncate(lines.iter().rposition(|&byte| byte == b'\n')? + 1);
        self.map_bytes_read += lines.len() as u64;
        Some(lines)
    }
}

#[test]
fn a_jitdump_file_reads_the_same_wherever_it_is_cut_and_damage_is_harmless() {
    let mut file = [JITDUMP_MAGIC, 1, 40, 62, 0, 7, 0, 0, 0, 0].map(u32::to_le_bytes).concat();
    for (kind, address, name) in [(0u64, 0x10u64, "a"), (2, 0, "lines"), (0, 0x20, "b\nc")] {
        let fields = [kind | (56 + name.len() as u64 + 4) << 32, 0, 0, address, address, 3, 0];
        file.extend([&fields.map(u64::to_le_bytes).concat(), name.as_bytes(), &[0, 0x90, 0x90, 0xc3]].concat());
    }
    let mut random = fastrand::Rng::with_seed(4);
    for cut in 0..=file.len() {
        let mut lines = Vec::new();
        let used = translate_jitdump(&file[..cut], &mut lines);
        assert_eq!(used + translate_jitdump(&file[used..], &mut lines), file.len());
        assert_eq!(lines, b"10 3 a\n20 3 b c\n");
        let damaged = Vec::from_iter(file.iter().map(|&byte| if random.u8(..20) == 0 { random.u8(..) } else { byte }));
        assert!(translate_jitdump(&damaged, &mut lines) <= file.len());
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
