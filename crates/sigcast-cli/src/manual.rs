//! `sigcast man` and `sigcast completions`, from the definitions of the arguments.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_complete::Shell;

#[derive(Args)]
pub struct Man {
    /// Where to write sigcast.1 and a page for each subcommand
    directory: PathBuf,
}

#[derive(Args)]
pub struct Completions {
    /// The shell whose script to print
    shell: Shell,
}

impl Man {
    pub fn run(self, program: Command) -> Result<()> {
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(program, &self.directory))
            .with_context(|| format!("cannot write to {}", self.directory.display()))
    }
}

impl Completions {
    pub fn run(self, mut program: Command) -> Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "sigcast", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}
