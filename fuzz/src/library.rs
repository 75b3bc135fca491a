//! The library's parsers.

use sigcast::Timestamp;
use sigcast::flow::*;
use sigcast::key::{PublicKey, SecretKey};

use crate::KEY;

/// Each behind its length in two bytes.
fn datagrams(mut input: &[u8]) -> Vec<&[u8]> {
    let next = || {
        let (len, rest) = input.split_first_chunk()?;
        let datagram;
        (datagram, input) = rest.split_at(usize::from(u16::from_be_bytes(*len)).min(rest.len()));
        Some(datagram)
    };
    std::iter::from_fn(next).collect()
}

fn stream() -> Stream {
    Stream::named("239.1.2.3:5000")
}

fn arrival(datagram: &[u8]) -> Arrival<'_> {
    Arrival::new(datagram, stream(), Timestamp::default())
}

/// The caching verifier and the stateless one agree.
pub fn packets(input: &[u8]) {
    let datagrams = datagrams(input);
    let mut verifier =
        Verifier::new([KEY.public_key().clone()], &VerifierOptions::recorded()).unwrap();
    verifier.verify(
        &datagrams.iter().map(|datagram| arrival(datagram)).collect::<Vec<_>>(),
        |at, verdict| {
            let alone = Packet::parse(datagrams[at])
                .and_then(|packet| packet.verify(KEY.public_key(), &stream()));
            assert_eq!(
                alone.err(),
                if let Verdict::Rejected(reason) = verdict { Some(reason) } else { None }
            );
        },
    );
}

/// Only payloads of the vectors are delivered, and every datagram is accounted for.
pub fn shards(input: &[u8]) {
    let datagrams = datagrams(input);
    let mut verifier =
        DetachedVerifier::new([KEY.public_key().clone()], &VerifierOptions::recorded()).unwrap();
    let check = |_, verdict: Verdict<'_>| {
        if let Verdict::Delivered(delivery) = verdict {
            assert!(is_of_the_vectors(delivery.payload()));
        }
    };
    for datagram in &datagrams {
        match datagram.first() {
            Some(0xe1) => verifier.shards(&[arrival(datagram)], check),
            _ => verifier.payloads(&[arrival(datagram)], check),
        }
    }
    verifier.finish(check);
    assert_eq!(
        verifier.counters().received() + verifier.counters().shards(),
        datagrams.len() as u64
    );
}

/// This also reaches the manifest's parser directly.
pub fn evidence(input: &[u8]) {
    if let Ok(statement) =
        Evidence::parse(input).and_then(|evidence| evidence.verify(KEY.public_key()))
    {
        assert!(
            is_of_the_vectors(statement.payload())
                || statement.payload() == b"payload 1payload 2payload 2"
        );
    }
}

fn is_of_the_vectors(payload: &[u8]) -> bool {
    (0..300).any(|n| format!("payload {n}").repeat(n % 9).as_bytes() == payload)
}

/// A key that is read can be written and read again.
pub fn keys(input: &[u8]) {
    if let Ok(key) = PublicKey::parse(input) {
        assert_eq!(PublicKey::parse(key.to_pem().unwrap().as_bytes()).unwrap().id(), key.id());
    }
    if let Ok(key) = SecretKey::parse(input) {
        let again = SecretKey::parse(key.to_pem().unwrap().expose().as_bytes()).unwrap();
        assert_eq!(again.public_key().id(), key.public_key().id());
    }
}
