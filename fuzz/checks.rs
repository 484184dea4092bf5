//! What must hold for any input. The fuzz targets and the seeded tests share it.

use omnitrace_analysis::{Census, FlatProfile};
use omnitrace_elf::Image;
use omnitrace_events::{Event, Sink};
use omnitrace_instrument::{Coverage, Input, Selection, SizeLimit, checked_plan, embedded_plan, write_rewritten};

/// Says whether there was a plan. If so it is sound, its patches keep apart, and the rewritten file gives it back.
#[allow(dead_code, reason = "each fuzz target uses one check")]
pub fn plan(bytes: &[u8]) -> bool {
    let Ok(image) = Image::parse(bytes) else { return false };
    let coverage = [Coverage::None, Coverage::Function, Coverage::BasicBlock]
        [bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>() % 3];
    let selection = Selection {
        size: SizeLimit { instructions: Some(0), bytes: None },
        loops: true,
        coverage,
        ..Selection::default()
    };
    let Ok(planned) =
        omnitrace_instrument::plan(&Input { image: &image, debug: None, path: "app" }, &selection, &|_| {})
    else {
        return false;
    };
    let plan = checked_plan(&planned.plan, &image).unwrap();
    let mut patched: Vec<_> =
        plan.patches.iter().map(|patch| patch.offset..patch.offset + u32::from(patch.len)).collect();
    patched.sort_by_key(|bytes| bytes.start);
    assert!(patched.windows(2).all(|pair| pair[0].end <= pair[1].start), "patches overlap");

    let mut rewritten = Vec::new();
    if write_rewritten(&image, &planned.plan, &mut rewritten).is_ok() {
        assert!(embedded_plan(&Image::parse(&rewritten).unwrap()) == Some(&planned.plan));
        assert!(rewritten[64..bytes.len()] == bytes[64..]);
    }
    true
}

/// Says whether the bytes read as a trace.
#[allow(dead_code, reason = "each fuzz target uses one check")]
pub fn read_trace(bytes: &[u8]) -> bool {
    let (mut profile, mut census) = (FlatProfile::default(), Census::default());
    let mut sink = |event: Event<'_>| {
        profile.accept(event);
        census.accept(event);
    };
    let is_read =
        omnitrace_perfetto::read(std::io::Cursor::new(bytes), omnitrace_perfetto::Scope::Everything, &mut sink).is_ok();
    profile.write_tables(&mut std::io::sink(), usize::MAX, 100).unwrap();
    is_read
}

/// Says whether the bytes read as a config file. If so, JSON gives each of its values back, and text each that it can hold.
#[allow(dead_code, reason = "each fuzz target uses one check")]
pub fn config(bytes: &[u8]) -> bool {
    use omnitrace_settings::{Effective, Format, config_pairs, config_text};
    let Ok(pairs) = config_pairs(bytes) else { return false };
    for (_, value) in pairs {
        let name = "OMNITRACE_OUTPUT_PATH".to_owned();
        let expected = Ok(vec![(name.clone(), value.clone())]);
        let setting = [Effective { name, value, origin: None, default: "", shape: "", help: "", section: "" }];
        let is_short = setting[0].value.len() < 1 << 16;
        let texts = [Format::Json, Format::Text].map(|format| config_text(&setting, format, true));
        texts
            .iter()
            .flatten()
            .filter(|_| is_short)
            .for_each(|text| assert_eq!(config_pairs(text.as_bytes()), expected));
    }
    true
}
