//! Arithmetic under one modulus. R is 2 to the power of its length in bits.

use sigcast_core::lanes::Ifma;
use subtle::{Choice, ConstantTimeEq};
use zeroize::Zeroizing;

use super::number::{Limb, Number, SURPLUS_LIMBS};
use super::sys::Montgomery;
use super::vector::{Digits, Product};
use crate::hash::Xof;

/// Operands are as long as the modulus, and below it.
pub(crate) struct Modulus {
    value: Number,
    r_squared: Number,
    /// The negative of the modulus's inverse, modulo 2^64.
    canceller: Box<Zeroizing<Limb>>,
    pub(super) montgomery: Montgomery,
    /// For the lengths that have a vector kernel.
    digits: Option<Digits>,
}

impl Modulus {
    /// `None` unless `value` is odd and has its top bit set.
    pub(crate) fn new(value: Number) -> Option<Self> {
        (value.first()? & value.last()? >> 63 == 1).then(|| {
            let montgomery = Montgomery::new(&value);
            let r_squared = montgomery.r_squared().scrubbed();
            // Each of Newton's steps doubles the correct bits of the lowest limb's inverse.
            let inverse = (0..5).fold(value[0], |inverse, _| {
                inverse.wrapping_mul(2u64.wrapping_sub(value[0].wrapping_mul(inverse)))
            });
            let (canceller, digits) =
                (Box::new(inverse.wrapping_neg().into()), Digits::new(&value));
            Self { value: value.scrubbed(), r_squared, canceller, montgomery, digits }
        })
    }

    pub(crate) fn value(&self) -> &Number {
        &self.value
    }

    /// The length in limbs.
    pub(crate) fn len(&self) -> usize {
        self.value.len()
    }

    /// `limbs` as an operand.
    #[inline]
    pub(crate) fn widen(&self, limbs: &[Limb]) -> Number {
        Number::new(limbs, self.len())
    }

    /// Sets `product` to `product · factor / R`.
    #[inline]
    pub(crate) fn multiply(&self, product: &mut [Limb], factor: &[Limb]) {
        self.multiply_or_square(product, Some(factor));
    }

    /// Sets `number` to `number² / R`.
    #[inline]
    pub(crate) fn square(&self, number: &mut [Limb]) {
        self.multiply_or_square(number, None);
    }

    /// Multiplies by R.
    pub(crate) fn enter_montgomery(&self, number: &mut [Limb]) {
        self.multiply(number, &self.r_squared);
    }

    /// Divides by R.
    pub(crate) fn leave_montgomery(&self, number: &mut [Limb]) {
        self.multiply(number, &self.widen(&[1]));
    }

    /// The plain power: neither the base nor the result has a factor R.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn power(&self, base: &[Limb], exponent: &[Limb]) -> Number {
        self.montgomery.power(base, exponent)
    }

    pub(crate) fn is_one(&self, number: &[Limb]) -> bool {
        number.ct_eq(&self.widen(&[1])).into()
    }

    pub(super) fn add(&self, sum: &mut Number, term: &[Limb]) {
        let overflowed = sum.add(term);
        self.reduce_once(sum, overflowed);
    }

    pub(super) fn subtract(&self, difference: &mut Number, term: &[Limb]) {
        let is_negative = difference.subtract(term);
        let mut raised = difference.clone();
        raised.add(&self.value);
        difference.replace_if(is_negative, &raised);
    }

    /// Of `number` and its negative, keeps the smaller.
    pub(crate) fn fold(&self, number: &mut Number) {
        let mut negative = self.value.clone();
        negative.subtract(number);
        let is_smaller = negative.clone().subtract(number);
        number.replace_if(is_smaller, &negative);
    }

    /// The residue of a number of any length.
    pub(crate) fn reduce(&self, number: &[Limb]) -> Number {
        // A digit is below R, and so below twice the modulus.
        let mut digits = number.chunks(self.len()).rev().map(|digit| {
            let mut digit = self.widen(digit);
            self.reduce_once(&mut digit, Choice::from(0));
            digit
        });
        let mut residue = digits.next().unwrap_or_else(|| self.widen(&[]));
        for digit in digits {
            self.enter_montgomery(&mut residue);
            self.add(&mut residue, &digit);
        }
        residue
    }

    /// The residue of the next bytes of `from`: 16 more than the modulus has, big-endian.
    pub(crate) fn draw(&self, from: &mut Xof) -> Number {
        self.reduce(&Number::draw(from, self.len() + SURPLUS_LIMBS))
    }

    /// The same number as [`Self::draw`] gives, divided by 2^128. That takes no full product.
    pub(crate) fn draw_shifted(&self, from: &mut Xof) -> Number {
        let (mut wide, mut overflow) = (Number::draw(from, self.len() + SURPLUS_LIMBS), 0);
        for at in 0..SURPLUS_LIMBS {
            let (times, mut carry) = (u128::from(wide[at].wrapping_mul(**self.canceller)), 0);
            let (within, above) = wide[at..].split_at_mut(self.len());
            let above = above.iter_mut().map(|limb| (limb, 0));
            for (limb, term) in within.iter_mut().zip(self.value.iter().copied()).chain(above) {
                let sum = u128::from(*limb) + times * u128::from(term) + carry;
                (*limb, carry) = (sum as Limb, sum >> 64);
            }
            overflow |= carry as u8;
        }
        // The result is below R plus the modulus, and so below three times that.
        let mut shifted = self.widen(&wide[SURPLUS_LIMBS..]);
        self.reduce_once(&mut shifted, overflow.into());
        self.reduce_once(&mut shifted, Choice::from(0));
        shifted
    }

    /// The product as a job for eight lanes, if the modulus has a length that they take.
    #[inline]
    pub(super) fn in_lanes<'a>(
        &'a self,
        product: &'a mut [Limb],
        factor: Option<&'a [Limb]>,
    ) -> Option<Product<'a>> {
        let (modulus, canceller) = (&*self.value, **self.canceller);
        Some(Product { modulus, digits: self.digits.as_ref()?, canceller, product, factor })
    }

    #[inline]
    fn multiply_or_square(&self, product: &mut [Limb], factor: Option<&[Limb]>) {
        match Ifma::detect().filter(|_| !cfg!(unoptimised)).zip(self.in_lanes(product, factor)) {
            Some((ifma, job)) => ifma.run(job),
            None => self.montgomery.multiply(product, factor),
        }
    }

    fn reduce_once(&self, number: &mut Number, overflowed: Choice) {
        let mut lowered = number.clone();
        let was_below = lowered.subtract(&self.value);
        number.replace_if(overflowed | !was_below, &lowered);
    }
}
