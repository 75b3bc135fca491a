//! Forgeries and faults that need the key's insides.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use num_bigint::BigUint;
use sigcast_core::command::{Arithmetic, Claim, Entry, Key};

use super::masks::Mask;
use super::products::Products;
use super::*;
use crate::bignum::Number;
use crate::flow::{Rejection, Stream};
use crate::fork::Label;
use crate::hash::Xof;
use crate::{Error, Timestamp};

const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);
const WINDOW: u64 = 1_800_000_000_000 >> 20;
const SIGNATURE: std::ops::Range<usize> = 38..38 + 256;
const SCHEMA: &str = "field = [{ name = 'action', values = ['close', 'open'] }, { name = 'target', range = [0, 9999], optional = true }]";

static KEY: LazyLock<SecretKey> = LazyLock::new(|| {
    SecretKey::generate(Schema::parse(SCHEMA).unwrap(), 2048, None, &|_| {}).unwrap()
});

fn signer() -> Signer {
    Signer::new(&KEY, Stream::unnamed(), 4).unwrap()
}

fn new_mask(signer: &Signer, number: u64) -> Mask {
    signer.masks.recipe.mask(Label { window: WINDOW, number }).unwrap()
}

fn put(signer: &Signer, mask: &Mask) {
    signer.masks.put(WINDOW, |words| mask.write(words));
}

/// One signer that stands for 40 copies of a machine: its pool holds one mask that many times.
fn cloned_signers() -> Signer {
    let signer = Signer::new(&KEY, Stream::unnamed(), 40).unwrap();
    let mask = new_mask(&signer, 1);
    (0..40).for_each(|_| put(&signer, &mask));
    signer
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
    big(KEY.public_key().modulus().value())
}

fn entry_hash(index: usize) -> Number {
    let key = KEY.public_key();
    key.entry_hash(key.core().layout().entries_from(index).next().unwrap())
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
    let open = big(&entry_hash(2049));
    let forged = with_signature(&good, &(signature_of(&good) * open % modulus()));
    assert_eq!(refusal(&forged), Some(Rejection::BadSignature));
    assert_eq!(refusal(&[&forged[..], &[1, 1, 1]].concat()), Some(Rejection::Malformed));
}

#[test]
fn no_two_entries_share_a_hash_however_their_numbers_are_written() {
    let key = KEY.public_key();
    let hashes = std::collections::HashSet::<_>::from_iter(
        (0..key.core().layout().entry_count()).map(|entry| entry_hash(entry).to_vec()),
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
    let mask = new_mask(&faulty, 1);
    (0..2).for_each(|_| put(&faulty, &mask));
    assert_eq!(forge(&mut faulty), None);
}

#[test]
fn a_skipped_mask_or_a_faulty_entry_releases_nothing() {
    let mut signer = signer();
    let mut mask = new_mask(&signer, 1);
    mask.root = KEY.public_key().modulus().widen(&[1]);
    put(&signer, &mask);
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
fn digest_chunks_without_a_mask_are_forged_from_enough_signatures() {
    // 32 chunks of four bits, on the key's first 512 entries.
    let (mut rng, n, seen) = (fastrand::Rng::with_seed(4), modulus(), 520);
    let hashes = Vec::from_iter((0..512).map(entry_hash));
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
}

/// Arithmetic as the format states it, with no tables. It marks each entry that it is given.
struct Textbook(Vec<u8>);

impl Arithmetic for Textbook {
    type Number = BigUint;

    fn draw(&self, mut hash: Xof) -> BigUint {
        let mut bytes = [0; 256 + 16];
        hash.read(&mut bytes);
        BigUint::from_bytes_be(&bytes) % modulus()
    }

    fn multiply(&mut self, product: &mut BigUint, entries: impl Iterator<Item = Entry>) {
        for entry in entries {
            *product = &*product * self.draw(KEY.public_key().core().entry_hash(entry)) % modulus();
            self.0[entry.index] += 1;
        }
    }

    fn is_cube(&self, product: &BigUint, root: &[u8]) -> bool {
        BigUint::from_bytes_be(root).pow(3) % modulus() == *product
    }
}

/// Whether a command verifies, and the entries that the check selects, each as a 1.
fn check_by_textbook(datagram: &[u8]) -> (bool, Vec<u8>) {
    let key: &Key = KEY.public_key().core();
    let (claim, mut textbook) =
        (Claim::parse(datagram).unwrap(), Textbook(vec![0; key.layout().entry_count()]));
    (key.verify(&claim, &Stream::unnamed(), &mut textbook).is_ok(), textbook.0)
}

fn entries_of(datagram: &[u8]) -> Vec<u8> {
    check_by_textbook(datagram).1
}

#[test]
fn the_check_gives_the_same_verdicts_on_plain_arithmetic() {
    let good = sign(&mut signer(), "open", 7).unwrap();
    assert!(check_by_textbook(&good).0);
    for at in (3..good.len()).step_by(4) {
        let mut changed = good.clone();
        changed[at] ^= 1;
        assert!(Claim::parse(&changed).is_err() || !check_by_textbook(&changed).0, "{at}");
    }
}

/// The same attack on a real signer, whose target's two bytes are the chunks. It sees all pairs of
/// chunks below 6 but one, and offers that one to a real verifier, under each mask that it has seen.
fn forges_an_unseen_pair(signer: &mut Signer) -> bool {
    let pairs = (0..6).flat_map(|high| (0..6).map(move |low| high << 8 | low)).skip(1);
    let seen = Vec::from_iter(pairs.map(|target| sign(signer, "open", target).unwrap()));
    let unseen_under = |datagram: &[u8]| [&datagram[..datagram.len() - 2], &[0, 0]].concat();
    let (rows, n) = (Vec::from_iter(seen.iter().map(|one| entries_of(one))), modulus());
    let times = solve(&rows, &entries_of(&unseen_under(&seen[0]))).unwrap();

    let mut forged = BigUint::from(1u8);
    for (datagram, &times) in seen.iter().zip(&times) {
        forged = forged * signature_of(datagram).pow(times.into()) % &n;
    }
    let mut divide = |hash: &Number, power: u8| {
        forged = &forged * big(hash).modinv(&n).unwrap().pow((power / 3).into()) % &n;
    };
    for entry in (0..rows[0].len()).filter(|&entry| rows.iter().any(|row| row[entry] == 1)) {
        let power = rows.iter().zip(&times).map(|(row, times)| row[entry] * times).sum();
        divide(&entry_hash(entry), power);
    }
    let (key, headers) = (KEY.public_key(), seen.iter().map(|one| Header::parse(one).unwrap()));
    let mut powers = std::collections::BTreeMap::<_, u8>::new();
    for (header, times) in headers.zip(&times) {
        *powers.entry((header.serial.number(), header.mask)).or_default() += times;
    }
    for ((number, mask), power) in powers {
        let mut hash = key.core().mask_hash(&Stream::unnamed(), WINDOW, number, &mask);
        divide(&key.modulus().draw(&mut hash), power);
    }

    let mut verifier = Verifier::new([key.clone()], Freshness::Any).unwrap();
    seen.iter().any(|datagram| {
        let forgery = with_signature(&unseen_under(datagram), &forged);
        matches!(verifier.verify(&forgery, &Stream::unnamed(), NOW), Verdict::Delivered(_))
    })
}

#[test]
fn a_signer_s_chunks_are_forged_only_if_it_repeats_a_mask() {
    let mut sound = Signer::new(&KEY, Stream::unnamed(), 20).unwrap();
    while sound.refiller().refill(NOW).unwrap() {}
    assert!(!forges_an_unseen_pair(&mut sound));
    assert!(forges_an_unseen_pair(&mut cloned_signers()));
}

fn verdicts(verifier: &mut Verifier, datagrams: &[&Vec<u8>]) -> Vec<&'static str> {
    datagrams.iter().map(|one| verifier.verify(one, &Stream::unnamed(), NOW).name()).collect()
}

#[test]
fn two_commands_under_one_mask_end_the_trust_in_their_key_whatever_else_they_are() {
    let (mut clones, later) = (cloned_signers(), NOW.saturating_add(Duration::from_secs(1)));
    let (open, close) =
        (sign(&mut clones, "open", 1).unwrap(), sign(&mut clones, "close", 1).unwrap());
    let mut dated = |time| clones.sign(&[("action", Value::Text("open"))], time).unwrap().to_vec();
    let (newer, stale) = (dated(later), dated(NOW.saturating_add(Duration::from_secs(20))));
    let sound = signer().sign(&[("action", Value::Text("open"))], later).unwrap().to_vec();
    let opening = Value::Text("open")..=Value::Text("open");
    let trust = Trust::new(KEY.public_key().clone()).limit("action", [opening]).unwrap();
    let fresh =
        || Verifier::new([trust.clone()], Freshness::Clock(Duration::from_secs(10))).unwrap();

    for (before, expected, second) in [
        (vec![&open, &open], vec!["delivered", "duplicate"], &newer),
        (vec![&newer], vec!["delivered"], &open),
        (vec![&open], vec!["delivered"], &close),
        (vec![&open], vec!["delivered"], &stale),
        (vec![&close, &close], vec!["forbidden"; 2], &open),
        (vec![&stale, &stale], vec!["stale"; 2], &open),
        (vec![&sound, &open, &open], vec!["delivered", "superseded", "superseded"], &newer),
    ] {
        let mut verifier = fresh();
        assert_eq!(verdicts(&mut verifier, &before), expected);
        verifier.set_keys([trust.clone()]);
        assert_eq!(verdicts(&mut verifier, &[second, &sound]), ["unsafe_key"; 2]);
        verifier.set_keys([] as [Trust; 0]);
        verifier.set_keys([trust.clone()]);
        assert_eq!(verdicts(&mut verifier, &[&sound]), ["unsafe_key"]);
    }

    // Anyone can copy a mask, so that proves nothing.
    let (mut verifier, altered) = (fresh(), with_signature(&close, &signature_of(&open)));
    let expected = ["delivered", "bad_signature", "delivered"];
    assert_eq!(verdicts(&mut verifier, &[&open, &altered, &sound]), expected);
    let mut restarted = fresh();
    restarted.distrust(KEY.public_key().id());
    assert_eq!(verdicts(&mut restarted, &[&sound]), ["unsafe_key"]);
}

#[test]
fn serials_rise_within_a_millisecond_though_masks_are_finished_out_of_order() {
    let mut signer = signer();
    for number in [2, 1, 3] {
        put(&signer, &new_mask(&signer, number));
    }
    let values = [("action", Value::Text("open"))];
    let mut number = || Header::parse(signer.sign(&values, NOW).unwrap()).unwrap().serial.number();
    assert_eq!([number(), number()], [2, 3]);
}
