//! The directories that systemd, or the user's environment, gives the program.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};

/// For what must outlast a restart. It is made if it is missing.
pub fn state_directory() -> Result<PathBuf> {
    let shared =
        || first_of("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
    let directory = first_of("STATE_DIRECTORY")
        .or_else(|| Some(shared()?.join("sigcast")))
        .context("neither STATE_DIRECTORY, XDG_STATE_HOME nor a home directory is set")?;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&directory);
    made.with_context(|| format!("cannot make {}", directory.display())).map(|()| directory)
}

/// A unit's own, which is in memory and goes when the unit stops.
pub fn runtime_directory() -> Option<PathBuf> {
    first_of("RUNTIME_DIRECTORY")
}

/// Where the files go that a configuration has the program write. That is its own directory, unless
/// a unit makes that read-only and gives a state directory.
pub fn directory_to_write(configuration: &Path) -> PathBuf {
    let is_read_only = || access(super::directory_of(configuration), AccessFlags::W_OK).is_err();
    let own = || configuration.parent().unwrap_or(Path::new("")).into();
    first_of("STATE_DIRECTORY").filter(|_| is_read_only()).unwrap_or_else(own)
}

/// systemd lists several, and the XDG specification ignores a relative one.
fn first_of(variable: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os(variable)?).next().filter(|path| path.is_absolute())
}
