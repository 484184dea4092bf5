//! Whatever way bytes are written in, zlib gives them back.

use super::*;
use std::io::Read;

#[test]
fn zlib_inflates_what_was_written() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut deflater = Deflater::new();
    let texts: Vec<Vec<u8>> = (3..=LONGEST_PHRASE).map(|len| (0..len).map(|_| random.u8(..)).collect()).collect();
    let mut phrases = vec![Phrase::default(); texts.len()];
    let mut by_shortcut = 0;
    let mut passages: Vec<_> = (0..40).map(|_| Passage::default()).collect();
    let mut revised = 0;
    for round in 0..3 * STREAMS_PER_COUNT as usize {
        let mut plain = Vec::new();
        // Skewed choices give long codes and far distances, and the next round's data does not fit them.
        let skew = [1, 3, 12][round % 3];
        for _ in 0..random.usize(0..9000) {
            let choice = (random.f64().powi(skew) * texts.len() as f64) as usize;
            let tail: Vec<_> =
                (0..random.usize(1..=4)).map(|_| (random.f64().powi(skew * skew) * 256.0) as u8).collect();
            let (shortcut, mut is_written) = (deflater.shortcut(&phrases, choice, &tail[..tail.len() - 1]), false);
            deflater
                .with_shortcuts(|writer| is_written = writer.write(&shortcut, &mut phrases, [tail[tail.len() - 1]]));
            if is_written {
                by_shortcut += 1;
            } else {
                if !deflater.repeat(&mut phrases[choice]) {
                    phrases[choice] = deflater.spell(&texts[choice]);
                }
                deflater.bytes(&tail);
            }
            plain.extend(texts[choice].iter().chain(&tail));
            if random.u8(..) < 8 {
                let passage = &mut passages[random.usize(..40)];
                let mut bytes = passage.bytes.clone();
                bytes.resize_with(random.usize(20..600), || random.u8(..));
                if deflater.is_stale(passage) || random.bool() {
                    bytes[random.usize(..20)] = random.u8(..);
                    deflater.resembling(&bytes, passage);
                } else {
                    bytes.clone_from(&passage.bytes);
                    let changed = [0..random.usize(..9), 10..18, random.usize(18..bytes.len())..bytes.len() - 1];
                    changed.iter().for_each(|range| random.fill(&mut bytes[range.clone()]));
                    let revise = |revision: &mut Revision<'_>| {
                        for range in changed {
                            if let Ok(word) = bytes[range.clone()].try_into() {
                                revision.replace_word(range.start, u64::from_le_bytes(word));
                                continue;
                            }
                            let mut new = bytes[range.clone()].iter();
                            revision.replace(range.start, range.len(), || *new.next().unwrap());
                        }
                    };
                    match deflater.is_counting() {
                        true => deflater.revise::<true>(passage, revise, tail.iter().copied()),
                        false => deflater.revise::<false>(passage, revise, tail.iter().copied()),
                    }
                    bytes.extend(&tail);
                    if deflater.repeat_passage(passage, tail[0], tail.get(1).copied()) {
                        bytes.extend(passage.bytes.iter().chain(tail.iter().take(2)));
                    }
                    revised += 1;
                }
                plain.extend(bytes);
            }
        }
        assert_eq!(deflater.plain_bytes(), plain.len());
        let mut inflated = Vec::new();
        deflater.finish(|stream| flate2::read::ZlibDecoder::new(stream).read_to_end(&mut inflated)).unwrap();
        assert!(inflated == plain, "round {round}");
    }
    assert!(by_shortcut > 100_000 && revised > 1000, "{by_shortcut} {revised}");
}
