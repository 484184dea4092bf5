//! The profile, as tables or as CSV.

use crate::input::Input;
use crate::output;
use anyhow::Result;
use omnitrace_analysis::{FlatProfile, printable};
use omnitrace_perfetto::Scope;
use omnitrace_settings::Settings;
use std::io::Write;

const WIDTH: usize = 160;

fn read(input: &Input) -> Result<FlatProfile> {
    let mut profile = FlatProfile::default();
    input.feed(Scope::Profile, &mut profile)?;
    Ok(profile)
}

pub fn write_text(input: &Input, settings: &Settings) -> Result<()> {
    let profile = read(input)?;
    output::write(settings, |output| {
        writeln!(output, "Flat profile of {}", input.path().display())?;
        profile.write_tables(output, usize::MAX, WIDTH)?;
        writeln!(output)?;
        Ok(profile.notes.iter().try_for_each(|note| writeln!(output, "{}", printable(note, usize::MAX)))?)
    })
}

pub fn write_csv(input: &Input, settings: &Settings) -> Result<()> {
    let profile = read(input)?;
    output::write(settings, |output| Ok(profile.write_csv(output)?))
}
