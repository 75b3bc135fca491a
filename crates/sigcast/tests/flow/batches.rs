//! Signatures that wait together are made and checked together, and each keeps its own outcome.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use sigcast::Error;
use sigcast::key::{ForwardKey, ForwardOptions, PublicKey, RootSigner};

use crate::support::*;

fn forward_key() -> ForwardKey {
    let options = ForwardOptions::new(Scheme::Ed25519).lifetime(Some(Duration::from_secs(100)));
    ForwardKey::generate(&options, START, None, &|_| {}).unwrap()
}

fn filled(key: &SecretKey, options: &SignerOptions, sent: &[Vec<u8>], now: Timestamp) -> Signer {
    let (mut signer, mut outbound) =
        (Signer::new(key, options).unwrap(), Outbound::new(stream(), 1472));
    sent.iter().for_each(|payload| signer.push(&mut outbound, payload, now).unwrap());
    signer
}

#[test]
fn a_forged_root_changes_the_verdict_of_no_other_in_its_batch() {
    let (mut rng, forward) = (fastrand::Rng::with_seed(7), forward_key());
    let keys = [new_key(), new_key(), forward.signing_key().clone()];
    let (sent, options) = (payloads(100, 8), blocks_of(1).announces(false));
    let mut packets = Vec::new();
    for key in &keys {
        let mut signer = filled(key, &options, &sent, START);
        signer.flush(START);
        packets.extend(drain(&mut signer).into_iter().zip(&sent));
    }
    assert_eq!(packets.len(), 300);
    for threads in [false, true, false, true] {
        rng.shuffle(&mut packets);
        let damage = |(packet, payload): &(Vec<u8>, &Vec<u8>)| {
            let mut packet = packet.clone();
            if rng.u8(..4) > 0 {
                return (packet, Outcome::Delivered(payload.to_vec()));
            }
            let at = rng.usize(30..packet.len());
            packet[at] ^= 1;
            (packet, Outcome::Rejected(Rejection::BadSignature))
        };
        let (wire, expected): (Vec<_>, Vec<_>) = packets.iter().map(damage).unzip();
        let trusted = keys.iter().map(|key| key.public_key().clone());
        let mut verifier = Verifier::new(trusted, &VerifierOptions::new()).unwrap();
        assert_eq!(outcomes(&mut verifier, &arrivals(&wire, START), threads), expected);
    }
}

#[test]
fn a_failed_signature_loses_only_its_own_block() {
    struct FailsThird(ed25519_dalek::SigningKey, AtomicUsize);
    impl RootSigner for FailsThird {
        fn sign(&self, message: &[u8]) -> std::io::Result<Vec<u8>> {
            match self.1.fetch_add(1, Ordering::Relaxed) {
                2 => Err(std::io::Error::other("busy")),
                _ => Ok(ed25519_dalek::Signer::sign(&self.0, message).to_bytes().into()),
            }
        }
    }
    let secret = ed25519_dalek::SigningKey::from_bytes(&[3; 32]);
    let public = PublicKey::from_bytes(Scheme::Ed25519, secret.verifying_key().as_bytes()).unwrap();
    let (key, mut sent) =
        (SecretKey::external(public, FailsThird(secret, 0.into())), payloads(5, 8));
    let (mut signer, mut wire) = (filled(&key, &blocks_of(1), &sent, START), Vec::new());
    signer.flush(START);
    assert!(signer.drain(|packet| wire.push(packet.to_vec())).is_err());
    wire.extend(drain(&mut signer));
    sent.remove(2);
    assert_eq!(delivered(feed(&mut live(&key), &wire, START)), sent);
}

#[test]
fn blocks_that_are_shared_among_threads_leave_in_order() {
    let (key, sent) = (new_key(), payloads(301, 8));
    let (mut signer, mut wire) = (filled(&key, &blocks_of(2), &sent, START), Vec::new());
    signer.finish(START);
    while let Some(transmit) = signer.take_transmit(START, Some(&TwoThreads)).unwrap() {
        wire.extend(transmit.datagrams().map(Vec::from));
    }
    assert_eq!(delivered(feed(&mut live(&key), &wire, START)), sent);
}

#[test]
fn polling_at_each_timeout_sends_everything_and_then_stops() {
    let (key, sent) = (forward_key(), payloads(10, 8));
    let mut signer = filled(key.signing_key(), &blocks_of(4), &sent, START);
    let trusted = [key.public_key().clone()];
    let mut receiver = Receiver::inline(trusted, &VerifierOptions::new()).unwrap();
    let (mut now, mut wakes) = (START, 0);
    while let Some(wait) = signer.timeout(now) {
        (now, wakes) = (now.saturating_add(wait), wakes + 1);
        assert!(wakes < 100, "the timeout never ends");
        while let Some(transmit) = signer.poll_transmit(now).unwrap() {
            let wire = Vec::from_iter(transmit.datagrams().map(Vec::from));
            receiver.receive(&arrivals(&wire, now), |_, _| {});
        }
    }
    let counters = receiver.counters();
    assert_eq!((counters.delivered, counters.seals.sealed_payloads), (10, 10));
}

#[test]
fn blocks_outlast_a_key_that_has_not_advanced_yet() {
    let (mut key, sent, late) = (forward_key(), payloads(3, 8), after(60_000_000));
    let mut signer = filled(key.signing_key(), &blocks_of(1), &sent, late);
    assert_eq!(signer.poll_transmit(late).unwrap_err(), Error::Expired);
    key.advance(late).unwrap();
    let wire = drain(&mut signer);
    assert_eq!(delivered(feed(&mut live(key.signing_key()), &wire, late)), sent);
}

#[test]
fn a_block_that_closed_under_a_wrong_clock_holds_up_no_other() {
    let (key, sent) = (forward_key(), payloads(3, 8));
    let mut signer = filled(key.signing_key(), &blocks_of(1), &sent, after(86_400_000_000));
    signer.flush(START);
    let wire = drain(&mut signer);
    assert_eq!(delivered(feed(&mut live(key.signing_key()), &wire, START)), sent);
}

#[test]
fn a_block_of_a_key_that_ended_and_was_replaced_holds_up_no_other() {
    let (ended, key, late) = (forward_key(), new_key(), after(200_000_000));
    let mut signer = filled(ended.signing_key(), &blocks_of(1), &payloads(1, 8), late);
    signer.reconfigure(&key, &blocks_of(1), late).unwrap();
    signer.push(&mut Outbound::new(stream(), 1472), b"next", late).unwrap();
    assert_eq!(signer.poll_transmit(late).unwrap_err(), Error::Expired);
    assert_eq!(delivered(feed(&mut live(&key), &drain(&mut signer), late)), [b"next"]);
}

#[test]
fn junk_notices_from_the_signer_s_own_address_take_no_checks_from_its_blocks() {
    let (key, sent) = (forward_key(), payloads(20, 8));
    let wire = sign(key.signing_key(), &blocks_of(1), &sent, START);
    let (announcement, rest) = wire.split_first().unwrap();
    let mut junk = announcement.clone();
    *junk.last_mut().unwrap() ^= 1;
    let mut verifier = live(key.signing_key());
    feed(&mut verifier, std::slice::from_ref(announcement), START);
    feed(&mut verifier, &vec![junk; 3000], START);
    assert!(verifier.counters().rejected(Rejection::Throttled) > 0);
    assert_eq!(delivered(feed(&mut verifier, rest, START)), sent);
}

#[test]
fn a_wait_for_an_announcement_ends_although_traffic_never_pauses() {
    let key = forward_key();
    let wire = sign(key.signing_key(), &blocks_of(1), &payloads(1, 8), START);
    let mut receiver =
        Receiver::inline([key.public_key().clone()], &VerifierOptions::new()).unwrap();
    receiver.receive(&arrivals(&wire[1..2], START), |_, _| {});
    for tenth in 1..=21 {
        assert_eq!(receiver.counters().waiting, 1);
        receiver.receive(&arrivals(&[b"other".into()], after(100_000 * tenth)), |_, _| {});
    }
    assert_eq!(receiver.counters().rejected(Rejection::Unverifiable), 1);
}
