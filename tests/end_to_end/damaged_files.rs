//! Damaged executables and traces get an error or a sound result, never a panic or a hang.

#[path = "../../fuzz/checks.rs"]
mod checks;

use crate::support::Sandbox;
use fastrand::Rng;

/// Overwrites a few bytes, mostly among the headers at either end, or cuts the file short.
fn damage(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..8) {
        let len = bytes.len();
        let at = [
            random.usize(..len.min(1024)),
            len - 1 - random.usize(..len.min(2400)),
            random.usize(..len),
            random.usize(..len),
        ][random.usize(..4)];
        let end = (at + [1, 1, 4, 8][random.usize(..4)]).min(len);
        let value = [0, 0xff, 0x7f, random.u8(..)][random.usize(..4)];
        bytes[at..end].fill(value);
    }
    if random.u8(..10) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    bytes
}

#[test]
fn the_planner_survives_damaged_executables() {
    let sandbox = Sandbox::new();
    for (seed, build) in
        ["g++ -O2 -g $TESTS/cases/exceptions.cpp", "gcc -Os -no-pie -fno-pie -s $TESTS/cases/indirect_jumps.c"]
            .iter()
            .enumerate()
    {
        sandbox.run(&format!("{build} -Wl,-z,noseparate-code -o app")).ok();
        let (original, mut random) = (std::fs::read(sandbox.path("app")).unwrap(), Rng::with_seed(seed as u64));
        assert!(checks::plan(&original));
        let planned = (0..2000).filter(|_| checks::plan(&damage(&original, &mut random))).count();
        assert!((200..1900).contains(&planned), "{planned} of 2000 were planned");
    }
}

#[test]
fn the_reader_survives_damaged_traces() {
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O2 $TESTS/cases/exceptions.cpp -o app").ok();
    let (_, trace) = sandbox.record("omnitrace-instrument -- ./app");
    let (original, mut random) = (std::fs::read(&trace.0).unwrap(), Rng::with_seed(1));
    assert!(checks::read_trace(&original));
    let read = (0..1000).filter(|_| checks::read_trace(&damage(&original, &mut random))).count();
    assert!(read < 500, "{read} of 1000 passed for sound");
    assert!(
        (8..original.len()).step_by(97).all(|len| checks::read_trace(&original[..len])),
        "a trace that is cut off still reads"
    );
}

#[test]
fn the_reader_and_the_exports_survive_damage_to_any_field() {
    let sandbox = Sandbox::new();
    let original = std::fs::read(crate::exports::showcase(&sandbox, 3).0).unwrap();
    let (fields, mut random) = (checks::inflated(&original), Rng::with_seed(2));
    assert!(checks::read_trace(&checks::deflated(&fields)));
    let mut damaged = || {
        let mut fields = fields.clone();
        let at = random.usize(..fields.len());
        fields[at] = random.u8(..) >> random.u8(..8);
        checks::deflated(&fields)
    };
    let read = (0..1000).filter(|_| checks::read_trace(&damaged())).count();
    assert!((100..900).contains(&read), "{read} of 1000 were read");
}

#[test]
fn the_config_parsers_survive_damaged_files() {
    use omnitrace_settings::{Format, Settings, config_text};
    let settings = &Settings::default().effective()[..12];
    let mut originals =
        [Format::Text, Format::Json, Format::Xml].map(|format| config_text(settings, format, false).unwrap());
    originals[0] += "$a = 'x' \"y $env:B\"\nexport C=${a}$env{D} # é\n";
    for (seed, original) in (0..).zip(originals) {
        let mut random = Rng::with_seed(seed);
        let read = (0..3000).filter(|_| checks::config(&damage(original.as_bytes(), &mut random))).count();
        assert!(checks::config(original.as_bytes()) && (1..3000).contains(&read), "{read}");
    }
}
