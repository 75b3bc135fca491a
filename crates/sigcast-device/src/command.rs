//! Verifies one key's commands of one stream, and accepts them only in the order of their serials.

use core::time::Duration;

use arrayvec::ArrayVec;
use sigcast_core::command::{Arithmetic, Claim, Entry, Key, MAX_BITS, Value};
use sigcast_core::hash::Xof;
use sigcast_core::{Stream, Timestamp};

use crate::modulus::{Modulus, Words, words};
use crate::state::{State, Stored};
use crate::{Settings, Status};

/// A drawn number has so many words more than the modulus.
const SURPLUS: usize = 4;
const MAX_WORDS: usize = MAX_BITS / 32;
/// So many of the latest masks are watched for a second use.
const MASKS: usize = 16;

pub(crate) struct Commands {
    key: Key,
    encoded: &'static [u8],
    stream: Stream,
    max_age: Duration,
    state: State,
    /// Each mask with its command's fingerprint, the latest last.
    masks: ArrayVec<([u8; 16], [u8; 8]), MASKS>,
}

/// Hashes each entry when it is needed, since a key's tables would take megabytes.
struct Unprepared<'a> {
    key: &'a Key,
    modulus: Modulus<MAX_WORDS>,
}

/// A product, which has been divided by 2^32 as many times as `shifts` says.
struct Product {
    words: Words<MAX_WORDS>,
    shifts: usize,
}

impl Commands {
    /// It verifies nothing until it is [started](Self::start), in the place where it stays.
    #[inline(never)]
    pub(crate) fn blank(settings: &Settings) -> Self {
        let (&Settings { key: encoded, stream, max_age, .. }, state) = (settings, State::default());
        Self { key: Key::blank(), encoded, stream, max_age, state, masks: ArrayVec::new() }
    }

    #[inline(never)]
    pub(crate) fn start(&mut self, settings: &Settings) -> Result<(), Status> {
        self.key.read(self.encoded).map(drop).map_err(|_| Status::BadKey)?;
        State::load(settings, self.key.id()).map(|state| self.state = state)
    }

    /// Returns the command's date and its body. `now` is `None` without a clock.
    pub(crate) fn verify<'a>(
        &mut self,
        datagram: &'a [u8],
        now: Option<Timestamp>,
    ) -> Result<(Timestamp, &'a [u8]), Status> {
        let claim = Claim::parse(datagram)?;
        let mut arithmetic =
            Unprepared { key: &self.key, modulus: Modulus::new(self.key.modulus()) };
        // Moving the result would take 1.5 kB of stack.
        let checked = self.key.verify(&claim, &self.stream, &mut arithmetic);
        let command = checked.as_ref().map_err(|reason| *reason)?;
        let (mask, serial) = (command.header.mask, command.header.serial);
        let is_reuse = |(known, print): &(_, _)| *known == mask && *print != command.fingerprint;
        self.state.is_unsafe |= self.masks.iter().any(is_reuse);
        if self.state.is_unsafe {
            return Err(Status::UnsafeKey);
        }
        if serial <= self.state.newest {
            let is_same = serial == self.state.newest;
            return Err(if is_same { Status::Duplicate } else { Status::Superseded });
        }
        if now.is_some_and(|now| !serial.signed_at().is_within(self.max_age, now)) {
            return Err(Status::Stale);
        }
        self.state.newest = serial;
        // Only accepted commands are kept, so that replaying old ones pushes none out.
        if self.masks.is_full() {
            self.masks.remove(0);
        }
        self.masks.push((mask, command.fingerprint));
        Ok((serial.signed_at(), command.body))
    }

    pub(crate) fn field<'a>(&self, body: &'a [u8], name: &str) -> Option<Value<'a>> {
        let definitions = self.key.definitions(self.encoded)?;
        let (at, mut field) = definitions.enumerate().find(|(_, field)| field.name == name)?;
        field.field.value(*self.key.read_body(body)?.get(at)?, |at| field.listed.nth(at))
    }

    pub(crate) fn state(&self) -> Stored {
        self.state.store(self.key.id(), &self.stream)
    }
}

impl Unprepared<'_> {
    #[inline(never)]
    fn times_drawn(&self, product: &mut Product, mut hash: Xof) {
        let bytes = &mut [0; 4 * (MAX_WORDS + SURPLUS)][..4 * (self.modulus.len() + SURPLUS)];
        hash.read(bytes);
        let drawn = words::<{ MAX_WORDS + SURPLUS }>(bytes);
        product.words = self.modulus.product(&product.words, &drawn);
        product.shifts += drawn.len();
    }
}

impl Arithmetic for Unprepared<'_> {
    type Number = Product;

    fn draw(&self, hash: Xof) -> Product {
        let mut product = Product { words: self.modulus.one(), shifts: 0 };
        self.times_drawn(&mut product, hash);
        product
    }

    fn multiply(&mut self, product: &mut Product, entries: impl Iterator<Item = Entry> + Clone) {
        entries.for_each(|entry| self.times_drawn(product, self.key.entry_hash(entry)));
    }

    /// A command has a mask and two entries for its time, so the product has more shifts than the cube.
    #[inline(never)]
    fn is_cube(&self, product: &Product, root: &[u8]) -> bool {
        let root = words::<MAX_WORDS>(root);
        let mut cube = self.modulus.product(&self.modulus.product(&root, &root), &root);
        self.modulus.divide(&mut cube, product.shifts - 2 * root.len());
        cube == product.words
    }
}
