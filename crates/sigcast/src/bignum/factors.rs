//! The two secret primes of a modulus, and the Chinese remainder theorem.

use super::number::{Limb, Number};
use super::{Modulus, sys};
use crate::hash::Xof;

pub(crate) struct Factors {
    pub(crate) primes: [Modulus; 2],
    pub(crate) product: Modulus,
    /// Both in Montgomery form: 1/q under p, and q under the product.
    inverse_of_q: Number,
    q: Number,
}

impl Factors {
    /// The first two primes that `from` gives, each 3 modulo 4, for a product of exactly `bits`.
    pub(crate) fn search(from: &mut Xof, bits: usize) -> Self {
        Self::search_among(from, bits, |_| true)
    }

    pub(crate) fn search_among(
        from: &mut Xof,
        bits: usize,
        is_wanted: fn(&[Limb]) -> bool,
    ) -> Self {
        loop {
            let pair = [(); 2].map(|()| search_prime(from, bits / 128, is_wanted));
            if let Ok(factors) = Self::new(pair) {
                return factors;
            }
        }
    }

    /// Takes two numbers of one length, and says what is wrong with them.
    pub(crate) fn new([p, q]: [Number; 2]) -> Result<Self, &'static str> {
        let short = "its primes are not half as long as its modulus";
        let product = Modulus::new(sys::product(&p, &q)).ok_or(short)?;
        let [p, q] = [Modulus::new(p).ok_or(short)?, Modulus::new(q).ok_or(short)?];
        // Fermat's method splits primes that agree in their upper half.
        let mut distance = p.reduce(q.value());
        p.fold(&mut distance);
        if distance[p.len() - 2..] == [0; 2] {
            return Err("its two primes are equal or close");
        }
        if !sys::is_prime(p.value(), None) || !sys::is_prime(q.value(), None) {
            return Err("a factor of its modulus is not prime");
        }
        let mut exponent = p.value().clone();
        exponent.subtract(&p.widen(&[2]));
        let mut inverse_of_q = p.power(&p.reduce(q.value()), &exponent);
        p.enter_montgomery(&mut inverse_of_q);
        let mut wide_q = product.widen(q.value());
        product.enter_montgomery(&mut wide_q);
        let inverse_of_q = inverse_of_q.scrubbed();
        Ok(Self { primes: [p, q], product, inverse_of_q, q: wide_q.scrubbed() })
    }

    /// The inverses of a small odd number under (p − 1)(q − 1), p − 1 and q − 1, if it has them.
    pub(crate) fn inverses_of(&self, exponent: Limb) -> Option<[Number; 3]> {
        let [below_p, below_q] = self.primes.each_ref().map(|prime| {
            let mut below = prime.value().clone();
            below[0] ^= 1;
            below
        });
        let inverse = |modulus: &Number| {
            sys::inverse_under_even(&Number::new(&[exponent], modulus.len()), modulus)
        };
        Some([inverse(&sys::product(&below_p, &below_q))?, inverse(&below_p)?, inverse(&below_q)?])
    }

    /// 1/q under p.
    pub(crate) fn inverse_of_q(&self) -> Number {
        let mut inverse = self.inverse_of_q.clone();
        self.primes[0].leave_montgomery(&mut inverse);
        inverse
    }

    pub(crate) fn split(&self, number: &[Limb]) -> [Number; 2] {
        self.primes.each_ref().map(|prime| prime.reduce(number))
    }

    /// Raises the residue under each prime to its own exponent.
    pub(crate) fn powers(&self, bases: &[Number; 2], exponents: &[Number; 2]) -> [Number; 2] {
        let under = |at: usize| (&self.primes[at].montgomery, &*bases[at], &*exponents[at]);
        sys::Montgomery::powers([0, 1].map(under))
    }

    /// The number with these two residues, by Garner's formula.
    pub(crate) fn join(&self, [mut under_p, under_q]: [Number; 2]) -> Number {
        let (p, n) = (&self.primes[0], &self.product);
        p.subtract(&mut under_p, &p.reduce(&under_q));
        p.multiply(&mut under_p, &self.inverse_of_q);
        let mut joined = n.widen(&under_p);
        n.multiply(&mut joined, &self.q);
        n.add(&mut joined, &n.widen(&under_q));
        joined
    }
}

/// Draws numbers of `len` limbs, sets their two highest and two lowest bits, and returns the first
/// prime that `is_wanted`. Each is drawn afresh, so those that fail tell nothing of the one that passes.
fn search_prime(from: &mut Xof, len: usize, is_wanted: fn(&[Limb]) -> bool) -> Number {
    loop {
        let mut candidate = Number::draw(from, len);
        candidate[0] |= 3;
        candidate[len - 1] |= 3 << 62;
        if is_wanted(&candidate) && sys::is_prime(&candidate, None) {
            return candidate;
        }
    }
}
