//! Keeps a stored PIN from locking its token, however often a service is restarted.
//!
//! A stored PIN that was wrong is noted in the state directory, by two bytes of a hash, until the token
//! takes one. A typed PIN is never noted, since even those bytes narrow down a short one.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cryptoki::slot::TokenInfo;
use sha2::{Digest, Sha256};
use sigcast_io::files;
use zeroize::Zeroizing;

const REMEMBERED: usize = 64;
/// Stands for a PIN while it is tried, and stays if a kill hides the outcome.
const UNKNOWN: &str = "????";

#[derive(Clone)]
pub struct Pin {
    pub bytes: Zeroizing<Vec<u8>>,
    pub is_typed: bool,
    /// The token has taken this PIN before, and nobody has asked for this try.
    pub is_kept: bool,
}

/// The PINs that one token has refused.
pub(super) struct Refusals {
    token: String,
    /// `None` if nothing can be stored.
    path: Option<PathBuf>,
    hashes: Vec<String>,
}

impl Refusals {
    /// `token` is the name that tells one token from all others.
    pub(super) fn of(token: &str) -> Self {
        let name = format!("wrong-pins-{}", hex::encode(&Sha256::digest(token)[..8]));
        let path = files::state_directory().ok().map(|directory| directory.join(name));
        let stored = path.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
        let hashes = stored.iter().flat_map(|text| text.lines()).map(String::from).collect();
        Self { token: token.into(), path, hashes }
    }

    /// Fails unless the PIN is worth trying.
    pub(super) fn begin(&mut self, pin: &Pin, token: &TokenInfo) -> Result<()> {
        const BY_HAND: &str =
            "run `sigcast pubkey` on a terminal with no file for the PIN, and type it";
        if pin.is_typed && !pin.is_kept {
            return Ok(());
        }
        ensure!(
            !self.hashes.contains(&self.hash(pin)),
            "the PIN is wrong: it has failed before, and is not tried again; correct it, or delete {} if the token's PIN has changed",
            self.path.clone().unwrap_or_default().display()
        );
        ensure!(
            !token.user_pin_final_try(),
            "one more wrong PIN would lock the token, so a stored one is not tried; {BY_HAND}"
        );
        let knows_all = !self.hashes.iter().any(|hash| hash == UNKNOWN);
        if self.store(Some(UNKNOWN)).is_err() {
            self.path = None;
        }
        ensure!(
            (knows_all && self.path.is_some()) || !token.user_pin_count_low(),
            "a PIN has failed on the token, and the state directory does not say which, so a stored one is not tried; {BY_HAND}"
        );
        Ok(())
    }

    pub(super) fn note_right(self) {
        // At worst a wrong PIN stays noted.
        let _ = self.path.map(std::fs::remove_file);
    }

    /// `is_wrong` unless the token has failed for another reason.
    pub(super) fn note_failure(self, pin: &Pin, is_wrong: bool) -> Result<()> {
        if pin.is_typed {
            return Ok(());
        }
        self.store(is_wrong.then(|| self.hash(pin)).as_deref())
    }

    fn store(&self, last: Option<&str>) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let earlier = self.hashes.iter().map(String::as_str).filter(|hash| Some(*hash) != last);
        let lines = Vec::from_iter(earlier.chain(last));
        let kept = lines[lines.len().saturating_sub(REMEMBERED)..].join("\n");
        files::replace_with_mode(path, kept.as_bytes(), 0o600)
    }

    fn hash(&self, pin: &Pin) -> String {
        let hash = Sha256::new().chain_update(&self.token).chain_update(&pin.bytes).finalize();
        hex::encode(&hash[..2])
    }
}
