//! Replay protection across a restart: for each key, a time up to which all is refused.
//!
//! A floor is stored ahead of use, so that a crash at any instant leaves one that covers every
//! payload delivered. The price is that after a crash up to [`LEASE`] of new packets is refused.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sigcast::Timestamp;
use sigcast::key::{KeyId, PublicKey};

use crate::files;
use crate::version::VERSION;

const LEASE: Duration = Duration::from_secs(1);

pub(super) struct State {
    path: PathBuf,
    /// By key id in hexadecimal. Keys that are not trusted today keep their entry.
    stored: BTreeMap<String, u64>,
    in_use: HashMap<KeyId, Lease>,
    /// A forgery that passed a low level could raise a floor, so no other level may use them.
    level: Option<usize>,
    _lock: File,
}

struct Lease {
    latest_delivered: Timestamp,
    until: Timestamp,
}

impl State {
    pub(super) fn open(path: &Path, level: Option<usize>) -> Result<Self> {
        let lock = files::lock_beside(path, "verifier")?;
        let (stored, stored_level) = match path.symlink_metadata().is_ok() {
            true => parse(&crate::version::read(path)?).with_context(|| {
                format!(
                    "{} is no usable state file; deleting it lets recent packets be replayed once",
                    path.display()
                )
            })?,
            false => (BTreeMap::new(), level),
        };
        ensure!(
            stored_level == level,
            "{} was kept by a verifier with another --level; give each level a state file of its own",
            path.display()
        );
        let state = Self { path: path.into(), stored, in_use: HashMap::new(), level, _lock: lock };
        state.save()?;
        Ok(state)
    }

    pub(super) fn floors(&self, keys: &[PublicKey]) -> impl Iterator<Item = (KeyId, Timestamp)> {
        let floor = |id: KeyId| {
            Some((id, Timestamp::from_micros(*self.stored.get(&hex::encode(id.as_bytes()))?)))
        };
        keys.iter().map(PublicKey::id).filter(|id| !self.in_use.contains_key(id)).filter_map(floor)
    }

    /// Makes sure that the stored floor covers a payload, before it is delivered. Output that
    /// appears only when finished is covered by [`Self::settle`], so a failed run can be repeated.
    pub(super) fn cover(
        &mut self,
        key: KeyId,
        signed_at: Timestamp,
        is_seen_at_once: bool,
    ) -> Result<()> {
        if let Some(lease) = self.in_use.get_mut(&key).filter(|lease| signed_at <= lease.until) {
            lease.latest_delivered = lease.latest_delivered.max(signed_at);
            return Ok(());
        }
        let until = signed_at.saturating_add(LEASE);
        self.stored.insert(hex::encode(key.as_bytes()), until.as_micros());
        if is_seen_at_once {
            self.save()?;
        }
        self.in_use.insert(key, Lease { latest_delivered: signed_at, until });
        Ok(())
    }

    /// Gives back the unused part of each lease, so that a restart refuses no later block.
    pub(super) fn settle(&mut self) -> Result<()> {
        for (key, lease) in self.in_use.drain() {
            self.stored.insert(hex::encode(key.as_bytes()), lease.latest_delivered.as_micros());
        }
        self.save()
    }

    fn save(&self) -> Result<()> {
        let mut content = json!({ "version": VERSION, "floors": self.stored });
        if let Some(level) = self.level {
            content["level"] = level.into();
        }
        files::replace_durably(&self.path, format!("{content}\n").as_bytes())
    }
}

fn parse(content: &[u8]) -> Result<(BTreeMap<String, u64>, Option<usize>)> {
    let mut file: Value = serde_json::from_slice(content)?;
    ensure!(file["version"] == VERSION, "it is not of version {VERSION}");
    let floors: BTreeMap<String, u64> = serde_json::from_value(file["floors"].take())?;
    let is_id = |id: &String| {
        id.len() == 64 && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    };
    ensure!(floors.keys().all(is_id), "a key id is damaged");
    Ok((floors, serde_json::from_value(file["level"].take())?))
}
