//! Junk costs a bounded number of signature checks, and does not stop what is cached or trusted.

use crate::support::*;

/// Well-formed and fresh, each claiming a block of its own.
fn junk(like: &[u8], rng: &mut fastrand::Rng, count: usize) -> Packets {
    let salted = |_| {
        let mut packet = like.to_vec();
        rng.fill(&mut packet[9..21]);
        packet
    };
    (0..count).map(salted).collect()
}

#[test]
fn checks_stay_bounded_and_a_cached_block_still_delivers() {
    let key = slow_key();
    let sent = payloads(64, 100);
    let packets = sign(&key, &blocks_of(64), &sent, START);
    let flood = junk(&packets[0], &mut fastrand::Rng::with_seed(7), 50_000);
    for threads in [false, true] {
        let mut verifier = live(&key);
        feed(&mut verifier, &packets[..1], START);
        outcomes(&mut verifier, &arrivals(&flood, START), threads);
        let counters = verifier.counters();
        assert!(counters.signature_checks < 1200, "{counters:?}");
        assert!(counters.rejected(Rejection::Throttled) > 48_800);
        assert_eq!(delivered(feed(&mut verifier, &packets[1..], START)), sent[1..]);

        let later = sign(&key, &blocks_of(64), &sent, after(500_000));
        assert_eq!(delivered(feed(&mut verifier, &later, after(500_000))), sent);
    }
}

#[test]
fn cheaper_checks_buy_more_of_them_but_no_more_time() {
    let key = new_key();
    let packets = sign(&key, &blocks_of(1), &payloads(100, 8), START);
    let flood = junk(&packets[0], &mut fastrand::Rng::with_seed(12), 50_000);
    let mut verifier = live(&key);
    feed(&mut verifier, &packets, START);
    feed(&mut verifier, &flood, START);
    // One sender has 40 ms at once and its credit. With a table, a check costs from 1 to 125 µs.
    let checks = verifier.counters().signature_checks - 100;
    assert!((321 + 64..=40_000 + 64).contains(&checks), "{checks}");
}

#[test]
fn a_flood_from_the_sender_s_own_address_loses_nothing_while_the_budget_covers_it() {
    let (key, rng) = (new_key(), &mut fastrand::Rng::with_seed(13));
    for (shares_a_name, threads) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut verifier = live(&key);
        // 4,000 forgeries a second, and each arrives before the packet that it is made from.
        for now in (0..400).map(|step| after(5000 * step)) {
            let honest = sign(&key, &blocks_of(2), &payloads(2, 100), now);
            let mut batch = junk(&honest[0], rng, 20);
            if shares_a_name {
                batch.fill(honest[0].clone());
                batch.iter_mut().for_each(|packet| *packet.last_mut().unwrap() ^= rng.u8(1..));
            }
            batch.extend(honest);
            let outcomes = outcomes(&mut verifier, &arrivals(&batch, now), threads);
            assert_eq!(delivered(outcomes), payloads(2, 100));
        }
        assert_eq!(verifier.counters().rejected(Rejection::BadSignature), 8000);
    }
}

#[test]
fn a_flood_from_elsewhere_does_not_starve_new_blocks() {
    let key = slow_key();
    let rng = &mut fastrand::Rng::with_seed(8);
    type Source = fn(u16) -> (u64, u16);
    // Only against a flood from countless hosts must the honest sender have been heard before.
    let floods: [(Source, u64); 4] =
        [(|_| (2, 2), 200), (|_| (1, 2), 200), (|n| (2, n), 200), (|n| (u64::from(n) + 2, 2), 0)];
    for ((source, honest_from), threads) in
        floods.into_iter().flat_map(|flood| [(flood, false), (flood, true)])
    {
        let mut verifier = live(&key);
        for millisecond in 0..300 {
            let now = after(1000 * millisecond);
            let honest = sign(&key, &blocks_of(4), &payloads(8, 100), now);
            let flood = junk(&honest[0], rng, 100);
            let sources = std::iter::repeat_with(|| source(rng.u16(..)));
            let mut batch: Vec<_> = arrivals(&flood, now)
                .into_iter()
                .zip(sources)
                .map(|(a, (host, port))| a.sender(host, port))
                .collect();
            let is_sending = millisecond >= honest_from;
            if is_sending {
                batch
                    .extend(arrivals(&honest, now).into_iter().map(|arrival| arrival.sender(1, 1)));
            }
            let delivered = delivered(outcomes(&mut verifier, &batch, threads));
            assert_eq!(delivered.len(), if is_sending { 8 } else { 0 });
        }
        assert!(verifier.counters().rejected(Rejection::Throttled) > 20_000);
    }
}

#[test]
fn one_credit_buys_one_check_on_any_number_of_threads() {
    let key = slow_key();
    let packets = sign(&key, &blocks_of(1), &payloads(100, 8), START);
    let flood = junk(&packets[0], &mut fastrand::Rng::with_seed(9), 250);
    let mut verifier = live(&key);
    for (port, packet) in (0..).zip(&packets) {
        outcomes(&mut verifier, &[Arrival::new(packet, stream(), START).sender(7, port)], true);
    }
    for port in 0..100 {
        let batch: Vec<_> =
            arrivals(&flood, START).into_iter().map(|arrival| arrival.sender(7, port)).collect();
        outcomes(&mut verifier, &batch, true);
    }
    assert!(verifier.counters().signature_checks <= 2048 + 200);
}

#[test]
fn a_newcomer_s_first_batch_in_a_flood_is_judged_packet_by_packet() {
    let key = slow_key();
    let sent = payloads(16, 100);
    let packets = sign(&key, &blocks_of(16), &sent, START);
    let flood = junk(&packets[0], &mut fastrand::Rng::with_seed(10), 2000);
    let mut altered = packets.clone();
    altered.iter_mut().for_each(|packet| *packet.last_mut().unwrap() ^= 1);
    let from = |host, packet| Arrival::new(packet, stream(), START).sender(host, 1);
    let [forged, throttled] =
        [Rejection::BadSignature, Rejection::Throttled].map(Outcome::Rejected);
    let good = |at: usize| Outcome::Delivered(sent[at].clone());

    let mut cases = vec![
        (from(2, &packets[0]), throttled),
        (from(3, &altered[0]), forged.clone()),
        (from(1, &packets[0]), good(0)),
    ];
    // Once the block is proved, even the flooder's copies are judged by their content.
    for (at, host) in (1..16).zip([1, 2].into_iter().cycle()) {
        cases.push((from(host, &altered[at]), forged.clone()));
        cases.push((from(host, &packets[at]), good(at)));
    }
    let (batch, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    for threads in [false, true] {
        let mut verifier = live(&key);
        let flood = Vec::from_iter(flood.iter().map(|packet| from(2, packet)));
        outcomes(&mut verifier, &flood, threads);
        let before = verifier.counters().signature_checks;
        assert_eq!(outcomes(&mut verifier, &batch, threads), expected);
        assert_eq!(verifier.counters().signature_checks - before, 2);
    }
}

#[test]
fn a_copy_that_arrives_first_costs_the_honest_sender_no_check() {
    let key = slow_key();
    let earlier = sign(&key, &blocks_of(1), &payloads(1, 100), START);
    let packets = sign(&key, &blocks_of(2), &payloads(2, 100), after(1));
    let flood = junk(&packets[0], &mut fastrand::Rng::with_seed(11), 2000);
    // Another block, whose salt begins alike.
    let mut lookalike = packets[0].clone();
    lookalike[20] ^= 1;
    let from = |host, port, packet| Arrival::new(packet, stream(), START).sender(host, port);

    for (threads, flooding) in [(false, 0), (false, 2000), (true, 0), (true, 2000)] {
        let mut verifier = live(&key);
        let mut opening = vec![from(1, 1, &earlier[0])];
        opening.extend(flood[..flooding].iter().map(|packet| from(2, 1, packet)));
        outcomes(&mut verifier, &opening, threads);
        let before = verifier.counters().signature_checks;
        let race = [from(2, 2, &packets[0]), from(2, 2, &lookalike), from(1, 1, &packets[1])];
        assert_eq!(delivered(outcomes(&mut verifier, &race, threads)), payloads(2, 100));
        assert_eq!(verifier.counters().signature_checks - before, 2);
    }
}
