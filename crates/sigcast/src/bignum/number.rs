//! A number on the stack, wiped on drop.

use std::ops::{Deref, DerefMut};

use arrayvec::ArrayVec;
use subtle::{Choice, ConditionallySelectable};
use zeroize::Zeroize;

use crate::hash::Xof;

pub(crate) type Limb = u64;

/// The longest modulus.
pub(crate) const MAX_BITS: usize = sigcast_core::effs::MAX_BITS;
/// With 128 bits more than a modulus, a random number's residue has no bias that matters.
pub(super) const SURPLUS_LIMBS: usize = 2;
const CAPACITY: usize = MAX_BITS / 64 + SURPLUS_LIMBS;

#[derive(Clone)]
pub(crate) struct Number(ArrayVec<Limb, CAPACITY>);

impl Number {
    /// `limbs`, filled up with zeros to `len`.
    #[inline]
    pub(crate) fn new(limbs: &[Limb], len: usize) -> Self {
        let mut number = Self(ArrayVec::new());
        number.0.extend(std::iter::repeat_n(0, len));
        number[..limbs.len()].copy_from_slice(limbs);
        number
    }

    /// From big-endian bytes, a multiple of eight of them.
    #[inline]
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().rev().map(|limb| Limb::from_be_bytes(*limb)).collect())
    }

    /// Reads the next `8 · len` bytes as one big-endian number.
    pub(super) fn draw(from: &mut Xof, len: usize) -> Self {
        let mut bytes = [0; 8 * CAPACITY];
        let bytes = &mut bytes[..8 * len];
        from.read(bytes);
        let number = Self::from_bytes(bytes);
        bytes.zeroize();
        number
    }

    /// Big-endian, into exactly eight bytes a limb.
    #[inline]
    pub(crate) fn write_bytes(&self, bytes: &mut [u8]) {
        for (place, limb) in bytes.as_chunks_mut().0.iter_mut().zip(self.iter().rev()) {
            *place = limb.to_be_bytes();
        }
    }

    /// For one that goes to the heap. Its unused room moves with it, and may hold whatever was on the
    /// stack before, such as a prime. A drop does not wipe that part.
    pub(crate) fn scrubbed(mut self) -> Self {
        let len = self.len();
        self.0.extend(std::iter::repeat_n(0, CAPACITY - len));
        self[len..].zeroize();
        self.0.truncate(len);
        self
    }

    /// Drops the lowest `bits`, fewer than 64.
    pub(crate) fn shifted_right(&self, bits: u32) -> Self {
        let above = self[1..].iter().chain(&[0]);
        Self(self.iter().zip(above).map(|(low, high)| low >> bits | high << (64 - bits)).collect())
    }

    /// Multiplies by a word, and grows by a limb where it must.
    #[inline]
    pub(crate) fn scale_vartime(&mut self, factor: Limb) {
        let mut carry = 0;
        for limb in self.iter_mut() {
            let product = u128::from(*limb) * u128::from(factor) + u128::from(carry);
            (*limb, carry) = (product as Limb, (product >> 64) as Limb);
        }
        if carry != 0 {
            self.0.push(carry);
        }
    }

    /// Returns whether the sum overflowed.
    pub(super) fn add(&mut self, other: &[Limb]) -> Choice {
        let mut carry = 0;
        for (limb, other) in self.iter_mut().zip(other) {
            let sum = u128::from(*limb) + u128::from(*other) + carry;
            (*limb, carry) = (sum as Limb, sum >> 64);
        }
        Choice::from(carry as u8)
    }

    /// Returns whether the difference is negative.
    pub(crate) fn subtract(&mut self, other: &[Limb]) -> Choice {
        let mut borrow = 0;
        for (limb, other) in self.iter_mut().zip(other) {
            let difference = u128::from(*limb).wrapping_sub(u128::from(*other) + borrow);
            (*limb, borrow) = (difference as Limb, difference >> 127);
        }
        Choice::from(borrow as u8)
    }

    pub(crate) fn replace_if(&mut self, is_wanted: Choice, other: &[Limb]) {
        self.iter_mut()
            .zip(other)
            .for_each(|(limb, other)| limb.conditional_assign(other, is_wanted));
    }
}

impl Deref for Number {
    type Target = [Limb];

    #[inline]
    fn deref(&self) -> &[Limb] {
        &self.0
    }
}

impl DerefMut for Number {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Limb] {
        &mut self.0
    }
}

impl Drop for Number {
    #[inline]
    fn drop(&mut self) {
        self.0.iter_mut().for_each(Zeroize::zeroize);
    }
}
