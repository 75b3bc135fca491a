//! Keys that change while a flow runs, and keys with dates.

use crate::support::*;

#[test]
fn keys_rotate_with_overlap_and_lose_nothing() {
    let (old, new) = (new_key(), new_key());
    let [old_public, new_public] = [&old, &new].map(|key| key.public_key().clone());
    let (sent, options) = (payloads(30, 8), blocks_of(20));
    let (mut signer, mut outbound) =
        (Signer::new(&old, &options).unwrap(), Outbound::new(stream(), 1472));
    for (at, payload) in sent.iter().enumerate() {
        if at == 15 {
            signer.reconfigure(&new, &options, START).unwrap();
        }
        signer.push(&mut outbound, payload, START).unwrap();
    }
    signer.flush(START);
    let packets = drain(&mut signer);

    let mut verifier = live(&old);
    let mut received = delivered(feed(&mut verifier, &packets[..5], START));
    verifier.set_keys([old_public.clone(), new_public.clone()]).unwrap();
    received.extend(delivered(feed(&mut verifier, &packets[..14], START)));
    assert_eq!(received, sent[..14]);

    // The old key's block is still cached, and must not outlive the trust in that key.
    verifier.set_keys([new_public]).unwrap();
    assert_eq!(delivered(feed(&mut verifier, &packets, START)), sent[15..]);
    assert!(verifier.set_keys(Vec::<Trust>::new()).is_err());
    verifier.set_keys([old_public]).unwrap();
    assert_eq!(delivered(feed(&mut verifier, &packets[..14], START)).len(), 0);
}

#[test]
fn dates_of_validity_hold_at_both_edges_and_cost_no_check() {
    let key = new_key();
    let trust = Trust::new(key.public_key().clone()).not_before(after(10)).not_after(after(20));
    let mut verifier = Verifier::new([trust], &VerifierOptions::new()).unwrap();
    for (time, is_valid) in [(9, false), (10, true), (20, true), (21, false)] {
        let outcomes =
            feed(&mut verifier, &sign(&key, &blocks_of(1), &payloads(1, 8), after(time)), START);
        assert_eq!(outcomes != [Outcome::Rejected(Rejection::OutsideValidity)], is_valid);
    }
    assert_eq!((verifier.counters().delivered, verifier.counters().signature_checks), (2, 2));
}

#[test]
fn a_withdrawn_keys_manifests_list_nothing_more() {
    let (key, sent) = (new_key(), payloads(1, 8));
    let mut verifier =
        Receiver::detached([key.public_key().clone()], &VerifierOptions::new()).unwrap();
    verifier.manifests(
        &arrivals(&sign(&key, &blocks_of(1).detached(0.1), &sent, START), START),
        |_, _| {},
    );
    verifier.set_keys([new_key().public_key().clone()]).unwrap();
    verifier.receive(&arrivals(&sent, START), |_, _| {});
    assert_eq!((verifier.counters().manifests, verifier.counters().delivered), (1, 0));
}

#[test]
fn a_floor_holds_for_a_key_trusted_later_and_for_a_manifest_read_earlier() {
    let (key, sent) = (new_key(), payloads(2, 8));
    let public = key.public_key().clone();
    let mut verifier = live(&new_key());
    verifier.raise_floor(public.id(), START);
    verifier.set_keys([public.clone()]).unwrap();
    let packets = sign(&key, &blocks_of(1), &sent, START);
    assert_eq!(delivered(feed(&mut verifier, &packets, START)), sent[1..]);

    let mut receiver = Receiver::detached([public.clone()], &VerifierOptions::new()).unwrap();
    let shards = sign(&key, &blocks_of(1).detached(0.0), &sent, START);
    receiver.manifests(&arrivals(&shards, START), |_, _| {});
    receiver.raise_floor(public.id(), START);
    receiver.receive(&arrivals(&sent, START), |_, _| {});
    assert_eq!((receiver.counters().manifests, receiver.counters().delivered), (2, 1));
}
