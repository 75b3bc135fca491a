//! Nothing but what was signed is delivered, and the cache changes no verdict.

use std::collections::HashSet;

use crate::support::*;

fn alone(key: &SecretKey, datagram: &[u8]) -> Result<(), Rejection> {
    Packet::parse(datagram)?.verify(key.public_key(), &stream()).map(drop)
}

fn live_at_any_age(key: &SecretKey) -> Verifier {
    Verifier::new([key.public_key().clone()], &VerifierOptions::new().max_age(None)).unwrap()
}

#[test]
fn every_flipped_bit_is_refused_and_the_genuine_packet_still_passes() {
    let key = new_key();
    for (options, len) in [
        (blocks_of(1), 20),
        (blocks_of(5), 20),
        (blocks_of(20).node_width(NodeWidth::Bytes16), 0),
        (blocks_of(3).degree(Degree::new(100).unwrap()), 20),
        (blocks_of(4).degree(Degree::STAR), 200),
    ] {
        let packets =
            sign_on(&key, &options, Outbound::new(stream(), 250), &payloads(20, len), START);
        let target = &packets[1];
        let flips: Packets = (0..8 * target.len())
            .map(|bit| {
                let mut packet = target.clone();
                packet[bit / 8] ^= 1 << (bit % 8);
                packet
            })
            .collect();
        // With the block unknown, with its root cached, and with the packet's own leaf accepted.
        for (before, is_live) in (0..=2).flat_map(|before| [(before, false), (before, true)]) {
            let mut verifier = if is_live { live_at_any_age(&key) } else { recorded(&key) };
            feed(&mut verifier, &packets[..before], START);
            // Spaced out, to stay within the budget for failed checks.
            let spaced: Vec<_> = (0..)
                .zip(&flips)
                .map(|(n, flip)| Arrival::new(flip, stream(), after(250 * n)))
                .collect();
            for (outcome, flip) in outcomes(&mut verifier, &spaced, false).into_iter().zip(&flips) {
                assert_eq!(outcome, Outcome::Rejected(alone(&key, flip).unwrap_err()));
            }
            feed(&mut verifier, &packets[before..], START);
            assert_eq!((verifier.counters().delivered, verifier.counters().lost()), (20, 0));
        }
    }
}

#[test]
fn no_other_count_or_index_is_accepted() {
    let key = new_key();
    for count in 1..=16 {
        let packets = sign(&key, &blocks_of(count), &payloads(count, 200), START);
        let mut verifier = recorded(&key);
        feed(&mut verifier, &packets, START);
        for packet in &packets {
            let moved: Packets = (0..=255)
                .filter(|&position| position != packet[27])
                .map(|position| [&packet[..27], &[position], &packet[28..]].concat())
                .collect();
            let outcomes = feed(&mut verifier, &moved, START);
            assert!(outcomes.iter().all(|outcome| matches!(outcome, Outcome::Rejected(_))));
        }
    }
}

#[test]
fn a_node_cannot_be_presented_as_a_payload() {
    let key = new_key();
    let packets = sign(&key, &blocks_of(4), &payloads(4, 0), START);
    let (header, path) = packets[0].split_at(28 + 64);
    let children = [&packets[1][28 + 64..][..32], &path[..32]].concat();
    // As the first of two leaves, with and without the node's own trailer.
    let forgeries = [&[][..], &[1, 0, 0]].map(|trailer| {
        [&header[..27], &[0x01], &header[28..], &path[32..], &children, trailer].concat()
    });
    assert_eq!(
        feed(&mut live(&key), &forgeries, START),
        vec![Outcome::Rejected(Rejection::BadSignature); 2]
    );
}

#[test]
fn a_packet_cannot_move_between_streams() {
    let key = new_key();
    let other = Stream::named("other");
    let mut packets =
        sign_on(&key, &blocks_of(2), Outbound::new(other, 1472), &payloads(2, 9), START);
    let mut verifier = live(&key);
    let own = [Arrival::new(&packets[0], other, START)];
    assert_eq!(delivered(outcomes(&mut verifier, &own, false)).len(), 1);
    assert_eq!(
        feed(&mut verifier, &packets[1..], START),
        [Outcome::Rejected(Rejection::WrongStream)]
    );
    packets[1][22] = stream().hint();
    assert_eq!(
        feed(&mut verifier, &packets[1..], START),
        [Outcome::Rejected(Rejection::BadSignature)]
    );
}

#[test]
fn keys_that_share_a_hint_are_told_apart_once_for_each_run() {
    let first = new_key();
    let hint = |key: &SecretKey| key.public_key().id().as_bytes()[0];
    let twins = std::iter::repeat_with(new_key).filter(|key| hint(key) == hint(&first));
    let keys = Vec::from_iter(twins.take(3));
    let flows = keys.iter().map(|key| sign(key, &blocks_of(1), &payloads(200, 8), START));
    let flows = Vec::from_iter(flows);
    let trusted = [&first].into_iter().chain(&keys).map(|key| key.public_key().clone());
    let mut verifier = Verifier::new(trusted, &VerifierOptions::new()).unwrap();
    for at in 0..200 {
        let packets = Vec::from_iter(flows.iter().map(|flow| flow[at].clone()));
        assert_eq!(delivered(feed(&mut verifier, &packets, START)).len(), 3);
    }
    assert!(verifier.counters().signature_checks <= 3 * (200 + 3));
}

#[test]
fn keys_and_streams_whose_hints_collide_all_verify() {
    let first = new_key();
    let hint = |key: &SecretKey| key.public_key().id().as_bytes()[0];
    let mut twins = std::iter::repeat_with(new_key).filter(|key| hint(key) == hint(&first));
    let (second, untrusted) = (twins.next().unwrap(), twins.next().unwrap());
    let mut names = (0..).map(|n: u32| Stream::named(&n.to_string()));
    let named = names.find(|stream| stream.hint() == Stream::unnamed().hint()).unwrap();

    let sent = payloads(300, 30);
    for threads in [false, true] {
        let keys = [first.public_key().clone(), second.public_key().clone()];
        let mut verifier = Verifier::new(keys, &VerifierOptions::new()).unwrap();
        for (key, trusted) in [(&first, true), (&second, true), (&untrusted, false)] {
            for stream in [named, Stream::unnamed()] {
                let packets =
                    sign_on(key, &blocks_of(100), Outbound::new(stream, 1472), &sent, START);
                let arrivals: Vec<_> = packets
                    .iter()
                    .map(|packet| Arrival::new(packet, named, START).or_unnamed())
                    .collect();
                let expected = if trusted { &sent[..] } else { &[] };
                assert_eq!(delivered(outcomes(&mut verifier, &arrivals, threads)), expected);
                assert_eq!(delivered(outcomes(&mut verifier, &arrivals, threads)).len(), 0);
            }
        }
    }
}

fn mutate(rng: &mut fastrand::Rng, packet: &[u8], other: &[u8]) -> Vec<u8> {
    let mut packet = packet.to_vec();
    let at = rng.usize(..packet.len().min(other.len()));
    match rng.u8(..6) {
        0 => packet[at] ^= 1 << rng.u8(..8),
        1 => packet[rng.usize(..31)] = rng.u8(..),
        2 => packet.truncate(at),
        3 => packet.insert(at, rng.u8(..)),
        4 => packet = [&packet[..at], &other[at..]].concat(),
        _ => {
            let end = (at + 32).min(packet.len()).min(other.len());
            packet[at..end].copy_from_slice(&other[at..end]);
        }
    }
    packet
}

#[test]
fn caching_and_stateless_verifiers_agree_under_loss_reordering_and_mutation() {
    let key = new_key();
    let mut refused = 0;
    for seed in 0..120 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let degree = Degree::new(rng.u16(1..6)).unwrap_or(Degree::STAR);
        let width = [NodeWidth::Bytes32, NodeWidth::Bytes20, NodeWidth::Bytes16][rng.usize(..3)];
        let options = blocks_of(rng.usize(1..70)).degree(degree).node_width(width);
        let sent: Packets = (0..150).map(|n| vec![n; rng.usize(..300)]).collect();
        let genuine = sign(&key, &options, &sent, START);

        let mut wire = Vec::new();
        for (at, packet) in genuine.iter().enumerate() {
            for _ in 0..rng.usize(..4) {
                let neighbour = &genuine[(at + rng.usize(1..4)) % genuine.len()];
                wire.push(if rng.bool() { packet.clone() } else { mutate(rng, packet, neighbour) });
            }
        }
        let window = [1, 8, 1000][rng.usize(..3)];
        wire.chunks_mut(window).for_each(|chunk| rng.shuffle(chunk));

        let mut verifier = if rng.bool() { live_at_any_age(&key) } else { recorded(&key) };
        let (batch, threads) = ([1, 7, 1000][rng.usize(..3)], rng.bool());
        let cached = arrivals(&wire, START)
            .chunks(batch)
            .flat_map(|chunk| outcomes(&mut verifier, chunk, threads))
            .collect::<Vec<_>>();
        let mut seen = HashSet::new();
        for (packet, outcome) in wire.iter().zip(cached) {
            let position = genuine.iter().position(|original| original == packet);
            let expected = match alone(&key, packet) {
                Err(reason) => Outcome::Rejected(reason),
                Ok(()) if !seen.insert(packet) => Outcome::Duplicate,
                Ok(()) => Outcome::Delivered(sent[position.expect("a forgery")].clone()),
            };
            assert_eq!(outcome, expected, "seed {seed}");
            assert_eq!(position.is_none(), matches!(outcome, Outcome::Rejected(_)), "seed {seed}");
            refused += usize::from(position.is_none());
        }
        assert_eq!(verifier.counters().received(), wire.len() as u64);
    }
    assert!(refused > 5000);
}

#[test]
fn random_datagrams_that_pass_the_hints_are_refused() {
    let key = new_key();
    let mut rng = fastrand::Rng::with_seed(6);
    let junk: Packets = (0..5000)
        .map(|_| {
            let mut junk = vec![0; rng.usize(23..3000)];
            rng.fill(&mut junk);
            junk[0] = 0xd0 | junk[0] & 0x0f;
            (junk[21], junk[22]) = (key.public_key().id().as_bytes()[0], stream().hint());
            junk
        })
        .collect();
    let mut verifier = recorded(&key);
    feed(&mut verifier, &junk, START);
    let rejected = |reason| verifier.counters().rejected(reason);
    assert!(rejected(Rejection::BadSignature) > 100);
    assert_eq!(rejected(Rejection::BadSignature) + rejected(Rejection::Malformed), 5000);
}

#[test]
fn a_verifier_without_keys_does_not_exist() {
    assert!(Verifier::new(Vec::<Trust>::new(), &VerifierOptions::new()).is_err());
}
