//! The keys in paths, such as `%tag%`, `%rank%` and `%env{NAME}%`.

use crate::Settings;
use crate::assignment::{entry_of, plain_name};
use rustix::process::{Pid, getpgid, getpid, getsid};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

/// A launcher's own variable comes first: within a Slurm job, `mpirun` leaves `SLURM_PROCID` counting nodes.
const RANK_VARIABLES: [&str; 6] =
    ["OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID"];
const SIZE_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"];
const SHORT_KEYS: [(u8, &str); 5] = [(b'p', "pid"), (b'j', "job"), (b'r', "rank"), (b's', "size"), (b'm', "argt_hash")];

/// An example of each key, and what it stands for.
pub const KEYS: &[(&str, &str)] = &[
    ("%tag%", "The program's name"),
    ("%argv%", "The command line, joined with _, with _ for each /"),
    ("%argt%", "The same, with only the name of the program"),
    ("%args%", "The arguments alone"),
    ("%arg0%", "One word of the command line; also %arg1% and so on"),
    ("%argt_hash%", "The MD5 sum of %argt%, or %m for short; each of the above has such a form"),
    ("%pid%", "The process id of the command as it was started, or of the process attached to; or %p"),
    ("%ppid%", "Its parent's"),
    ("%pgid%", "Its process group"),
    ("%psid%", "Its session"),
    ("%psize%", "How many children its parent has"),
    ("%job%", "SLURM_JOB_ID, or 0; or %j"),
    ("%rank%", "The rank that the launcher gave it, or 0; or %r"),
    ("%size%", "The number of ranks, or 1; or %s"),
    ("%nid%", "The rank if there is one, or else the process id"),
    ("%launch_time%", "The start, in OMNITRACE_TIME_FORMAT"),
    ("%env{USER}%", "A variable of the environment; or $env{USER}"),
    ("%cfg{SAMPLING_FREQ}%", "A setting; or $cfg{SAMPLING_FREQ}"),
];

/// A word of a command line as part of a file's name.
fn flattened(word: &OsStr) -> Vec<u8> {
    let bytes = word.as_bytes().iter().map(|&byte| if byte == b'/' { b'_' } else { byte });
    bytes.skip_while(|byte| b"._".contains(byte)).collect()
}

/// The name in `env{NAME}` or `cfg{NAME}` at the start of `text`, and what follows.
fn braced<'a>(text: &'a [u8], kind: &str) -> Option<(&'a str, &'a [u8])> {
    let inside = text.strip_prefix(kind.as_bytes())?.strip_prefix(b"{")?;
    let (name, rest) = inside.split_at(inside.iter().position(|&byte| byte == b'}')?);
    Some((str::from_utf8(name).ok()?, &rest[1..]))
}

struct Keys<'a> {
    settings: &'a Settings,
    tag: &'a OsStr,
    doubts: Vec<String>,
}

impl Keys<'_> {
    fn pid(&self) -> Pid {
        self.settings.pid.and_then(|pid| Pid::from_raw(pid.try_into().ok()?)).unwrap_or_else(getpid)
    }

    fn parent(&self) -> Option<u32> {
        let status = std::fs::read(format!("/proc/{}/status", self.pid())).ok()?;
        String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    }

    fn command(&self) -> Vec<Vec<u8>> {
        let Some(pid) = self.settings.pid else {
            return self.settings.sources.command.iter().map(|word| flattened(word)).collect();
        };
        let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let words = line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0);
        words.map(|word| flattened(OsStr::from_bytes(word))).collect()
    }

    fn of_command(&self, key: &str) -> Option<Vec<u8>> {
        let arguments = || self.command().into_iter().skip(1);
        Some(match key {
            "tag" => self.tag.as_bytes().to_vec(),
            "argv" => self.command().join(&b'_'),
            "argt" => [self.tag.as_bytes().to_vec()].into_iter().chain(arguments()).collect::<Vec<_>>().join(&b'_'),
            "args" => arguments().collect::<Vec<_>>().join(&b'_'),
            _ => self.command().into_iter().nth(key.strip_prefix("arg")?.parse().ok()?).unwrap_or_default(),
        })
    }

    fn value(&self, key: &str) -> Option<Vec<u8>> {
        let settings = self.settings;
        let text = match key {
            "pid" => self.pid().to_string(),
            "ppid" => self.parent().unwrap_or(0).to_string(),
            "pgid" => Pid::as_raw(getpgid(Some(self.pid())).ok()).to_string(),
            "psid" => Pid::as_raw(getsid(Some(self.pid())).ok()).to_string(),
            "psize" => {
                let siblings =
                    std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.parent().unwrap_or(0)));
                siblings.map_or(1, |pids| pids.split_whitespace().count().max(1)).to_string()
            }
            "job" => settings.number_in(&["SLURM_JOB_ID"]).unwrap_or(0).to_string(),
            "rank" => settings.rank().unwrap_or(0).to_string(),
            "size" => settings.rank_count().unwrap_or(1).to_string(),
            "nid" => settings.rank().map_or_else(|| self.pid().to_string(), |rank| rank.to_string()),
            "launch_time" => settings.launch_time().to_owned(),
            _ => match key.strip_suffix("_hash") {
                Some(key) => format!("{:x}", md5::compute(self.of_command(key)?)),
                None => return self.of_command(key),
            },
        };
        Some(text.into())
    }

    fn variable(&mut self, name: &str) -> Vec<u8> {
        let value = self.settings.sources.environment.get(OsStr::new(name));
        self.doubts
            .extend(value.is_none().then(|| format!("{} is not set, so it stands for nothing", name.escape_debug())));
        value.cloned().unwrap_or_default().into_vec()
    }

    fn setting(&mut self, name: &str) -> Vec<u8> {
        let variable = entry_of(&plain_name(name)).and_then(|entry| entry.variable());
        let found = self.settings.pairs().into_iter().find(|(known, _)| Some(&*plain_name(known)) == variable);
        self.doubts.extend(
            found.is_none().then(|| format!("{} is not a setting, so it stands for nothing", name.escape_debug())),
        );
        found.unwrap_or_default().1.into()
    }

    /// The value of the key that `text` starts with, and what follows it.
    fn take<'t>(&mut self, text: &'t [u8]) -> Option<(Vec<u8>, &'t [u8])> {
        let (&sign, after) = text.split_first().filter(|(sign, _)| b"%$".contains(sign))?;
        let closed = |(name, rest): (&'t str, &'t [u8])| {
            Some((name, if sign == b'%' { rest.strip_prefix(b"%")? } else { rest }))
        };
        if let Some((name, rest)) = braced(after, "env").and_then(closed) {
            return Some((self.variable(name), rest));
        }
        if let Some((name, rest)) = braced(after, "cfg").and_then(closed) {
            return Some((self.setting(name), rest));
        }
        let length = after.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
        let (key, rest) =
            (str::from_utf8(&after[..length]).ok().filter(|_| sign == b'%')?, after[length..].strip_prefix(b"%"));
        let long = rest.and_then(|rest| Some((self.value(key)?, rest)));
        let short = || {
            let is_alone = !after.get(1).is_some_and(u8::is_ascii_alphabetic);
            let (_, key) = SHORT_KEYS.iter().find(|(letter, _)| is_alone && after.first() == Some(letter))?;
            Some((self.value(key)?, &after[1..]))
        };
        let found = long.or_else(short);
        let looks_like_one = found.is_none() && rest.is_some() && !key.is_empty();
        self.doubts.extend(looks_like_one.then(|| format!("%{key}% is not a key, so it stays as it is")));
        found
    }

    fn expand(&mut self, pattern: &OsStr) -> PathBuf {
        let (mut rest, mut path) = (pattern.as_bytes(), Vec::new());
        // No shell has expanded it in a config file.
        if rest.starts_with(b"~/") {
            (path, rest) = (self.variable("HOME"), &rest[1..]);
        }
        while let Some((&byte, after_byte)) = rest.split_first() {
            let text;
            (text, rest) = self.take(rest).unwrap_or((vec![byte], after_byte));
            path.extend(text);
        }
        OsString::from_vec(path).into()
    }
}

impl Settings {
    /// `pattern` with its keys filled in, for the program called `tag`.
    pub fn expand(&self, pattern: impl AsRef<OsStr>, tag: &OsStr) -> PathBuf {
        Keys { settings: self, tag, doubts: Vec::new() }.expand(pattern.as_ref())
    }

    pub(crate) fn doubts_about_keys(&self) -> Vec<String> {
        let patterns = [&self.output_path, &self.output_prefix.0, &self.trace_file];
        let doubts = patterns.into_iter().flat_map(|pattern| {
            let mut keys = Keys { settings: self, tag: "".as_ref(), doubts: Vec::new() };
            keys.expand(pattern.as_os_str());
            keys.doubts.into_iter().map(move |doubt| format!("in {pattern:?}, {doubt}"))
        });
        doubts.collect()
    }

    fn number_in(&self, variables: &[&str]) -> Option<u64> {
        variables.iter().find_map(|name| self.sources.environment.get(OsStr::new(name))?.to_str()?.parse().ok())
    }

    /// This process's rank, if a launcher has given it one.
    pub fn rank(&self) -> Option<u64> {
        self.number_in(&RANK_VARIABLES)
    }

    pub fn rank_count(&self) -> Option<u64> {
        self.number_in(&SIZE_VARIABLES)
    }

    /// The time of the first call, as `time_format` writes it.
    pub fn launch_time(&self) -> &str {
        self.sources.launch_time.get_or_init(|| self.time_format.apply(&jiff::ZonedDateTime::now()).unwrap_or_default())
    }
}
