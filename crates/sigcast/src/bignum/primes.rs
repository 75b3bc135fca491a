//! Small primes, and what they show of a public modulus.

use std::sync::LazyLock;

use super::number::Limb;
use super::sys;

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

/// Says why anyone could take roots under this public modulus, where that is plain to see.
pub(crate) fn check_modulus(modulus: &[Limb]) -> Result<(), &'static str> {
    let divides = |&prime: &u16| sys::remainder_vartime(modulus, prime) == 0;
    if small_primes()[..TRIAL_DIVISORS].iter().any(divides) {
        Err("its modulus has a small factor")
    } else if sys::may_be_prime(modulus) {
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
