//! Gets a recorder of its own to each rank that is started, however indirectly, by a program that we run.
//!
//! Our flags travel in one variable. Where the launcher passes on the environment, the runtime in the rank finds it and
//! calls the tool; Open MPI does not, and is told to call the tool itself.

use super::place::launch;
use super::roster::Roster;
use crate::launch::Program;
use crate::setup::{RUNTIME_NAME, variable};
use anyhow::{Context, Result};
use omnitrace_events::handshake;
use omnitrace_events::job::{HANDOVER_VARIABLE, TAKE_OVER_COMMAND, TAKE_OVER_PROCESS};
use omnitrace_settings::{PREFIXES, Settings, Tool};
use prost::Message;
use std::env;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What Open MPI 4 and 5 put before each rank's command.
const AGENT_VARIABLES: [&str; 2] = ["OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"];

#[derive(Clone, Message)]
pub struct Handover {
    #[prost(bytes, tag = "1")]
    folder: Vec<u8>,
    /// Whether each job gets a folder within that.
    #[prost(bool, tag = "2")]
    pub has_subfolders: bool,
    #[prost(bytes, repeated, tag = "3")]
    flags: Vec<Vec<u8>>,
    /// Names and values by turns.
    #[prost(bytes, repeated, tag = "4")]
    variables: Vec<Vec<u8>>,
    /// Tells this offer's jobs from others in the folder.
    #[prost(fixed64, tag = "5")]
    pub token: u64,
    /// It comes after the rest, as text.
    #[prost(bytes, tag = "6")]
    tool: Vec<u8>,
}

/// A handover as the recorder that made it remembers it.
pub struct Offer {
    folder: PathBuf,
    token: u64,
}

impl Offer {
    /// Those of the jobs that have taken it.
    pub fn rosters(&self) -> Vec<Roster> {
        Roster::all_for(&self.folder, self.token)
    }

    /// Where its ranks look for the state of their session.
    pub fn beacon(&self) -> PathBuf {
        beacon(&self.folder, self.token)
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.beacon());
    }
}

fn beacon(folder: &Path, token: u64) -> PathBuf {
    folder.join(format!(".recording-{token:016x}"))
}

/// That of the offer that this rank has taken.
pub fn received_beacon() -> Option<PathBuf> {
    Handover::received().map(|handover| beacon(&handover.folder(), handover.token))
}

fn own_fingerprint() -> u64 {
    launch().map_or(0, |launch| launch.fingerprint)
}

impl Handover {
    /// What a recorder outside this rank has offered it.
    pub fn received() -> Option<Self> {
        let value = env::var_os(HANDOVER_VARIABLE)?;
        let mut fields = value.as_bytes().splitn(3, |&byte| byte == b':');
        let (fingerprint, digits, tool) = (str::from_utf8(fields.next()?).ok()?, fields.next()?, fields.next()?);
        let bytes = digits.chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        let handover = Self::decode(&*bytes.collect::<Option<Vec<_>>>()?).ok()?;
        (launch()?.fingerprint != fingerprint.parse::<u64>().ok()?).then(|| Self { tool: tool.into(), ..handover })
    }

    pub fn folder(&self) -> PathBuf {
        OsStr::from_bytes(&self.folder).into()
    }
}

/// A rank may start in another folder than we did.
fn with_full_paths(word: &OsStr, settings: &Settings) -> Vec<u8> {
    let value_start = word.as_bytes().iter().position(|&byte| byte == b'=').map_or(0, |sign| sign + 1);
    let (flag, value) = word.as_bytes().split_at(value_start);
    let full = |part: &[u8]| {
        let path = Path::new(OsStr::from_bytes(part));
        let is_config = settings.config_files.iter().any(|known| known == path) && path.is_file();
        let full = std::path::absolute(path).ok().filter(|_| is_config);
        full.map_or(part.to_vec(), |full| full.into_os_string().into_encoded_bytes())
    };
    [flag.to_vec(), value.split(|&byte| byte == b':').map(full).collect::<Vec<_>>().join(&b':')].concat()
}

/// Has the jobs that `command` starts recorded in `folder`.
pub fn offer(command: &mut Command, settings: &Settings, folder: &Path, has_subfolders: bool) -> Result<Offer> {
    let offer = Offer { folder: folder.into(), token: RandomState::new().hash_one(std::process::id()) };
    let tool = env::current_exe().context("cannot tell where this command's own file is")?;
    let is_setting = |name: &OsStr| {
        name != handshake::VARIABLE && PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
    };
    let variables = env::vars_os().filter(|(name, _)| is_setting(name));
    let handover = Handover {
        folder: std::path::absolute(folder)?.into_os_string().into_encoded_bytes(),
        has_subfolders,
        flags: settings.sources.flags.iter().map(|word| with_full_paths(word, settings)).collect(),
        variables: variables
            .flat_map(|(name, value)| [name.into_encoded_bytes(), with_full_paths(&value, settings)])
            .collect(),
        token: offer.token,
        tool: Vec::new(),
    };
    let digits: String = handover.encode_to_vec().iter().map(|byte| format!("{byte:02x}")).collect();
    let mut value = OsString::from(format!("{}:{digits}:", own_fingerprint()));
    value.push(&tool);
    command.env(HANDOVER_VARIABLE, value);
    // Open MPI splits the agent at spaces, and hands it to other hosts' shells.
    let Some(tool) = tool.to_str().filter(|tool| !tool.contains([' ', '"', '\'', '$', '`', '\\'])) else {
        return Ok(offer);
    };
    for name in AGENT_VARIABLES {
        let theirs = variable(command, name).unwrap_or_default().to_string_lossy().into_owned();
        if !theirs.contains(TAKE_OVER_COMMAND) {
            command.env(name, format!("{theirs} {tool} {TAKE_OVER_COMMAND}").trim_start());
        }
    }
    Ok(offer)
}

/// The command that led to a process, given the path that `execve` got and the process's arguments.
fn command_of(path: &OsStr, mut words: Vec<OsString>) -> Vec<OsString> {
    let mut start = [0; 2];
    let is_script =
        std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!";
    if is_script {
        // The kernel has put the interpreter first.
        words.drain(..words.iter().position(|word| word == path).unwrap_or(0));
    }
    let path = Path::new(".").join(path);
    let found = words.first().and_then(|name| Program::find(vec![name.clone()]).ok()?.path.canonicalize().ok());
    if found != path.canonicalize().ok() {
        words.splice(..words.len().min(1), [path.into()]);
    }
    words
}

/// Takes out of the environment what leads to the recorder outside.
fn leave_outer_recorder(command: &mut Command) {
    command.env_remove(handshake::VARIABLE);
    let is_runtime = |part: &&[u8]| part.ends_with(RUNTIME_NAME.as_bytes());
    for (name, value) in env::vars_os() {
        let (ours, theirs): (Vec<_>, Vec<_>) = value.as_bytes().split(|&byte| byte == b':').partition(is_runtime);
        match (ours.is_empty(), theirs.is_empty()) {
            (true, _) => {}
            (false, true) => _ = command.env_remove(name),
            (false, false) => _ = command.env(name, OsStr::from_bytes(&theirs.join(&b':'))),
        }
    }
}

/// If the tool's arguments say that it is called in place of a rank, becomes that rank's recorder, and returns only
/// why that failed.
pub fn take_over(arguments: &[OsString]) -> Result<()> {
    let words = match arguments {
        [how, path, words @ ..] if how.as_bytes() == TAKE_OVER_PROCESS.to_bytes() => command_of(path, words.to_vec()),
        [how, words @ ..] if how == TAKE_OVER_COMMAND && !words.is_empty() => words.to_vec(),
        _ => return Ok(()),
    };
    let program = Program::find(words)?;
    let is_recorded_anyway = Tool::ALL.iter().any(|tool| program.name() == tool.name());
    let mut command;
    if let Some(Handover { tool, flags, variables, .. }) = Handover::received().filter(|_| !is_recorded_anyway) {
        command = Command::new(OsStr::from_bytes(&tool));
        command.args(flags.iter().map(|word| OsStr::from_bytes(word))).arg("--").args(&program.words);
        let variables =
            variables.as_chunks().0.iter().map(|[name, value]| (OsStr::from_bytes(name), OsStr::from_bytes(value)));
        command.envs(variables.filter(|(name, _)| env::var_os(name).is_none()));
    } else {
        command = program.command();
        command.env_remove(HANDOVER_VARIABLE);
    }
    leave_outer_recorder(&mut command);
    Err(program.explain(command.exec()))
}
