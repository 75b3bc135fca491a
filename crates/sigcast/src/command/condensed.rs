//! Condensed RSA, with the exponent 3: the product of signatures is a signature of the product of their hashes.
//!
//! On its own that lets anyone combine what they have seen. The layers above allow each signature
//! exactly one mask, and one entry of each table.

use subtle::ConstantTimeEq;

use crate::Error;
use crate::bignum::{self, Factors, Limb, Modulus, Number};
use crate::hash::Xof;

pub(super) struct Secret {
    pub(super) factors: Factors,
    /// The inverses of 3 under p − 1 and q − 1.
    exponents: [Number; 2],
}

impl Secret {
    pub(super) fn derive(seed: &[u8; 32], bits: usize) -> Option<Self> {
        // 2^64 is 1 modulo 3, so a number has the residue of the sum of its limbs.
        let has_cube_roots =
            |prime: &[Limb]| prime.iter().map(|limb| limb % 3).sum::<Limb>() % 3 == 2;
        let mut candidates = Xof::labelled("sigcast/1/command-primes", &[seed]);
        Self::new(Factors::search_among(&mut candidates, bits, has_cube_roots))
    }

    pub(super) fn new(factors: Factors) -> Option<Self> {
        let [_, under_p, under_q] = factors.inverses_of(3)?;
        Some(Self { factors, exponents: [under_p, under_q].map(Number::scrubbed) })
    }

    /// The prime under which a product is checked before it leaves, in a quarter of the time that the modulus takes.
    /// Each factor was checked in full when made, a stored one has a checksum, and no fault in arithmetic
    /// under the modulus is a multiple of one prime.
    pub(super) fn checking_prime(&self) -> &Modulus {
        &self.factors.primes[0]
    }

    /// The cube root. The root is checked, since one that is wrong under one prime would give away the other.
    pub(super) fn sign(&self, modulus: &Modulus, hash: &[Limb]) -> Result<Number, Error> {
        let (halves, mut scaled) = (self.factors.split(hash), modulus.widen(hash));
        let root = self.factors.join(self.factors.powers(&halves, &self.exponents));
        scale(modulus, &mut scaled);
        is_cube_root(modulus, &root, &scaled).then_some(root).ok_or(Error::Signing)
    }
}

/// Divides by R², as two Montgomery products do to a cube.
pub(super) fn scale(modulus: &Modulus, hash: &mut [Limb]) {
    modulus.leave_montgomery(hash);
    modulus.leave_montgomery(hash);
}

#[must_use]
pub(super) fn is_cube_root(modulus: &Modulus, root: &[Limb], scaled: &[Limb]) -> bool {
    let mut cube = modulus.widen(root);
    modulus.square(&mut cube);
    modulus.multiply(&mut cube, root);
    let difference = cube.iter().zip(scaled).fold(0, |any, (one, other)| any | one ^ other);
    difference.ct_eq(&0).into()
}

/// Says why nobody should trust this modulus, where that is plain to see.
pub(super) fn modulus(bytes: &[u8]) -> Result<Modulus, &'static str> {
    let modulus =
        Modulus::new(Number::from_bytes(bytes)).ok_or("its modulus is even or too short")?;
    bignum::check_modulus(modulus.value()).map(|()| modulus)
}
