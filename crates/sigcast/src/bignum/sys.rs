//! The calls into aws-lc. Its numbers are lent our limbs, so that a product allocates nothing.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

use aws_lc_sys as lc;

use super::number::{Limb, Number};

/// On 32-bit machines each of our limbs is two of the library's, in the right order if little-endian.
const WORDS_PER_LIMB: usize = size_of::<Limb>() / size_of::<lc::BN_ULONG>();
const _: () = assert!(WORDS_PER_LIMB == 1 || cfg!(target_endian = "little"));

thread_local! {
    /// Only machines without an assembly routine use it.
    static PRODUCT_SCRATCH: Scratch = Scratch::new();
}

/// With sizes checked by the callers, these calls fail only when memory has run out.
fn succeed(outcome: c_int) {
    assert!(outcome == 1, "big-number arithmetic ran out of memory");
}

fn allocated<T>(pointer: *mut T) -> NonNull<T> {
    NonNull::new(pointer).expect("big-number arithmetic ran out of memory")
}

/// The static flag stops the library from freeing or growing the limbs.
fn header(limbs: *mut Limb, len: usize) -> lc::BIGNUM {
    let width = (len * WORDS_PER_LIMB) as c_int;
    lc::BIGNUM { d: limbs.cast(), width, dmax: width, neg: 0, flags: lc::BN_FLG_STATIC_DATA }
}

/// For arguments that the library only reads.
fn lend(limbs: &[Limb]) -> lc::BIGNUM {
    header(limbs.as_ptr().cast_mut(), limbs.len())
}

/// Temporaries. The library wipes all that it frees.
struct Scratch(NonNull<lc::BN_CTX>);

impl Scratch {
    fn new() -> Self {
        // SAFETY: takes no argument. Initialising again is allowed.
        Self(allocated(unsafe {
            lc::CRYPTO_library_init();
            lc::BN_CTX_new()
        }))
    }

    /// The `len` limbs of what `compute` leaves in a new number.
    fn result(
        len: usize,
        compute: impl FnOnce(*mut lc::BIGNUM, *mut lc::BN_CTX) -> c_int,
    ) -> Number {
        let (scratch, mut number) = (Self::new(), Number::new(&[], len));
        // SAFETY: the new number is freed last, and the bytes written are exactly those of `number`.
        unsafe {
            let result = allocated(lc::BN_new()).as_ptr();
            succeed(compute(result, scratch.0.as_ptr()));
            succeed(lc::BN_bn2le_padded(number.as_mut_ptr().cast(), 8 * len, result));
            lc::BN_free(result);
        }
        number.iter_mut().for_each(|limb| *limb = Limb::from_le(*limb));
        number
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: it came from `BN_CTX_new`, and has no other owner.
        unsafe { lc::BN_CTX_free(self.0.as_ptr()) }
    }
}

/// What Montgomery products under one modulus need.
pub(super) struct Montgomery {
    context: NonNull<lc::BN_MONT_CTX>,
    len: usize,
}

// SAFETY: the context is owned, and never written after it is made.
unsafe impl Send for Montgomery {}
// SAFETY: as above.
unsafe impl Sync for Montgomery {}

impl Montgomery {
    /// The modulus must be odd, with its top bit set.
    pub(super) fn new(modulus: &[Limb]) -> Self {
        let scratch = Scratch::new();
        // SAFETY: the modulus is read and copied.
        let context = unsafe { lc::BN_MONT_CTX_new_consttime(&lend(modulus), scratch.0.as_ptr()) };
        Self { context: allocated(context), len: modulus.len() }
    }

    /// Sets `product` to `product · factor / R`. Without a factor it squares.
    #[inline]
    pub(super) fn multiply(&self, product: &mut [Limb], factor: Option<&[Limb]>) {
        assert!(product.len() == self.len && factor.is_none_or(|factor| factor.len() == self.len));
        let (mut product, factor) = (header(product.as_mut_ptr(), self.len), factor.map(lend));
        let product = &raw mut product;
        let factor = factor.as_ref().map_or(product.cast_const(), std::ptr::from_ref);
        let context = self.context.as_ptr();
        // SAFETY: all three are as wide as the modulus, and the result may be one of the inputs.
        succeed(PRODUCT_SCRATCH.with(|scratch| unsafe {
            lc::BN_mod_mul_montgomery(product, product, factor, context, scratch.0.as_ptr())
        }));
    }

    /// `base` is below the modulus.
    pub(super) fn power(&self, base: &[Limb], exponent: &[Limb]) -> Number {
        let (context, base, exponent) = (self.context.as_ptr(), lend(base), lend(exponent));
        // SAFETY: only `result` and the scratch are written.
        Scratch::result(self.len, |result, scratch| unsafe {
            let modulus = &raw const (*context).N;
            lc::BN_mod_exp_mont_consttime(result, &base, &exponent, modulus, scratch, context)
        })
    }

    /// Two powers under two moduli, which the library works out side by side where it has IFMA.
    pub(super) fn powers(both: [(&Self, &[Limb], &[Limb]); 2]) -> [Number; 2] {
        let [(one, one_base, one_exponent), (other, other_base, other_exponent)] = both
            .map(|(under, base, exponent)| (under.context.as_ptr(), lend(base), lend(exponent)));
        let mut first = Number::new(&[], 0);
        let second = Scratch::result(both[1].0.len, |other_result, _| {
            // SAFETY: only the two results and the scratch are written.
            first = Scratch::result(both[0].0.len, |one_result, scratch| unsafe {
                lc::BN_mod_exp_mont_consttime_x2(
                    one_result,
                    &one_base,
                    &one_exponent,
                    &raw const (*one).N,
                    one,
                    other_result,
                    &other_base,
                    &other_exponent,
                    &raw const (*other).N,
                    other,
                    scratch,
                )
            });
            1
        });
        [first, second]
    }

    /// R² under the modulus.
    pub(super) fn r_squared(&self) -> Number {
        // SAFETY: copies a field of the live context.
        Scratch::result(self.len, |result, _| unsafe {
            (!lc::BN_copy(result, &raw const (*self.context.as_ptr()).RR).is_null()).into()
        })
    }
}

impl Drop for Montgomery {
    fn drop(&mut self) {
        // SAFETY: it came from `BN_MONT_CTX_new_consttime`, and has no other owner.
        unsafe { lc::BN_MONT_CTX_free(self.context.as_ptr()) }
    }
}

/// Shows only how many of the product's top limbs are zero.
pub(super) fn product(one: &[Limb], other: &[Limb]) -> Number {
    // SAFETY: only `result` and the scratch are written.
    Scratch::result(one.len() + other.len(), |result, scratch| unsafe {
        lc::BN_mul(result, &lend(one), &lend(other), scratch)
    })
}

/// Miller-Rabin with random bases, in a time that tells nothing of a number that passes. With no
/// `rounds` the library takes enough for a candidate that was drawn at random.
pub(super) fn is_prime(candidate: &[Limb], rounds: Option<c_int>) -> bool {
    let (scratch, rounds, mut is_prime) = (Scratch::new(), rounds.unwrap_or(0), 0);
    let candidate = lend(candidate);
    // SAFETY: only `is_prime` and the scratch are written, and the callback may be null.
    succeed(unsafe {
        lc::BN_primality_test(&mut is_prime, &candidate, rounds, scratch.0.as_ptr(), 1, null_mut())
    });
    is_prime == 1
}

/// One round of Miller-Rabin, which every prime passes.
pub(super) fn may_be_prime(candidate: &[Limb]) -> bool {
    is_prime(candidate, Some(1))
}

/// Under an even modulus, and only there, the library's inversion takes constant time.
pub(super) fn inverse_under_even(number: &[Limb], modulus: &[Limb]) -> Option<Number> {
    let mut exists = false;
    // SAFETY: only `result` and the scratch are written.
    let inverse = Scratch::result(modulus.len(), |result, scratch| unsafe {
        exists = !lc::BN_mod_inverse(result, &lend(number), &lend(modulus), scratch).is_null();
        lc::ERR_clear_error();
        1
    });
    exists.then_some(inverse)
}

pub(super) fn is_square_vartime(number: &[Limb]) -> bool {
    let mut is_square = false;
    // SAFETY: only `result` and the scratch are written.
    Scratch::result(number.len(), |result, scratch| unsafe {
        is_square = lc::BN_sqrt(result, &lend(number), scratch) == 1;
        lc::ERR_clear_error();
        1
    });
    is_square
}

pub(super) fn remainder_vartime(number: &[Limb], divisor: u16) -> u32 {
    // SAFETY: only reads.
    unsafe { lc::BN_mod_word(&lend(number), divisor.into()) as u32 }
}
