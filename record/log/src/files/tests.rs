use super::*;
use crate::{Block, Round};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A round's time is its number. It has a lasting record, and blocks that may be large enough for several stripes.
fn round(number: u64, random: &mut fastrand::Rng, largest: usize) -> Round {
    let block =
        |_| Record::Block(Block { bytes: vec![number as u8; random.usize(..largest)].into(), ..Block::default() });
    let records = [Record::Ignored { ids: vec![number as u32] }].into_iter().chain((0..number % 4).map(block));
    Round { time: Nanos(number), starts_segment: number.is_multiple_of(10), records: records.collect() }
}

fn write(folder: &Path, largest: usize) -> (LogWriter, Vec<Vec<u8>>) {
    let (mut random, mut writer) = (fastrand::Rng::with_seed(1), LogWriter::new(folder.into(), &"settings"));
    let encoded = (1..35).map(|number| {
        let round = Arc::new(round(number, &mut random, largest));
        writer.add(Arc::clone(&round));
        if random.u8(..3) == 0 || number == 34 {
            writer.write().unwrap();
        }
        postcard::to_stdvec(&(round.time, &round.records)).unwrap()
    });
    let encoded = encoded.collect();
    (writer, encoded)
}

fn read(folder: &Path) -> anyhow::Result<(Vec<Record>, Vec<Vec<u8>>)> {
    let mut reader = LogReader::open(folder)?.expect("nobody holds it");
    if reader.header::<String>()?.is_none() {
        return Ok(Default::default());
    }
    let (lasting, mut rounds) = (reader.checkpoint()?.unwrap_or_default().0, Vec::new());
    while let Some(round) = reader.next_round()? {
        rounds.push(postcard::to_stdvec(&(round.time, &round.records))?);
    }
    Ok((lasting, rounds))
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn rounds_read_back_once_their_recorder_is_gone_and_only_their_owner_may_read_them() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("log");
    let (writer, written) = write(&folder, 900_000);
    assert!(LogReader::open(&folder).unwrap().is_none());
    drop(writer);
    assert!(read(&folder).unwrap().1 == written);
    for path in files(&folder).into_iter().chain([folder]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn a_checkpoint_deletes_the_segments_before_it_but_for_their_lasting_records() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("log");
    let (mut writer, written) = write(&folder, 100);
    for segment in [1, 3] {
        writer.set_checkpoint(Checkpoint { segment, ..Checkpoint::default() });
        writer.write().unwrap();
    }
    drop(writer);
    let (lasting, rounds) = read(&folder).unwrap();
    let ids = lasting.iter().map(|record| if let Record::Ignored { ids } = record { ids[0] } else { 0 });
    assert!(ids.eq(1..30) && rounds == written[29..]);
    assert_eq!(files(&folder), ["3.0", CHECKPOINTS, HEADER].map(|name| folder.join(name)));
}

#[test]
fn a_cut_off_or_damaged_log_gives_an_error_or_only_rounds_that_were_written() {
    let (parent, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(2));
    let folder = parent.path().join("log");
    let (written, mut errors) = (write(&folder, 100).1, 0);
    for _ in 0..400 {
        let path = random.choice(files(&folder)).unwrap();
        let whole = std::fs::read(&path).unwrap();
        let (mut changed, at, is_cut) = (whole.clone(), random.usize(..whole.len()), random.bool());
        if is_cut {
            changed.truncate(at)
        } else {
            changed[at] ^= random.u8(1..)
        }
        std::fs::write(&path, changed).unwrap();
        match read(&folder) {
            Ok((_, rounds)) => assert!(rounds.len() < written.len() && written.starts_with(&rounds)),
            Err(error) => errors += u32::from(error.to_string().ends_with("is damaged")),
        }
        std::fs::write(&path, whole).unwrap();
    }
    assert!(errors > 150, "{errors}");
}
