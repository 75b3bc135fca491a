//! A list's signed form, as `docs/formats/trust.md` specifies it.

use sigcast_core::{KeyId, Timestamp};

use super::{Edition, List, Revocation, Scope, Theft, Trust};
use crate::bytes::Reader;
use crate::key::{KeyError, PublicKey, Scheme, SecretKey, SecretText, pem_section};
use crate::{Error, hash};

const LABEL: &str = "SIGCAST TRUST LIST";
const VERSION: u8 = 1;
/// Stands in the place of a scheme's name.
const COMMAND: &[u8] = b"command";

/// The most bytes in the file of a signed list.
pub const MAX_LIST: usize = 16 << 20;

/// Why a file is no list to trust, or a list cannot be signed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ListError {
    /// The file is of another kind.
    #[error("it is no signed trust list")]
    Unsigned,
    /// The file breaks the format.
    #[error("the trust list is cut, damaged or of a later version")]
    Malformed,
    /// The file holds more than one list, as after an append.
    #[error("it holds several trust lists; keep only the latest")]
    Several,
    /// A part of the file is not in the encoding that its start shows.
    #[error("{}", KeyError::Encoding)]
    Encoding,
    /// The list names another root key.
    #[error("the trust list is signed by key {named}, but the root is key {root}")]
    OtherRoot {
        /// The key that the list names.
        named: KeyId,
        /// The key that was given.
        root: KeyId,
    },
    /// The list was altered or forged.
    #[error("the trust list's signature does not verify")]
    BadSignature,
    /// The list has an entry for the key that is to sign it.
    #[error("the root key signs lists and nothing else, so it cannot be in its own list")]
    ListsRoot,
    /// The list is longer than [`MAX_LIST`].
    #[error("the trust list is larger than the limit of 16 MiB")]
    TooLarge,
}

/// A list's parts, before its signature is checked.
struct Parts<'a> {
    edition: Edition,
    entries: &'a [u8],
    signed: &'a [u8],
    signature: &'a [u8],
}

impl List {
    /// The file that verifiers read. `serial` must be higher than that of each earlier list of `root`.
    pub fn sign(&self, root: &SecretKey, serial: u64, ends: Timestamp) -> Result<String, Error> {
        let id = root.public_key().id();
        if root.public_key().schedule().is_some() {
            return Err(KeyError::unsuitable("a forward-secure key cannot be a root key"));
        }
        if self.keys.iter().any(|trust| trust.key().id() == id) {
            return Err(ListError::ListsRoot.into());
        }
        let (serial, ends) = (serial.to_be_bytes(), ends.as_micros().to_be_bytes());
        let mut bytes = [&[VERSION][..], id.as_bytes(), &serial, &ends].concat();
        put_string(&mut bytes, &self.encode());
        let mut signature = Vec::new();
        root.sign(&signed_message(&bytes), &mut signature)?;
        let file = SecretText::of_section(LABEL, &[bytes, signature].concat())?.expose().to_owned();
        // A copy with CRLF must still fit.
        (file.len() <= MAX_LIST / 66 * 65).then_some(file).ok_or(ListError::TooLarge.into())
    }

    /// Reads a signed list, if `root` has signed it. Whether it has ended is left to its verifiers.
    pub fn verify(file: &[u8], root: &PublicKey) -> Result<Self, ListError> {
        let bytes = unwrap(file)?;
        let parts = Parts::of(&bytes).ok_or(ListError::Malformed)?;
        if parts.edition.root != root.id() {
            return Err(ListError::OtherRoot { named: parts.edition.root, root: root.id() });
        }
        if !root.verify(&signed_message(parts.signed), parts.signature) {
            return Err(ListError::BadSignature);
        }
        parts.decode().ok_or(ListError::Malformed)
    }

    /// What a signed list claims, to show to a person. Nothing is checked, so no verifier may be given it.
    pub fn claimed_by(file: &[u8]) -> Result<Self, ListError> {
        Parts::of(&unwrap(file)?).and_then(|parts| parts.decode()).ok_or(ListError::Malformed)
    }

    fn encode(&self) -> Vec<u8> {
        let of_key = |trust: &Trust| {
            let key = trust.key();
            encode_entry(key.scheme().name().as_bytes(), key.as_bytes(), &trust.scope, &[])
        };
        let entries = self.keys.iter().map(of_key);
        #[cfg(feature = "command")]
        let entries = entries.chain(self.command_keys.iter().map(|trust| {
            encode_entry(COMMAND, trust.key().as_bytes(), &trust.scope, &trust.encode_limits())
        }));
        let mut bytes = Vec::new();
        put_all(&mut bytes, entries);
        put_all(&mut bytes, self.revoked.iter().map(encode_revocation));
        bytes
    }
}

impl<'a> Parts<'a> {
    fn of(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Reader(bytes);
        let [VERSION] = input.take()? else { return None };
        let (root, serial) = (KeyId::from_bytes(input.take()?), input.u64()?);
        let edition = Edition { root, serial, ends: Timestamp::from_micros(input.u64()?) };
        let entries = input.long_string()?;
        let (signed, signature) = bytes.split_at(bytes.len() - input.0.len());
        Some(Self { edition, entries, signed, signature })
    }

    fn decode(&self) -> Option<List> {
        let mut list = List { edition: Some(self.edition), ..List::default() };
        let mut input = Reader(self.entries);
        for _ in 0..input.u32()? {
            let (kind, key) = (input.short_string()?, input.long_string()?);
            let (scope, limits) = (decode_scope(&mut input)?, input.long_string()?);
            if kind == COMMAND {
                #[cfg(feature = "command")]
                list.command_keys.push(crate::command::Trust::decode(key, scope, limits)?);
                continue;
            }
            let decoded = PublicKey::from_bytes(Scheme::named(kind)?, key).ok();
            let mut trust = Trust::new(decoded.filter(|it| it.as_bytes() == key)?);
            trust.scope = limits.is_empty().then_some(scope)?;
            list.keys.push(trust);
        }
        for _ in 0..input.u32()? {
            list.revoked.push(decode_revocation(&mut input)?);
        }
        input.0.is_empty().then_some(list)
    }
}

fn unwrap(file: &[u8]) -> Result<Vec<u8>, ListError> {
    if file.len() > MAX_LIST {
        return Err(ListError::TooLarge);
    }
    let section = pem_section(file, LABEL).map_err(|error| match error {
        Error::Key(KeyError::Several) => ListError::Several,
        Error::Key(KeyError::Encoding) => ListError::Encoding,
        _ => ListError::Malformed,
    })?;
    Ok(section.ok_or(ListError::Unsigned)?.to_vec())
}

fn signed_message(signed: &[u8]) -> Vec<u8> {
    [&b"sigcast/1/trust-list\0"[..], &hash::labelled("sigcast/1/trust-list-body", &[signed])]
        .concat()
}

fn encode_entry(kind: &[u8], key: &[u8], scope: &Scope, limits: &[u8]) -> Vec<u8> {
    let mut entry = [&[kind.len() as u8], kind].concat();
    put_string(&mut entry, key);
    for time in [scope.dates.start(), scope.dates.end()] {
        entry.extend(time.as_micros().to_be_bytes());
    }
    let patterns = scope.patterns();
    entry.extend((patterns.len() as u32).to_be_bytes());
    patterns.iter().for_each(|pattern| put_string(&mut entry, pattern.as_bytes()));
    put_string(&mut entry, limits);
    entry
}

fn decode_scope(input: &mut Reader<'_>) -> Option<Scope> {
    let mut scope = Scope::default();
    scope.dates = Timestamp::from_micros(input.u64()?)..=Timestamp::from_micros(input.u64()?);
    let patterns = (0..input.u32()?).map(|_| str::from_utf8(input.long_string()?).ok());
    scope.limit_to(patterns.collect::<Option<Vec<_>>>()?);
    Some(scope)
}

fn encode_revocation(revocation: &Revocation) -> Vec<u8> {
    let (id, theft) = (revocation.id(), revocation.theft());
    let mut entry = [&[id.len() as u8], id, &[theft.is_some().into()]].concat();
    if let Some(Theft { from_period, declared_at }) = theft {
        entry.extend(from_period.to_be_bytes());
        entry.extend(declared_at.unwrap_or_default().as_micros().to_be_bytes());
    }
    entry
}

fn decode_revocation(input: &mut Reader<'_>) -> Option<Revocation> {
    let whole = Revocation::of_start(input.short_string()?)?;
    match input.take()? {
        [0] => Some(whole),
        [1] => {
            let (from_period, declared_at) = (input.u64()?, input.u64()?);
            let declared_at = (declared_at > 0).then_some(Timestamp::from_micros(declared_at));
            Some(whole.after(Theft { from_period, declared_at }))
        }
        _ => None,
    }
}

fn put_string(out: &mut Vec<u8>, string: &[u8]) {
    out.extend((string.len() as u32).to_be_bytes());
    out.extend(string);
}

/// Writes the number of entries, and then the entries.
fn put_all(out: &mut Vec<u8>, entries: impl Iterator<Item = Vec<u8>>) {
    let entries = Vec::from_iter(entries);
    out.extend((entries.len() as u32).to_be_bytes());
    out.extend(entries.concat());
}
