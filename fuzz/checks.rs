//! What must hold for any input. The fuzz targets and the seeded tests share it.

use omnitrace_analysis::{CallTree, Census, FlatProfile};
use omnitrace_elf::Image;
use omnitrace_events::{Event, Nanos, Sink, Turn};
use omnitrace_instrument::{
    Coverage, Input, Selection, SizeLimit, checked_plan, embedded_plan, verified_plan, write_rewritten,
};
use omnitrace_perfetto::Scope;
use std::io::{Cursor, Read};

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
    let Ok(planned) = omnitrace_instrument::plan(
        &Input { image: &image, debug: None, lines: None, path: "app" },
        &selection,
        &|_| {},
    ) else {
        return false;
    };
    let plan = checked_plan(&planned.plan, &image).unwrap();
    let mut patched: Vec<_> =
        plan.patches.iter().map(|patch| patch.offset..patch.offset + u32::from(patch.len)).collect();
    patched.sort_by_key(|bytes| bytes.start);
    assert!(patched.windows(2).all(|pair| pair[0].end <= pair[1].start), "patches overlap");

    let mut rewritten = Vec::new();
    if write_rewritten(&image, &planned.plan, &mut rewritten).is_ok() {
        assert!(verified_plan(embedded_plan(&Image::parse(&rewritten).unwrap()).unwrap()).unwrap() == planned.plan);
        assert!(rewritten[64..bytes.len()] == bytes[64..]);
    }
    true
}

/// Says whether the bytes read as a trace. If so, each export of it is well formed, and the timelines have every slice.
#[allow(dead_code, reason = "each fuzz target uses one check")]
pub fn read_trace(bytes: &[u8]) -> bool {
    use omnitrace_exports::{Ctf, Export, FlameGraph, Folded, Json, KernelsCsv, Perfetto, Sqlite};
    let read = |file: &[u8], sink: &mut dyn Sink| {
        let mut slices = 0;
        let outcome = omnitrace_perfetto::read(Cursor::new(file), Scope::Everything, &mut |event: Event<'_>| {
            if let Event::Slices { edges, .. } = event {
                slices += edges.iter().filter(|edge| edge.turn == Turn::Begin).count();
            }
            sink.accept(event);
        });
        outcome.ok().map(|_| slices)
    };
    let (mut profile, mut census, mut tree) = (FlatProfile::default(), Census::default(), CallTree::default());
    let (folder, [mut json, mut table, mut folded, mut graph]) =
        (tempfile::tempdir().unwrap(), <[Vec<u8>; 4]>::default());
    let file = |name| std::fs::File::create(folder.path().join(name)).unwrap();
    let mut exports: [Box<dyn Export>; _] = [
        Box::new(Json::new(&mut json)),
        Box::new(KernelsCsv::new(&mut table)),
        Box::new(Folded::new(&mut folded)),
        Box::new(FlameGraph::new(&mut graph)),
        Box::new(Ctf::new(folder.path())),
        Box::new(Sqlite::new(file("database"))),
        Box::new(Perfetto::new(file("copy"), Nanos(0)..=Nanos(u64::MAX)).unwrap()),
    ];
    let slices = read(bytes, &mut |event: Event<'_>| {
        profile.accept(event);
        census.accept(event);
        if let Event::Totals(totals) = event {
            totals.iter().for_each(|total| tree.add(total));
        }
        exports.iter_mut().for_each(|export| export.accept(event));
    });
    profile.write_tables(&mut std::io::sink(), usize::MAX, 100).unwrap();
    tree.rows(true).iter().for_each(|row| _ = row.figures.spread.statistics());
    exports.into_iter().for_each(|export| drop(export.finish().unwrap()));
    let Some(slices) = slices else { return false };

    serde_json::from_slice::<serde::de::IgnoredAny>(&json).unwrap();
    let [json, folded, graph] = [json, folded, graph].map(|text| String::from_utf8(text).unwrap());
    let phases = ["{\"ph\":\"B\"", "{\"ph\":\"E\""]
        .map(|start| json.lines().filter(|line| line.starts_with(start) && !line.contains(r#""cat":"flow""#)).count());
    assert_eq!(phases, [slices; 2]);
    assert!(csv::Reader::from_reader(&table[..]).records().all(|row| row.unwrap().len() == 17));
    assert!(folded.lines().all(|line| line.rsplit_once(' ').is_some_and(|(_, time)| time.parse::<u64>().is_ok())));
    let mut graph = quick_xml::Reader::from_str(&graph);
    while graph.read_event().unwrap() != quick_xml::events::Event::Eof {}
    let copy = std::fs::read(folder.path().join("copy")).unwrap();
    assert_eq!(read(&copy, &mut |_: Event<'_>| {}), Some(slices));
    true
}

/// Applies `change` to the timeline's blocks and to the ledgers. What makes no sense stays as it is.
fn with_streams(mut message: &[u8], path: &[u32], change: fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    use prost::encoding::{WireType, bytes, decode_key};
    let mut changed = Vec::new();
    loop {
        let (mut rest, mut value) = (message, Vec::new());
        let Ok((field, kind @ WireType::LengthDelimited)) = decode_key(&mut rest) else { break };
        let Ok(()) = bytes::merge(kind, &mut value, &mut rest, Default::default()) else { break };
        let value = match &[path, &[field]].concat()[..] {
            [1, 50] | [1, 7878, 2] => change(&value),
            path @ ([1] | [1, 7878]) => with_streams(&value, path, change),
            _ => value,
        };
        bytes::encode(field, &value, &mut changed);
        message = rest;
    }
    [&changed, message].concat()
}

/// Damage to a compressed block only fails its checksum. To reach the fields, damage this, and give it to [`deflated`].
#[allow(dead_code, reason = "each fuzz target uses one check")]
pub fn inflated(trace: &[u8]) -> Vec<u8> {
    with_streams(trace, &[], |stream| {
        let mut plain = Vec::new();
        let _ = flate2::read::ZlibDecoder::new(stream).take(1 << 20).read_to_end(&mut plain);
        plain
    })
}

#[allow(dead_code, reason = "each fuzz target uses one check")]
pub fn deflated(trace: &[u8]) -> Vec<u8> {
    with_streams(trace, &[], |plain| {
        let mut stream = Vec::new();
        flate2::read::ZlibEncoder::new(plain, flate2::Compression::none()).read_to_end(&mut stream).unwrap();
        stream
    })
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
