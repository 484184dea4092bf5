//! Man pages and shell completions, from the definitions that the commands parse their flags with.

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::{Generator, Shell};
use omnitrace_settings::Tool;
use std::path::Path;

/// Where each shell looks, under a `share` folder.
const SHELL_FOLDERS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/site-functions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

fn commands() -> impl Iterator<Item = Command> {
    Tool::ALL
        .into_iter()
        .map(omnitrace_settings::command)
        .chain([crate::flags::command(), omnitrace_settings::session_command()])
}

fn completions_of(mut command: Command, shell: Shell) -> Vec<u8> {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    script
}

pub fn completions(shell: Shell) -> Vec<u8> {
    commands().flat_map(|command| completions_of(command, shell)).collect()
}

fn man_page(command: Command) -> std::io::Result<Vec<u8>> {
    // A page has a place only for the text that comes after the flags.
    let texts = [command.get_before_help(), command.get_after_long_help().or(command.get_after_help())];
    let texts = texts.into_iter().flatten();
    let after = texts.map(ToString::to_string).collect::<Vec<_>>().join("\n\n");
    let mut page = Vec::new();
    clap_mangen::Man::new(command.after_long_help(after)).render(&mut page)?;
    Ok(page)
}

pub fn write(share: &Path) -> Result<()> {
    let put = |folder: &str, name: String, contents: Vec<u8>| {
        let (folder, path) = (share.join(folder), share.join(folder).join(name));
        let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, contents));
        written.with_context(|| format!("cannot write {}", path.display()))
    };
    for command in commands() {
        for (shell, folder) in SHELL_FOLDERS {
            put(folder, shell.file_name(command.get_name()), completions_of(command.clone(), shell))?;
        }
        put("man/man1", format!("{}.1", command.get_name()), man_page(command)?)?;
    }
    Ok(())
}
