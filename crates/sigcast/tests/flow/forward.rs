//! Flows under a key that evolves.

use std::time::Duration;

use sigcast::Error;
use sigcast::key::{ForwardKey, ForwardOptions};

use crate::support::*;

const SECOND: u64 = 1_000_000;

fn key(safe_seconds: u64) -> ForwardKey {
    let options = ForwardOptions::new(Scheme::Ed25519)
        .lifetime(Some(Duration::from_secs(100)))
        .safe_time(Duration::from_secs(safe_seconds));
    ForwardKey::generate(&options, START, Some(&TwoThreads), &|_| {}).unwrap()
}

fn verifier(key: &ForwardKey, options: &VerifierOptions) -> Result<Verifier, Error> {
    Verifier::new([key.public_key().clone()], options)
}

fn receiver(key: &ForwardKey, options: &VerifierOptions) -> Result<Receiver, Error> {
    Receiver::inline([key.public_key().clone()], options)
}

#[test]
fn one_signer_and_one_verifier_go_through_the_periods_and_evidence_lasts() {
    let (mut key, sent) = (key(3600), payloads(60, 100));
    let (mut signer, mut outbound) =
        (Signer::new(key.signing_key(), &blocks_of(4)).unwrap(), Outbound::new(stream(), 1472));
    let (mut verifier, mut wire, mut arrived) =
        (verifier(&key, &VerifierOptions::new()).unwrap(), Vec::new(), Vec::new());
    for (n, payload) in (0..).zip(&sent) {
        let now = after(n * 3 * SECOND / 2);
        signer.push(&mut outbound, payload, now).unwrap();
        signer.poll(now);
        // The next period's key is ready before the key is told of its start.
        let packets = drain(&mut signer);
        key.advance(now).unwrap();
        arrived.extend(delivered(feed(&mut verifier, &packets, now)));
        wire.extend(packets);
    }
    assert_eq!((arrived, verifier.counters().lost(), key.period()), (sent.clone(), 0, 17));
    let evidence = {
        let first = wire.iter().find(|datagram| Packet::parse(datagram).is_ok()).unwrap();
        let mut collector = EvidenceCollector::new(key.public_key(), "test", first).unwrap();
        wire.iter().for_each(|datagram| collector.offer(datagram));
        collector.finish().unwrap()
    };
    let proves = |file: &[u8]| Evidence::parse(file)?.verify(key.public_key());
    assert_eq!(
        (proves(&evidence).unwrap().payload(), proves(&evidence).unwrap().seals().count()),
        (&sent[0][..], 1)
    );
    for at in (0..evidence.len()).filter(|at| at % 7 == 0 || *at < 700) {
        let mut altered = evidence.clone();
        altered[at] ^= 1 << (at % 8);
        assert!(proves(&altered).is_err(), "byte {at}");
    }
}

#[test]
fn nothing_is_dated_in_a_period_that_is_given_up_or_not_yet_reached() {
    let (mut key, sent) = (key(3600), payloads(1, 10));
    key.advance(after(52 * SECOND)).unwrap();
    let packets = sign(key.signing_key(), &blocks_of(1).announces(false), &sent, after(SECOND));
    assert_eq!(Packet::parse(&packets[0]).unwrap().signed_at(), after(50 * SECOND));
    assert!(!key.advance(START).unwrap());

    let mut signer = Signer::new(key.signing_key(), &blocks_of(1)).unwrap();
    signer.push(&mut Outbound::new(stream(), 1472), b"x", after(60 * SECOND)).unwrap();
    signer.flush(after(60 * SECOND));
    assert_eq!(signer.drain(|_| panic!("a packet left")), Err(Error::Expired));
}

#[test]
fn the_security_condition_has_both_its_edges_also_in_the_first_period() {
    let (mut key, sent) = (key(3600), payloads(1, 10));
    let options = VerifierOptions::new()
        .max_age(Some(Duration::from_secs(20)))
        .max_skew(Duration::from_secs(2));
    for start in [0, 15 * SECOND].map(after) {
        key.advance(start).unwrap();
        let last = start.saturating_add(Duration::from_micros(5 * SECOND - 1));
        let [early, late] = [2, 20].map(Duration::from_secs);
        let tick = Duration::from_micros(1);
        for (arrival, is_safe) in [
            (start.saturating_sub(early), true),
            (start.saturating_sub(early + tick), false),
            (last.saturating_add(late), true),
            (last.saturating_add(late + tick), false),
        ] {
            let inline = sign(key.signing_key(), &blocks_of(1).announces(false), &sent, last);
            let outcome = feed(&mut verifier(&key, &options).unwrap(), &inline, arrival).remove(0);
            assert_eq!(
                outcome,
                if is_safe {
                    Outcome::Delivered(sent[0].clone())
                } else {
                    Outcome::Rejected(Rejection::Stale)
                }
            );

            let shards = sign(key.signing_key(), &blocks_of(1).detached(0.1), &sent, last);
            let mut detached = Receiver::detached([key.public_key().clone()], &options).unwrap();
            detached.manifests(&arrivals(&shards, arrival), |_, _| {});
            detached.receive(&arrivals(&sent, arrival), |_, _| {});
            assert_eq!(detached.counters().delivered, u64::from(is_safe));
        }
    }
}

#[test]
fn a_window_that_outlasts_the_safe_time_is_refused() {
    // Five seconds of period, one of announcing, ten of age, and ten of skew each way.
    assert!(verifier(&key(37), &VerifierOptions::new()).is_ok());
    assert!(verifier(&key(36), &VerifierOptions::new()).is_err());
    assert!(verifier(&key(36), &VerifierOptions::recorded()).is_ok());
}

fn kind(datagram: &[u8]) -> Option<ShardKind> {
    Shard::parse(datagram).ok().map(|shard| shard.kind())
}

/// A run of blocks of two, 20 ms apart from `start` on. Each datagram comes with the time it left.
fn run(key: &mut ForwardKey, sent: &[Vec<u8>], start: u64) -> Vec<(Timestamp, Vec<u8>)> {
    let (mut signer, mut outbound) =
        (Signer::new(key.signing_key(), &blocks_of(2)).unwrap(), Outbound::new(stream(), 1472));
    let (mut wire, mut now) = (Vec::new(), START);
    for (n, pair) in (0..).zip(sent.chunks(2)) {
        now = after(start + 20_000 * n);
        pair.iter().for_each(|payload| signer.push(&mut outbound, payload, now).unwrap());
        signer.flush(now);
        signer.drain(|datagram| wire.push((now, datagram.to_vec()))).unwrap();
        key.advance(now).unwrap();
    }
    wire.extend(sealed(&mut signer, now).into_iter().map(|datagram| (now, datagram)));
    wire
}

fn audit(key: &ForwardKey, wire: &[(Timestamp, Vec<u8>)]) -> (Counters, Vec<Finding>) {
    let mut verifier = receiver(key, &VerifierOptions::recorded()).unwrap();
    let arrivals =
        Vec::from_iter(wire.iter().map(|(time, datagram)| Arrival::new(datagram, stream(), *time)));
    verifier.receive(&arrivals, |_, _| {});
    verifier.finish(|_, _| {});
    let findings = verifier.take_findings(true);
    (verifier.counters(), findings)
}

#[test]
fn packets_are_no_larger_than_a_plain_key_s_and_a_late_joiner_waits_100_ms_at_most() {
    let (mut key, sent) = (key(3600), payloads(600, 50));
    let wire = run(&mut key, &sent, 0);
    let plain = sign(&new_key(), &blocks_of(2), &sent[..2], START)[0].len();
    assert!(wire.iter().all(|(_, datagram)| kind(datagram).is_some() || datagram.len() == plain));
    let mut announcements =
        wire.iter().filter_map(|(time, datagram)| Some((*time, Shard::parse(datagram).ok()?)));
    let ahead = announcements.find(|(_, shard)| {
        shard.kind() == ShardKind::Announcement && shard.signed_at() == after(5 * SECOND)
    });
    assert!((after(4 * SECOND)..after(4 * SECOND + 150_000)).contains(&ahead.unwrap().0));

    for joined in [1, 100, 333] {
        let (mut verifier, mut arrived) =
            (receiver(&key, &VerifierOptions::new()).unwrap(), Vec::new());
        for (tag, (now, datagram)) in (0..).zip(&wire).skip(joined) {
            verifier.receive(&[Arrival::new(datagram, stream(), *now).tag(tag)], |tag, verdict| {
                if let Verdict::Delivered(delivery) = verdict {
                    assert!(
                        now.saturating_since(wire[tag as usize].0) <= Duration::from_millis(100)
                    );
                    arrived.push(delivery.payload().to_vec());
                }
            });
        }
        let missed = wire[..joined].iter().filter(|(_, datagram)| kind(datagram).is_none()).count();
        assert_eq!(arrived, sent[missed..]);
        let seals = verifier.counters().seals;
        assert_eq!((seals.unsealed_payloads(), seals.blocks(Standing::Dropped)), (0, 0));
    }
}

#[test]
fn without_a_genuine_announcement_nothing_is_delivered_and_little_is_kept() {
    let (mut key, mut other, sent) = (key(3600), key(3600), payloads(4, 50));
    let (wire, forged) = (run(&mut key, &sent, 0), run(&mut other, &sent, 0).remove(0));
    let mut altered = wire[0].clone();
    *altered.1.last_mut().unwrap() ^= 1;
    let mut without: Vec<_> =
        wire.iter().filter(|(_, datagram)| kind(datagram).is_none()).cloned().collect();
    without.extend([forged, altered]);
    let (counters, _) = audit(&key, &without);
    assert_eq!(
        (counters.delivered, counters.rejected(Rejection::Unverifiable), counters.shards),
        (0, 4, 0)
    );

    let mut verifier = receiver(&key, &VerifierOptions::new()).unwrap();
    verifier.receive(&vec![Arrival::new(&without[0].1, stream(), START); 50_000], |_, _| {});
    assert!((16_000..17_000).contains(&verifier.counters().waiting));
    verifier.expire(after(3 * SECOND), |_, _| {});
    assert_eq!(verifier.counters().rejected(Rejection::Unverifiable), 50_000);
}

#[test]
fn a_damaged_copy_does_not_keep_a_packet_from_waiting_for_its_announcement() {
    let (mut key, sent) = (key(3600), payloads(1, 10));
    let wire = run(&mut key, &sent, 0).into_iter().map(|(_, datagram)| datagram);
    let (notices, packets): (Packets, Packets) = wire.partition(|it| kind(it).is_some());
    let packet = &packets[0];
    for at in 0..packet.len() {
        let mut altered = packet.clone();
        altered[at] ^= 0x80;
        for damaged in [packet[..at].to_vec(), altered] {
            let mut receiver = receiver(&key, &VerifierOptions::new()).unwrap();
            let came = [&[damaged, packet.clone()], &notices[..]].concat();
            receiver.receive(&arrivals(&came, START), |_, _| {});
            assert_eq!(receiver.counters().delivered, 1, "byte {at}");
        }
    }
}

#[test]
fn a_packet_waits_for_its_announcement_although_another_key_has_the_same_hint() {
    let mut by_hint = std::collections::HashMap::new();
    let mut keys = std::iter::repeat_with(|| key(3600))
        .find_map(|new| {
            let hint = new.public_key().id().as_bytes()[0];
            let earlier = by_hint.insert(hint, new)?;
            Some([earlier, by_hint.remove(&hint)?])
        })
        .unwrap();
    let [(notices_a, packets_a), (notices_b, packets_b)] = keys.each_mut().map(|key| {
        let wire = run(key, &payloads(2, 10), 0).into_iter().map(|(_, datagram)| datagram);
        wire.partition::<Packets, _>(|it| kind(it).is_some())
    });
    for order in [
        [&notices_a, &packets_b, &packets_a, &notices_b],
        [&packets_b, &packets_a, &notices_a, &notices_b],
    ] {
        let trusted = keys.iter().map(|key| key.public_key().clone());
        let mut receiver = Receiver::inline(trusted, &VerifierOptions::new()).unwrap();
        let so_far = order.map(|datagrams| {
            receiver.receive(&arrivals(datagrams, START), |_, _| {});
            receiver.counters().delivered
        });
        assert_eq!((so_far, receiver.counters().waiting), ([0, 0, 2, 4], 0));
    }
}

#[test]
fn at_a_tenth_lost_every_block_that_came_is_shown_sealed() {
    let (mut key, mut rng) = (key(3600), fastrand::Rng::with_seed(6));
    let mut wire = run(&mut key, &payloads(6000, 8), 0);
    wire.retain(|_| rng.f64() >= 0.1);
    let (counters, findings) = audit(&key, &wire);
    let seals = counters.seals;
    assert!(counters.delivered > 5300 && seals.blocks(Standing::Dropped) > 10);
    assert_eq!((seals.sealed_payloads, seals.unsealed_payloads()), (counters.delivered, 0));
    assert_eq!(
        (
            seals.seals(Standing::Sealed),
            seals.blocks(Standing::Sealed) + seals.blocks(Standing::Dropped),
            findings.len()
        ),
        (12, 3000, 3012)
    );
}

#[test]
fn dropped_reordered_and_spliced_blocks_and_seals_are_found() {
    let mut key = key(3600);
    let mut thief = ForwardKey::parse(key.to_pem().unwrap().expose().as_bytes()).unwrap().unwrap();
    let wire = run(&mut key, &payloads(2000, 8), 0);
    let found = |wire: &[(Timestamp, Vec<u8>)]| {
        let seals = audit(&key, wire).0.seals;
        let standings = [Standing::Dropped, Standing::Reordered, Standing::Spliced];
        (
            standings.map(|one| seals.blocks(one)),
            standings.map(|one| seals.seals(one)),
            seals.unsealed_payloads(),
        )
    };
    let moved_to_end = |is_moved: &dyn Fn(&[u8]) -> bool, is_kept: bool| {
        let (moved, mut rest): (Vec<_>, Vec<_>) =
            wire.iter().cloned().partition(|(_, datagram)| is_moved(datagram));
        rest.extend(moved.into_iter().filter(|_| is_kept));
        rest
    };
    let block = |datagram: &[u8]| {
        Packet::parse(datagram).is_ok_and(|packet| packet.signed_at() == after(60_000))
    };
    let seal = |datagram: &[u8]| {
        kind(datagram) == Some(ShardKind::Seal)
            && Shard::parse(datagram).unwrap().signed_at() == after(5 * SECOND)
    };
    assert_eq!(found(&wire), ([0; 3], [0; 3], 0));
    assert_eq!(found(&moved_to_end(&block, false)), ([1, 0, 0], [0; 3], 0));
    assert_eq!(found(&moved_to_end(&block, true)), ([0, 1, 0], [0; 3], 0));
    assert_eq!(found(&moved_to_end(&seal, false)), ([0; 3], [1, 0, 0], 500));
    assert_eq!(found(&moved_to_end(&seal, true)), ([0; 3], [0, 1, 0], 0));
    let mut swapped = wire.clone();
    swapped[1..5].rotate_left(2);
    assert_eq!(found(&swapped), ([0, 1, 0], [0; 3], 0));

    // Whether it comes before the seal or after, and even with a seal of its own.
    let stolen = run(&mut thief, &payloads(2, 9), 30_000);
    let packets =
        Vec::from_iter(stolen.iter().filter(|(_, datagram)| kind(datagram).is_none()).cloned());
    for spliced in [
        [&packets[..], &wire].concat(),
        [&wire[..], &packets].concat(),
        [&wire[..], &stolen].concat(),
        [&stolen[..], &wire].concat(),
    ] {
        let (blocks, seals, _) = found(&spliced);
        assert!(blocks[2] + seals[2] > 0);
    }
}

#[test]
fn a_payload_in_pieces_is_as_late_as_its_latest_and_sealed_only_if_all_are() {
    let mut key = key(3600);
    let (mut signer, mut outbound) =
        (Signer::new(key.signing_key(), &blocks_of(2)).unwrap(), Outbound::new(stream(), 1472));
    signer.push(&mut outbound, &[7; 3000], START).unwrap();
    let mut wire = drain(&mut signer);
    key.advance(after(6 * SECOND)).unwrap();
    signer.flush(after(6 * SECOND));
    wire.extend(drain(&mut signer));
    let unsealed = wire.len();
    wire.extend(sealed(&mut signer, after(6 * SECOND)));
    let (pieces, notices): (Vec<_>, Vec<_>) =
        wire.iter().partition(|datagram| kind(datagram).is_none());

    let judge = |revokes: bool| {
        let (mut verifier, mut times) =
            (verifier(&key, &VerifierOptions::recorded()).unwrap(), Vec::new());
        for (n, datagram) in notices.iter().chain(pieces.iter().rev()).enumerate() {
            if revokes && n == notices.len() + 1 {
                verifier
                    .set_keys([Trust::new(key.public_key().clone()).not_after(after(SECOND))])
                    .unwrap();
            }
            verifier.verify(&[Arrival::new(datagram, stream(), START)], |_, verdict| {
                if let Verdict::Delivered(delivery) = verdict {
                    times.push(delivery.signed_at());
                }
            });
        }
        times
    };
    assert_eq!((pieces.len(), judge(false), judge(true)), (3, vec![after(6 * SECOND)], vec![]));
    let sealed = |wire: &[Vec<u8>]| {
        audit(&key, &Vec::from_iter(wire.iter().map(|one| (START, one.clone()))))
            .0
            .seals
            .sealed_payloads
    };
    assert_eq!((sealed(&wire), sealed(&wire[..unsealed])), (1, 0));

    // Only the later seal can stand last, where a receipt dates it.
    let mut collector = EvidenceCollector::new(key.public_key(), "test", pieces[0]).unwrap();
    wire.iter().chain(&wire).for_each(|datagram| collector.offer(datagram));
    let file = collector.finish().unwrap();
    let statement = Evidence::parse(&file).unwrap().verify(key.public_key()).unwrap();
    let [first, second] = &Vec::from_iter(statement.seals().map(|seal| 4 + seal.len()))[..] else {
        panic!()
    };
    let (mut swapped, start) = (file.clone(), file.len() - first - second);
    swapped[start..].rotate_left(*first);
    assert_eq!(
        Evidence::parse(&swapped).unwrap().verify(key.public_key()),
        Err(Rejection::BadSignature)
    );
}

#[test]
fn blocks_that_are_overtaken_by_the_key_keep_their_order_and_their_seals() {
    let (mut key, mut wire) = (key(3600), Vec::new());
    let (mut signer, mut outbound) =
        (Signer::new(key.signing_key(), &blocks_of(1)).unwrap(), Outbound::new(stream(), 1472));
    for (period, count) in [(2, 5), (4, 1500), (9, 5)] {
        payloads(count, 8)
            .iter()
            .for_each(|payload| signer.push(&mut outbound, payload, START).unwrap());
        signer.flush(START);
        key.advance(after(period * 5 * SECOND)).unwrap();
        signer.drain(|datagram| wire.push((START, datagram.to_vec()))).unwrap();
    }
    key.advance(after(1000 * SECOND)).unwrap();
    wire.extend(sealed(&mut signer, START).into_iter().map(|datagram| (START, datagram)));
    let (counters, _) = audit(&key, &wire);
    assert_eq!((counters.seals.blocks(Standing::Sealed), counters.lost()), (1510, 0));
}

#[test]
fn a_repeat_of_a_seal_is_no_splice_even_after_a_thousand_others() {
    let (key, mut wire) = (key(3600), Vec::new());
    let (mut signer, mut outbound) =
        (Signer::new(key.signing_key(), &blocks_of(1)).unwrap(), Outbound::new(stream(), 1472));
    for n in 0..1100 {
        for time in [after(100 * n), after(100 * n + 1)] {
            signer.push(&mut outbound, b"x", time).unwrap();
            signer.flush(time);
        }
        signer.drain(|datagram| wire.push((START, datagram.to_vec()))).unwrap();
        wire.extend(sealed(&mut signer, START).into_iter().map(|datagram| (START, datagram)));
    }
    wire.extend_from_within(..100);
    let seals = audit(&key, &wire).0.seals;
    assert_eq!((seals.seals(Standing::Sealed), seals.seals(Standing::Spliced)), (1100, 0));
}
