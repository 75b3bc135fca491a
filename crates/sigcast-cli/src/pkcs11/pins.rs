//! Keeps a stored PIN from locking its token, however often a service is restarted.
//!
//! A PIN that was wrong is remembered in the state directory, by two bytes of a hash. That is enough
//! to know it again, and does not give it away.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cryptoki::slot::TokenInfo;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::files;

const REMEMBERED: usize = 64;

#[derive(Clone)]
pub struct Pin {
    pub bytes: Zeroizing<Vec<u8>>,
    /// Someone has typed it just now, and so has asked for it to be tried.
    pub is_typed: bool,
}

/// The PINs that one token has refused.
pub(super) struct Refusals {
    token: String,
    /// `None` if nothing can be stored.
    path: Option<PathBuf>,
    hashes: Vec<String>,
}

impl Refusals {
    /// `token` tells it from all others.
    pub(super) fn of(token: &str) -> Self {
        let name = format!("wrong-pins-{}", hex::encode(&Sha256::digest(token)[..8]));
        let path = files::state_directory().ok().map(|directory| directory.join(name));
        let stored = path.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
        let hashes = stored.iter().flat_map(|text| text.lines()).map(String::from).collect();
        Self {
            token: token.into(),
            path: path.filter(|path| files::ensure_writable(path).is_ok()),
            hashes,
        }
    }

    pub(super) fn ensure_worth_trying(&self, pin: &Pin, token: &TokenInfo) -> Result<()> {
        const BY_HAND: &str =
            "run `sigcast pubkey` on a terminal with no file for the PIN, and type it";
        if pin.is_typed {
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
        ensure!(
            self.path.is_some() || !token.user_pin_count_low(),
            "a PIN has failed on the token, and with no state directory to write it is not known which, so a stored one is not tried; {BY_HAND}"
        );
        Ok(())
    }

    pub(super) fn note(mut self, pin: &Pin, is_wrong: bool) -> Result<()> {
        let (hash, before) = (self.hash(pin), self.hashes.clone());
        self.hashes.retain(|known| *known != hash);
        self.hashes.extend(is_wrong.then_some(hash));
        let kept = &self.hashes[self.hashes.len().saturating_sub(REMEMBERED)..];
        let path = self.path.filter(|_| kept != before);
        path.map_or(Ok(()), |path| {
            files::replace_with_mode(&path, kept.join("\n").as_bytes(), 0o600)
        })
    }

    fn hash(&self, pin: &Pin) -> String {
        hex::encode(
            &Sha256::new().chain_update(&self.token).chain_update(&pin.bytes).finalize()[..2],
        )
    }
}
