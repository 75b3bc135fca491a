//! Primes: large secret ones, and small public ones.

use std::sync::LazyLock;

use super::number::{Limb, Number};
use super::sys;
use crate::hash::Xof;

/// Trial division up to about 8,000 finds a damaged modulus, and takes a millisecond.
const TRIAL_DIVISORS: usize = 1024;

static SMALL_PRIMES: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let mut is_composite = vec![false; 1 << 16];
    let sieve = |&number: &u16| {
        let (step, is_prime) = (usize::from(number), !is_composite[usize::from(number)]);
        if is_prime {
            is_composite.iter_mut().step_by(step).for_each(|multiple| *multiple = true);
        }
        is_prime
    };
    (2..=u16::MAX).filter(sieve).collect()
});

/// All primes below 2^16, in order.
pub(crate) fn small_primes() -> &'static [u16] {
    &SMALL_PRIMES
}

/// Draws numbers of `len` limbs, sets their two highest and two lowest bits, and returns the first
/// prime that `is_wanted`. Each is drawn afresh, so those that fail tell nothing of the one that passes.
pub(super) fn search(from: &mut Xof, len: usize, is_wanted: fn(&[Limb]) -> bool) -> Number {
    loop {
        let mut candidate = Number::draw(from, len);
        candidate[0] |= 3;
        candidate[len - 1] |= 3 << 62;
        if is_wanted(&candidate) && sys::is_prime(&candidate, None) {
            return candidate;
        }
    }
}

/// Says why anyone could take roots under this public modulus, where that is plain to see.
pub(crate) fn check_modulus(modulus: &[Limb]) -> Result<(), &'static str> {
    let divides = |&prime: &u16| sys::remainder_vartime(modulus, prime) == 0;
    if small_primes()[..TRIAL_DIVISORS].iter().any(divides) {
        Err("its modulus has a small factor")
    } else if sys::is_prime(modulus, Some(1)) {
        Err("its modulus is a prime")
    } else if sys::is_square_vartime(modulus) {
        Err("its modulus is a square")
    } else {
        Ok(())
    }
}

/// Whether the Jacobi symbol of `prime` is +1, under a modulus that is 1 modulo 4.
pub(crate) fn jacobi_vartime(prime: u16, modulus: &[Limb]) -> bool {
    if prime == 2 {
        return modulus[0] % 8 == 1;
    }
    // By reciprocity it is the modulus's symbol under the prime, which Euler's criterion gives.
    let (base, prime) = (sys::remainder_vartime(modulus, prime), u32::from(prime));
    let step = |power: u32, bit: u32| {
        power * power % prime * if (prime / 2) >> bit & 1 == 1 { base } else { 1 } % prime
    };
    (0..16).rev().fold(1, step) == 1
}
