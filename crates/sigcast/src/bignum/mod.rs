//! Modular arithmetic on aws-lc's Montgomery routines.
//!
//! A number is a slice of limbs, the least significant first. Its length is public, and nothing
//! else about it shows in the time taken, unless a function's name ends in `vartime`.

mod factors;
mod modulus;
mod number;
mod primes;
mod stack;
mod sys;
#[cfg(test)]
mod tests;

pub(crate) use factors::Factors;
pub(crate) use modulus::Modulus;
pub(crate) use number::{Limb, MAX_BITS, Number};
pub(crate) use primes::{check_modulus, jacobi_vartime, small_primes};
pub(crate) use stack::{KEY_STACK, wiping_stack};
