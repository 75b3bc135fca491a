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

/// Where a file goes that a configuration has the program write. That is beside the configuration,
/// unless a unit makes that place read-only and gives a state directory.
pub fn place_to_write(configuration: &Path, name: &Path) -> PathBuf {
    let beside = configuration.with_file_name("").join(name);
    let is_usable = || {
        beside.is_symlink()
            || super::is_stream(&beside)
            || access(&beside, AccessFlags::W_OK).is_ok()
            || access(super::directory_of(&beside), AccessFlags::W_OK).is_ok()
    };
    first_of("STATE_DIRECTORY").filter(|_| !is_usable()).map_or(beside, |state| state.join(name))
}

/// systemd lists several, and the XDG specification ignores a relative one.
fn first_of(variable: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os(variable)?).next().filter(|path| path.is_absolute())
}
