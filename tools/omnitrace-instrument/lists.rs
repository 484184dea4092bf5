//! Shows the user which functions were chosen.

use anyhow::{Result, bail};
use omnitrace_analysis::{count, printable};
use omnitrace_instrument::{Inventory, List, Naming};
use omnitrace_recorder::{OutputFolder, list_files};
use omnitrace_settings::{Listing, Settings};
use std::ffi::OsStr;
use std::io::{BufWriter, Write};

fn to_print(settings: &Settings) -> impl Iterator<Item = (List, Listing)> {
    let asked = [
        (List::Available, settings.print_available),
        (List::Instrumented, settings.print_instrumented),
        (List::Excluded, settings.print_excluded),
        (List::Overlapping, settings.print_overlapping),
        (List::Coverage, settings.print_coverage),
    ];
    asked.into_iter().filter_map(|(list, listing)| Some((list, listing?)))
}

pub fn any_to_print(settings: &Settings) -> bool {
    to_print(settings).next().is_some()
}

/// What the `--print-*` flags ask for, on standard output.
pub fn print(inventories: &[Inventory], settings: &Settings) -> Result<()> {
    let mut output = BufWriter::new(std::io::stdout().lock());
    for (list, listing) in to_print(settings) {
        let naming = match listing {
            Listing::Modules => Naming::Modules,
            Listing::Functions | Listing::Labels => Naming::Functions { labelled: listing == Listing::Labels },
            Listing::Pairs | Listing::LabelledPairs => Naming::Pairs { labelled: listing == Listing::LabelledPairs },
        };
        list.print(inventories, naming, &mut output)?;
    }
    Ok(output.flush()?)
}

/// With `--error`, fails if a chosen function is unsafe to patch.
pub fn check_skips(inventories: &[Inventory], settings: &Settings) -> Result<()> {
    let mut skipped = List::Excluded.of(inventories).filter(|entry| settings.fatal_skips && entry.is_unsafe);
    let Some(first) = skipped.next() else { return Ok(()) };
    let (name, reason) = (printable(&first.name, usize::MAX), &first.reason);
    bail!("{name} and {} more cannot be patched ({reason}); leave them out with -E, or drop --error", skipped.count())
}

/// Writes the files under `instrumentation/` for the program called `tag`, and sums them up on standard error.
pub fn write(inventories: &[Inventory], settings: &Settings, tag: &OsStr) -> Result<()> {
    let (all, excluded) = (List::Available.of(inventories).count(), List::Excluded.of(inventories));
    let (left_out, unsafe_to_patch) = (excluded.clone().count(), excluded.filter(|entry| entry.is_unsafe).count());
    let [probed, all, by_choice, unsafe_to_patch] =
        [all - left_out, all, left_out - unsafe_to_patch, unsafe_to_patch].map(|figure| count(figure as u64));
    eprintln!(
        "omnitrace: {probed} of {all} functions get probes. Skipped: {by_choice} by the selection and {unsafe_to_patch} as unsafe to patch."
    );
    let mut lists = list_files(settings, &OutputFolder::base(settings, tag));
    lists.add(inventories, &List::ALL)?;
    eprintln!("The lists, with the reasons, are in {}", lists.folder.display());
    Ok(())
}
