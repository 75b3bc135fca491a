//! The check of one command, as `docs/formats/commands.md` specifies it. It keeps no state, so the
//! caller must refuse what is stale, and what has a mask that it has seen.
//!
//! The signature is condensed RSA with the exponent 3: its cube is the product of the hash of one
//! mask and of one entry's hash from each of the key's tables.

mod layout;
mod schema;
mod wire;

use arrayvec::ArrayVec;
pub use layout::{Entry, Layout, MAX_ENTRIES, SchemaFault, WideValue};
pub use schema::{Code, Codes, Definition, Field, Kind, MAX_FIELDS, Value, write_schema};
pub use wire::{Claim, Datagram, Header, MAX_COMMAND, Serial, WINDOW_MICROS};

use crate::bytes::{Reader, u56};
use crate::hash::{self, Xof};
use crate::{KeyId, Rejection, Stream};

const VERSION: u8 = 1;
pub const MAX_BITS: usize = 4096;

/// Arithmetic modulo one key's modulus. Each platform implements this on the numbers that it has.
///
/// An implementation may keep the entries' hashes, and may scale its numbers by any constant that
/// [`is_cube`](Self::is_cube) allows for.
pub trait Arithmetic {
    type Number;

    /// The residue of the next bytes of `hash`: 16 more than the modulus has, big-endian.
    fn draw(&self, hash: Xof) -> Self::Number;

    /// Multiplies by the number that is drawn from each entry's [hash](Key::entry_hash).
    fn multiply(
        &mut self,
        product: &mut Self::Number,
        entries: impl Iterator<Item = Entry> + Clone,
    );

    /// Multiplies by the entries of one value of a wide field. Such values recur, as addresses do, so
    /// their products are worth keeping.
    fn multiply_wide(
        &mut self,
        product: &mut Self::Number,
        _value: WideValue,
        entries: impl Iterator<Item = Entry> + Clone,
    ) {
        self.multiply(product, entries);
    }

    /// Whether `product` is the cube of `root`, which is big-endian and below the modulus.
    fn is_cube(&self, product: &Self::Number, root: &[u8]) -> bool;
}

/// What checking a command needs of its public key.
#[derive(Clone, Debug)]
pub struct Key {
    /// Covers the modulus, the table id and the schema.
    id: KeyId,
    modulus: ArrayVec<u8, { MAX_BITS / 8 }>,
    layout: Layout,
}

/// A command whose signature has been checked.
#[non_exhaustive]
pub struct Authentic<'a> {
    pub header: Header,
    /// The end of the signature. A command has one signature, and another command has another.
    pub fingerprint: [u8; 8],
    pub body: &'a [u8],
    pub codes: Codes<'a>,
}

impl Key {
    /// Whether a modulus may have this many bits.
    pub fn is_size(bits: usize) -> bool {
        (2048..=MAX_BITS).contains(&bits) && bits.is_multiple_of(256)
    }

    /// A key's bytes, up to its [schema](write_schema).
    pub fn head(modulus: &[u8], table_id: [u8; 16]) -> impl Iterator<Item = u8> {
        let bits = (8 * modulus.len() as u16).to_be_bytes();
        [VERSION].into_iter().chain(bits).chain(modulus.iter().copied()).chain(table_id)
    }

    /// Reads a key and the definitions of its fields, or says why the key is unusable.
    pub fn parse(
        encoded: &[u8],
    ) -> Result<(Self, impl Iterator<Item = Definition<'_>>), &'static str> {
        let mut key = Self::blank();
        key.read(encoded).map(|definitions| (key, definitions))
    }

    /// A key that verifies nothing, until it has [read](Self::read) one.
    pub fn blank() -> Self {
        Self { id: KeyId::from_bytes([0; 32]), modulus: ArrayVec::new(), layout: Layout::default() }
    }

    /// As [`parse`](Self::parse), into a [blank](Self::blank) key. A device has no stack for a copy of one.
    pub fn read<'a>(
        &mut self,
        encoded: &'a [u8],
    ) -> Result<impl Iterator<Item = Definition<'a>> + use<'a>, &'static str> {
        const DAMAGED: &str = "its schema is damaged";
        let mut input = Reader(encoded.strip_prefix(&[VERSION]).ok_or("it is of a later version")?);
        let bits = input.u16().map(usize::from).filter(|&bits| Self::is_size(bits));
        let bits = bits.ok_or("a command key has from 2048 to 4096 bits, in steps of 256")?;
        let modulus = input.slice(bits / 8).ok_or(DAMAGED)?;
        let _table_id = input.take::<16>().ok_or(DAMAGED)?;
        let definitions = schema::read_schema(input.0).ok_or(DAMAGED)?;
        self.layout.fill(definitions.clone()).map_err(|_| DAMAGED)?;
        if modulus[0] >> 7 & modulus[bits / 8 - 1] & 1 == 0 {
            return Err("its modulus is even or too short");
        }
        (self.id, self.modulus) =
            (KeyId::of("command", encoded), modulus.iter().copied().collect());
        Ok(definitions)
    }

    /// The definitions of the fields again, from the bytes that this key was read from.
    pub fn definitions<'a>(
        &self,
        encoded: &'a [u8],
    ) -> Option<impl Iterator<Item = Definition<'a>> + use<'a>> {
        schema::read_schema(encoded.get(Self::head(&self.modulus, [0; 16]).count()..)?)
    }

    pub fn id(&self) -> KeyId {
        self.id
    }

    /// The bytes by which commands name their key.
    pub fn hint(&self) -> [u8; 4] {
        self.id.as_bytes().as_chunks().0[0]
    }

    /// Big-endian, and as long as each signature.
    pub fn modulus(&self) -> &[u8] {
        &self.modulus
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Checks that this key signed the command for `stream`.
    pub fn verify<'a>(
        &self,
        claim: &Claim<'a>,
        stream: &Stream,
        arithmetic: &mut impl Arithmetic,
    ) -> Result<Authentic<'a>, Rejection> {
        let header = claim.header;
        if header.key_hint != self.hint() {
            return Err(Rejection::UnknownKey);
        }
        if header.stream_hint != stream.hint() {
            return Err(Rejection::WrongStream);
        }
        let (signature, body) = claim.split(self.modulus.len()).ok_or(Rejection::Malformed)?;
        // Each move of the codes would take 1.5 kB of a device's stack.
        let read = self.read_body(body);
        let codes = read.as_ref().ok_or(Rejection::Malformed)?;
        let fingerprint = *signature.last_chunk().ok_or(Rejection::Malformed)?;
        // A signature has only one form, and zero or the modulus must sign nothing.
        if signature >= self.modulus() || signature.iter().all(|&byte| byte == 0) {
            return Err(Rejection::BadSignature);
        }
        let mask = self.mask_hash(stream, header.window(), header.serial.number(), &header.mask);
        let mut product = arithmetic.draw(mask);
        self.multiply(arithmetic, &mut product, &header, body, codes);
        if !arithmetic.is_cube(&product, signature) {
            return Err(Rejection::BadSignature);
        }
        Ok(Authentic { header, fingerprint, body, codes: codes.clone() })
    }

    /// `None` unless all of `body` is a command of this key's schema.
    #[inline]
    pub fn read_body<'a>(&self, body: &'a [u8]) -> Option<Codes<'a>> {
        wire::read_body(self.layout.fields(), body)
    }

    /// Multiplies by the one entry of each table that a command selects. `codes` must be those that
    /// [`read_body`](Self::read_body) gave for `body`. All that chooses an entry is public.
    pub fn multiply<A: Arithmetic>(
        &self,
        arithmetic: &mut A,
        product: &mut A::Number,
        header: &Header,
        body: &[u8],
        codes: &[Code<'_>],
    ) {
        arithmetic.multiply(product, self.layout.small_entries(header.millis_in_window(), codes));
        for (value, entries) in self.layout.wide_entries(codes) {
            arithmetic.multiply_wide(product, value, entries);
        }
        // Nobody knows the mask before the content is chosen.
        let parts = [self.id.as_bytes(), &header.mask[..], body];
        let digest = || hash::labelled("sigcast/1/command-content", &parts);
        if let Some(entries) = self.layout.content_entries(digest) {
            arithmetic.multiply(product, entries);
        }
    }

    /// What an entry's full-domain hash is drawn from.
    pub fn entry_hash(&self, entry: Entry) -> Xof {
        self.factor_hash([&[1], &entry.table.to_be_bytes(), &entry.position.to_be_bytes(), &[]])
    }

    /// What a mask's full-domain hash is drawn from.
    pub fn mask_hash(&self, stream: &Stream, window: u64, number: u64, mask: &[u8; 16]) -> Xof {
        self.factor_hash([&[0], stream.subject(), [window, number].map(u56).as_flattened(), mask])
    }

    /// The parts have fixed lengths, and the first tells masks from entries.
    fn factor_hash(&self, [kind, first, second, third]: [&[u8]; 4]) -> Xof {
        Xof::labelled("sigcast/1/command-factor", &[self.id.as_bytes(), kind, first, second, third])
    }
}
