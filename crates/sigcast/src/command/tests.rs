//! Forgeries and faults that need the key's insides.

use std::sync::{Arc, LazyLock};

use num_bigint::BigUint;

use super::products::Products;
use super::wire::HEADER_LEN;
use super::*;
use crate::bignum::Number;
use crate::flow::{Rejection, Stream};
use crate::{Error, Timestamp};

const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);
const WINDOW: u64 = 1_800_000_000_000 >> 20;
const SIGNATURE: std::ops::Range<usize> = HEADER_LEN..HEADER_LEN + 256;
const SCHEMA: &str = "field = [{ name = 'action', values = ['close', 'open'] }, { name = 'target', range = [0, 9999], optional = true }]";

static KEY: LazyLock<SecretKey> = LazyLock::new(|| {
    SecretKey::generate(Schema::parse(SCHEMA).unwrap(), 2048, None, &|_| {}).unwrap()
});

fn signer() -> Signer {
    Signer::new(&KEY, Stream::unnamed(), 4).unwrap()
}

fn sign(signer: &mut Signer, action: &str, target: i64) -> Result<Vec<u8>, Error> {
    signer
        .sign(&[("action", Value::Text(action)), ("target", Value::Integer(target))], NOW)
        .map(Vec::from)
}

fn refusal(datagram: &[u8]) -> Option<Rejection> {
    let mut verifier = Verifier::new([KEY.public_key().clone()], Freshness::Any).unwrap();
    if let Verdict::Rejected(reason) = verifier.verify(datagram, &Stream::unnamed(), NOW) {
        Some(reason)
    } else {
        None
    }
}

fn big(number: &Number) -> BigUint {
    BigUint::from_bytes_le(&Vec::from_iter(number.iter().flat_map(|limb| limb.to_le_bytes())))
}

fn modulus() -> BigUint {
    big(KEY.public_key().rsa().modulus.value())
}

fn signature_of(datagram: &[u8]) -> BigUint {
    BigUint::from_bytes_be(&datagram[SIGNATURE])
}

fn with_signature(datagram: &[u8], signature: &BigUint) -> Vec<u8> {
    let (mut changed, bytes) = (datagram.to_vec(), signature.to_bytes_be());
    changed[SIGNATURE].fill(0);
    changed[SIGNATURE.end - bytes.len()..SIGNATURE.end].copy_from_slice(&bytes);
    changed
}

#[test]
fn a_signature_has_one_form_and_zero_is_none() {
    let mut signer = signer();
    let fits = |datagram: &Vec<u8>| (signature_of(datagram) + modulus()).bits() == 2048;
    let good = (0..5000).map(|_| sign(&mut signer, "open", 1).unwrap()).find(fits).unwrap();
    assert_eq!(refusal(&good), None);
    let (s, n) = (signature_of(&good), modulus());
    for other in [BigUint::ZERO, n.clone(), &s + &n, &n - &s] {
        assert_eq!(refusal(&with_signature(&good, &other)), Some(Rejection::BadSignature));
    }
}

#[test]
fn three_more_copies_of_a_value_have_no_place_in_a_command() {
    let good = sign(&mut signer(), "close", 1).unwrap();
    // By the paper's equation this signs the command with "open" added three times.
    let open = big(&KEY.public_key().entry_hash(2049));
    let forged = with_signature(&good, &(signature_of(&good) * open % modulus()));
    assert_eq!(refusal(&forged), Some(Rejection::BadSignature));
    assert_eq!(refusal(&[&forged[..], &[1, 1, 1]].concat()), Some(Rejection::Malformed));
}

#[test]
fn no_two_entries_share_a_hash_however_their_numbers_are_written() {
    let key = KEY.public_key();
    let hashes = std::collections::HashSet::<_>::from_iter(
        (0..key.schema().layout.entries()).map(|entry| key.entry_hash(entry).to_vec()),
    );
    assert_eq!(hashes.len(), 2048 + 2 + 41 + 256);
    // The same digits in other slots.
    let mut swapped = sign(&mut signer(), "open", 0x0105).unwrap();
    let end = swapped.len();
    swapped.swap(end - 1, end - 2);
    assert_eq!(refusal(&swapped), Some(Rejection::BadSignature));
}

#[test]
fn only_a_reused_mask_gives_a_factor_that_swaps_a_field() {
    let mut signer = signer();
    let forge = |signer: &mut Signer| {
        let [open, close, later] = [("open", 1), ("close", 1), ("close", 2)]
            .map(|(action, target)| sign(signer, action, target).unwrap());
        let factor = signature_of(&open) * signature_of(&close).modinv(&modulus()).unwrap();
        let mut forged = with_signature(&later, &(signature_of(&later) * factor % modulus()));
        forged[SIGNATURE.end] = 1;
        refusal(&forged)
    };
    while signer.refiller().refill(NOW).unwrap() {}
    assert_eq!(forge(&mut signer), Some(Rejection::BadSignature));

    // The control: with a mask put in twice, as only this module can, the forgery works.
    let mut faulty = self::signer();
    let mask = faulty.masks.make(WINDOW, 1).unwrap();
    (0..2).for_each(|_| faulty.masks.put(WINDOW, &mask));
    assert_eq!(forge(&mut faulty), None);
}

#[test]
fn a_skipped_mask_or_a_faulty_entry_releases_nothing() {
    let mut signer = signer();
    let mut mask = signer.masks.make(WINDOW, 1).unwrap();
    mask.root = KEY.public_key().rsa().modulus.widen(&[1]);
    signer.masks.put(WINDOW, &mask);
    assert_eq!(sign(&mut signer, "open", 1), Err(Error::Signing));
    assert!(sign(&mut signer, "open", 1).is_ok());

    let mut entries = (*KEY.entries).clone();
    entries[2049 * 32] ^= 1;
    signer.signatures = Products::new(KEY.public_key(), None, Arc::new(entries));
    assert_eq!(sign(&mut signer, "open", 1), Err(Error::Signing));
    assert!(sign(&mut signer, "close", 1).is_ok());
}

/// Coefficients under which `rows` sum to `target`, modulo 3.
fn solve(rows: &[Vec<u8>], target: &[u8]) -> Option<Vec<u8>> {
    let (width, mut basis) = (target.len(), Vec::<(usize, Vec<u8>)>::new());
    let reduce = |mut row: Vec<u8>, basis: &[(usize, Vec<u8>)]| {
        for (pivot, other) in basis {
            // Modulo 3 each number is its own inverse.
            let times = 3 - row[*pivot] * other[*pivot] % 3;
            row.iter_mut().zip(other).for_each(|(own, other)| *own = (*own + times * other) % 3);
        }
        row
    };
    for (at, row) in rows.iter().enumerate() {
        let row = reduce(
            row.iter().copied().chain((0..rows.len()).map(|other| u8::from(other == at))).collect(),
            &basis,
        );
        basis.extend(row[..width].iter().position(|&digit| digit != 0).map(|pivot| (pivot, row)));
    }
    let rest = reduce([target, &vec![0; rows.len()]].concat(), &basis);
    rest[..width]
        .iter()
        .all(|&digit| digit == 0)
        .then(|| rest[width..].iter().map(|digit| (3 - digit) % 3).collect())
}

#[test]
fn digest_chunks_are_forged_from_enough_signatures_unless_each_has_a_mask() {
    // 32 chunks of four bits, on the key's first 512 entries.
    let (mut rng, n, seen) = (fastrand::Rng::with_seed(4), modulus(), 520);
    let hashes = Vec::from_iter((0..512).map(|entry| KEY.public_key().entry_hash(entry)));
    let roots = Vec::from_iter(hashes.iter().map(|hash| big(&KEY.root(hash).unwrap())));
    let hashes = Vec::from_iter(hashes.iter().map(big));
    let mut message = || {
        Vec::from_iter(
            (0..32)
                .flat_map(|_| [rng.u8(..16)])
                .flat_map(|chunk| (0..16).map(move |value| u8::from(value == chunk))),
        )
    };
    let (rows, target) = (Vec::from_iter((0..seen).map(|_| message())), message());
    let product = |numbers: &[BigUint], powers: &[usize]| {
        numbers.iter().zip(powers).fold(BigUint::from(1u8), |product, (number, &power)| {
            product * number.modpow(&power.into(), &n) % &n
        })
    };
    let wide = |row: &[u8]| Vec::from_iter(row.iter().map(|&digit| usize::from(digit)));

    let times = wide(&solve(&rows, &target).unwrap());
    let observed = Vec::from_iter(rows.iter().map(|row| {
        roots
            .iter()
            .zip(row)
            .filter(|(_, is_chosen)| **is_chosen == 1)
            .fold(BigUint::from(1u8), |product, (root, _)| product * root % &n)
    }));
    let cubes = Vec::from_iter((0..512).map(|entry| {
        rows.iter().zip(&times).map(|(row, times)| usize::from(row[entry]) * times).sum::<usize>()
            / 3
    }));
    let forged = product(&observed, &times) * product(&hashes, &cubes).modinv(&n).unwrap() % &n;
    assert_eq!(forged.pow(3) % &n, product(&hashes, &wide(&target)));

    // A verifier takes exactly one mask: one that was seen, or a new one.
    let masked = |row: &[u8], own: usize| {
        Vec::from_iter(row.iter().copied().chain((0..=seen).map(|mask| u8::from(mask == own))))
    };
    let rows = Vec::from_iter(rows.iter().enumerate().map(|(own, row)| masked(row, own)));
    assert!([0, seen - 1, seen].iter().all(|&own| solve(&rows, &masked(&target, own)).is_none()));
    assert!(solve(&rows, &rows[7]).is_some());
}
