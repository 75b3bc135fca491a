//! Manifests, announcements and seals under bursts of loss, on a link that they share with the payloads.

use std::time::Duration;

use sigcast::key::{ForwardKey, ForwardOptions};

use crate::support::*;

const PAYLOAD: usize = 1316;

#[derive(Default)]
struct Tally {
    arrived: u64,
    payload_bytes: usize,
    shard_bytes: usize,
    longest_wait: u64,
}

/// Loses the first `millis` of each second, some of them a little later.
fn outages(millis: u64) -> impl FnMut(u64) -> bool {
    move |micros| (micros + micros / 137) % 1_000_000 < millis * 1000
}

/// Gilbert's two states: a tenth of all datagrams, twenty in a row on average.
fn bursts(seed: u64) -> impl FnMut(u64) -> bool {
    let (mut rng, mut is_lost) = (fastrand::Rng::with_seed(seed), false);
    move |_| {
        is_lost = if is_lost { rng.u8(..20) > 0 } else { rng.u8(..180) == 0 };
        is_lost
    }
}

/// A signer that only pushes, polls and drains. Returns the share of the payloads that came and were delivered.
fn detached_flow(rate: u64, seconds: u64, mut loses: impl FnMut(u64) -> bool) -> (f64, Tally) {
    let key = new_key();
    let options = SignerOptions::new().detached(0.1).delay(Some(Duration::from_millis(100)));
    let (mut signer, mut outbound) =
        (Signer::new(&key, &options).unwrap(), Outbound::new(stream(), 1472));
    let (mut receiver, mut tally) = (Listener::new(&key).0, Tally::default());
    let (mut payload, mut last_delivered) = (vec![0; PAYLOAD], None);
    for number in 0..rate * (seconds + 2) {
        let micros = number * 1_000_000 / rate;
        let mut note = |tag, verdict: Verdict<'_>| {
            if let Verdict::Delivered(_) = verdict {
                assert!(last_delivered.replace(tag) < Some(tag));
                tally.longest_wait = tally.longest_wait.max(micros - tag);
            }
        };
        if number < rate * seconds {
            payload[..8].copy_from_slice(&number.to_le_bytes());
            signer.push(&mut outbound, &payload, after(micros)).unwrap();
            tally.payload_bytes += PAYLOAD;
            if !loses(micros) {
                tally.arrived += 1;
                receiver.receive(
                    &[Arrival::new(&payload, stream(), after(micros)).tag(micros)],
                    &mut note,
                );
            }
        }
        signer.poll(after(micros));
        for shard in drain(&mut signer) {
            assert!(shard.len() <= 1472);
            tally.shard_bytes += shard.len();
            if !loses(micros) {
                receiver.manifests(&[Arrival::new(&shard, stream(), after(micros))], &mut note);
            }
        }
        receiver.poll(after(micros), &mut note);
    }
    (receiver.counters().delivered as f64 / tally.arrived as f64, tally)
}

#[test]
fn a_clean_link_waits_only_for_the_block_and_manifests_stay_under_six_percent() {
    for rate in [500, 1000, 1900, 5000, 20_000] {
        let (share, tally) = detached_flow(rate, 4, |_| false);
        assert!(share == 1.0 && tally.longest_wait <= 101_000, "{rate}: {}", tally.longest_wait);
        let overhead = tally.shard_bytes as f64 / tally.payload_bytes as f64;
        assert!(overhead < 0.06, "{rate}: {overhead}");
    }
}

#[test]
fn an_outage_each_second_costs_no_payload_that_came() {
    for (rate, millis) in
        [(100, 200), (400, 200), (1900, 20), (1900, 100), (1900, 200), (5000, 200)]
    {
        let (share, tally) = detached_flow(rate, 20, outages(millis));
        assert!(
            share >= 0.999 && tally.longest_wait < 1_100_000,
            "{rate}, {millis}: {share}, {}",
            tally.longest_wait
        );
    }
}

#[test]
fn a_tenth_lost_in_bursts_of_twenty_costs_next_to_none_that_came() {
    for (rate, seconds) in [(400, 300), (1900, 60), (20_000, 6)] {
        let (share, _) = detached_flow(rate, seconds, bursts(rate));
        assert!(share >= 0.995, "{rate}: {share}");
    }
}

#[test]
fn no_altered_repair_spoils_the_real_ones() {
    let (key, sent) = (new_key(), payloads(40, 8));
    let mut signer = Signer::new(&key, &SignerOptions::new().detached(0.1).spread(true)).unwrap();
    let mut outbound = Outbound::new(stream(), 1472);
    sent.iter().for_each(|payload| signer.push(&mut outbound, payload, START).unwrap());
    signer.poll(START);
    let (needed, repairs) = (drain(&mut signer).len(), sealed(&mut signer, START));
    for bit in (0..8 * 120).chain((8 * 120..8 * repairs[0].len()).step_by(97)) {
        let mut altered = repairs[0].clone();
        altered[bit / 8] ^= 1 << (bit % 8);
        let mut listener = Listener::new(&key);
        listener
            .payloads(&sent, START)
            .shards(&[altered.clone(), altered], START)
            .shards(&repairs[1..=needed], START);
        assert_eq!(delivered(listener.finish()), sent);
    }
}

/// A copy with other padding still gives its manifest, but is not the shard that the repairs cover.
#[test]
fn no_altered_shard_keeps_the_real_one_from_helping_a_repair() {
    let (key, sent) = (new_key(), payloads(2, 8));
    let mut signer = Signer::new(&key, &blocks_of(1).detached(0.1).spread(true)).unwrap();
    let mut outbound = Outbound::new(stream(), 1472);
    sent.iter().for_each(|payload| signer.push(&mut outbound, payload, START).unwrap());
    signer.poll(START);
    let (shards, repairs) = (drain(&mut signer), sealed(&mut signer, START));
    assert_eq!(shards.len(), 2);
    for at in 0..shards[0].len() {
        let mut altered = shards[0].clone();
        altered[at] ^= 1;
        let mut listener = Listener::new(&key);
        listener
            .payloads(&sent, START)
            .shards(&[altered, shards[0].clone(), repairs[0].clone()], START);
        assert_eq!(delivered(listener.finish()), sent, "byte {at} of {}", shards[0].len());
    }
}

#[test]
fn a_repair_that_claims_many_fellows_is_refused_before_any_decoding() {
    let key = new_key();
    // `size`, `data`, `total` and `index`, then a path of 15 nodes and one unknown member.
    let counts = [&(10_922u32 * 288).to_be_bytes()[..], &[0x2a, 0xaa, 0x80, 0, 0, 0]].concat();
    let content = [&[1, 0, 0, 0, 0, 0, 0, 0, 0, 1][..], &[0; 278]].concat();
    let shard = &sign(&key, &blocks_of(1).detached(0.1), &payloads(1, 8), START)[0];
    let repair = [b"\xe1SCR", &shard[4..24], &counts, &[0; 15 * 16], &content].concat();
    assert!(Shard::parse(&repair).is_ok());
    let mut listener = Listener::new(&key);
    assert_eq!(listener.shards(&[repair], START).0.counters().rejected(Rejection::Malformed), 1);
}

#[test]
fn announcements_and_seals_outlast_an_outage_that_takes_their_first_sending() {
    for (period, seals) in [(2000, true), (50, false)] {
        let options = ForwardOptions::new(Scheme::Ed25519)
            .period(Duration::from_millis(period))
            .lifetime(Some(Duration::from_secs(12)));
        let mut key = ForwardKey::generate(&options, START, Some(&TwoThreads), &|_| {}).unwrap();
        let (mut signer, mut outbound) =
            (Signer::new(key.signing_key(), &blocks_of(4)).unwrap(), Outbound::new(stream(), 1472));
        let mut receiver =
            Receiver::inline([key.public_key().clone()], &VerifierOptions::new()).unwrap();
        let mut arrived = 0;
        for micros in (0..11_000_000).step_by(10_000) {
            let now = after(micros);
            key.advance(now).unwrap();
            if micros < 8_000_000 {
                signer.push(&mut outbound, b"tick", now).unwrap();
            }
            signer.poll(now);
            let mut wire = drain(&mut signer);
            // Each outage covers the start of a long period. Short ones lose every announcement made in them.
            let is_out = (micros + 50_000) % 1_000_000 < 200_000;
            wire.retain(|datagram| !is_out || !seals && Packet::parse(datagram).is_ok());
            arrived +=
                wire.iter().filter(|datagram| Packet::parse(datagram).is_ok()).count() as u64;
            receiver.receive(&arrivals(&wire, now), |_, _| {});
        }
        assert_eq!(receiver.counters().delivered, arrived, "{period} ms");
        assert!(!seals || receiver.counters().seals.sealed_payloads == arrived);
    }
}
