//! Safe values over `blst`'s functions.
//!
//! Those read and write only the structures that they are given, for which any bits are valid.
#![allow(unsafe_code)]

use std::ops::{Add, Mul, Neg, Sub};
use std::ptr;

use blst::*;
use subtle::ConstantTimeEq;
use zeroize::{DefaultIsZeroes, Zeroize};

const SCALAR_BITS: usize = 255;
const LINES: usize = 68;

/// Calls a function whose first argument is its result, and whose others are references or numbers.
macro_rules! computed {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        // SAFETY: each pointer comes from a reference to what the function expects.
        unsafe { $function(&mut result, $($argument),*) };
        result
    }};
}

/// Calls a function that fills so many bytes with the encoding of its argument.
macro_rules! encoded {
    ($function:ident($value:expr), $len:expr) => {{
        let mut bytes = [0; $len];
        // SAFETY: the function writes exactly that many.
        unsafe { $function(bytes.as_mut_ptr(), $value) };
        bytes
    }};
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Scalar(blst_fr);

/// The default is the identity.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct G1(blst_p1);

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Affine(blst_p1_affine);

#[derive(Clone, Copy, Default)]
pub(crate) struct G2(blst_p2);

/// The default is one.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub(crate) struct Gt(blst_fp12);

/// The part of a Miller loop that depends only on a point of G2.
pub(crate) struct Lines(Box<[blst_fp6; LINES]>);

impl DefaultIsZeroes for Scalar {}
impl DefaultIsZeroes for G1 {}

impl Scalar {
    pub(super) fn reduce(wide: &[u8; 64]) -> Self {
        let plain: blst_scalar = computed!(blst_scalar_from_be_bytes(wide.as_ptr(), wide.len()));
        Self(computed!(blst_fr_from_scalar(&plain)))
    }

    /// `None` unless the number is below the group's order.
    pub(crate) fn decode(bytes: &[u8; 32]) -> Option<Self> {
        let plain: blst_scalar = computed!(blst_scalar_from_bendian(bytes.as_ptr()));
        // SAFETY: the function reads the scalar.
        unsafe { blst_scalar_fr_check(&plain) }
            .then(|| Self(computed!(blst_fr_from_scalar(&plain))))
    }

    pub(crate) fn encode(&self) -> [u8; 32] {
        encoded!(blst_bendian_from_scalar(&self.plain()), 32)
    }

    /// Zero for zero.
    pub(crate) fn inverse(self) -> Self {
        Self(computed!(blst_fr_inverse(&self.0)))
    }

    /// With the least significant byte first, and wiped on drop.
    pub(super) fn plain(&self) -> blst_scalar {
        computed!(blst_scalar_from_fr(&self.0))
    }
}

impl From<u8> for Scalar {
    fn from(number: u8) -> Self {
        let limbs = [number.into(), 0, 0, 0];
        Self(computed!(blst_fr_from_uint64(limbs.as_ptr())))
    }
}

macro_rules! operator {
    ($type:ident: $trait:ident $method:ident $function:ident) => {
        impl $trait for $type {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(computed!($function(&self.0, &other.0)))
            }
        }
    };
}
operator!(Scalar: Add add blst_fr_add);
operator!(Scalar: Sub sub blst_fr_sub);
operator!(Scalar: Mul mul blst_fr_mul);
operator!(G1: Add add blst_p1_add_or_double);
operator!(G2: Add add blst_p2_add_or_double);
operator!(Gt: Mul mul blst_fp12_mul);

impl Neg for Scalar {
    type Output = Self;

    fn neg(self) -> Self {
        Self::default() - self
    }
}

impl G1 {
    /// RFC 9380's `BLS12381G1_XMD:SHA-256_SSWU_RO_`, with `label` as the tag.
    pub(crate) fn hash(label: &str, message: &[u8]) -> Self {
        let (text, tag) = (message.as_ptr(), label.as_ptr());
        Self(computed!(blst_hash_to_g1(text, message.len(), tag, label.len(), ptr::null(), 0)))
    }

    /// `None` off the curve, off the subgroup, and for the identity.
    pub(crate) fn decode(bytes: &[u8; 48]) -> Option<Self> {
        let mut point = blst_p1_affine::default();
        // SAFETY: the function reads 48 bytes, and the others read the point.
        let is_valid = unsafe {
            blst_p1_uncompress(&mut point, bytes.as_ptr()) == BLST_ERROR::BLST_SUCCESS
                && !blst_p1_affine_is_inf(&point)
                && blst_p1_affine_in_g1(&point)
        };
        is_valid.then(|| Self(computed!(blst_p1_from_affine(&point))))
    }

    pub(crate) fn encode(&self) -> [u8; 48] {
        encoded!(blst_p1_compress(&self.0), 48)
    }

    pub(super) fn add_affine(&self, other: &Affine) -> Self {
        Self(computed!(blst_p1_add_or_double_affine(&self.0, &other.0)))
    }

    /// With one inversion for all. None may be the identity.
    pub(super) fn to_affine(points: &[Self]) -> Vec<Affine> {
        let sources = Vec::from_iter(points.iter().map(|point| &raw const point.0));
        let mut affine = vec![Affine::default(); points.len()];
        // SAFETY: both lists have that many, and `Affine` is transparent.
        unsafe { blst_p1s_to_affine(affine.as_mut_ptr().cast(), sources.as_ptr(), points.len()) };
        affine
    }
}

impl Sub for G1 {
    type Output = Self;

    #[allow(clippy::suspicious_arithmetic_impl)]
    fn sub(self, mut other: Self) -> Self {
        // SAFETY: the function changes the point in place.
        unsafe { blst_p1_cneg(&mut other.0, true) };
        self + other
    }
}

impl Mul<Scalar> for G1 {
    type Output = Self;

    fn mul(self, factor: Scalar) -> Self {
        let plain = factor.plain();
        Self(computed!(blst_p1_mult(&self.0, plain.b.as_ptr(), SCALAR_BITS)))
    }
}

impl G2 {
    pub(crate) fn generator() -> Self {
        // SAFETY: the function returns a pointer to a constant.
        Self(unsafe { *blst_p2_generator() })
    }

    /// `None` off the curve, off the subgroup, and for the identity.
    pub(crate) fn decode(bytes: &[u8; 96]) -> Option<Self> {
        let mut point = blst_p2_affine::default();
        // SAFETY: the function reads 96 bytes, and the others read the point.
        let is_valid = unsafe {
            blst_p2_uncompress(&mut point, bytes.as_ptr()) == BLST_ERROR::BLST_SUCCESS
                && !blst_p2_affine_is_inf(&point)
                && blst_p2_affine_in_g2(&point)
        };
        is_valid.then(|| Self(computed!(blst_p2_from_affine(&point))))
    }

    pub(crate) fn encode(&self) -> [u8; 96] {
        encoded!(blst_p2_compress(&self.0), 96)
    }
}

impl Mul<Scalar> for G2 {
    type Output = Self;

    fn mul(self, factor: Scalar) -> Self {
        let plain = factor.plain();
        Self(computed!(blst_p2_mult(&self.0, plain.b.as_ptr(), SCALAR_BITS)))
    }
}

impl Lines {
    /// `point` is not the identity.
    pub(crate) fn new(point: G2) -> Self {
        let affine: blst_p2_affine = computed!(blst_p2_to_affine(&point.0));
        let mut lines = Box::new([blst_fp6::default(); LINES]);
        // SAFETY: the function writes that many lines.
        unsafe { blst_precompute_lines(lines.as_mut_ptr(), &affine) };
        Self(lines)
    }
}

impl Gt {
    pub(crate) const LEN: usize = 576;

    /// A Miller loop and a final exponentiation. The identity on either side gives one.
    pub(crate) fn pairing(left: G1, right: G2) -> Self {
        // SAFETY: the functions read the points.
        if unsafe { blst_p1_is_inf(&left.0) || blst_p2_is_inf(&right.0) } {
            return Self::default();
        }
        let left: blst_p1_affine = computed!(blst_p1_to_affine(&left.0));
        let right: blst_p2_affine = computed!(blst_p2_to_affine(&right.0));
        let looped: blst_fp12 = computed!(blst_miller_loop(&right, &left));
        Self(computed!(blst_final_exp(&looped)))
    }

    /// The product of pairings, with one final exponentiation.
    pub(crate) fn product<const N: usize>(pairs: [(G1, &Lines); N]) -> Self {
        let mut product = Self::default();
        for (point, lines) in pairs.iter().filter(|(point, _)| *point != G1::default()) {
            let affine: blst_p1_affine = computed!(blst_p1_to_affine(&point.0));
            product = product * Self(computed!(blst_miller_loop_lines(lines.0.as_ptr(), &affine)));
        }
        Self(computed!(blst_final_exp(&product.0)))
    }

    pub(crate) fn encode(&self) -> [u8; Self::LEN] {
        encoded!(blst_bendian_from_fp12(&self.0), Self::LEN)
    }
}

/// An entry of a table.
///
/// # Safety
/// The type consists of 64-bit words alone, and any values of them are valid.
pub(super) unsafe trait Words: Copy + Default {
    fn words(&self) -> &[u64] {
        // SAFETY: by the trait's contract.
        unsafe { std::slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>() / 8) }
    }

    fn words_mut(&mut self) -> &mut [u64] {
        // SAFETY: by the trait's contract.
        unsafe { std::slice::from_raw_parts_mut(ptr::from_mut(self).cast(), size_of::<Self>() / 8) }
    }

    /// The default for zero, and otherwise entry `digit - 1`, after reading them all.
    fn select(row: &[Self], digit: u8) -> Self {
        let mut chosen = Self::default();
        for (number, entry) in (1u8..).zip(row) {
            let mask = u64::from(number.ct_eq(&digit).unwrap_u8()).wrapping_neg();
            for (word, candidate) in chosen.words_mut().iter_mut().zip(entry.words()) {
                *word ^= mask & (*word ^ candidate);
            }
        }
        chosen
    }

    fn wipe(&mut self) {
        self.words_mut().zeroize();
    }
}

// SAFETY: two field elements of six limbs.
unsafe impl Words for Affine {}
// SAFETY: twelve field elements of six limbs.
unsafe impl Words for Gt {}
