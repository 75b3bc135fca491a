//! Messages, and trust lists under each kind of verifier.
#![allow(clippy::unwrap_used)]

use std::collections::HashSet;
use std::time::Duration;

use sigcast::Timestamp;
use sigcast::flow::{self, Arrival, Outbound, Receiver, Rejection, SignerOptions, Stream};
use sigcast::key::{KeySpec, Scheme, SecretKey};
use sigcast::message::{Message, Signer, Verdict, Verifier, VerifierOptions};
use sigcast::receipt::{self, DelegatedKey, Issuer, Refusal, Request};
use sigcast::trust::{Keys, List, ListError, Revocation, Trust};

const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);

fn after(seconds: u64) -> Timestamp {
    NOW.saturating_add(Duration::from_secs(seconds))
}

fn new_key() -> SecretKey {
    SecretKey::generate(Scheme::Ed25519).unwrap()
}

fn sign(key: &SecretKey, messages: &[Message<'_>]) -> Vec<Vec<u8>> {
    Signer::new(key).sign(messages, NOW).unwrap().map(Vec::from).collect()
}

fn verifier_of(key: &SecretKey, options: VerifierOptions) -> Verifier {
    Verifier::new([key.public_key().clone()], &options).unwrap()
}

fn signed_list(root: &SecretKey, serial: u64, keys: &[Trust], revoked: &[Revocation]) -> List {
    let mut list = List::default();
    keys.iter().for_each(|key| list.add(key.clone()));
    revoked.iter().for_each(|revocation| list.revoke(revocation.clone()));
    List::verify(list.sign(root, serial, after(5)).unwrap().as_bytes(), root.public_key()).unwrap()
}

fn trust(key: &SecretKey) -> Trust {
    Trust::new(key.public_key().clone())
}

#[test]
fn every_count_and_index_verifies_with_one_check_and_an_id_of_its_own() {
    let (key, mut ids) = (new_key(), HashSet::new());
    for count in (0..=33).chain([256, 1025, 1300]) {
        let messages = vec![Message::new("topic", b"the same"); count];
        let (proofs, mut verifier) =
            (sign(&key, &messages), verifier_of(&key, VerifierOptions::new()));
        assert!(count > 256 || proofs.iter().all(|proof| proof.len() <= 360));
        let claims = Vec::from_iter(messages.iter().copied().zip(proofs.iter().map(Vec::as_slice)));
        let verdicts = verifier.verify(&claims, NOW);
        assert!(verdicts.iter().all(|verdict| ids.insert(verdict.authentic().unwrap().id())));
        let again = claims
            .iter()
            .map(|(message, proof)| verifier.verify_one(message, proof, after(1 << 30)));
        assert_eq!(
            (Vec::from_iter(again), verifier.signature_checks()),
            (verdicts, count.min(1) as u64)
        );
    }
}

#[test]
fn a_batch_past_the_largest_block_takes_another_signature() {
    let (key, messages) = (new_key(), vec![Message::new("t", b""); 65_537]);
    let (proofs, mut verifier) = (sign(&key, &messages), verifier_of(&key, VerifierOptions::new()));
    for at in [0, 65_535, 65_536] {
        assert_eq!(verifier.verify_one(&messages[at], &proofs[at], NOW).name(), "delivered");
    }
    assert_eq!((proofs[0].len(), verifier.signature_checks()), (614, 2));
}

#[test]
fn no_bit_of_a_proof_can_change_whether_or_not_its_block_is_cached() {
    let (key, messages) =
        (new_key(), [b"a", b"b", b"c", b"d", b"e"].map(|it| Message::new("t", it)));
    let (proofs, mut warm) = (sign(&key, &messages), verifier_of(&key, VerifierOptions::new()));
    assert!(warm.verify_one(&messages[0], &proofs[0], NOW).authentic().is_some());
    for bit in 0..8 * proofs[2].len() {
        let mut flipped = proofs[2].clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        let cold =
            verifier_of(&key, VerifierOptions::new()).verify_one(&messages[2], &flipped, NOW);
        assert!(cold.authentic().is_none(), "{bit}");
        assert_eq!(warm.verify_one(&messages[2], &flipped, NOW), cold);
    }
    assert!(warm.verify_one(&messages[2], &proofs[2], NOW).authentic().is_some());
}

#[test]
fn under_shuffles_and_forgeries_a_batch_gets_the_verdicts_of_each_alone() {
    let (keys, mut rng) = (
        [new_key(), new_key(), SecretKey::generate(Scheme::P256).unwrap()],
        fastrand::Rng::with_seed(1),
    );
    let public = || keys.iter().map(|key| key.public_key().clone());
    let topics = Vec::from_iter((0..40).map(|n| format!("topic.{n}")));
    let mut sent = Vec::new();
    for _ in 0..30 {
        let batch = topics[..rng.usize(1..40)].iter().map(|it| Message::new(it, it.as_bytes()));
        let batch = Vec::from_iter(batch);
        sent.extend(
            batch
                .iter()
                .copied()
                .zip(sign(&keys[rng.usize(..3)], &batch))
                .map(|it| (it.0, it.1, true)),
        );
    }
    for at in 0..sent.len() {
        let (message, mut proof, _) = sent[at].clone();
        let byte = rng.usize(..proof.len());
        proof[byte] ^= rng.u8(1..);
        sent.extend([(message, proof, false), sent[at].clone()]);
    }
    rng.shuffle(&mut sent);
    let claims = Vec::from_iter(sent.iter().map(|(message, proof, _)| (*message, &proof[..])));
    let together = Verifier::new(public(), &VerifierOptions::new().marks_repeats(true))
        .unwrap()
        .verify(&claims, NOW);
    let mut seen = HashSet::new();
    for ((message, proof, is_genuine), verdict) in sent.iter().zip(together) {
        let alone = Verifier::new(public(), &VerifierOptions::new())
            .unwrap()
            .verify_one(message, proof, NOW);
        assert_eq!(alone.authentic().is_some(), *is_genuine);
        match alone {
            Verdict::Delivered(it) if !seen.insert(it.id()) => {
                assert_eq!(verdict, Verdict::Duplicate(it))
            }
            _ => assert_eq!(verdict, alone),
        }
    }
}

#[test]
fn a_message_is_a_repeat_only_for_a_consumer_whose_verdict_was_marked() {
    let (key, message) = (new_key(), Message::new("t", b"p"));
    let proof = &sign(&key, &[message])[0];
    let mut verifier = Verifier::new([key.public_key().clone()], &VerifierOptions::new()).unwrap();
    let claims = [(message, &proof[..]), (message, &[]), (message, proof)];
    let _dropped = verifier.verify(&claims, NOW);
    for (consumer, first) in [(1, "delivered"), (2, "delivered"), (1, "duplicate")] {
        let mut verdicts = verifier.verify(&claims, NOW);
        verifier.mark_repeats(consumer, &mut verdicts);
        let names = Vec::from_iter(verdicts.iter().map(Verdict::name));
        assert_eq!(names, [first, "unsigned", "duplicate"]);
    }
}

#[test]
fn an_age_counts_only_if_it_is_asked_for() {
    let (key, message) = (new_key(), Message::new("t", b"p"));
    let proof = &sign(&key, &[message])[0];
    let mut strict =
        verifier_of(&key, VerifierOptions::new().max_age(Some(Duration::from_secs(9))));
    let times = [after(9), after(10), NOW.saturating_sub(Duration::from_secs(10))];
    assert_eq!(
        times.map(|now| strict.verify_one(&message, proof, now).name()),
        ["delivered", "stale", "stale"]
    );
}

#[test]
fn other_schemes_sign_messages_and_lists() {
    for spec in [Scheme::MlDsa44.into(), KeySpec::effs(128, 1).bits(2048)] {
        let (key, root, message) = (
            SecretKey::generate(spec).unwrap(),
            SecretKey::generate(spec).unwrap(),
            Message::tombstone("t"),
        );
        let mut verifier =
            Verifier::new(&signed_list(&root, 1, &[trust(&key)], &[]), &VerifierOptions::new())
                .unwrap();
        assert_eq!(
            verifier.verify_one(&message, &sign(&key, &[message])[0], NOW).name(),
            "delivered"
        );
    }
}

#[test]
fn a_list_holds_only_under_its_root_and_as_it_was_signed() {
    let (root, key, mut list) = (new_key(), new_key(), List::default());
    list.add(trust(&key).streams(["a*"]));
    let file = list.sign(&root, 1, NOW).unwrap();
    assert!(matches!(
        List::verify(file.as_bytes(), key.public_key()),
        Err(ListError::OtherRoot { .. })
    ));
    // Each length of padding has its own number of spare bits in the last digit.
    for stream in ["a*", "ab*", "abc*"] {
        let mut list = List::default();
        list.add(trust(&key).streams([stream]));
        let file = list.sign(&root, 1, NOW).unwrap().into_bytes();
        let end = file.len() - "END SIGCAST TRUST LIST-----\n".len();
        for at in (0..end).filter(|&at| !file[at].is_ascii_whitespace()) {
            let mut changed = file.clone();
            changed[at] += 1;
            assert!(List::verify(&changed, root.public_key()).is_err(), "{at}");
        }
    }
    let twice = format!("{file}{}", file.replace("TRUST", "TRU\u{200b}ST"));
    assert_eq!(List::verify(twice.as_bytes(), root.public_key()).err(), Some(ListError::Several));
    list.add(trust(&root));
    assert_eq!(list.sign(&root, 1, NOW), Err(ListError::ListsRoot.into()));
}

/// The verdict on one new packet or message of `key`, which arrives so many seconds after `NOW`.
type Judge<'a> = Box<dyn FnMut(&List, &SecretKey, u64) -> &'static str + 'a>;

fn judge_of_flows<'a>(
    first: &List,
    options: flow::VerifierOptions,
    is_detached: bool,
) -> Judge<'a> {
    let (stream, new) =
        (Stream::named("north.1"), if is_detached { Receiver::detached } else { Receiver::inline });
    let named = move |list: &List| Keys::from(list).naming("north.1", stream);
    let (mut receiver, mut sent) = (new(named(first), &options).unwrap(), 0u64);
    Box::new(move |list, key, seconds| {
        receiver.set_keys(named(list)).unwrap();
        sent += 1;
        let (payload, now) = (sent.to_be_bytes(), NOW.saturating_add(Duration::from_millis(sent)));
        let options =
            if is_detached { SignerOptions::new().detached(0.0) } else { SignerOptions::new() };
        let (mut signer, mut last) = (flow::Signer::new(key, &options).unwrap(), "");
        signer.push(&mut Outbound::new(stream, 1472), &payload, now).unwrap();
        signer.flush(now);
        let arrival =
            |datagram: &[u8], receiver: &mut Receiver, is_proof: bool, last: &mut &str| {
                let arrivals = [Arrival::new(datagram, stream, after(seconds))];
                let report = |_, verdict: flow::Verdict<'_>| *last = verdict.name();
                if is_proof {
                    receiver.manifests(&arrivals, report)
                } else {
                    receiver.receive(&arrivals, report)
                }
            };
        signer.drain(|proof| arrival(proof, &mut receiver, true, &mut last)).unwrap();
        if last == "shard" {
            arrival(&payload, &mut receiver, false, &mut last);
        }
        // A detached payload waits, in case another key lists it.
        receiver.finish(|_, verdict| last = verdict.name());
        last
    })
}

fn judge_of_messages<'a>(first: &List, options: VerifierOptions) -> Judge<'a> {
    let (mut verifier, message) =
        (Verifier::new(first, &options).unwrap(), Message::new("north.1", b""));
    Box::new(move |list, key, seconds| {
        verifier.set_keys(list).unwrap();
        verifier.verify_one(&message, &sign(key, &[message])[0], after(seconds)).name()
    })
}

#[test]
fn every_verifier_follows_a_list_and_an_old_or_ended_one_widens_nothing() {
    let (root, old) = (new_key(), new_key());
    let new = std::iter::repeat_with(new_key)
        .find(|it| it.public_key().id().hint() != old.public_key().id().hint())
        .unwrap();
    let (both, revoked) =
        ([trust(&old), trust(&new).streams(["north.*"])], [Revocation::of(old.public_key().id())]);
    let lists = [
        signed_list(&root, 1, &both[..1], &[]),
        signed_list(&root, 2, &both, &[]),
        signed_list(&root, 3, &both, &revoked),
        signed_list(&root, 4, &[trust(&new).streams(["south.*"])], &[]),
        signed_list(&root, 5, &[], &revoked),
    ];
    let (live, recorded) = (flow::VerifierOptions::new, flow::VerifierOptions::recorded);
    let judges = [
        (judge_of_flows(&lists[0], live(), false), "outside_validity"),
        (judge_of_flows(&lists[0], live(), true), "outside_validity"),
        (judge_of_flows(&lists[0], recorded(), false), "delivered"),
        (judge_of_messages(&lists[0], VerifierOptions::new()), "outside_validity"),
        (judge_of_messages(&lists[0], VerifierOptions::recorded()), "delivered"),
    ];
    for (nth, (mut judge, once_ended)) in judges.into_iter().enumerate() {
        for (step, (list, key, seconds, verdict)) in [
            (0, &old, 0, "delivered"),
            (0, &new, 0, "unknown_key"),
            (1, &new, 0, "delivered"),
            (2, &old, 0, "outside_validity"),
            (1, &old, 0, "outside_validity"),
            (2, &new, 5, "delivered"),
            (2, &new, 6, once_ended),
            (3, &new, 5, "forbidden"),
            (4, &new, 5, "unknown_key"),
            (2, &new, 5, "unknown_key"),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(judge(&lists[list], key, seconds), verdict, "judge {nth}, step {step}");
        }
    }
}

#[test]
fn a_stolen_replica_is_refused_whatever_date_it_claims() {
    let (root, service, request) = (new_key(), new_key(), Request::receipt([1; 32], [2; 32]));
    let validity = Timestamp::default()..=after(9);
    let [stolen, sound] = ["a", "b"].map(|name| {
        DelegatedKey::generate(&service, name, Scheme::Ed25519, validity.clone()).unwrap()
    });
    let issue = |key, time| {
        Ok((Issuer::delegated(key).sign(&[request], None, time).unwrap().remove(0), request))
    };
    let claims = [issue(&stolen, Timestamp::default()), issue(&stolen, NOW), issue(&sound, NOW)];
    let verdicts = |key: Trust, revoked| {
        receipt::Verifier::new(&signed_list(&root, 1, &[key], &[Revocation::of(revoked)]))
            .verify(&claims)
    };
    let (thief, refused) = (stolen.delegation().key_id(), Err(Refusal::Revoked));
    assert_eq!(verdicts(trust(&service).streams(["receipts"]), thief), [refused, refused, Ok(())]);
    assert_eq!(verdicts(trust(&service), service.public_key().id()), [refused; 3]);
    assert_eq!(verdicts(trust(&service).streams(["news"]), thief)[2], Err(Refusal::Forbidden));
    assert_eq!(
        Keys::<Trust>::from(&List::default()).check(thief, "", NOW),
        Err(Rejection::UnknownKey)
    );
}
