//! "Compromised from period i": small files that a verifier's operator installs, as they do its keys.
//!
//! They are not signed, so they are for verifiers that have no root key.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sigcast::Timestamp;
use sigcast::key::{KeyId, PublicKey};
use sigcast::trust::{Revocation, Theft};
use sigcast_io::{clock, console, units};

use super::Trusted;
use crate::settings;
use crate::version::REVOCATION;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RevocationFile {
    version: u32,
    key_id: String,
    compromised_from_period: u64,
    /// When the theft was claimed, in RFC 3339. Version 1 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    declared_at: Option<String>,
}

impl RevocationFile {
    pub fn new(key: &PublicKey, period: u64) -> Self {
        Self {
            version: REVOCATION.latest,
            key_id: hex::encode(key.id().as_bytes()),
            compromised_from_period: period,
            declared_at: Some(units::date(clock::now())),
        }
    }

    fn declared_at(&self) -> Option<Timestamp> {
        settings::parse_date(self.declared_at.as_deref()?, "00:00:00").ok()
    }

    pub fn read(path: &Path) -> Result<Self> {
        let file = REVOCATION.read(path)?;
        let parse = || {
            let read: Self = REVOCATION.parse_json(&file)?;
            ensure!(settings::parse_hex(&read.key_id).is_ok(), "its key id is damaged");
            let is_sound = read.declared_at.is_none() || read.declared_at().is_some();
            ensure!(is_sound, "its declared_at is no date");
            Ok(read)
        };
        parse().with_context(|| {
            format!("{} is no usable revocation; `sigcast revoke` writes one", path.display())
        })
    }
}

/// Each path is a file, or a directory of them in which hidden files and directories are passed over.
pub(super) fn read_all(paths: &[PathBuf], trusted: &mut Trusted) -> Result<()> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        for entry in path.read_dir().with_context(|| format!("cannot read {}", path.display()))? {
            let entry = entry?;
            if !entry.file_name().as_encoded_bytes().starts_with(b".") && !entry.path().is_dir() {
                files.push(entry.path());
            }
        }
    }
    for path in files {
        let file = RevocationFile::read(&path)?;
        let id = KeyId::from_bytes(settings::parse_hex(&file.key_id).map_err(anyhow::Error::msg)?);
        let (from_period, name) = (file.compromised_from_period, path.display());
        match trusted.list.entries().iter().any(|trust| trust.key().id() == id) {
            true => console::info(format!("key {id} is revoked from period {from_period}")),
            false => console::notice(format!("{name} is for a key that is not trusted here")),
        }
        let theft = Theft { from_period, declared_at: file.declared_at() };
        trusted.list.revoke(Revocation::of(id).after(theft));
        trusted.revoked_here.push(Revocation::of(id).after(theft));
        trusted.files.push(path);
    }
    Ok(())
}
