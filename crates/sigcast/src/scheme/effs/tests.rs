//! Each way in which eFFS as printed can be forged, or gives its key away.

use std::sync::LazyLock;

use num_bigint::BigUint;

use super::ablation::{Extensions, Ffs};
use super::secret::Secret;
use super::*;
use crate::bignum::Number;
use crate::scheme::{Sign, Verify};

const MESSAGE: &[u8] = b"root";

static ONE_ROW: LazyLock<Secret> = LazyLock::new(|| key(2048, 128, 1));
static FOUR_ROWS: LazyLock<Secret> = LazyLock::new(|| key(2048, 32, 4));

fn key(bits: usize, k: usize, t: usize) -> Secret {
    Secret::derive(Parameters { bits, k, t }, &[7; 32]).unwrap()
}

fn sign(key: &dyn Sign, public: &Public) -> Vec<u8> {
    let mut signature = vec![0; public.signature_len()];
    key.sign(MESSAGE, &mut signature).unwrap();
    signature
}

fn modulus(public: &Public) -> BigUint {
    BigUint::from_bytes_be(&public.encode()[7..][..public.parameters.width()])
}

fn put(place: &mut [u8], number: &BigUint) {
    let (bytes, len) = (number.to_bytes_be(), place.len());
    place.fill(0);
    place[len - bytes.len()..].copy_from_slice(&bytes);
}

/// The specification's z, with none of the code under test.
fn commitment(public: &Public, signature: &[u8], row: usize) -> BigUint {
    let (layout, n) = (public.parameters, modulus(public));
    let r = BigUint::from(1u8) << layout.bits;
    let y = BigUint::from_bytes_be(&signature[layout.answer(row)]) * r.modinv(&n).unwrap();
    let chosen = |&column: &usize| layout.row(signature, row).bit(column) == 1;
    (0..layout.k).filter(chosen).fold(&y * &y, |z, column| z * public.primes[column]) % n
}

/// Sets the challenge that the verifier would work out from this first commitment.
fn set_challenge(public: &Public, first: &BigUint, signature: &mut [u8]) {
    let layout = public.parameters;
    let first = public.modulus.widen(&first.to_u64_digits());
    let (front, others) = signature.split_at_mut(layout.commitments().start);
    public.challenge(&first, others, MESSAGE, &mut front[layout.challenge()]);
}

#[test]
fn any_parameters_and_window_sign_by_the_equations() {
    for (bits, k, t, len) in [
        (3072, 128, 1, 400),
        (3072, 64, 2, 1168),
        (2304, 43, 3, 17 + 5 * 288),
        (2048, 1, 128, 16 + 255 * 256),
        // The primes' product outgrows the modulus, and the challenge a digest.
        (2048, 700, 2, 175 + 3 * 256),
    ] {
        let key = key(bits, k, t);
        let public = &key.public;
        for window in [1, 3, 8, 11] {
            let mut signature = sign(&*key.with_window(window).unwrap(), public);
            assert_eq!(signature.len(), len);
            assert!(public.verify(MESSAGE, &signature) && !public.verify(b"other", &signature));
            let (layout, signed) = (public.parameters, signature.clone());
            for row in 1..t {
                put(&mut signature[layout.commitment(row)], &commitment(public, &signed, row));
            }
            set_challenge(public, &commitment(public, &signed, 0), &mut signature);
            assert_eq!(signature, signed);
        }
    }
}

#[test]
fn every_bit_and_the_length_matter() {
    // 129 bits of challenge leave seven spare.
    let key = key(2048, 43, 3);
    let signature = sign(&key, &key.public);
    for bit in 0..8 * signature.len() {
        let mut altered = signature.clone();
        altered[bit / 8] ^= 1 << (bit % 8);
        assert!(!key.public.verify(MESSAGE, &altered), "bit {bit}");
    }
    let (longer, padded) = ([&signature[..], &[0]].concat(), [&[0], &signature[..]].concat());
    for other in [&signature[1..], &signature[..signature.len() - 1], &longer, &padded, &[]] {
        assert!(!key.public.verify(MESSAGE, other));
    }
}

#[test]
fn answers_of_zero_or_the_modulus_sign_nothing() {
    for public in [&ONE_ROW.public, &FOUR_ROWS.public] {
        for y in [BigUint::ZERO, modulus(public)] {
            // Every z is then zero, whatever the challenge, and so is every x.
            let (layout, mut forged) = (public.parameters, vec![0; public.signature_len()]);
            (0..layout.t).for_each(|row| put(&mut forged[layout.answer(row)], &y));
            set_challenge(public, &BigUint::ZERO, &mut forged);
            assert!((1..=layout.t).all(|level| !public.verify_levels(MESSAGE, &forged, 0..level)));
        }
    }
}

#[test]
fn an_answer_has_one_form_in_every_row() {
    let (key, public) = (&*FOUR_ROWS, &FOUR_ROWS.public);
    let (layout, n, mut tried_sums) = (public.parameters, modulus(public), 0);
    for row in (0..4).cycle().take(200) {
        let signature = sign(key, public);
        let y = BigUint::from_bytes_be(&signature[layout.answer(row)]);
        for other in [&n - &y, &n + &y].iter().filter(|other| other.bits() <= 2048) {
            let mut altered = signature.clone();
            put(&mut altered[layout.answer(row)], other);
            assert_eq!(commitment(public, &altered, row), commitment(public, &signature, row));
            assert!(!public.verify(MESSAGE, &altered));
            assert!(!public.verify_levels(MESSAGE, &altered, 0..1));
            tried_sums += usize::from(*other > n);
        }
    }
    assert!(tried_sums > 0);
}

/// Guesses that the first row's bits are all zero, and varies the last x until they are.
fn grind(public: &Public, second_commitment: &BigUint) -> Vec<u8> {
    let (layout, mut forged) = (public.parameters, vec![1; public.signature_len()]);
    forged[layout.challenge()].fill(0);
    put(&mut forged[layout.commitment(1)], second_commitment);
    let first = commitment(public, &forged, 0);
    for attempt in 1u32.. {
        put(&mut forged[layout.commitment(layout.t - 1)], &attempt.into());
        set_challenge(public, &first, &mut forged);
        if (0..layout.k).all(|column| layout.row(&forged, 0).bit(column) == 0) {
            break;
        }
    }
    forged
}

#[test]
fn a_ground_forgery_passes_level_one_only() {
    for t in [16, 17] {
        let public = key(2048, 8, t).public;
        let forged = grind(&public, &5u8.into());
        assert_eq!(public.strength(1), 8);
        assert!(public.verify_levels(MESSAGE, &forged, 0..1));
        assert!(!public.verify_levels(MESSAGE, &forged, 1..2));
        assert!(!public.verify_levels(MESSAGE, &forged, 0..2) && !public.verify(MESSAGE, &forged));
        // Commitments out of range fail even where their row is not checked.
        for x in [BigUint::ZERO, modulus(&public), modulus(&public) + 5u8] {
            assert!(!public.verify_levels(MESSAGE, &grind(&public, &x), 0..1));
        }
    }
}

#[test]
fn no_levels_and_levels_past_the_last_prove_nothing() {
    let (public, signature) = (&FOUR_ROWS.public, sign(&*FOUR_ROWS, &FOUR_ROWS.public));
    assert!(
        [0..0, 2..2, 0..5].into_iter().all(|rows| !public.verify_levels(MESSAGE, &signature, rows))
    );
}

#[test]
fn a_stuck_generator_repeats_no_commitment_and_none_is_a_square() {
    let (key, mut seen) = (&*FOUR_ROWS, std::collections::HashSet::new());
    for message in 0..64u8 {
        let mut signature = vec![0; key.public.signature_len()];
        key.answer(&[0; 32], &[message], &mut signature, |r, row| key.times_roots(r, row));
        for row in 0..4 {
            let x = commitment(&key.public, &signature, row);
            // The nonce's own square is x·R².
            let squares = [x.clone(), (&x << (2 * 2048)) % modulus(&key.public)];
            assert!(squares.iter().all(|square| square.sqrt().pow(2) != *square));
            assert!(x.bits() > 2000 && seen.insert(x));
        }
    }
    assert_ne!(sign(key, &key.public), sign(key, &key.public));
}

#[test]
fn a_fault_under_either_prime_releases_nothing() {
    for (key, half) in [(&*ONE_ROW, 0), (&*ONE_ROW, 1), (&*FOUR_ROWS, 0), (&*FOUR_ROWS, 1)] {
        let mut faulty = key.rebuilt(8).unwrap();
        faulty.tables[half].damage();
        let mut signature = vec![0; key.public.signature_len()];
        assert_eq!(faulty.sign(MESSAGE, &mut signature), Err(Error::Signing));
        assert!(signature.iter().all(|&byte| byte == 0));
    }
}

#[test]
fn bad_keys_are_refused_with_the_reason() {
    let good = ONE_ROW.encoded().to_vec();
    let (values, secret) = (7 + 256, 7 + 256 + 2 * 128);
    let why = |at: usize, bytes: &[u8]| {
        let mut encoded = good.clone();
        encoded[at..][..bytes.len()].copy_from_slice(bytes);
        let why = decode(&encoded).err().unwrap().to_string();
        (why, Public::decode(&encoded[..secret]).is_err())
    };
    let (n, primes) = (ONE_ROW.public.modulus.value(), &ONE_ROW.public.primes);
    let skipped = |symbol: bool| {
        let mut later =
            crate::bignum::small_primes().iter().filter(|&v| v > &primes[126] && v != &primes[127]);
        let is_square = |v: u16| {
            let p = BigUint::from_bytes_be(&good[secret..][..128]);
            BigUint::from(v).modpow(&(&p >> 1), &p) == 1u8.into()
        };
        later
            .find(|&&v| crate::bignum::jacobi_vartime(v, n) == symbol && !is_square(v))
            .unwrap()
            .to_be_bytes()
    };
    let other =
        Secret::derive(Parameters { bits: 2048, k: 1, t: 128 }, &[8; 32]).unwrap().encoded();
    let mut composite = Number::from_bytes(&good[secret..][..128]);
    composite[3] ^= 1;
    let mut composite_bytes = [0; 128];
    composite.write_bytes(&mut composite_bytes);
    for (at, bytes, reason, shows_in_public) in [
        (0, &[2][..], "version", true),
        (1, &[4, 0], "has 1024 bits", true),
        (1, &[8, 8], "multiple of 256", true),
        (3, &[0, 127], "k·t is 127", true),
        (5, &[0, 0], "k·t is 0", true),
        (5, &[1, 0], "t at most", true),
        (7, &[0x7f], "too short", true),
        (values - 1, &[good[values - 1] ^ 2], "1 modulo 4", true),
        (values, &[0, 1], "distinct primes", true),
        (values, &good[values + 2..values + 4], "distinct primes", true),
        (secret - 2, &[0xff, 0xff], "distinct primes", true),
        (secret - 2, &skipped(false), "no square root", true),
        (secret - 2, &skipped(true), "no square root", false),
        (secret, &composite_bytes, "not prime", false),
        (secret, &good[secret + 128..], "equal or close", false),
        (secret, &other[other.len() - 256..], "do not belong", false),
    ] {
        let (said, is_public_refused) = why(at, bytes);
        assert!(said.contains(reason), "{said}, not {reason}");
        assert_eq!(is_public_refused, shows_in_public, "{reason}");
    }
    assert!(Public::decode(&good[..secret + 1]).is_err());
    assert!((0..good.len()).step_by(37).all(|len| decode(&good[..len]).is_err()));
    assert_eq!(decode(&good).unwrap().0.encode().unwrap()[..], good);
}

#[test]
fn windows_past_the_limits_are_refused() {
    assert!(ONE_ROW.rebuilt(0).is_err() && ONE_ROW.rebuilt(17).is_err());
    assert!(key(2048, 272, 1).rebuilt(16).err().unwrap().to_string().contains("272 MiB"));
}

#[test]
fn the_benchmark_s_baselines_really_sign() {
    let (key, mut signature) = (Ffs::generate(2048, 64, 2).unwrap(), Vec::new());
    for extensions in [Extensions::None, Extensions::SmallValues, Extensions::Window(1)] {
        let variant = key.with(extensions).unwrap();
        variant.sign(MESSAGE, &mut signature).unwrap();
        assert!(!variant.verify(b"other", &signature, 0..2));
        assert_eq!(key.verify(MESSAGE, &signature, 0..2), extensions != Extensions::None);
    }
}

#[test]
fn published_vectors_are_what_the_code_makes() {
    let vector = |(bits, k, t)| {
        let key = key(bits, k, t);
        let (fresh, mut signature) = ([9; 32], vec![0; key.public.signature_len()]);
        key.answer(&fresh, MESSAGE, &mut signature, |r, row| key.times_roots(r, row));
        serde_json::json!({
            "public_key": hex::encode(key.public.encode()),
            "secret_key": hex::encode(key.encoded()),
            "fresh_bytes": hex::encode(fresh),
            "message": hex::encode(MESSAGE),
            "signature": hex::encode(signature),
        })
    };
    let vectors = [(3072, 128, 1), (2048, 43, 3), (2048, 150, 2)].map(vector);
    crate::published::assert_is(
        "effs.json",
        &serde_json::json!({ "version": 1, "vectors": vectors }),
    );
}
