//! Key files and their passphrases, with errors that say what to do.

pub mod command;
pub(crate) mod evolver;
pub mod group;
pub mod pkcs11;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sigcast::Error;
use sigcast::key::{ForwardKey, PublicKey, Scheme, SecretKey};
use sigcast::receipt::DelegatedKey;
use sigcast_io::{clock, console, files, text};
use zeroize::Zeroizing;

use evolver::Evolver;
use pkcs11::{Pin, Token, Uri};

pub type Passphrase = Zeroizing<Vec<u8>>;

/// Reads a secret key, at the start and on each reload. A file that has not changed is not
/// decrypted again, and a token stays logged in, so what was typed is needed only once.
#[derive(Default)]
pub struct SecretKeyReader {
    last: Option<(Zeroizing<Vec<u8>>, SecretKey)>,
    /// The file that the last URI named for its PIN.
    pub pin_file: Option<PathBuf>,
    /// A forward-secure key is then checked, but neither locked nor changed.
    pub only_checks: bool,
    /// The running evolver and its file, which a reload goes on with.
    evolving: Option<(PathBuf, Weak<Evolver>)>,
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
                let uri = if is_uri(key) { uri } else { uri.context(key.display().to_string()) }?;
                if uri.pin().is_some() {
                    warn_if_public(key);
                }
                self.pin_file = uri.pin_file().map(Into::into);
                let token = Token::open(uri, false)?;
                token.log_in(|uri| self.pin(uri, passphrase_file))?;
                token.into_secret_key()?
            }
            (None, Some((last, key))) if *last == content => key.clone(),
            (None, _) => self.decode(key, &content, passphrase_file)?,
        };
        let (_, key) = self.last.insert((content, key));
        let Some(window) = window else { return Ok(key.clone()) };
        key.with_window(window).context("--effs-window")
    }

    /// Like [`Self::read`], but a forward-secure key will do too, and comes with what evolves it.
    pub fn read_for_flow(
        &mut self,
        key: &Path,
        passphrase_file: Option<&Path>,
        window: Option<usize>,
        max_jump: Option<Duration>,
    ) -> Result<(SecretKey, Option<Arc<Evolver>>)> {
        let whole_path = key.canonicalize().unwrap_or_default();
        let max_jump = max_jump.unwrap_or(evolver::DEFAULT_MAX_JUMP);
        let running = self.evolving.as_ref().filter(|(path, _)| *path == whole_path);
        if let Some(evolver) = running.and_then(|(_, evolver)| evolver.upgrade()) {
            let is_same = read_forward(key)?
                .is_some_and(|found| found.public_key().id() == evolver.key.public_key().id());
            ensure!(
                is_same,
                "{} was replaced while in use, so signing will stop; give a new key its own file, and switch with a symbolic link",
                key.display()
            );
            return Ok((evolver.key.clone(), Some(evolver)));
        }
        let Some(forward) = read_forward(key)? else {
            return Ok((self.read(key, passphrase_file, window)?, None));
        };
        ensure!(
            window.is_none() && passphrase_file.is_none(),
            "a forward-secure key takes no window and no passphrase"
        );
        warn_if_public(key);
        if self.only_checks {
            evolver::check_time(&forward, clock::now(), max_jump)
                .with_context(|| key.display().to_string())?;
            evolver::served::ensure_none_left_out(key, &[])?;
            files::ensure_writable(key)
                .context("a forward-secure key is rewritten as it evolves")?;
            return Ok((forward.signing_key().clone(), None));
        }
        drop(forward);
        let evolver = Arc::new(Evolver::start(key, max_jump)?);
        (self.last, self.evolving) = (None, Some((whole_path, Arc::downgrade(&evolver))));
        Ok((evolver.key.clone(), Some(evolver)))
    }

    pub fn pin(&self, uri: &Uri, passphrase_file: Option<&Path>) -> Result<Pin> {
        let pin = match uri.pin().filter(|_| passphrase_file.is_none()) {
            Some(pin) => Zeroizing::new(pin.to_vec()),
            None => {
                self.passphrase(passphrase_file.or(uri.pin_file()), &format!("PIN for {uri}"))?
            }
        };
        // A token allows few attempts.
        ensure!(
            pin.trim_ascii() == *pin || uri.pin().is_some(),
            "the PIN has spaces around it, and was not tried; if they are part of it, give it as pin-value="
        );
        let is_typed = passphrase_file.is_none() && uri.pin().is_none() && uri.pin_file().is_none();
        Ok(Pin { bytes: pin, is_typed, is_kept: false })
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
        ensure!(
            !matches!(DelegatedKey::parse(file), Ok(Some(_))),
            "{name} is a replica's key, which only `sigcast receipt serve` reads, and only from a regular file"
        );
        let parse = || SecretKey::parse(file);
        let key = match console::while_waiting("reading the key", Duration::from_secs(2), parse) {
            Err(Error::NeedsPassphrase) => {
                let passphrase =
                    self.passphrase(passphrase_file, &format!("Passphrase for {name}"))?;
                let has_spaces = passphrase.trim_ascii() != *passphrase;
                let spaces =
                    if has_spaces { " (spaces around a passphrase are part of it)" } else { "" };
                SecretKey::parse_with_passphrase(file, &passphrase)
                    .map_err(|cause| anyhow!("{name}: {cause}{spaces}"))?
            }
            other => other.map_err(|cause| explain(path, &cause, "key"))?,
        };
        warn_if_public(path);
        Ok(key)
    }
}

/// Whether a PKCS#11 URI stands where a key's path might.
pub fn is_uri(key: &Path) -> bool {
    Uri::is_meant_by(key.as_os_str().as_encoded_bytes())
}

/// The PKCS#11 URI that a file holds in place of a key.
pub fn uri_in(file: &[u8]) -> Option<Result<Uri>> {
    let text =
        text::decode(file).map(Zeroizing::new).ok().filter(|text| !text.contains("-----BEGIN"))?;
    let mut uris = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#') && Uri::is_meant_by(line.as_bytes()));
    match (uris.next()?, uris.next()) {
        (uri, None) => Some(Uri::parse(uri.as_bytes())),
        _ => Some(Err(anyhow!("it holds several PKCS#11 URIs"))),
    }
}

pub fn read_public(path: &Path) -> Result<PublicKey> {
    ensure!(
        !is_uri(path),
        "a verifier reads its key from a file, which `sigcast pubkey URI` prints"
    );
    public_in(&files::read_small(path)?, path)
}

pub(crate) fn public_in(file: &[u8], path: &Path) -> Result<PublicKey> {
    ensure!(
        uri_in(file).is_none(),
        "{} names a secret key in a module; `sigcast pubkey` prints the public one",
        path.display()
    );
    PublicKey::parse(file).map_err(|cause| explain(path, &cause, "pub"))
}

/// `None` for any other kind of key. A pipe is left unread, since it can be read only once.
pub fn read_delegated(path: &Path) -> Result<Option<DelegatedKey>> {
    Ok(find_in_file(path, DelegatedKey::parse)?.inspect(|_| warn_if_public(path)))
}

/// `None` for any other kind of key, as with [`read_delegated`].
pub fn read_forward(path: &Path) -> Result<Option<ForwardKey>> {
    find_in_file(path, ForwardKey::parse)
}

fn find_in_file<K>(path: &Path, parse: fn(&[u8]) -> Result<Option<K>, Error>) -> Result<Option<K>> {
    if is_uri(path) || !path.is_file() {
        return Ok(None);
    }
    parse(&files::read_small(path)?).with_context(|| path.display().to_string())
}

/// Roughtime's keys are published bare, in base64 or hexadecimal. Here one may also be in a file.
pub fn read_time_key(key: &Path) -> Result<PublicKey> {
    let bare = |text: &[u8]| {
        let text = text::decode(text).ok()?;
        let bytes =
            hex::decode(text.trim()).ok().or_else(|| BASE64_STANDARD.decode(text.trim()).ok());
        bytes.filter(|bytes| bytes.len() == 32)
    };
    let bytes = match key.is_file() {
        true => bare(&files::read_small(key)?),
        false if key.exists() || is_uri(key) => None,
        false => Some(bare(key.as_os_str().as_encoded_bytes()).with_context(|| {
            format!("{} is neither a file nor 32 bytes in base64 or hexadecimal", key.display())
        })?),
    };
    let Some(bytes) = bytes else { return read_public(key) };
    Ok(PublicKey::from_bytes(Scheme::Ed25519, &bytes)?)
}

/// Adds the usual cure, unless the cause names its own.
fn explain(path: &Path, cause: &Error, extension: &str) -> anyhow::Error {
    if matches!(cause, Error::Key(cause) if cause.names_remedy()) {
        return anyhow!("{}: {cause}", path.display());
    }
    let cure = format!("give the NAME.{extension} that `sigcast keygen NAME` writes");
    anyhow!("{}: {cause}; {cure}", path.display())
}

pub fn warn_if_public(path: &Path) {
    if path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o004 != 0) {
        console::warning(format!("every user can read {0}; run `chmod 600 {0}`", path.display()));
    }
}

/// The file's first line. Bytes that are no text are taken as they are, as OpenSSL takes them.
pub fn read_passphrase(path: &Path) -> Result<Passphrase> {
    let file = files::read_small(path)?;
    let mut line = text::to_utf8(&file)?;
    let len = memchr::memchr2(b'\n', b'\r', &line).unwrap_or(line.len());
    line.truncate(len);
    let name = path.display();
    ensure!(!line.is_empty(), "the first line of {name} is empty, and should be the passphrase");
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
    console::flush();
    let typed = rpassword::prompt_password(prompt)
        .map_err(|_| anyhow!("a passphrase or PIN is needed, and there is no terminal to ask on; give --passphrase-file FILE"))?;
    Ok(Zeroizing::new(typed.into_bytes()))
}

/// The name of a new key's files, less `.key` or `.pub`.
pub fn stem(name: &Path) -> Result<PathBuf> {
    ensure!(
        !is_uri(name),
        "a key in a module needs a name for its files too: keygen NAME --pkcs11 URI"
    );
    let is_nameless = matches!(name.as_os_str().as_encoded_bytes(), [] | [.., b'/' | b'.']);
    ensure!(!is_nameless, "{} lacks a file name", name.display());
    let has_extension =
        name.extension().is_some_and(|extension| extension == "key" || extension == "pub");
    Ok(if has_extension { name.with_extension("") } else { name.into() })
}

/// The two files of a key that is about to be made.
pub struct NewPair {
    secret: PathBuf,
    public: PathBuf,
}

impl NewPair {
    /// Fails now if the files could not be written later.
    pub fn named(name: &Path) -> Result<Self> {
        let name = stem(name)?;
        let [secret, public] = [".key", ".pub"].map(|suffix| files::with_suffix(&name, suffix));
        for path in [&secret, &public] {
            let (name, exists) = (path.display(), path.symlink_metadata().is_ok());
            ensure!(!exists, "{name} exists, and keygen never overwrites; choose another name");
        }
        files::ensure_writable(&secret).map(|()| Self { secret, public })
    }

    pub fn write(self, what: &str, secret: &str, public: &str) -> Result<()> {
        files::create_durably(&self.secret, secret.as_bytes(), 0o600)?;
        // Half a pair is of no use, and would block the name.
        files::create_durably(&self.public, public.as_bytes(), 0o666)
            .inspect_err(|_| drop(std::fs::remove_file(&self.secret)))?;
        let (secret, public) = (self.secret.display(), self.public.display());
        console::info(format!("made {what}: keep {secret} secret, and give {public} to verifiers"));
        Ok(())
    }
}
