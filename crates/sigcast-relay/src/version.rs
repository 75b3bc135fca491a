//! The versions of JSON and TOML files. Each format has its own, so one can change while the others'
//! files still open.
//!
//! A file's version is read before all else, so that a later file is named as such, and not called
//! damaged for a field that this program does not know.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sigcast_io::text;
use zeroize::Zeroizing;

pub(crate) const FLOW_STATE: Format = Format { latest: 1 };
pub(crate) const COMMAND_STATE: Format = Format { latest: 1 };
pub(crate) const REVOCATION: Format = Format { latest: 2 };
pub(crate) const SERVER_NUMBERS: Format = Format { latest: 1 };
/// Trustees' shares, and rulings.
pub const CASE: Format = Format { latest: 1 };
pub(crate) const RUN_FILE: Format = Format { latest: 1 };
pub const SCHEMA: Format = Format { latest: 1 };
pub(crate) const TRUST_FILE: Format = Format { latest: 1 };

#[derive(Clone, Copy)]
pub struct Format {
    /// The version that is written. Every one from 1 up to it is read.
    pub latest: u32,
}

impl Format {
    /// Reads a small file, unless it is of a later version.
    pub fn read(self, path: &Path) -> Result<Zeroizing<Vec<u8>>> {
        let file = sigcast_io::files::read_small(path)?;
        self.refuse_later(path, &file).map(|()| file)
    }

    /// A file that has no version, or does not parse, passes: its own reader says what is wrong.
    pub fn refuse_later(self, path: &Path, file: &[u8]) -> Result<()> {
        let text = text::decode(file).unwrap_or_default();
        let in_json = || serde_json::from_str::<serde_json::Value>(&text).ok()?["version"].as_i64();
        let in_toml = || text.parse::<toml::Table>().ok()?.get("version")?.as_integer();
        let found = in_json().or_else(in_toml).unwrap_or(0);
        ensure!(
            found <= self.latest.into(),
            "{} is of version {found}, and this sigcast reads version {}; keep the file, and use a later sigcast",
            path.display(),
            self.latest
        );
        Ok(())
    }

    /// Parses a JSON object whose `version` is one that this format has had.
    pub fn parse_json<T: DeserializeOwned>(self, file: &[u8]) -> Result<T> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let text = text::decode(file)?;
        let parsed = serde_json::from_str(&text)?;
        self.ensure_known(serde_json::from_str::<Versioned>(&text)?.version).map(|()| parsed)
    }

    pub fn ensure_known(self, found: u32) -> Result<()> {
        ensure!((1..=self.latest).contains(&found), "it is not of version {}", self.latest);
        Ok(())
    }
}

#[test]
fn a_format_reads_its_earlier_versions_and_leaves_other_formats_alone() {
    let (raised, path) = (Format { latest: 2 }, Path::new("file"));
    assert!(raised.ensure_known(1).is_ok() && raised.ensure_known(2).is_ok());
    assert!(raised.ensure_known(0).is_err() && raised.ensure_known(3).is_err());
    assert!(raised.refuse_later(path, br#"{"version":2}"#).is_ok());
    assert!(CASE.refuse_later(path, br#"{"version":2}"#).is_err());
    assert!(SCHEMA.refuse_later(path, b"version = 2").is_err());
}
