//! Command keys: the offline phase, and their files.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use zeroize::Zeroizing;

use super::condensed::{self, Public, Secret};
use super::schema::Schema;
use crate::bignum::{Factors, KEY_STACK, Limb, Number, wiping_stack};
use crate::bytes::{Reader, u56};
use crate::flow::Stream;
use crate::hash::Xof;
use crate::key::{KeyError, KeyId, SecretText, pem_section};
use crate::{Error, Workers, hash, random};

const VERSION: u8 = 1;
const PUBLIC_LABEL: &str = "SIGCAST COMMAND PUBLIC KEY";
const SECRET_LABEL: &str = "SIGCAST COMMAND KEY";
const CHECK_LABEL: &str = "sigcast/1/command-file";
const SIZES: &str = "has from 2048 to 4096 bits, in steps of 256";
/// Entries that one thread makes at a time.
const SHARE: usize = 16;

/// All entries in Montgomery form, end to end.
pub(super) type Entries = Zeroizing<Vec<Limb>>;

/// Verifies commands, and pins their [`Schema`]. Clones are cheap.
#[derive(Clone)]
pub struct PublicKey(Arc<(Public, Schema, Vec<u8>)>);

/// The primes, and the tables, which are as secret. It is wiped when its last clone is dropped.
#[derive(Clone)]
pub struct SecretKey {
    public: PublicKey,
    pub(super) secret: Arc<Secret>,
    pub(super) entries: Arc<Entries>,
}

impl PublicKey {
    /// Reads the content of its file. That of any other key gives `None`.
    pub fn parse(file: &[u8]) -> Result<Option<Self>, Error> {
        pem_section(file, PUBLIC_LABEL)?
            .map(|section| Self::decode(content_of(&section)?))
            .transpose()
    }

    /// The content of its file.
    pub fn to_pem(&self) -> String {
        let bytes = [&self.0.2[..], &hash::labelled(CHECK_LABEL, &[&self.0.2])].concat();
        SecretText::of_section(PUBLIC_LABEL, &bytes)
            .map_or(String::new(), |text| text.expose().into())
    }

    /// It covers the schema too.
    pub fn id(&self) -> KeyId {
        self.rsa().id
    }

    /// The length of the modulus, and of each signature.
    pub fn bits(&self) -> usize {
        64 * self.rsa().modulus.len()
    }

    /// The base-2 logarithm of the work of factoring it.
    pub fn strength(&self) -> u32 {
        crate::scheme::factoring_strength(self.bits())
    }

    /// What its commands may say.
    pub fn schema(&self) -> &Schema {
        &self.0.1
    }

    pub(super) fn rsa(&self) -> &Public {
        &self.0.0
    }

    pub(super) fn hint(&self) -> [u8; 4] {
        self.id().as_bytes().as_chunks().0[0]
    }

    pub(super) fn entry_hash(&self, entry: usize) -> Number {
        let (table, position) = self.schema().layout.place_of(entry);
        self.rsa().modulus.draw(&mut self.rsa().hash_stream([
            &[1],
            &table.to_be_bytes(),
            &position.to_be_bytes(),
        ]))
    }

    pub(super) fn mask_hash_stream(
        &self,
        stream: &Stream,
        (window, number): (u64, u64),
        mask: &[u8; 16],
    ) -> Xof {
        let mut dated = [0; 30];
        dated[..14].copy_from_slice([window, number].map(u56).as_flattened());
        dated[14..].copy_from_slice(mask);
        self.rsa().hash_stream([&[0], stream.subject(), &dated])
    }

    fn decode(encoded: &[u8]) -> Result<Self, Error> {
        let mut input = Reader(
            encoded.strip_prefix(&[VERSION]).ok_or_else(|| refuse("it is of a later version"))?,
        );
        let bits = input
            .u16()
            .map(usize::from)
            .filter(|&bits| is_size(bits))
            .ok_or_else(|| refuse(&format!("a command key {SIZES}")))?;
        let mut read = || {
            let (modulus, _table_id) = (input.slice(bits / 8)?, input.take::<16>()?);
            Some((modulus, Schema::read(&mut input).filter(|_| input.0.is_empty())?))
        };
        let (modulus, schema) = read().ok_or_else(|| refuse("its schema is damaged"))?;
        let public = Public {
            modulus: condensed::modulus(modulus).map_err(refuse)?,
            id: KeyId::of("command", encoded),
        };
        Ok(Self(Arc::new((public, schema, encoded.into()))))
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
        if !is_size(bits) {
            return Err(Error::out_of_range("a command key", SIZES));
        }
        let seed = random::seed()?;
        let secret = wiping_stack::<KEY_STACK, _>(|| Secret::derive(&seed, bits).map(Arc::new))
            .ok_or(Error::Signing)?;
        let mut modulus = vec![0; bits / 8];
        secret.factors.product.value().write_bytes(&mut modulus);
        let public = PublicKey::decode(
            &[
                &[VERSION][..],
                &(bits as u16).to_be_bytes(),
                &modulus,
                &random::array::<16>()?,
                &schema.encode(),
            ]
            .concat(),
        )?;

        let (mut entries, done) =
            (Zeroizing::new(vec![0; schema.layout.entries() * bits / 64]), AtomicU64::new(0));
        let key = Self { public, secret, entries: Arc::default() };
        key.fill((0, &mut entries), workers, &|| {
            progress(done.fetch_add(1, Ordering::Relaxed) + 1)
        })?;
        Ok(Self { entries: entries.into(), ..key })
    }

    /// Reads the content of its file. That of any other key gives `None`.
    pub fn parse(file: &[u8]) -> Result<Option<Self>, Error> {
        let decode = |section: Zeroizing<Vec<u8>>| {
            wiping_stack::<KEY_STACK, _>(|| Self::decode(content_of(&section)?))
        };
        pem_section(file, SECRET_LABEL)?.map(decode).transpose()
    }

    /// The content of its file. It holds no mask, so copies of it can sign side by side.
    pub fn to_pem(&self) -> Result<SecretText, Error> {
        let (public, modulus) = (&self.public.0.2, &self.public.rsa().modulus);
        // The capacity is final, so that no unwiped copy is left behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(
            37 + public.len() + 8 * (modulus.len() + self.entries.len()),
        ));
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

    /// Its public half.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    pub(super) fn root(&self, hash: &[Limb]) -> Result<Number, Error> {
        self.secret.sign(self.public.rsa(), hash)
    }

    fn fill(
        &self,
        (first, entries): (usize, &mut [Limb]),
        workers: Option<&dyn Workers>,
        on_entry: &(dyn Fn() + Sync),
    ) -> Result<(), Error> {
        let modulus = &self.public.rsa().modulus;
        let half = entries.len() / modulus.len() / 2;
        if let Some(pool) = workers.filter(|_| half >= SHARE) {
            let ((left, right), mut outcomes) = (
                entries.split_at_mut(half * modulus.len()),
                (Err(Error::Signing), Err(Error::Signing)),
            );
            pool.join(
                &mut || outcomes.0 = self.fill((first, left), workers, on_entry),
                &mut || outcomes.1 = self.fill((first + half, right), workers, on_entry),
            );
            return outcomes.0.and(outcomes.1);
        }
        wiping_stack::<KEY_STACK, _>(|| {
            (first..).zip(entries.chunks_mut(modulus.len())).try_for_each(|(number, entry)| {
                entry.copy_from_slice(&self.root(&self.public.entry_hash(number))?);
                modulus.enter_montgomery(entry);
                on_entry();
                Ok(())
            })
        })
    }

    fn decode(encoded: &[u8]) -> Result<Self, Error> {
        let mut input = Reader(
            encoded.strip_prefix(&[VERSION]).ok_or_else(|| refuse("it is of a later version"))?,
        );
        let public = PublicKey::decode(
            input.u32().and_then(|len| input.slice(len as usize)).unwrap_or_default(),
        )?;
        let (rsa, width, count) =
            (public.rsa(), public.bits() / 8, public.schema().layout.entries());
        let parts = || refuse("its parts do not belong together");
        let (primes, stored) = input
            .0
            .split_at_checked(width)
            .filter(|(_, stored)| stored.len() == count * width)
            .ok_or_else(parts)?;
        let factors =
            Factors::new([&primes[..width / 2], &primes[width / 2..]].map(Number::from_bytes))
                .map_err(refuse)?;
        let secret = Secret::new(factors)
            .filter(|secret| **secret.factors.product.value() == **rsa.modulus.value())
            .ok_or_else(parts)?;

        let mut entries = Zeroizing::new(Vec::with_capacity(count * rsa.modulus.len()));
        for entry in stored.chunks(width) {
            let mut entry = rsa.modulus.reduce(&Number::from_bytes(entry));
            rsa.modulus.enter_montgomery(&mut entry);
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

fn is_size(bits: usize) -> bool {
    (2048..=4096).contains(&bits) && bits.is_multiple_of(256)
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
