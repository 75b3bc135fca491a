//! The online phase.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sigcast_core::command::{Datagram, Header, Serial, Value};

use super::condensed::{Secret, is_cube_root};
use super::key::{PublicKey, SecretKey};
use super::masks::{MAX_MASKS, Mask, Masks};
use super::products::Products;
use crate::bignum::{KEY_STACK, wiping_stack};
use crate::flow::Stream;
use crate::fork::{Pool, Refiller};
use crate::{Error, Timestamp};

/// How deep the stack grows while a ready mask is used, with room to spare.
const STACK: usize = 24 << 10;
/// The verifiers' usual limit on age. After a longer step back, the earlier dates were likely wrong.
const LONGEST_STEP_BACK: Duration = Duration::from_secs(10);

/// Signs the commands of one stream.
pub struct Signer {
    key: PublicKey,
    secret: Arc<Secret>,
    stream_hint: u8,
    pub(super) masks: Pool<Masks>,
    pub(super) signatures: Products,
    hashes: Products,
    datagram: Datagram,
    last: Serial,
    slow: u64,
}

impl Signer {
    /// Keeps up to `masks` ready, and at most 65,536. The pool starts empty.
    pub fn new(key: &SecretKey, stream: Stream, masks: usize) -> Result<Self, Error> {
        if masks > MAX_MASKS {
            return Err(Error::out_of_range("a pool", format!("has at most {MAX_MASKS} masks")));
        }
        Ok(Self {
            key: key.public_key().clone(),
            secret: key.secret.clone(),
            stream_hint: stream.hint(),
            masks: Pool::new(Masks { key: key.clone(), stream }.into(), masks),
            signatures: Products::new(key.public_key(), None, key.entries.clone()),
            hashes: wiping_stack::<KEY_STACK, _>(|| {
                Products::of_hashes(key.public_key(), Some(&key.secret))
            }),
            datagram: Datagram::default(),
            last: Serial::default(),
            slow: 0,
        })
    }

    /// What fills this signer's pool.
    pub fn refiller(&mut self) -> Refiller {
        self.masks.refiller()
    }

    /// Returns one datagram, of at most 1452 bytes. The fields may come in any order, and a constant
    /// or an optional one may be left out.
    ///
    /// With no mask ready it makes one, in the time of an RSA signature. [`Error::Command`] spends none.
    pub fn sign(&mut self, values: &[(&str, Value<'_>)], now: Timestamp) -> Result<&[u8], Error> {
        self.sign_dated(values, now, now)
    }

    /// As [`sign`](Self::sign), for a `now` from a clock that can be set back. After a step back of up to
    /// ten seconds, commands keep the last date until the clock has caught up, so none is superseded by
    /// one that was signed before it.
    pub fn sign_in_order(
        &mut self,
        values: &[(&str, Value<'_>)],
        now: Timestamp,
    ) -> Result<&[u8], Error> {
        let last = self.last.signed_at();
        let is_near = last.saturating_since(now) <= LONGEST_STEP_BACK;
        self.sign_dated(values, if is_near { now.max(last) } else { now }, now)
    }

    /// How many commands found the pool dry.
    pub fn signed_slowly(&self) -> u64 {
        self.slow
    }

    fn sign_dated(
        &mut self,
        values: &[(&str, Value<'_>)],
        date: Timestamp,
        now: Timestamp,
    ) -> Result<&[u8], Error> {
        self.datagram.begin(self.key.core());
        self.key.schema().write_body(values, &mut self.datagram)?;

        let (date, last) = (Timestamp::from_micros(date.as_micros() / 1000 * 1000), self.last);
        // Numbers order the commands of one millisecond, and a mask can be finished after a later one.
        let least = if date == last.signed_at() { last.number() } else { 0 };
        let in_order = |words: &[u64]| Mask::read(words, least);
        let fast = wiping_stack::<STACK, _>(|| {
            self.masks.take(date, now, in_order).map(|mask| self.finish(mask, date))
        });
        fast.unwrap_or_else(|label| {
            self.slow += 1;
            wiping_stack::<KEY_STACK, _>(|| self.finish(self.masks.recipe.mask(label)?, date))
        })?;
        Ok(self.datagram.as_bytes())
    }

    /// Checks before it writes, since a product that lacks its mask would give away table entries.
    fn finish(&mut self, mut mask: Mask, date: Timestamp) -> Result<(), Error> {
        let (key, body) = (self.key.core(), self.datagram.body());
        let (serial, stream_hint) = (Serial::new(date, mask.number), self.stream_hint);
        let header = Header { key_hint: key.hint(), stream_hint, serial, mask: *mask.value };
        for (products, product) in
            [(&mut self.signatures, &mut mask.root), (&mut self.hashes, &mut mask.hash)]
        {
            // Read once for each side, so that one fault cannot make both choose a wrong entry.
            let codes = key.read_body(body).ok_or(Error::Signing)?;
            key.multiply(products, product, &header, body, &codes);
        }
        let prime = self.secret.checking_prime();
        if !is_cube_root(prime, &prime.reduce(&mask.root), &mask.hash) {
            return Err(Error::Signing);
        }
        self.signatures.remember();
        self.hashes.remember();
        self.last = header.serial;
        mask.root.write_bytes(self.datagram.finish(&header));
        Ok(())
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "command::Signer({})", self.key.id())
    }
}
