//! When blocks close, how large they get, and that every shape verifies.

use std::time::Duration;

use sigcast::Error;

use crate::support::*;

#[test]
fn every_packet_of_every_shape_verifies_alone_and_a_block_costs_one_check() {
    let key = new_key();
    let degrees = [2, 3, 4, 8, 63, 64].map(|d| Degree::new(d).unwrap());
    for (degree, width) in degrees
        .into_iter()
        .chain([Degree::STAR])
        .zip([NodeWidth::Bytes32, NodeWidth::Bytes20, NodeWidth::Bytes16].into_iter().cycle())
    {
        for count in (1..=34).chain([64, 65, 130]) {
            let sent = payloads(count, 40);
            let options = blocks_of(count).degree(degree).node_width(width);
            let mut packets = sign_on(&key, &options, Outbound::new(stream(), 9000), &sent, START);
            assert_eq!(block_sizes(&packets), [count]);
            for (packet, payload) in packets.iter().zip(&sent) {
                let content = Packet::parse(packet).unwrap().verify(key.public_key(), &stream());
                assert_eq!(content, Ok(Content::Payload(payload)));
            }
            fastrand::Rng::with_seed(count as u64).shuffle(&mut packets);
            let mut verifier = live(&key);
            assert_eq!(delivered(feed(&mut verifier, &packets, START)).len(), count);
            assert_eq!(verifier.counters().signature_checks, 1);
        }
    }
}

#[test]
fn the_largest_block_works_and_a_larger_one_is_refused() {
    let key = new_key();
    let sent = payloads(MAX_BLOCK + 1, 8);
    let packets = sign(&key, &blocks_of(MAX_BLOCK).node_width(NodeWidth::Bytes16), &sent, START);
    assert_eq!(block_sizes(&packets), [MAX_BLOCK, 1]);
    assert_eq!(delivered(feed(&mut live(&key), &packets, START)), sent);
    for count in [0, MAX_BLOCK + 1] {
        assert!(matches!(Signer::new(&key, &blocks_of(count)), Err(Error::Option(_))));
    }
}

#[test]
fn blocks_shrink_to_what_the_mtu_allows() {
    use NodeWidth::*;
    let key = new_key();
    for (len, width, expected) in [
        (1316, Bytes16, 16),
        (1316, Bytes20, 8),
        (1316, Bytes32, 4),
        (1328, Bytes16, 8),
        (1328, Bytes20, 4),
        (1328, Bytes32, 2),
        (1380, Bytes32, 1),
        (1024, Bytes32, 256),
    ] {
        let options = SignerOptions::new().node_width(width);
        let packets = sign(&key, &options, &payloads(2 * expected, len), START);
        assert_eq!(block_sizes(&packets), [expected; 2], "{len} bytes, {width:?}");
        assert_eq!(Signer::new(&key, &options).unwrap().block_capacity(len, 1472), expected);
    }
}

#[test]
fn no_packet_passes_its_limit_whatever_the_mix() {
    let key = new_key();
    let mut rng = fastrand::Rng::with_seed(5);
    for round in 0..60 {
        let max_packet = rng.usize(170..1600);
        let degree = Degree::new(rng.u16(1..70)).unwrap_or(Degree::STAR);
        let longest = [50, max_packet, 3 * max_packet][round % 3];
        let sent: Packets = (0..150).map(|n| vec![n; rng.usize(..longest)]).collect();
        let options = blocks_of(rng.usize(1..200)).degree(degree);
        let packets = sign_on(&key, &options, Outbound::new(stream(), max_packet), &sent, START);
        assert!(packets.iter().all(|packet| packet.len() <= max_packet));
        assert_eq!(delivered(feed(&mut live(&key), &packets, START)), sent);
    }
}

/// Pushes one payload at each of `times`, polling as a relay would. Returns when blocks of which
/// size left.
fn departures(options: &SignerOptions, times: &[u64]) -> Vec<(u64, usize)> {
    let mut signer = Signer::new(&new_key(), options).unwrap();
    let mut outbound = Outbound::new(stream(), 1472);
    let mut left = Vec::new();
    for now in 0..10_000 {
        for _ in times.iter().filter(|&&time| time == now) {
            signer.push(&mut outbound, b"x", after(now)).unwrap();
        }
        signer.poll(after(now));
        left.extend(block_sizes(&drain(&mut signer)).into_iter().map(|size| (now, size)));
    }
    left
}

#[test]
fn the_four_ways_to_close_a_block() {
    let times = [10, 20, 20, 500, 1200, 5000];
    let fixed_delay = SignerOptions::new();
    assert_eq!(departures(&fixed_delay, &times), [(10, 1), (1010, 3), (2010, 1), (5000, 1)]);
    let continuous = SignerOptions::new().delay(Some(Duration::ZERO));
    assert_eq!(departures(&continuous, &times), [(10, 1), (20, 2), (500, 1), (1200, 1), (5000, 1)]);
    assert_eq!(departures(&blocks_of(1), &times), times.map(|time| (time, 1)));
    assert_eq!(departures(&blocks_of(4).delay(None), &times), [(500, 4)]);
}

#[test]
fn a_clock_stepped_back_does_not_hold_a_block() {
    let mut signer = Signer::new(&new_key(), &SignerOptions::new()).unwrap();
    let mut outbound = Outbound::new(stream(), 1472);
    signer.push(&mut outbound, b"a", after(9_000_000)).unwrap();
    signer.poll(after(9_000_000));
    signer.push(&mut outbound, b"b", after(9_000_400)).unwrap();
    assert_eq!(signer.time_to_close(after(9_000_400)), Some(Duration::from_micros(600)));
    assert_eq!(signer.time_to_close(START), Some(Duration::ZERO));
}

#[test]
fn only_the_last_packet_ends_the_flow() {
    let key = new_key();
    let packets = sign(&key, &blocks_of(4), &payloads(8, 10), START);
    let mut verifier = live(&key);
    feed(&mut verifier, &packets[..6], START);
    assert!(!verifier.counters().ended);
    feed(&mut verifier, &packets[7..], START);
    feed(&mut verifier, &packets[6..7], START);
    assert!(verifier.counters().ended);
}

#[test]
fn streams_share_a_block() {
    let key = new_key();
    let streams = ["a", "b", "c"].map(Stream::named);
    let mut outbounds = streams.map(|stream| Outbound::new(stream, 1472));
    let mut signer = Signer::new(&key, &SignerOptions::new()).unwrap();
    let sent = payloads(30, 100);
    for (at, payload) in sent.iter().enumerate() {
        signer.push(&mut outbounds[at % 3], payload, START).unwrap();
    }
    signer.flush(START);
    let packets = drain(&mut signer);
    assert_eq!(block_sizes(&packets), [30]);
    let tagged = packets.iter().zip(streams.iter().cycle());
    let arrivals: Vec<_> =
        tagged.map(|(packet, stream)| Arrival::new(packet, *stream, START)).collect();
    let mut verifier = live(&key);
    assert_eq!(delivered(outcomes(&mut verifier, &arrivals, false)), sent);
    assert_eq!((verifier.counters().signature_checks, verifier.counters().lost()), (1, 0));
}

#[test]
fn a_caller_that_never_drains_is_stopped_and_loses_nothing() {
    let mut signer = Signer::new(&new_key(), &SignerOptions::new()).unwrap();
    let mut outbound = Outbound::new(stream(), usize::MAX);
    let payload = vec![0; MAX_PAYLOAD];
    let pushed =
        (0..200).take_while(|_| signer.push(&mut outbound, &payload, START).is_ok()).count();
    assert_eq!(signer.push(&mut outbound, b"", START), Err(Error::Backlog));
    signer.flush(START);
    let mut drained = 0;
    signer.drain(|_| drained += 1).unwrap();
    assert_eq!(drained, pushed);
}
