use crate::{Effective, Format, Invocation, PRESETS, Settings, Tool, config_text, parse};
use fastrand::Rng;
use std::ffi::OsString;

struct Home(tempfile::TempDir);

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| home.write(name, text));
        home
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// `line` is as for a shell, with variables in front.
    fn run(&self, tool: Tool, line: &str, baked: &str) -> Result<Settings, String> {
        let words = shlex::split(&format!("HOME={} {line} -- ./app in/put 7", self.0.path().display())).unwrap();
        let (variables, words) = words.split_at(words.iter().position(|word| word.starts_with('-')).unwrap());
        let environment =
            variables.iter().filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.into(), value.into()));
        let words: Vec<_> = words.iter().map(OsString::from).collect();
        let parsed = parse(tool, &words, environment.collect(), |_| baked.into());
        parsed.map(|Invocation { settings, .. }| settings).map_err(|error| error.to_string())
    }

    fn settings(&self, line: &str) -> Settings {
        self.run(Tool::Run, line, "").unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, message: &str) {
        let error = self.run(Tool::Run, line, "").unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn each_source_beats_the_next() {
    let home = Home::with(&[
        (".rocprof-sys.cfg", "ROCPROFSYS_SAMPLING_FREQ = 1\nexact on"),
        (".omnitrace.cfg", "sampling_freq = 2"),
        ("a.json", r#"{"omnitrace": {"settings": {"OMNITRACE_SAMPLING_FREQ": {"value": 3.0}}}}"#),
        (
            "b.xml",
            "<timemory_xml><omnitrace><settings><OMNITRACE_SAMPLING_FREQ><value>4</value></OMNITRACE_SAMPLING_FREQ></settings></omnitrace></timemory_xml>",
        ),
        ("c.cfg", "CONFIG_FILE = a.json;c.cfg"),
    ]);
    let baked = "OMNITRACE_SAMPLING_FREQ=5\0";
    for (line, baked, hz) in [
        ("", "", 2.0),
        ("-c", "", 300.0),
        ("--preset Balanced", "", 50.0),
        ("-c ~/a.json --preset balanced", "", 3.0),
        ("OMNITRACE_CONFIG_FILE=~/a.json:~/b.xml", "", 4.0),
        ("OMNITRACE_CONFIG_FILE=~/missing -c ~/b.xml ~/c.cfg", "", 3.0),
        ("-c ~/a.json", baked, 5.0),
        ("ROCPROFSYS_SAMPLING_FREQ=6", baked, 6.0),
        ("ROCPROFSYS_SAMPLING_FREQ=6 OMNITRACE_SAMPLING_FREQ=7 OMNITRACE_SAMPLING_CPUTIME_FREQ=-1", baked, 7.0),
        ("OMNITRACE_SAMPLING_FREQ=7 -f 8", baked, 8.0),
    ] {
        assert_eq!(home.run(Tool::Run, line, baked).unwrap().sampling_freq.0, hz, "{line}");
    }
    assert!(home.settings("").exact && !home.settings("-c ~/a.json").exact);
}

#[test]
fn asking_for_samples_beats_a_weaker_source_that_has_them_off() {
    let home = Home::with(&[(".omnitrace.cfg", "use_sampling = false")]);
    for (tool, line, is_on) in [
        (Tool::Run, "", false),
        (Tool::Run, "OMNITRACE_USE_SAMPLING=off -S", true),
        (Tool::Run, "--sample-realtime --use-sampling off", false),
        (Tool::Sample, "", true),
        (Tool::Sample, "OMNITRACE_USE_SAMPLING=off", false),
        (Tool::Sample, "OMNITRACE_USE_SAMPLING=off --sample-realtime 50", true),
    ] {
        assert_eq!(home.run(tool, line, "").unwrap().use_sampling, is_on, "{line}");
    }
}

#[test]
fn variables_are_read_and_exported() {
    let text = "$On = OFF\n$env:A = 1 # one\nexport B='$x y'\n$env:C = no\nuse_pid = $ON\n\
                output_path = ${on}-$env:A$env:C$env:UNSET/a#b-$env{C}\nUSE_PERFETTO off\nOUTPUT_FILE = \"it's # here\"";
    let settings = Home::with(&[(".omnitrace.cfg", text)]).settings("C=set --hsa-interrupt 0");
    assert_eq!((settings.use_pid, settings.trace), (false, false));
    assert_eq!(
        [settings.output_path, settings.trace_file],
        ["OFF-1set/a#b-$env{C}", "it's # here"].map(OsString::from)
    );
    let exports = [("A", "1"), ("B", "$x y"), ("HSA_ENABLE_INTERRUPT", "0")];
    assert_eq!(settings.sources.exports, exports.map(|(name, value)| (name.into(), value.into())));
}

#[test]
fn a_fault_has_its_file_and_line() {
    for (text, message) in [
        (
            "\r\n\r\nOMNITRACE_SAMPLNG_FREQ = 5",
            "f:3: OMNITRACE_SAMPLNG_FREQ is not a setting; the nearest name is OMNITRACE_SAMPLING_FREQ",
        ),
        (
            "{\"omnitrace\": {\"settings\": {\n\"ROCPROFSYS_USE_PIT\": 1}}}",
            "f:2: ROCPROFSYS_USE_PIT is not a setting; the nearest name is ROCPROFSYS_USE_PID",
        ),
        (
            "<a><b><settings>\n\n<exakt><value/></exakt></settings></b></a>",
            "f:3: exakt is not a setting; the nearest name is OMNITRACE_EXACT",
        ),
        ("# c\nexact = maybe", "f:2: exact is \"maybe\", but it must be on or off"),
        ("clock = tsc kernel", "f:1: clock is \"tsc kernel\", but it must be one of"),
        ("\nexact", "f:2: expected NAME = VALUE"),
        ("output_path = $HOME/x", "f:1: $HOME is not defined above; for the environment's, write $env:HOME"),
        ("output_path = \"x", "f:1: the closing \" is missing"),
        ("{\n\"omnitrace\": ,}", "f:2: this is not JSON"),
        ("{\"OMNITRACE_EXACT\": true}", "f:1: expected {"),
        ("<a>\n<b>\n</a>", "f:3: this is not XML"),
        ("\nconfig_file = gone", "f:2: cannot read the config file gone"),
        ("mode = Causal", "f:1: mode: causal profiling is not supported yet"),
        ("rocm_events = SQ_WAVES", "f:1: rocm_events: GPU hardware counters are not supported yet"),
    ] {
        Home::with(&[("f", text)]).refuses("-c ~/f", message);
    }
    let home = Home::with(&[("f", "exakt on")]);
    assert!(
        home.settings("OMNITRACE_STRICT_CONFIG=off -c ~/f").sources.notes[0].contains("f:1: exakt is not a setting")
    );
    home.write("f", b"# caf\xe9\noutput_path = caf\xe9");
    home.refuses("-c ~/f", "f:2: this is not text in UTF-8");
    home.write("f.json", "// mine\n{}");
    home.refuses("-c ~/f.json", "f.json:1: this is not JSON");
    home.refuses("-c /dev/zero", "more than 4 MB");
    home.refuses("--preset detaled", "the nearest is detailed");
    home.refuses("--use-procss-sampling", "the nearest is --use-process-sampling");
    home.refuses("-G SQ_WAVES", "-G: GPU hardware counters are not supported yet");
    home.refuses("--use-causal", "--use-causal: causal profiling is not supported yet");
    home.refuses("--time-format %J", "must be a format for strftime");
}

#[test]
fn nothing_is_ignored_in_silence() {
    let home = Home::with(&[("f", "ci = on\nuse_causal = false\nrocm_events =\nperfetto_backend = system")]);
    let line = "OMNITRACE_ROOT=/opt OMNITRACE_USE_PIT=0 OMNITRACE_REGEX_INCLUDE=a OMNITRACE_EXACT=1 ROCPROFSYS_EXACT=0 \
                -c ~/f --fork --tmpdir /t -o %pdi%";
    let notes = home.settings(line).sources.notes;
    let ends = [
        "ROCPROFSYS_EXACT is ignored, as OMNITRACE_EXACT is set too",
        "the nearest name is OMNITRACE_USE_PID",
        "not supported yet, so ignored: perfetto_backend",
        "has no use for them: OMNITRACE_REGEX_INCLUDE",
        "to do here: --fork, --tmpdir, ci, use_causal, rocm_events",
        "%pdi% is not a key, so it stays as it is",
    ];
    assert!(notes.len() == ends.len() && notes.iter().zip(ends).all(|(note, end)| note.ends_with(end)), "{notes:#?}");
    let notes = home.run(Tool::Instrument, "-o x --exact --traps -b 9 -i 0", "").unwrap().sources.notes;
    assert!(notes[0].ends_with("--env: --exact") && notes[1].ends_with(": --traps, -b"), "{notes:#?}");
}

#[test]
fn what_has_nothing_to_act_on_gets_a_note() {
    let home =
        Home::with(&[("f", "use_sampling off\nsampling_delay 0.5\nsampling_freq 300.0\nsampling_realtime false")]);
    for (tool, line, note) in [
        (Tool::Run, "-c ~/f", "/f:2: sampling_delay"),
        (Tool::Run, "--sampling-realtime-freq 5", "as sampling by the wall clock is off: --sampling-realtime-freq"),
        (Tool::Run, "-S realtime --sampling-cputime-tids 1", "as sampling by CPU time is off: --sampling-cputime-tids"),
        (Tool::Run, "--trace-buffer-size 5000", "as only a ring_buffer has a size: --trace-buffer-size"),
        (Tool::Run, "-P off --collapse-threads --text-output off", "as --profile is off: --collapse-threads"),
        (Tool::Run, "-I rocprofiler,mpip", "so ignored: rocprofiler in --include"),
        (Tool::Run, "OMNITRACE_AMD_SMI_METRICS=busy,XGMI", "so ignored: XGMI in OMNITRACE_AMD_SMI_METRICS"),
        (Tool::Sample, "-p 1 -I mutex-locks -E mpip", "too late for them: --include: OMNITRACE_TRACE_THREAD_LOCKS"),
        (Tool::Instrument, "-m solve", "as --mode is not sampling: --main-function"),
        (Tool::Instrument, "-R a -i 9 -I b", "decides alone: --min-instructions, --function-include"),
    ] {
        let notes = home.run(tool, line, "").unwrap().sources.notes;
        assert!(notes.len() == 1 && notes[0].ends_with(note), "{line}: {notes:?}");
    }
    for line in ["--preset balanced profile-only", "-S realtime --sampling-realtime-freq 5 --sampling-cputime-freq -1"]
    {
        assert_eq!(home.settings(line).sources.notes, [""; 0], "{line}");
    }
    let settings = home.settings("--periods 1:2,3:4 --timemory-components wall_clock,read_bytes peak_rss");
    assert_eq!((settings.periods().len(), settings.components.len()), (2, 2));
    home.refuses("--profile-diff a b c", "a folder and a prefix");
}

#[test]
fn keys_stand_for_their_values() {
    let settings = Home::with(&[])
        .settings("SLURM_JOB_ID=42 SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=8 X=a/%p -f 9");
    for (pattern, path) in [
        ("%tag%:%argv%:%argt%:%args%:%arg1%:%arg9%", "t:app_in_put_7:t_in_put_7:in_put_7:in_put:"),
        ("%tag_hash%", "e358efa489f58062f10dd7316b65649e"),
        ("%job%.%j.%rank%.%r_%s.%size%.%nid%", "42.42.3.3_8.8.3"),
        ("%env{X}%-$env{X}-%cfg{OMNITRACE_SAMPLING_FREQ}%-$cfg{sampling_freq}", "a/%p-a/%p-9-9"),
        ("100%pure$%", "100%pure$%"),
        ("%pid%-%p-%ppid%", &format!("{0}-{0}-{1}", std::process::id(), std::os::unix::process::parent_id())),
    ] {
        assert_eq!(settings.expand(pattern, "t".as_ref()).to_str(), Some(path));
    }
}

#[test]
fn every_preset_changes_something_and_is_in_the_help() {
    let (home, help) = (Home::with(&[]), crate::assignment::entry_of("PRESET").unwrap().help);
    assert_eq!(
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../configs")).unwrap().count(),
        PRESETS.len()
    );
    for (name, text) in PRESETS {
        let settings = home.settings(&format!("--preset {name}"));
        let changed = settings.effective().into_iter().filter(|setting| setting.value != setting.default).count();
        assert!(help.contains(name) && settings.sources.notes.is_empty() && changed == text.lines().count(), "{name}");
    }
}

#[test]
fn the_effective_settings_give_themselves_again_in_each_format() {
    let home = Home::with(&[]);
    let flags =
        "-TH --use-pid off -o 'a b/<&>#$x' \"it's\" --sample-realtime 50 0.5 0 2-3 -C cycles faults --cpus 0 2 -v";
    for settings in [home.settings(""), home.settings(flags)] {
        for format in [Format::Text, Format::Json, Format::Xml] {
            home.write("f", config_text(&settings.effective(), format, true).unwrap());
            let again = home.settings("-c ~/f");
            assert_eq!((&again.output_path, &again.output_prefix), (&settings.output_path, &settings.output_prefix));
            assert_eq!(
                (again.use_pid, again.verbose, again.realtime.is_on),
                (settings.use_pid, settings.verbose, settings.realtime.is_on)
            );
            assert_eq!((again.realtime_freq, again.realtime_delay), settings.realtime.values);
            assert_eq!(
                (&again.cpus, &again.cpu_events.0, &again.sources.notes),
                (&settings.cpus, &settings.cpu_events.0, &vec![])
            );
        }
    }
}

/// One line as somebody might type it.
fn untidy(Effective { name, value, shape, .. }: &Effective, random: &mut Rng) -> String {
    let mut pick = |choices: &[&str]| choices[random.usize(..choices.len())].to_owned();
    let plain = &name["OMNITRACE_".len()..];
    let key = pick(&[name, plain, &plain.to_lowercase(), &name.to_lowercase(), &format!("ROCPROFSYS_{plain}")]);
    let value = match &**value {
        "on" => pick(&["ON", "True", "yes", "1", "Y"]),
        "off" => pick(&["OFF", "False", "no", "0", "f"]),
        _ if *shape == "NAME" => value.replace(',', &pick(&[" ", "\t", ", ", ";"])),
        _ if shape.contains('|') => pick(&[value, &value.to_uppercase()]),
        _ => value.clone(),
    };
    let value = pick(&[&value, &format!("\"{value}\""), &format!("'{value}'"), &format!("“{value}”")]);
    let (before, sign) =
        (pick(&["", " ", "\t", "\n", "# it's a = \"b\n"]), pick(&["=", " = ", "\t=\t", " ", "\t", "\u{a0}=\u{a0}"]));
    format!("{before}{key}{sign}{value}{}\n", pick(&["", "  ", "\t", " # why", "\t#it's $not \"read"]))
}

#[test]
fn untidy_files_mean_the_same_as_clean_ones() {
    let home = Home::with(&[]);
    let clean =
        home.settings("--exact --use-pid off -o 'My Runs/é' -C cycles faults --clock kernel --cpus none -f 99.5");
    let settings: Vec<_> = clean.effective().into_iter().filter(|setting| setting.origin.is_some()).collect();
    let meaning = |settings: &Settings| {
        let Settings { exact, use_pid, output_path, cpu_events, clock, cpus, sampling_freq, sources, .. } = settings;
        format!("{:?}", (exact, use_pid, output_path, cpu_events, clock, cpus, sampling_freq, &sources.notes))
    };
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let text = match seed % 5 {
            0 => config_text(&settings, Format::Json, true).unwrap(),
            1 => config_text(&settings, Format::Xml, true).unwrap(),
            _ => settings.iter().map(|setting| untidy(setting, random)).collect(),
        };
        let text =
            if random.bool() { text.trim_end() } else { &text }.replace('\n', ["\n", "\r\n", "\r"][random.usize(..3)]);
        let marked = format!("\u{feff}{text}");
        let encodings =
            [text.clone().into(), marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), marked.into_bytes()];
        home.write("f", &encodings[random.usize(..3)]);
        assert_eq!(meaning(&home.settings("-c ~/f")), meaning(&clean), "seed {seed}: {text}");
    }
}
