//! Key files, with errors that say what to do.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, anyhow};
use sigcast::key::{PublicKey, SecretKey};

use crate::{console, files};

pub fn read_secret(path: &Path) -> Result<SecretKey> {
    let key = SecretKey::parse(&files::read_small(path)?).map_err(|cause| {
        anyhow!("{}: {cause}; give the NAME.key that `sigcast keygen NAME` writes", path.display())
    })?;
    if path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o004 != 0) {
        console::warning(format!("every user can read {0}; run `chmod 600 {0}`", path.display()));
    }
    Ok(key)
}

pub fn read_public(path: &Path) -> Result<PublicKey> {
    PublicKey::parse(&files::read_small(path)?).map_err(|cause| {
        anyhow!("{}: {cause}; give the NAME.pub that `sigcast keygen NAME` writes", path.display())
    })
}
