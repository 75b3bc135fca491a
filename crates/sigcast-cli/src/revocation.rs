//! "Compromised from period i": small files that a verifier's operator installs, as they do its keys.
//!
//! They are not signed. Only the thief could be sure to still have a key that could sign one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sigcast::Timestamp;
use sigcast::flow::Trust;
use sigcast::key::{KeyId, PublicKey};

use crate::version::VERSION;
use crate::{console, settings, text};

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    version: u32,
    key_id: String,
    compromised_from_period: u64,
}

impl Revocation {
    pub fn new(key: &PublicKey, period: u64) -> Self {
        Self {
            version: VERSION,
            key_id: hex::encode(key.id().as_bytes()),
            compromised_from_period: period,
        }
    }

    fn is_for(&self, key: &KeyId) -> bool {
        settings::parse_hex(&self.key_id) == Ok(*key.as_bytes())
    }

    pub fn read(path: &Path) -> Result<Self> {
        let file = crate::version::read(path)?;
        let parse = || {
            let read: Self = serde_json::from_str(&text::decode(&file)?)?;
            ensure!(read.version == VERSION, "it is not of version {VERSION}");
            ensure!(settings::parse_hex(&read.key_id).is_ok(), "its key id is damaged");
            Ok(read)
        };
        parse().with_context(|| {
            format!("{} is no usable revocation; `sigcast revoke` writes one", path.display())
        })
    }
}

#[derive(Default)]
pub struct Revocations {
    all: Vec<Revocation>,
    pub files: Vec<PathBuf>,
}

impl Revocations {
    /// Each path is a file, or a directory of them in which hidden files and directories are passed over.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            if !path.is_dir() {
                files.push(path.clone());
                continue;
            }
            for entry in
                path.read_dir().with_context(|| format!("cannot read {}", path.display()))?
            {
                files.extend(
                    Some(entry?)
                        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
                        .map(|entry| entry.path())
                        .filter(|path| !path.is_dir()),
                );
            }
        }
        Ok(Self {
            all: files.iter().map(|file| Revocation::read(file)).collect::<Result<_>>()?,
            files,
        })
    }

    /// Says which are in force, and which are for no key among `trusted`.
    pub fn announce(&self, trusted: &[Trust]) {
        for (one, file) in self.all.iter().zip(&self.files) {
            match trusted.iter().map(|trust| trust.key().id()).find(|id| one.is_for(id)) {
                Some(id) => console::info(format!(
                    "key {id} is revoked from period {}",
                    one.compromised_from_period
                )),
                None => console::notice(format!(
                    "{} is for a key that is not trusted here",
                    file.display()
                )),
            }
        }
    }

    /// The last instant for which `key` is still good.
    pub fn last_good(&self, key: &PublicKey) -> Timestamp {
        let own = self.all.iter().filter(|one| one.is_for(&key.id()));
        let start = own
            .map(|one| one.compromised_from_period)
            .min()
            .zip(key.schedule())
            .map(|(period, schedule)| schedule.start_of(period));
        Timestamp::from_micros(start.map_or(u64::MAX, |start| start.as_micros().saturating_sub(1)))
    }
}
