//! FFS with its extensions taken away one by one, for the benchmark to compare with.

use super::Parameters;
use super::secret::Secret;
use super::table::Table;
use crate::bignum::{Modulus, Number};
use crate::scheme::Verify;
use crate::{Error, random};

/// This many squarings take the prime 2 past the longest modulus.
const SQUARINGS: usize = 14;

/// How much of eFFS is used. Each variant includes the extensions before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extensions {
    /// Plain FFS, with public values as long as the modulus.
    None,
    /// Small primes as the public values.
    SmallValues,
    /// The Chinese remainder theorem, and windows of this many bits. One bit precomputes nothing.
    Window(usize),
}

/// A throwaway key that signs and verifies with some extensions only.
pub struct Ffs {
    secret: Secret,
    /// The roots under the whole modulus, for a key without the Chinese remainder theorem.
    roots: Option<Table>,
    /// The public values, for a key without small values.
    values: Option<Table>,
}

impl Ffs {
    /// A new key with all extensions.
    pub fn generate(bits: usize, k: usize, t: usize) -> Result<Self, Error> {
        let parameters = Parameters { bits, k, t };
        parameters.check().map_err(super::out_of_range)?;
        let secret = Secret::derive(parameters, &*random::seed()?)?;
        Ok(Self { secret, roots: None, values: None })
    }

    /// A key on the same modulus that uses only these extensions.
    pub fn with(&self, extensions: Extensions) -> Result<Self, Error> {
        if let Extensions::Window(window) = extensions {
            return Ok(Self { secret: self.secret.rebuilt(window)?, roots: None, values: None });
        }
        let secret = self.secret.rebuilt(1)?;
        let (factors, n) = (&secret.factors, &secret.public.modulus);
        // Squaring a root and its value alike keeps them a pair, and makes the value long.
        let is_plain = extensions == Extensions::None;
        let entry = |mut number: Number| {
            n.enter_montgomery(&mut number);
            (0..if is_plain { SQUARINGS } else { 0 }).for_each(|_| n.square(&mut number));
            number
        };
        let plain = |prime: &Modulus, mut root: Number| {
            prime.leave_montgomery(&mut root);
            root
        };
        let ([p, q], [under_p, under_q]) =
            (&factors.primes, secret.tables.each_ref().map(Table::factors));
        let roots = under_p.into_iter().zip(under_q);
        let roots: Vec<_> =
            roots.map(|(a, b)| entry(factors.join([plain(p, a), plain(q, b)]))).collect();
        let values: Vec<_> =
            secret.public.primes.iter().map(|&v| entry(n.widen(&[v.into()]))).collect();
        let (roots, values) =
            (Table::new(n, &roots, 1), is_plain.then(|| Table::new(n, &values, 1)));
        Ok(Self { secret, roots: Some(roots), values })
    }

    /// Signs, and checks the signature as the real signer does.
    pub fn sign(&self, message: &[u8], signature: &mut Vec<u8>) -> Result<(), Error> {
        let Self { secret, roots, .. } = self;
        signature.resize(secret.public.signature_len(), 0);
        secret.answer(&*random::seed()?, message, signature, |nonce, row| match roots {
            None => secret.times_roots(nonce, row),
            Some(roots) => {
                let mut y = nonce.clone();
                roots.multiply(&secret.public.modulus, &mut y, row);
                y
            }
        });
        let is_valid = self.verify(message, signature, 0..secret.public.levels());
        is_valid.then_some(()).ok_or(Error::Signing)
    }

    /// Checks some levels, counted from zero.
    pub fn verify(&self, message: &[u8], signature: &[u8], levels: std::ops::Range<usize>) -> bool {
        let public = &self.secret.public;
        public.check(message, signature, levels, |z, row| match &self.values {
            None => public.times_primes(z, row),
            Some(values) => {
                values.multiply(&public.modulus, z, row);
                public.modulus.leave_montgomery(z);
            }
        })
    }
}
