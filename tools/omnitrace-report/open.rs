//! `--open`: hands the trace to Perfetto's UI, which runs in the user's browser and fetches it from this machine.

use crate::exports;
use crate::input::Input;
use crate::output::say;
use anyhow::{Context, Result, ensure};
use omnitrace_events::Event;
use omnitrace_merge::{MERGED, OVERVIEW, Run};
use omnitrace_perfetto::Scope;
use omnitrace_settings::{ReportFormat, Settings};
use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The only one that the UI's content security policy lets it fetch from.
const UI_PORT: u16 = 9001;

/// The smaller trace that a run writes beside one that is too large to open.
fn overview_of(trace: &Path) -> Option<PathBuf> {
    let (prefix, _) = trace.file_name()?.to_str()?.rsplit_once("perfetto-trace")?;
    Some(trace.with_file_name(format!("{prefix}{OVERVIEW}"))).filter(|overview| overview.is_file())
}

fn trace(operand: &Path, input: &Input, settings: &Settings) -> Result<File> {
    if input.is_filtered() {
        let file = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
        exports::cut(input, settings, file.try_clone()?)?;
        return Ok(file);
    }
    if let Run::Job(job) = input.run() {
        let (folder, mut merged) = (tempfile::tempdir()?, job.merged_path());
        if !merged.is_file() {
            merged = folder.path().join(MERGED);
            job.merge(&merged, Some(settings.slice_budget.into()), None)?;
        }
        return trace(&merged, &Input::find(&merged, settings)?, settings);
    }
    if let Some(overview) = overview_of(input.path()).filter(|_| operand.is_dir()) {
        say("the whole trace is too large for a browser, so this is its overview; --from and --to show a part in full");
        return trace(&overview, &Input::find(&overview, settings)?, settings);
    }
    input.feed(Scope::Timeline, &mut |_: Event<'_>| {})?;
    Ok(File::open(input.path())?)
}

/// The scheme, host and port of the UI.
fn origin(address: &str) -> Result<String> {
    let host = ["https://", "http://"].iter().find_map(|scheme| address.strip_prefix(scheme)?.split('/').next());
    let host = host.filter(|host| !host.is_empty() && address.chars().all(|c| c.is_ascii_graphic()));
    let host = host.context("--ui takes the address of Perfetto's UI, such as https://ui.perfetto.dev")?;
    Ok(format!("{}://{host}", &address[..address.find(':').unwrap_or(0)]))
}

pub fn open(operand: &Path, input: &Input, settings: &Settings) -> Result<()> {
    let is_alone = settings.format == ReportFormat::Text && settings.report_path.is_none();
    ensure!(is_alone, "--open shows the trace and writes nothing; leave out --format and -o");
    let (origin, file) = (origin(&settings.ui)?, trace(operand, input, settings)?);
    // A login node is shared, and ssh can forward from any port.
    let listener = TcpListener::bind(&[UI_PORT, 0].map(|port| (Ipv4Addr::LOCALHOST, port).into())[..]);
    let listener = listener.context("cannot listen on 127.0.0.1")?;
    let port = listener.local_addr()?.port();
    // The machine's other users can connect too.
    let mut secret = [0; 16];
    rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
    let target = format!("/{:032x}/trace.proto", u128::from_ne_bytes(secret));
    let link = format!("{}/#!/?url=http://127.0.0.1:{UI_PORT}{target}", settings.ui.trim_end_matches('/'));

    let user = std::env::var("USER").map(|user| user + "@").unwrap_or_default();
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    writeln!(
        std::io::stdout(),
        "Open this link:\n  {link}\nIf the browser is on another machine, first run there:\n  \
         ssh -N -L {UI_PORT}:127.0.0.1:{port} {user}{host}\nWaiting for the browser to fetch the trace; Ctrl-C stops."
    )?;
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if port != UI_PORT {
        say(&format!("port {UI_PORT} is taken; for a browser on this machine, end what has it and run this again"));
    } else if (is_set("DISPLAY") || is_set("WAYLAND_DISPLAY")) && !is_set("SSH_CONNECTION") {
        // If this fails, the link is there to click.
        let _ = Command::new("xdg-open").arg(&link).stdin(Stdio::null()).stdout(Stdio::null()).spawn();
    }
    omnitrace_exports::serve_once(listener, file, target, origin).context("cannot serve the trace")
}
