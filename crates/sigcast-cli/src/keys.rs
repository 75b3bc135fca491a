//! Key files and their passphrases, with errors that say what to do.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use sigcast::Error;
use sigcast::key::{PublicKey, SecretKey};
use zeroize::Zeroizing;

use crate::pkcs11::{Token, Uri};
use crate::{console, files, text};

pub type Passphrase = Zeroizing<Vec<u8>>;

/// Reads a secret key, at the start and on each reload. A file that has not changed is not
/// decrypted again, and a token stays logged in, so what was typed is needed only once.
#[derive(Default)]
pub struct SecretKeyReader {
    last: Option<(Zeroizing<Vec<u8>>, SecretKey)>,
}

impl SecretKeyReader {
    /// `key` is a file, a PKCS#11 URI, or a file that holds one.
    pub fn read(
        &mut self,
        key: &Path,
        passphrase_file: Option<&Path>,
        window: Option<usize>,
    ) -> Result<SecretKey> {
        let content = match is_uri(key) {
            true => Zeroizing::new(key.as_os_str().as_encoded_bytes().to_vec()),
            false => files::read_small(key)?,
        };
        let key = match (uri_in(&content), &self.last) {
            (Some(uri), _) => {
                let token = Token::open(uri?, false)?;
                token.log_in(|uri| self.pin(uri, passphrase_file))?;
                token.into_secret_key()?
            }
            (None, Some((last, key))) if *last == content => key.clone(),
            (None, _) => self.decode(key, &content, passphrase_file)?,
        };
        let (_, key) = self.last.insert((content, key));
        Ok(window.map_or_else(|| Ok(key.clone()), |window| key.with_window(window))?)
    }

    pub fn pin(&self, uri: &Uri, passphrase_file: Option<&Path>) -> Result<Passphrase> {
        match uri.pin() {
            Some(pin) => Ok(Zeroizing::new(pin.to_vec())),
            None => self.passphrase(uri.pin_file().or(passphrase_file), &format!("PIN for {uri}")),
        }
    }

    fn passphrase(&self, file: Option<&Path>, what: &str) -> Result<Passphrase> {
        match file {
            Some(file) => read_passphrase(file),
            None if self.last.is_none() => ask(&format!("{what}: ")),
            None => bail!("{what}: a reload can only read it from a file"),
        }
    }

    fn decode(
        &self,
        path: &Path,
        file: &[u8],
        passphrase_file: Option<&Path>,
    ) -> Result<SecretKey> {
        let name = path.display();
        let key = match SecretKey::parse(file) {
            Err(Error::NeedsPassphrase) => {
                let passphrase =
                    self.passphrase(passphrase_file, &format!("Passphrase for {name}"))?;
                let spaces = if passphrase.trim_ascii() == *passphrase {
                    ""
                } else {
                    " (spaces around a passphrase are part of it)"
                };
                SecretKey::parse_with_passphrase(file, &passphrase)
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
        Ok(key)
    }
}

/// Whether a PKCS#11 URI stands where a key's path might.
pub fn is_uri(key: &Path) -> bool {
    Uri::is_meant_by(key.as_os_str().as_encoded_bytes())
}

/// The PKCS#11 URI that a file holds in place of a key.
pub fn uri_in(file: &[u8]) -> Option<Result<Uri>> {
    // Decoding copies, so a real key must not get that far.
    let start: Vec<u8> = file.iter().copied().filter(u8::is_ascii_graphic).take(7).collect();
    Uri::is_meant_by(&start).then(|| Uri::parse(Zeroizing::new(text::decode(file)?).as_bytes()))
}

pub fn read_public(path: &Path) -> Result<PublicKey> {
    ensure!(
        !is_uri(path),
        "a verifier reads its key from a file, which `sigcast pubkey URI` prints"
    );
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
        .map_err(|_| anyhow!("a passphrase or PIN is needed, and there is no terminal to ask on; give --passphrase-file FILE"))?;
    Ok(Zeroizing::new(typed.into_bytes()))
}
