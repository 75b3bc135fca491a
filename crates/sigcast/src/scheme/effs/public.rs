//! Verifies eFFS signatures. Every input is public, so the timing may depend on any of them.

use std::ops::Range;

use sigcast_core::effs::{Key, Parameters, Row};

use super::{refuse, unusable};
use crate::Error;
use crate::bignum::{self, MAX_BITS, Modulus, Number};
use crate::bytes::Reader;
use crate::scheme::{Verify, factoring_strength};

pub(crate) struct Public {
    pub(super) parameters: Parameters,
    pub(super) modulus: Modulus,
    pub(super) primes: Vec<u16>,
    core: Key<Vec<u8>>,
}

impl Public {
    pub(crate) fn decode(encoded: &[u8]) -> Result<Self, Error> {
        let core = Key::parse(encoded.to_vec()).map_err(unusable)?;
        let (parameters, primes) = (core.parameters(), Vec::from_iter(core.primes()));
        let modulus = Modulus::new(Number::from_bytes(core.modulus()));
        let modulus = modulus.ok_or_else(|| refuse("its modulus is too short"))?;
        bignum::check_modulus(modulus.value()).map_err(refuse)?;
        // A product of other values would let two challenges share an answer.
        if !primes.iter().all(|prime| bignum::small_primes().binary_search(prime).is_ok()) {
            return Err(refuse("its values are not distinct primes in rising order"));
        }
        if !primes.iter().all(|&prime| bignum::jacobi_vartime(prime, modulus.value())) {
            return Err(refuse("one of its values has no square root under its modulus"));
        }
        Ok(Self { parameters, modulus, primes, core })
    }

    /// Reads a key off the front of `input`.
    pub(super) fn read(input: &mut Reader<'_>) -> Result<Self, Error> {
        let len = Parameters::read(input.0).map_err(unusable)?.key_len();
        Self::decode(input.slice(len).unwrap_or_default())
    }

    pub(super) fn new(
        parameters: Parameters,
        modulus: Number,
        primes: Vec<u16>,
    ) -> Result<Self, Error> {
        let modulus = modulus.iter().rev().flat_map(|limb| limb.to_be_bytes());
        let primes = primes.iter().flat_map(|prime| prime.to_be_bytes());
        Self::decode(&Vec::from_iter(parameters.header().chain(modulus).chain(primes)))
    }

    /// Fills `challenge` from the first row's commitment, the other commitments and the message.
    pub(super) fn challenge(
        &self,
        first: &Number,
        others: &[u8],
        message: &[u8],
        challenge: &mut [u8],
    ) {
        let first_bytes = &mut [0; MAX_BITS / 8][..self.parameters.width()];
        first.write_bytes(first_bytes);
        let bytes = self.core.challenge(first_bytes, others, message);
        challenge.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
    }

    /// Checks `rows`. `times_values` multiplies by a row's chosen values, and divides by R.
    pub(super) fn check(
        &self,
        message: &[u8],
        signature: &[u8],
        rows: Range<usize>,
        times_values: impl Fn(&mut Number, Row<'_>),
    ) -> bool {
        self.core.verify(message, signature, rows, |answer, row, commitment| {
            // An answer travels as y·R, so that this takes two Montgomery products and no more.
            let mut z = Number::from_bytes(answer);
            self.modulus.square(&mut z);
            times_values(&mut z, row);
            z.write_bytes(commitment);
        })
    }

    /// The small primes are multiplied as integers, four to a word, and only then under the modulus.
    pub(super) fn times_primes(&self, z: &mut Number, row: Row<'_>) {
        let mut product = Number::new(&[1], 1);
        for (group, primes) in self.primes.chunks(4).enumerate() {
            // A product that is one limb shorter than the modulus is still below it.
            if product.len() == self.modulus.len() - 1 {
                self.modulus.multiply(z, &self.modulus.widen(&product));
                self.modulus.enter_montgomery(z);
                product = Number::new(&[1], 1);
            }
            // A branch on these random bits would be mispredicted half of the time.
            let factor = |(at, &prime): (usize, &u16)| {
                1 + row.bit(4 * group + at) as u64 * u64::from(prime - 1)
            };
            product.scale_vartime(primes.iter().enumerate().map(factor).product());
        }
        self.modulus.multiply(z, &self.modulus.widen(&product));
    }
}

impl Verify for Public {
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        self.verify_levels(message, signature, 0..self.parameters.t)
    }

    fn verify_levels(&self, message: &[u8], signature: &[u8], levels: Range<usize>) -> bool {
        self.check(message, signature, levels, |z, row| self.times_primes(z, row))
    }

    fn signature_len(&self) -> usize {
        self.parameters.signature_len()
    }

    fn encode(&self) -> &[u8] {
        self.core.as_bytes()
    }

    /// A forger guesses the checked rows' bits, and varies an unchecked x until the hash agrees.
    fn strength(&self, level: usize) -> u32 {
        factoring_strength(self.parameters.bits).min((self.parameters.k * level) as u32)
    }

    fn levels(&self) -> usize {
        self.parameters.t
    }

    fn parameters(&self) -> String {
        let Parameters { bits, k, t } = self.parameters;
        format!("({k},{t})-{bits}")
    }
}
