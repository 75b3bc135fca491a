//! The key files of `sigcast command`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use sigcast::command::{PublicKey, SecretKey};
use sigcast_io::files;

use crate::keys;

/// The largest tables in base64, saved as UTF-16.
const MAX_SECRET: usize = 200 << 20;

/// `None` for any other kind of file.
pub(crate) fn find_secret(path: &Path) -> Result<Option<SecretKey>> {
    SecretKey::parse(&files::read_up_to(path, MAX_SECRET)?)
        .with_context(|| path.display().to_string())
}

/// The public key in a file of either half, and whether that is the secret one. A pipe is left unread.
pub fn find_public(path: &Path) -> Result<Option<(PublicKey, bool)>> {
    if files::start_holds(path, &["BEGIN SIGCAST COMMAND KEY"]) {
        return Ok(find_secret(path)?.map(|secret| (secret.public_key().clone(), true)));
    }
    files::start_holds(path, &["BEGIN SIGCAST COMMAND PUBLIC"])
        .then(|| Ok((read_public(path)?, false)))
        .transpose()
}

pub fn read_secret(path: &Path) -> Result<SecretKey> {
    let key = find_secret(path)?.with_context(|| wrong_kind(path, "secret", "key"))?;
    keys::warn_if_public(path);
    Ok(key)
}

pub fn read_public(path: &Path) -> Result<PublicKey> {
    let wrong = || wrong_kind(path, "public", "pub");
    ensure!(!files::start_holds(path, &["BEGIN SIGCAST COMMAND KEY"]), wrong());
    PublicKey::parse(&files::read_small(path)?)
        .with_context(|| path.display().to_string())?
        .with_context(wrong)
}

fn wrong_kind(path: &Path, half: &str, extension: &str) -> String {
    let name = path.display();
    format!("{name} is no {half} key for commands; `sigcast command keygen` makes NAME.{extension}")
}
