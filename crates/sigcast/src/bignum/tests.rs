//! The arithmetic, against `num-bigint`.

use num_bigint::BigUint;

use super::*;
use crate::emulated::Kernel;
use crate::hash::Xof;

fn big(limbs: &[Limb]) -> BigUint {
    limbs.iter().rev().fold(BigUint::ZERO, |sum, &limb| (sum << 64) + limb)
}

/// Runs of zeros and ones are where carries go wrong.
fn limbs(rng: &mut fastrand::Rng, len: usize) -> Vec<Limb> {
    let kinds = rng.usize(1..=4);
    (0..len).map(|_| [!0, 0, rng.u64(..), rng.u64(..)][rng.usize(..kinds)]).collect()
}

#[test]
fn every_operation_agrees_at_every_width() {
    let mut rng = fastrand::Rng::with_seed(1);
    for len in (16..=128).step_by(2).flat_map(|len| [len; 6]) {
        let mut value = Number::new(&limbs(&mut rng, len), len);
        (value[0], value[len - 1]) = (value[0] | 1, value[len - 1] | 1 << 63);
        let (m, modulus) = (big(&value), Modulus::new(value).unwrap());
        let [a, b] = [rng.usize(..3 * len), len].map(|len| {
            let wide = limbs(&mut rng, len);
            let reduced = modulus.reduce(&wide);
            assert_eq!(big(&reduced), big(&wide) % &m);
            reduced
        });
        let after = |operation: &dyn Fn(&mut Number)| {
            let mut result = a.clone();
            operation(&mut result);
            assert!(big(&result) < m);
            big(&result)
        };
        let (x, y, times_r) = (big(&a), big(&b), |number: BigUint| (number << (64 * len)) % &m);
        assert_eq!(times_r(after(&|a| modulus.multiply(a, &b))), &x * &y % &m);
        assert_eq!(times_r(after(&|a| modulus.square(a))), &x * &x % &m);
        assert_eq!(times_r(after(&|a| modulus.leave_montgomery(a))), x);
        assert_eq!(after(&|a| modulus.enter_montgomery(a)), times_r(x.clone()));
        assert_eq!(after(&|a| modulus.add(a, &b)), (&x + &y) % &m);
        assert_eq!(after(&|a| modulus.subtract(a, &b)), (&x + &m - &y) % &m);
        assert_eq!(after(&|a| modulus.fold(a)), x.clone().min(&m - &x));
        assert_eq!(big(&modulus.power(&a, &b[..1])), x.modpow(&big(&b[..1]), &m));
        assert_eq!(big(&a.shifted_right(2)), &x >> 2);
    }
}

#[test]
fn vector_products_agree_with_aws_lc_at_the_bounds_of_their_digits() {
    let mut rng = fastrand::Rng::with_seed(3);
    for len in [16, 24, 32, 48, 64].into_iter().flat_map(|len| [len; 24]) {
        let mut value = Number::new(&limbs(&mut rng, len), len);
        match rng.u8(..4) {
            0 => value.fill(0),
            1 => value.fill(!0),
            _ => {}
        }
        (value[0], value[len - 1]) = (value[0] | 1, value[len - 1] | 1 << 63);
        let (modulus, mut largest) = (Modulus::new(value.clone()).unwrap(), value);
        largest[0] -= 1;
        let [a, b] = [(); 2].map(|()| modulus.reduce(&limbs(&mut rng, len)));
        let operands = [modulus.widen(&[]), modulus.widen(&[1]), largest, a, b];
        let factors = operands.iter().map(|factor| Some(&**factor)).chain([None]);
        for (factor, operand) in factors.flat_map(|one| operands.iter().map(move |it| (one, it))) {
            let mut expected = operand.clone();
            modulus.montgomery.multiply(&mut expected, factor);
            for kernel in Kernel::wide() {
                let mut product = operand.clone();
                kernel.run(modulus.in_lanes(&mut product, factor).unwrap());
                assert_eq!(*product, *expected);
            }
        }
    }
}

#[test]
fn two_powers_at_once_equal_each_alone() {
    let mut rng = fastrand::Rng::with_seed(4);
    for bits in [2048, 2304, 3072] {
        let factors = Factors::search(&mut Xof::labelled("test", &[]), bits);
        for _ in 0..12 {
            let [bases, exponents] = [(); 2].map(|()| factors.split(&limbs(&mut rng, bits / 64)));
            for (at, power) in factors.powers(&bases, &exponents).iter().enumerate() {
                assert_eq!(**power, *factors.primes[at].power(&bases[at], &exponents[at]));
            }
        }
    }
}

#[test]
fn residues_join_to_their_number() {
    let (mut rng, mut from) = (fastrand::Rng::with_seed(2), Xof::labelled("test", &[]));
    let found = Factors::search(&mut from, 2048);
    let [p, q] = found.primes.each_ref().map(|prime| prime.value().clone());
    assert_eq!(big(&p) * big(&q), big(found.product.value()));
    for factors in [found, Factors::new([q, p]).unwrap()] {
        for _ in 0..500 {
            let number = factors.product.reduce(&limbs(&mut rng, 32));
            assert_eq!(*factors.join(factors.split(&number)), *number);
        }
    }
}

#[test]
fn jacobi_symbols_are_the_product_of_euler_s_criteria() {
    let factors = Factors::search(&mut Xof::labelled("test", &[]), 512);
    assert_eq!((small_primes().len(), small_primes().last()), (6542, Some(&65_521)));
    for &small in small_primes().iter().take(200).chain(&small_primes()[6500..]) {
        let [under_p, under_q] = factors.primes.each_ref().map(|prime| {
            let prime = big(prime.value());
            BigUint::from(small).modpow(&(&prime >> 1), &prime) == 1u8.into()
        });
        assert_eq!(jacobi_vartime(small, factors.product.value()), under_p == under_q, "{small}");
    }
}

#[test]
fn moduli_without_a_secret_are_refused() {
    let factors = Factors::search(&mut Xof::labelled("test", &[]), 1024);
    let p = factors.primes[0].value();
    assert_eq!(check_modulus(factors.product.value()), Ok(()));
    assert_eq!(check_modulus(p), Err("its modulus is a prime"));
    assert_eq!(check_modulus(&sys::product(p, p)), Err("its modulus is a square"));
    assert_eq!(check_modulus(&sys::product(p, &[7919])), Err("its modulus has a small factor"));
    assert!(Factors::new([p.clone(), p.clone()]).is_err());
    let either_side = [[!0, !0, !0, !0 - 1], [1, 0, 0, !0]].map(|limbs| Number::new(&limbs, 4));
    assert_eq!(Factors::new(either_side).err(), Some("its two primes are equal or close"));
    assert!(Modulus::new(Number::new(&[2, !0], 2)).is_none());
    assert!(Modulus::new(Number::new(&[1, 1], 2)).is_none());
}

#[test]
fn a_shifted_draw_is_the_plain_one_divided_by_two_limbs() {
    let stream = |n: u32| crate::hash::Xof::labelled("test", &[&n.to_be_bytes()]);
    for (n, top) in (0..600).zip([1 << 63, u64::MAX, 0xc123 << 48].into_iter().cycle()) {
        let mut value = Number::draw(&mut stream(!n), 32);
        (value[0], value[31]) = (value[0] | 1, top);
        let modulus = Modulus::new(value).unwrap();
        let mut shifted = modulus.draw_shifted(&mut stream(n));
        assert!(shifted.iter().rev().lt(modulus.value().iter().rev()));
        modulus.enter_montgomery(&mut shifted);
        modulus.multiply(&mut shifted, &modulus.widen(&[0, 0, 1]));
        assert_eq!(*shifted, *modulus.draw(&mut stream(n)));
    }
}
