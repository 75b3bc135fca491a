//! Command keys: the offline phase, and their files.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sigcast_core::command::{Entry, Key};
use zeroize::Zeroizing;

use super::condensed::{self, Secret};
use super::schema::{Field, Schema};
use crate::bignum::{Factors, KEY_STACK, Limb, Modulus, Number, wiping_stack};
use crate::bytes::Reader;
use crate::key::{KeyError, KeyId, SecretText, pem_section};
use crate::{Error, Workers, hash, random};

const VERSION: u8 = 1;
const PUBLIC_LABEL: &str = "SIGCAST COMMAND PUBLIC KEY";
const SECRET_LABEL: &str = "SIGCAST COMMAND KEY";
const CHECK_LABEL: &str = "sigcast/1/command-file";

/// Entries that one thread makes at a time.
const GRAIN: usize = 16;

/// All entries in Montgomery form, end to end.
pub(super) type Entries = Zeroizing<Vec<Limb>>;

/// Verifies commands, and pins their [`Schema`]. Clones are cheap.
#[derive(Clone)]
pub struct PublicKey(Arc<Public>);

struct Public {
    core: Key,
    modulus: Modulus,
    schema: Schema,
    encoded: Vec<u8>,
}

/// The primes, and the tables, which are as secret. The key is wiped when its last clone is dropped.
#[derive(Clone)]
pub struct SecretKey {
    public: PublicKey,
    pub(super) secret: Arc<Secret>,
    pub(super) entries: Arc<Entries>,
}

impl PublicKey {
    /// Reads the content of a key file. Any other kind of key gives `None`.
    pub fn parse(file: &[u8]) -> Result<Option<Self>, Error> {
        let Some(section) = pem_section(file, PUBLIC_LABEL)? else { return Ok(None) };
        Self::decode(content_of(&section)?).map(Some)
    }

    /// The content of the key's file.
    pub fn to_pem(&self) -> String {
        let bytes =
            [&self.0.encoded[..], &hash::labelled(CHECK_LABEL, &[&self.0.encoded])].concat();
        SecretText::of_section(PUBLIC_LABEL, &bytes)
            .map_or(String::new(), |text| text.expose().into())
    }

    /// The key's identifier, which covers the schema too.
    pub fn id(&self) -> KeyId {
        self.core().id()
    }

    /// The length of the modulus, and of each signature.
    pub fn bits(&self) -> usize {
        64 * self.modulus().len()
    }

    /// The base-2 logarithm of the work of factoring the modulus.
    pub fn strength(&self) -> u32 {
        crate::scheme::factoring_strength(self.bits())
    }

    /// What the key's commands may say.
    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    pub(super) fn core(&self) -> &Key {
        &self.0.core
    }

    pub(super) fn modulus(&self) -> &Modulus {
        &self.0.modulus
    }

    pub(super) fn entry_hash(&self, entry: Entry) -> Number {
        self.modulus().draw(&mut self.core().entry_hash(entry))
    }

    /// The bare key, as its file holds it before the checksum.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.encoded
    }

    pub(super) fn decode(encoded: &[u8]) -> Result<Self, Error> {
        let (core, definitions) = Key::parse(encoded).map_err(refuse)?;
        let schema = Schema::new(definitions.map(Field::from).collect());
        let schema = schema.map_err(|_| refuse("its schema is damaged"))?;
        let modulus = condensed::modulus(core.modulus()).map_err(refuse)?;
        Ok(Self(Arc::new(Public { core, modulus, schema, encoded: encoded.into() })))
    }
}

impl SecretKey {
    /// Makes a key of 2048 to 4096 `bits`, and signs every entry of its tables. `progress` is told how many are done.
    pub fn generate(
        schema: Schema,
        bits: usize,
        workers: Option<&dyn Workers>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Self, Error> {
        if !Key::is_size(bits) {
            let range = "has from 2048 to 4096 bits, in steps of 256";
            return Err(Error::out_of_range("a command key", range));
        }
        let seed = random::seed()?;
        let secret = wiping_stack::<KEY_STACK, _>(|| Secret::derive(&seed, bits).map(Arc::new))
            .ok_or(Error::Signing)?;
        let mut modulus = vec![0; bits / 8];
        secret.factors.product.value().write_bytes(&mut modulus);
        let head = Key::head(&modulus, random::array()?);
        let public = PublicKey::decode(&Vec::from_iter(head.chain(schema.encode())))?;

        let mut entries = Zeroizing::new(vec![0; public.core().layout().entry_count() * bits / 64]);
        let (key, done) = (Self { public, secret, entries: Arc::default() }, AtomicU64::new(0));
        key.fill(0, &mut entries, workers, &|| progress(done.fetch_add(1, Ordering::Relaxed) + 1))?;
        Ok(Self { entries: entries.into(), ..key })
    }

    /// Reads the content of a key file. Any other kind of key gives `None`.
    pub fn parse(file: &[u8]) -> Result<Option<Self>, Error> {
        let Some(section) = pem_section(file, SECRET_LABEL)? else { return Ok(None) };
        wiping_stack::<KEY_STACK, _>(|| Self::decode(content_of(&section)?)).map(Some)
    }

    /// The content of the key's file. The file holds no mask, so copies of it can sign side by side.
    pub fn to_pem(&self) -> Result<SecretText, Error> {
        let (public, modulus) = (&self.public.0.encoded, self.public.modulus());
        // The capacity is final, so that no unwiped copy is left behind.
        let len = 37 + public.len() + 8 * (modulus.len() + self.entries.len());
        let mut bytes = Zeroizing::new(Vec::with_capacity(len));
        bytes.extend([&[VERSION][..], &(public.len() as u32).to_be_bytes(), public].concat());
        let mut put =
            |number: &Number| bytes.extend(number.iter().rev().flat_map(|limb| limb.to_be_bytes()));
        wiping_stack::<KEY_STACK, _>(|| {
            self.secret.factors.primes.iter().for_each(|prime| put(prime.value()));
            for entry in self.entries.chunks(modulus.len()) {
                let mut plain = modulus.widen(entry);
                modulus.leave_montgomery(&mut plain);
                put(&plain);
            }
        });
        let check = hash::labelled(CHECK_LABEL, &[&bytes]);
        bytes.extend(check);
        SecretText::of_section(SECRET_LABEL, &bytes)
    }

    /// The key that verifies what this one signs.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    pub(super) fn root(&self, hash: &[Limb]) -> Result<Number, Error> {
        self.secret.sign(self.public.modulus(), hash)
    }

    /// Signs the entries from the index `first` on.
    fn fill(
        &self,
        first: usize,
        entries: &mut [Limb],
        workers: Option<&dyn Workers>,
        on_entry: &(dyn Fn() + Sync),
    ) -> Result<(), Error> {
        let modulus = self.public.modulus();
        let half = entries.len() / modulus.len() / 2;
        if let Some(pool) = workers.filter(|_| half >= GRAIN) {
            let (left, right) = entries.split_at_mut(half * modulus.len());
            let mut outcomes = (Err(Error::Signing), Err(Error::Signing));
            pool.join(&mut || outcomes.0 = self.fill(first, left, workers, on_entry), &mut || {
                outcomes.1 = self.fill(first + half, right, workers, on_entry)
            });
            return outcomes.0.and(outcomes.1);
        }
        wiping_stack::<KEY_STACK, _>(|| {
            let places = self.public.core().layout().entries_from(first);
            for (words, entry) in entries.chunks_mut(modulus.len()).zip(places) {
                words.copy_from_slice(&self.root(&self.public.entry_hash(entry))?);
                modulus.enter_montgomery(words);
                on_entry();
            }
            Ok(())
        })
    }

    fn decode(encoded: &[u8]) -> Result<Self, Error> {
        let rest = encoded.strip_prefix(&[VERSION]);
        let mut input = Reader(rest.ok_or_else(|| refuse("it is of a later version"))?);
        let public = PublicKey::decode(input.long_string().unwrap_or_default())?;
        let (modulus, width) = (public.modulus(), public.bits() / 8);
        let count = public.core().layout().entry_count();
        let parts = || refuse("its parts do not belong together");
        let primes =
            input.slice(width).filter(|_| input.0.len() == count * width).ok_or_else(parts)?;
        let (p, q) = primes.split_at(width / 2);
        let factors = Factors::new([p, q].map(Number::from_bytes)).map_err(refuse)?;
        let secret = Secret::new(factors)
            .filter(|secret| **secret.factors.product.value() == **modulus.value())
            .ok_or_else(parts)?;

        let mut entries = Zeroizing::new(Vec::with_capacity(count * modulus.len()));
        for entry in input.0.chunks(width) {
            let mut entry = modulus.reduce(&Number::from_bytes(entry));
            modulus.enter_montgomery(&mut entry);
            entries.extend_from_slice(&entry);
        }
        Ok(Self { public, secret: secret.into(), entries: entries.into() })
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "command::PublicKey({})", self.id())
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "command::SecretKey({})", self.public.id())
    }
}

/// A section without its checksum, if that is right.
fn content_of(section: &[u8]) -> Result<&[u8], Error> {
    let whole = section
        .split_last_chunk()
        .filter(|(content, check)| hash::labelled(CHECK_LABEL, &[content]) == **check);
    whole.map(|(content, _)| content).ok_or_else(|| refuse("it is damaged or cut short"))
}

fn refuse(why: &str) -> Error {
    KeyError::invalid("command key", format!("is unusable: {why}"))
}
