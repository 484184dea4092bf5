//! `--merge`: one trace of whatever the ranks of a job have left.

use crate::input::find_completed_run;
use crate::output::say;
use anyhow::{Result, bail};
use omnitrace_analysis::{bytes, count, printable};
use omnitrace_exports::profile_files;
use omnitrace_merge::Run;
use omnitrace_settings::Settings;
use std::io::Write;
use std::path::Path;

pub fn merge(folder: &Path, settings: &Settings) -> Result<()> {
    let job = match find_completed_run(folder)? {
        (Run::Job(job), _) => job,
        (Run::Single(path), _) if path == folder => bail!("{} is a file; name the folder of a job", path.display()),
        (Run::Single(path), _) => {
            bail!("the newest run there, {}, was no job of several ranks; name the folder of one", path.display())
        }
    };
    let path = job.merged_path();
    let merged = job.merge(&path, (!settings.exact).then_some(settings.slice_budget.into()), None)?;
    for note in merged.losses.iter().chain(&merged.notes) {
        say(&note.to_string());
    }
    profile_files::write_missing(&job).iter().for_each(|line| say(&line.to_string()));
    let (ranks, size, slices) = (count(job.files.len() as u64), bytes(merged.bytes), count(merged.slices));
    let path = printable(&path.to_string_lossy(), usize::MAX);
    Ok(writeln!(
        std::io::stdout(),
        "Merged {ranks} of {} ranks: {path} ({size}, {slices} slices)",
        count(job.rank_count().into())
    )?)
}
