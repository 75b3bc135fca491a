//! "Compromised from period i": small files that a verifier's operator installs, as they do its keys.
//!
//! They are not signed. Only the thief could be sure to still have a key that could sign one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sigcast::Timestamp;
use sigcast::flow::Trust;
use sigcast::key::{KeyId, PublicKey};
use sigcast_io::{clock, console, units};

use crate::settings;
use crate::version::REVOCATION;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    version: u32,
    key_id: String,
    compromised_from_period: u64,
    /// When the theft was claimed, in RFC 3339. Version 1 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    declared_at: Option<String>,
}

impl Revocation {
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

    fn is_for(&self, key: &KeyId) -> bool {
        settings::parse_hex(&self.key_id) == Ok(*key.as_bytes())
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

/// What revocations say of one instant of a key's life.
pub enum Claim {
    NotRevoked,
    /// The earliest time at which a theft that covers the instant was claimed.
    DeclaredAt(Timestamp),
    /// A revocation covers the instant, and does not say when it was made.
    Undated,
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
            let cannot_read = || format!("cannot read {}", path.display());
            for entry in path.read_dir().with_context(cannot_read)? {
                let entry = entry?;
                if !entry.file_name().as_encoded_bytes().starts_with(b".") && !entry.path().is_dir()
                {
                    files.push(entry.path());
                }
            }
        }
        let all = files.iter().map(|file| Revocation::read(file)).collect::<Result<_>>()?;
        Ok(Self { all, files })
    }

    /// Says which revocations are in force, and which are for no key among `trusted`.
    pub fn announce(&self, trusted: &[Trust]) {
        for (one, file) in self.all.iter().zip(&self.files) {
            let (period, file) = (one.compromised_from_period, file.display());
            match trusted.iter().map(|trust| trust.key().id()).find(|id| one.is_for(id)) {
                Some(id) => console::info(format!("key {id} is revoked from period {period}")),
                None => console::notice(format!("{file} is for a key that is not trusted here")),
            }
        }
    }

    pub fn claim_on(&self, key: &PublicKey, signed_at: Timestamp) -> Claim {
        let covers = |one: &&Revocation| {
            let start = key.schedule().map(|periods| periods.start_of(one.compromised_from_period));
            one.is_for(&key.id()) && start.is_some_and(|start| start <= signed_at)
        };
        // A missing date sorts first.
        match self.all.iter().filter(covers).map(Revocation::declared_at).min() {
            None => Claim::NotRevoked,
            Some(None) => Claim::Undated,
            Some(Some(time)) => Claim::DeclaredAt(time),
        }
    }

    /// The last instant for which `key` is still good.
    pub fn last_good(&self, key: &PublicKey) -> Timestamp {
        let own = self.all.iter().filter(|one| one.is_for(&key.id()));
        let period = own.map(|one| one.compromised_from_period).min();
        let start = period.zip(key.schedule()).map(|(period, schedule)| schedule.start_of(period));
        Timestamp::from_micros(start.map_or(u64::MAX, |start| start.as_micros().saturating_sub(1)))
    }
}
