//! The version of a JSON or TOML file. It is read before all else, so that a later file is named as
//! such, and not called damaged for a field that this program does not know.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::text;

pub const VERSION: u32 = 1;

/// A file that has no version, or does not parse, passes: its own reader says what is wrong.
pub fn refuse_later(path: &Path, file: &[u8]) -> Result<()> {
    let text = text::decode(file).unwrap_or_default();
    let in_json = || serde_json::from_str::<serde_json::Value>(&text).ok()?["version"].as_i64();
    let in_toml = || text.parse::<toml::Table>().ok()?.get("version")?.as_integer();
    check(path, in_json().or_else(in_toml).unwrap_or(0))
}

pub fn check(path: &Path, found: i64) -> Result<()> {
    ensure!(
        found <= VERSION.into(),
        "{} is of version {found}, and this sigcast reads version {VERSION}; keep the file, and use a later sigcast",
        path.display()
    );
    Ok(())
}

/// Reads a small file, unless it is of a later version.
pub fn read(path: &Path) -> Result<zeroize::Zeroizing<Vec<u8>>> {
    let file = crate::files::read_small(path)?;
    refuse_later(path, &file).map(|()| file)
}
