//! Key files and their passphrases, with errors that say what to do.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use sigcast::Error;
use sigcast::key::{PublicKey, SecretKey};
use zeroize::Zeroizing;

use crate::{console, files, text};

pub type Passphrase = Zeroizing<Vec<u8>>;

/// Reads a secret key, at the start and on each reload. A file that has not changed is not
/// decrypted again, so a passphrase that was typed is needed only once.
#[derive(Default)]
pub struct SecretKeyReader {
    last: Option<(Zeroizing<Vec<u8>>, SecretKey)>,
}

impl SecretKeyReader {
    pub fn read(&mut self, path: &Path, passphrase_file: Option<&Path>) -> Result<SecretKey> {
        let (file, name) = (files::read_small(path)?, path.display());
        if let Some((_, key)) = self.last.as_ref().filter(|(last, _)| *last == file) {
            return Ok(key.clone());
        }
        let key = match SecretKey::parse(&file) {
            Err(Error::NeedsPassphrase) => {
                let passphrase = match passphrase_file {
                    Some(file) => read_passphrase(file)?,
                    None if self.last.is_none() => ask(&format!("Passphrase for {name}: "))?,
                    None => {
                        return Err(anyhow!(
                            "{name} has a passphrase, which a reload can only read from a file"
                        ));
                    }
                };
                let spaces = if passphrase.trim_ascii() == *passphrase {
                    ""
                } else {
                    " (spaces around a passphrase are part of it)"
                };
                SecretKey::parse_with_passphrase(&file, &passphrase)
                    .map_err(|cause| anyhow!("{name}: {cause}{spaces}"))?
            }
            other => other.map_err(|cause| {
                anyhow!("{name}: {cause}; give the NAME.key that `sigcast keygen NAME` writes")
            })?,
        };
        if path
            .metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o004 != 0)
        {
            console::warning(format!("every user can read {name}; run `chmod 600 {name}`"));
        }
        Ok(self.last.insert((file, key)).1.clone())
    }
}

pub fn read_public(path: &Path) -> Result<PublicKey> {
    PublicKey::parse(&files::read_small(path)?).map_err(|cause| {
        anyhow!("{}: {cause}; give the NAME.pub that `sigcast keygen NAME` writes", path.display())
    })
}

/// The file's first line. Bytes that are no text are taken as they are, as OpenSSL takes them.
pub fn read_passphrase(path: &Path) -> Result<Passphrase> {
    let file = files::read_small(path)?;
    let mut line = text::decode(&file).map_or(file, |text| Zeroizing::new(text.into_bytes()));
    let len = memchr::memchr2(b'\n', b'\r', &line).unwrap_or(line.len());
    line.truncate(len);
    ensure!(
        !line.is_empty(),
        "the first line of {} is empty, and should be the passphrase",
        path.display()
    );
    Ok(line)
}

pub fn ask_new_passphrase() -> Result<Passphrase> {
    let passphrase = ask("Passphrase for the new key: ")?;
    ensure!(
        !passphrase.is_empty(),
        "the passphrase is empty; leave out --passphrase for a key without one"
    );
    ensure!(ask("The same again: ")? == passphrase, "the two passphrases differ");
    Ok(passphrase)
}

fn ask(prompt: &str) -> Result<Passphrase> {
    let typed = rpassword::prompt_password(prompt)
        .map_err(|_| anyhow!("a passphrase is needed, and there is no terminal to ask on; give --passphrase-file FILE"))?;
    Ok(Zeroizing::new(typed.into_bytes()))
}
