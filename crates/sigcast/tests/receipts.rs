//! Receipts through the public API.
#![allow(clippy::unwrap_used)]

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, mpsc};

use base64::prelude::{BASE64_STANDARD, Engine};
use sigcast::flow::Degree;
use sigcast::key::{KeySpec, PublicKey, Scheme, SecretKey};
use sigcast::receipt::*;
use sigcast::{Error, Timestamp};

fn at(micros: u64) -> Timestamp {
    Timestamp::from_micros(micros)
}

fn key() -> SecretKey {
    SecretKey::generate(Scheme::Ed25519).unwrap()
}

fn requests(count: usize) -> Vec<Request> {
    (0..count).map(|n| Request::receipt([n as u8; 32], Request::nonce().unwrap())).collect()
}

fn check(line: &str, key: &PublicKey, request: &Request) -> Result<(), Refusal> {
    Receipt::parse(line.as_bytes())?.verify(key, request)
}

#[test]
fn every_position_verifies_for_its_own_request_only() {
    let key = key();
    for degree in
        [2, 3, 7].map(|children| Degree::new(children).unwrap()).into_iter().chain([Degree::STAR])
    {
        let issuer = Issuer::new(&key).degree(degree);
        for asked in (0..=33).map(requests) {
            let receipts = issuer.sign(&asked, NonZeroU64::new(10), at(5)).unwrap();
            assert_eq!(receipts.len(), asked.len());
            for (n, receipt) in receipts.iter().enumerate() {
                let (line, public) = (receipt.to_string(), key.public_key());
                assert_eq!(check(&line, public, &asked[n]), Ok(()));
                assert_eq!(
                    (receipt.number(), receipt.time(), receipt.batch_len()),
                    (Some(10 + n as u64), at(5), asked.len())
                );
                assert!(
                    n == 0 || check(&line, public, &asked[n - 1]) == Err(Refusal::OtherDocument)
                );
                let again = Request::receipt(receipt.sha256(), Request::nonce().unwrap());
                assert_eq!(check(&line, public, &again), Err(Refusal::OtherNonce));
                let as_document = Request::document(receipt.sha256(), receipt.nonce());
                assert_eq!(check(&line, public, &as_document), Err(Refusal::OtherKind));
            }
        }
    }
}

/// Lines of several keys and replicas, of which some are altered, mixed or repeated.
fn damaged_claims(issuers: &[Issuer], rng: &mut fastrand::Rng) -> Vec<(String, Request)> {
    let mut claims = Vec::new();
    for _ in 0..40 {
        let asked = requests([1, 1, 1, 2, 5, 17][rng.usize(..6)]);
        let issuer = issuers[rng.usize(..issuers.len())].clone();
        let issuer = issuer.degree([Degree::BINARY, Degree::STAR][rng.usize(..2)]);
        for (receipt, request) in issuer.sign(&asked, None, at(5)).unwrap().iter().zip(asked) {
            let line = receipt.to_string();
            claims
                .push((BASE64_STANDARD.decode(line.split_once(':').unwrap().1).unwrap(), request));
        }
    }
    // A damaged copy goes before or after its original, whose verdict it must neither take nor spoil.
    for _ in 0..claims.len() {
        let place = rng.usize(..claims.len());
        let (mut bytes, mut request) = claims[place].clone();
        let (other, its_request) = &claims[rng.usize(..claims.len())];
        let at = rng.usize(..bytes.len().max(1));
        match rng.u8(..8) {
            0..3 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
            3 => bytes.truncate(at),
            4 => bytes = [&bytes[..at], other.get(at..).unwrap_or_default()].concat(),
            5 => {
                // Another receipt's signature.
                bytes.truncate(bytes.len().saturating_sub(64));
                bytes.extend(&other[other.len().saturating_sub(64)..]);
            }
            6 => request = *its_request,
            _ => {}
        }
        claims.insert(place + rng.usize(..2), (bytes, request));
    }
    let line = |bytes| format!("sigcast-receipt:{}", BASE64_STANDARD.encode(bytes));
    claims.into_iter().map(|(bytes, request)| (line(bytes), request)).collect()
}

#[test]
fn receipts_that_are_verified_together_get_the_verdicts_that_they_get_alone() {
    let keys = [key(), SecretKey::generate(Scheme::P256).unwrap(), key()];
    let replica = |of, scheme| {
        Issuer::delegated(&DelegatedKey::generate(of, "r", scheme, at(0)..=at(9)).unwrap())
    };
    let issuers = Vec::from_iter(keys.iter().flat_map(|key| {
        [Issuer::new(key), replica(key, Scheme::Ed25519), replica(key, Scheme::P256)]
    }));
    let [first, second, _untrusted] = keys.each_ref().map(SecretKey::public_key);
    // One verifier for all rounds, so that what it remembers is tested too.
    let (mut verifier, mut seen) = (Verifier::new([first, second].map(Clone::clone)), Vec::new());
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut claims = damaged_claims(&issuers, &mut rng);
        if seed % 2 == 1 {
            rng.shuffle(&mut claims);
        }
        let under = |key| claims.iter().map(move |(line, request)| check(line, key, request));
        let lines = Vec::from_iter(claims.iter().map(|(line, asked)| (line.as_bytes(), *asked)));
        let together = Receipt::verify_all(first, &lines).into_iter().map(|it| it.map(drop));
        assert!(together.eq(under(first)), "seed {seed}");

        let either = |(one, other)| if one == Err(Refusal::UnknownKey) { other } else { one };
        let alone = Vec::from_iter(under(first).zip(under(second)).map(either));
        let parsed =
            Vec::from_iter(lines.iter().map(|(line, asked)| Ok((Receipt::parse(line)?, *asked))));
        let calls = parsed.chunks([1, 7, 100, 1000][seed as usize / 3]);
        let together = Vec::from_iter(calls.flat_map(|call| verifier.verify(call)));
        assert_eq!(together, alone, "seed {seed}");
        seen.extend(alone);
    }
    use Refusal::*;
    let refusals = [BadSignature, Malformed, UnknownKey, OtherDocument, OtherNonce].map(Err);
    assert!(seen.contains(&Ok(())) && refusals.iter().all(|refusal| seen.contains(refusal)));
}

#[test]
fn every_bit_counts_even_for_one_who_takes_the_receipt_s_word_for_the_request() {
    let long_term = key();
    let replica = DelegatedKey::generate(&long_term, "a", Scheme::P256, at(0)..=at(9)).unwrap();
    let line = Issuer::delegated(&replica).sign(&requests(5), NonZeroU64::new(1), at(5)).unwrap()
        [2]
    .to_string();
    let (start, digits) = line.split_once(':').unwrap();
    let holds = |bytes: &[u8]| {
        Receipt::parse(format!("{start}:{}", BASE64_STANDARD.encode(bytes)).as_bytes()).is_ok_and(
            |receipt| {
                let kinds = [Request::receipt, Request::document];
                kinds.iter().any(|kind| {
                    receipt
                        .verify(long_term.public_key(), &kind(receipt.sha256(), receipt.nonce()))
                        .is_ok()
                })
            },
        )
    };
    let bytes = BASE64_STANDARD.decode(digits).unwrap();
    assert!(holds(&bytes) && !holds(&[&bytes[..], &[0]].concat()));
    for (at, change) in
        (0..bytes.len()).flat_map(|at| [1, 2, 3, 4, 8, 16, 32, 64, 128].map(|change| (at, change)))
    {
        let mut altered = bytes.clone();
        altered[at] ^= change;
        assert!(!holds(&altered) && !holds(&bytes[..at]), "byte {at}");
    }
}

#[test]
fn any_scheme_delegates_to_any_and_a_replica_signs_only_in_its_time() {
    let effs = KeySpec::effs(64, 2).bits(2048);
    let specs = [
        Scheme::Ed25519.into(),
        Scheme::Ed25519.into(),
        Scheme::MlDsa65.into(),
        effs,
        KeySpec::from(Scheme::RsaPss).bits(2048),
    ];
    for (n, pair) in specs.windows(2).enumerate() {
        let long_term = SecretKey::generate(pair[0]).unwrap();
        let file = DelegatedKey::generate(&long_term, "west", pair[1], at(10)..=at(20))
            .unwrap()
            .to_pem()
            .unwrap();
        let replica =
            DelegatedKey::parse(file.expose().replace('\n', "\r\n").as_bytes()).unwrap().unwrap();
        assert_eq!(replica.roughtime().is_some(), n == 0);
        let (issuer, asked) = (Issuer::delegated(&replica), requests(3));
        for now in [10, 20] {
            let receipt = issuer.sign(&asked, None, at(now)).unwrap().remove(1);
            assert_eq!(check(&receipt.to_string(), long_term.public_key(), &asked[1]), Ok(()));
            assert_eq!((receipt.delegation().unwrap().name(), receipt.number()), ("west", None));
        }
        assert!(
            [9, 21]
                .iter()
                .all(|&now| issuer.sign(&asked, None, at(now)).unwrap_err() == Error::Expired)
        );

        let section = &file.expose()[file.expose().find("-----BEGIN SIGCAST").unwrap()..];
        let mixed = format!("{}{section}", key().to_pem().unwrap().expose());
        assert!(
            DelegatedKey::parse(mixed.as_bytes()).unwrap_err().to_string().contains("another key")
        );
        assert!(
            DelegatedKey::parse(long_term.to_pem().unwrap().expose().as_bytes()).unwrap().is_none()
        );
    }
}

#[test]
fn a_batch_has_its_limits() {
    let (key, issuer) = (key(), Issuer::new(&key()));
    assert_eq!(
        [issuer.clone().degree(Degree::STAR), issuer.clone().unbatched()].map(|one| one.capacity()),
        [257, 1]
    );
    let many = vec![requests(1)[0]; issuer.capacity() + 1];
    assert!(issuer.sign(&many, None, at(1)).is_err());
    assert!(issuer.sign(&many[..2], Some(NonZeroU64::MAX), at(1)).is_err());
    let last = Issuer::new(&key).sign(&many[1..], None, at(1)).unwrap().pop().unwrap();
    assert_eq!(check(&last.to_string(), key.public_key(), &many[0]), Ok(()));
    assert!(
        ["", "a\nb", &"x".repeat(256)].iter().all(|name| DelegatedKey::generate(
            &key,
            name,
            Scheme::Ed25519,
            at(0)..=at(1)
        )
        .is_err())
    );
}

#[test]
fn the_gate_signs_a_lone_request_at_once_and_then_all_that_came_meanwhile() {
    let (key, asked) = (key(), requests(22));
    // The clock is read while the signer is busy, and here it waits to be told the time.
    let ((tell, told), (enter, entered)) = (mpsc::channel::<u64>(), mpsc::channel());
    let told = Mutex::new(told);
    let clock = move || {
        enter.send(()).unwrap();
        at(told.lock().unwrap().recv().unwrap())
    };
    let batcher = Arc::new(Batcher::new(Issuer::new(&key), 20, clock));
    let client = |request: &Request| {
        let (batcher, request) = (batcher.clone(), *request);
        std::thread::spawn(move || batcher.issue(request))
    };
    let mut clients = vec![client(&asked[0])];
    entered.recv().unwrap();
    clients.extend(asked[1..21].iter().map(client));
    while batcher.waiting() < 20 {
        std::thread::yield_now();
    }
    assert_eq!(batcher.issue(asked[21]).unwrap_err(), Error::Busy);
    [1, 2].into_iter().for_each(|time| tell.send(time).unwrap());
    for (n, (client, request)) in clients.into_iter().zip(&asked).enumerate() {
        let receipt = client.join().unwrap().unwrap();
        assert_eq!(receipt.verify(key.public_key(), request), Ok(()));
        assert_eq!(
            (receipt.batch_len(), receipt.time()),
            if n == 0 { (1, at(1)) } else { (20, at(2)) }
        );
    }
    // The clock now panics, which fails that batch and blocks no later one.
    drop(tell);
    assert!((0..2).all(|_| batcher.issue(asked[21]).unwrap_err() == Error::Signing));
}
