//! What the server reads at its start, and again on each reload.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use sigcast::key::{PublicKey, Scheme, SecretKey};
use sigcast::receipt::{DelegatedKey, Issuer};
use tokio_rustls::TlsAcceptor;
use zeroize::Zeroizing;

use crate::{files, keys, text};

/// 16 random characters are beyond guessing over a network.
const SHORTEST_TOKEN: usize = 16;

pub struct Credentials {
    pub key: ServerKey,
    /// With none, anyone may have a receipt.
    pub receipt_tokens: Option<Tokens>,
    /// With none, nobody may have a document issued.
    pub document_tokens: Option<Tokens>,
    pub tls: Option<TlsAcceptor>,
}

pub enum ServerKey {
    LongTerm(SecretKey),
    Delegated(Box<DelegatedKey>),
}

impl ServerKey {
    /// What clients verify with.
    pub fn public(&self) -> &PublicKey {
        match self {
            Self::LongTerm(key) => key.public_key(),
            Self::Delegated(key) => key.long_term_key(),
        }
    }

    pub(super) fn issuer(&self) -> Issuer {
        match self {
            Self::LongTerm(key) => Issuer::new(key),
            Self::Delegated(key) => Issuer::delegated(key),
        }
    }

    pub(super) fn ensure_tells_time(&self) -> Result<()> {
        let tells_time = match self {
            Self::LongTerm(key) => key.public_key().scheme() == Scheme::Ed25519,
            Self::Delegated(key) => key.roughtime().is_some(),
        };
        ensure!(
            tells_time,
            "Roughtime knows Ed25519 only, for the long-term key and a replica's alike"
        );
        Ok(())
    }
}

/// Kept as hashes, so that comparing one shows nothing of it.
pub struct Tokens(Vec<[u8; 32]>);

impl Tokens {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self(Self::read_plain(path)?.iter().map(|token| Sha256::digest(token).into()).collect()))
    }

    /// One on each line, and at least one. Blank lines and those that start with `#` are skipped.
    pub fn read_plain(path: &Path) -> Result<Vec<Zeroizing<String>>> {
        let (file, name) = (files::read_small(path)?, path.display());
        let text = Zeroizing::new(text::decode(&file).with_context(|| name.to_string())?);
        let lines = (1..).zip(text.lines().map(str::trim));
        let token = |(number, line): (usize, &str)| match line
            .bytes()
            .all(|byte| byte.is_ascii_graphic())
        {
            true if line.len() >= SHORTEST_TOKEN => Ok(Zeroizing::new(line.to_owned())),
            _ => bail!(
                "{name}, line {number}: a token is {SHORTEST_TOKEN} or more ASCII characters without \
                 spaces; `openssl rand -hex 32` makes one"
            ),
        };
        let tokens =
            lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(token);
        let tokens = tokens.collect::<Result<Vec<_>>>()?;
        ensure!(!tokens.is_empty(), "{name} holds no token; `openssl rand -hex 32` makes one");
        keys::warn_if_public(path);
        Ok(tokens)
    }

    /// `authorization` is the header's value.
    pub(super) fn admit(&self, authorization: &[u8]) -> bool {
        let token = authorization
            .split_at_checked(7)
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        token.is_some_and(|(_, token)| self.0.contains(&Sha256::digest(token.trim_ascii()).into()))
    }

    pub fn overlap(&self, other: &Self) -> bool {
        self.0.iter().any(|token| other.0.contains(token))
    }
}
