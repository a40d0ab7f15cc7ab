//! Shell completions and manual pages, made from the command line's own definition.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, Command, ValueHint};
use color_eyre::Result;
use color_eyre::eyre::eyre;

#[derive(Debug, Args)]
pub struct CompletionsArgs {
    /// Which shell
    shell: clap_complete::Shell,
}

#[derive(Debug, Args)]
pub struct ManArgs {
    /// Write a page for every command into this folder instead
    #[arg(short, long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    output: Option<PathBuf>,
}

pub fn completions(args: &CompletionsArgs, mut root: Command) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "raconteur", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn man(args: &ManArgs, root: Command) -> Result<()> {
    let Some(folder) = &args.output else {
        return Ok(clap_mangen::Man::new(root).render(&mut io::stdout())?);
    };
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(root, folder))
        .map_err(|error| eyre!("cannot write to {}: {error}; choose another folder", folder.display()))
}
