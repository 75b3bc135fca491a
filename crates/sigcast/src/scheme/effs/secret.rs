//! Makes eFFS keys, and signs with them.

use std::sync::Arc;

use sigcast_core::effs::{Parameters, Row};
use zeroize::{Zeroize, Zeroizing};

use super::table::Table;
use super::{Public, refuse};
use crate::bignum::{self, Factors, KEY_STACK, Modulus, Number, wiping_stack};
use crate::bytes::Reader;
use crate::hash::Xof;
use crate::scheme::{Pair, Sign, Verify};
use crate::{Error, random};

/// The default key takes 13 products under each prime, from 4.6 MiB. Wider windows gain little.
const DEFAULT_WINDOW: usize = 10;
const DEFAULT_TABLE_BYTES: usize = 8 << 20;
/// How deep the stack grows during signing, with room to spare.
const SIGNING_STACK: usize = 32 << 10;
const MAX_WINDOW: usize = 16;
const MAX_TABLE_BYTES: usize = 256 << 20;

pub(super) struct Secret {
    pub(super) public: Arc<Public>,
    pub(super) factors: Arc<Factors>,
    /// Products of the roots, under each prime.
    pub(super) tables: [Table; 2],
    /// A hash of the whole key, from which nonces are derived.
    nonce_key: Zeroizing<Vec<u8>>,
}

pub(crate) fn derive(parameters: Parameters, seed: &[u8; 32]) -> Result<Pair, Error> {
    parameters.check().map_err(super::out_of_range)?;
    wiping_stack::<KEY_STACK, _>(|| Secret::derive(parameters, seed).map(Secret::into_pair))
}

pub(crate) fn decode(encoded: &[u8]) -> Result<Pair, Error> {
    wiping_stack::<KEY_STACK, _>(|| read(encoded))
}

/// Reads the public key, followed by the two primes.
fn read(encoded: &[u8]) -> Result<Pair, Error> {
    let mut input = Reader(encoded);
    let public = Public::read(&mut input)?;
    if input.0.len() != public.parameters.width() {
        return Err(refuse("its primes are not half as long as its modulus"));
    }
    let (p, q) = input.0.split_at(input.0.len() / 2);
    let factors = Factors::new([p, q].map(Number::from_bytes)).map_err(refuse)?;
    if **factors.product.value() != **public.modulus.value() {
        return Err(refuse("its primes do not belong to its modulus"));
    }
    if factors.primes.iter().any(|prime| prime.value()[0] % 4 != 3) {
        return Err(refuse("its primes are not 3 modulo 4"));
    }
    let (usable, roots) = roots_of(public.primes.iter().copied(), &factors, public.parameters.k);
    if usable != public.primes {
        return Err(refuse("one of its values has no square root under its modulus"));
    }
    let window = default_window(public.parameters);
    Ok(Secret::new(public.into(), factors.into(), roots, window).into_pair())
}

fn table_bytes(layout: Parameters, window: usize) -> usize {
    Table::entry_count(layout.k, window) * layout.width()
}

fn default_window(layout: Parameters) -> usize {
    (1..=DEFAULT_WINDOW)
        .rfind(|&window| table_bytes(layout, window) <= DEFAULT_TABLE_BYTES)
        .unwrap_or(1)
}

/// The first `k` of `candidates` that are squares, and 1/√v for each, under each prime.
fn roots_of(
    candidates: impl Iterator<Item = u16>,
    factors: &Factors,
    k: usize,
) -> (Vec<u16>, [Vec<Number>; 2]) {
    // Under a prime p that is 3 modulo 4, 1/√v is v to the power (p − 3)/4.
    let root = |prime: &Modulus, value: u16| {
        let mut checked = prime.widen(&[value.into()]);
        let mut root = prime.power(&checked, &prime.value().shifted_right(2));
        prime.enter_montgomery(&mut root);
        (0..2).for_each(|_| prime.multiply(&mut checked, &root));
        prime.is_one(&checked).then_some(root)
    };
    // Which candidates fail is public: the key shows it.
    let [p, q] = &factors.primes;
    let found = candidates.filter_map(|value| Some((value, root(p, value)?, root(q, value)?)));
    let (mut values, mut roots) = (Vec::new(), [(); 2].map(|()| Vec::with_capacity(k)));
    for (value, under_p, under_q) in found.take(k) {
        values.push(value);
        roots[0].push(under_p.scrubbed());
        roots[1].push(under_q.scrubbed());
    }
    (values, roots)
}

impl Secret {
    pub(super) fn derive(parameters: Parameters, seed: &[u8; 32]) -> Result<Self, Error> {
        let factors =
            Factors::search(&mut Xof::labelled("sigcast/1/effs-primes", &[seed]), parameters.bits);
        let modulus = factors.product.value().clone();
        let candidates = bignum::small_primes().iter().copied();
        let candidates = candidates.filter(|&value| bignum::jacobi_vartime(value, &modulus));
        let (primes, roots) = roots_of(candidates, &factors, parameters.k);
        if primes.len() < parameters.k {
            return Err(Error::Signing);
        }
        let public = Public::new(parameters, modulus, primes)?;
        Ok(Self::new(public.into(), factors.into(), roots, default_window(parameters)))
    }

    fn new(
        public: Arc<Public>,
        factors: Arc<Factors>,
        roots: [Vec<Number>; 2],
        window: usize,
    ) -> Self {
        let tables = [0, 1].map(|half| Table::new(&factors.primes[half], &roots[half], window));
        let mut secret = Self { public, factors, tables, nonce_key: Zeroizing::new(vec![0; 32]) };
        Xof::labelled("sigcast/1/effs-nonce-key", &[&secret.encoded()]).read(&mut secret.nonce_key);
        secret
    }

    pub(super) fn rebuilt(&self, window: usize) -> Result<Self, Error> {
        if !(1..=MAX_WINDOW).contains(&window) {
            let range = format!("is from 1 to {MAX_WINDOW} bits wide");
            return Err(Error::out_of_range("a window", range));
        }
        let bytes = table_bytes(self.public.parameters, window);
        if bytes > MAX_TABLE_BYTES {
            let (taken, limit) = (bytes.div_ceil(1 << 20), MAX_TABLE_BYTES >> 20);
            let range = format!(
                "of {window} bits takes {taken} MiB with this key, and the limit is {limit}"
            );
            return Err(Error::out_of_range("a window", range));
        }
        let roots = self.tables.each_ref().map(Table::factors);
        Ok(Self::new(self.public.clone(), self.factors.clone(), roots, window))
    }

    fn into_pair(self) -> Pair {
        let public = self.public.clone();
        (Arc::new(self), public)
    }

    pub(super) fn encoded(&self) -> Zeroizing<Vec<u8>> {
        let (public, width) = (self.public.encode(), self.public.parameters.width());
        let mut encoded = Zeroizing::new(vec![0; public.len() + width]);
        encoded[..public.len()].copy_from_slice(public);
        let places = encoded[public.len()..].chunks_mut(width / 2);
        for (place, prime) in places.zip(&self.factors.primes) {
            prime.value().write_bytes(place);
        }
        encoded
    }

    /// Writes a signature that is not checked yet. `times_roots` multiplies by the row's chosen roots.
    ///
    /// The nonces depend on the key and the message as well as on `fresh`, so a stuck random
    /// generator still gives two messages different nonces.
    pub(super) fn answer(
        &self,
        fresh: &[u8; 32],
        message: &[u8],
        signature: &mut [u8],
        times_roots: impl Fn(&Number, Row<'_>) -> Number,
    ) {
        let (layout, n) = (self.public.parameters, &self.public.modulus);
        // Each nonce is taken to be r·R, which makes the answer y·R.
        let nonce = |row: usize| {
            let parts = [&self.nonce_key[..], fresh, &(row as u16).to_be_bytes()[..], message];
            n.draw(&mut Xof::labelled("sigcast/1/effs-nonce", &parts))
        };
        let commitment = |nonce: &Number| {
            let mut x = nonce.clone();
            n.square(&mut x);
            n.leave_montgomery(&mut x);
            x
        };
        let nonces: Vec<Number> = (0..layout.t).map(nonce).collect();
        for (row, nonce) in nonces.iter().enumerate().skip(1) {
            commitment(nonce).write_bytes(&mut signature[layout.commitment(row)]);
        }
        let (front, others) = signature.split_at_mut(layout.commitments().start);
        let challenge = &mut front[layout.challenge()];
        self.public.challenge(&commitment(&nonces[0]), others, message, challenge);
        for (row, nonce) in nonces.iter().enumerate() {
            let mut y = times_roots(nonce, layout.row(signature, row));
            n.fold(&mut y);
            y.write_bytes(&mut signature[layout.answer(row)]);
        }
    }

    /// Each half starts from the nonce, so that no bare product of roots is ever formed.
    pub(super) fn times_roots(&self, nonce: &Number, row: Row<'_>) -> Number {
        let mut halves = self.factors.split(nonce);
        for ((half, table), prime) in halves.iter_mut().zip(&self.tables).zip(&self.factors.primes)
        {
            table.multiply(prime, half, row);
        }
        self.factors.join(halves)
    }
}

impl Sign for Secret {
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error> {
        let fresh = random::seed()?;
        wiping_stack::<SIGNING_STACK, _>(|| {
            self.answer(&fresh, message, signature, |nonce, row| self.times_roots(nonce, row))
        });
        // An answer that is wrong under one prime only would give the other away.
        if !self.public.verify(message, signature) {
            signature.zeroize();
            return Err(Error::Signing);
        }
        Ok(())
    }

    fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        Some(self.encoded())
    }

    fn with_window(&self, window: usize) -> Result<Arc<dyn Sign>, Error> {
        wiping_stack::<KEY_STACK, _>(|| Ok(self.rebuilt(window)?.into_pair().0))
    }
}
