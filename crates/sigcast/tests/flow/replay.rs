//! Replays, freshness, restarts and clock steps.

use crate::support::*;

const SECOND: u64 = 1_000_000;
const STALE: Outcome = Outcome::Rejected(Rejection::Stale);

#[test]
fn freshness_holds_at_both_edges() {
    let key = new_key();
    let packets = sign(&key, &blocks_of(1), &payloads(1, 8), after(20 * SECOND));
    for (now, fresh) in [
        (10 * SECOND - 1, false),
        (10 * SECOND, true),
        (30 * SECOND, true),
        (30 * SECOND + 1, false),
    ] {
        assert_eq!(feed(&mut live(&key), &packets, after(now)) != [STALE], fresh);
    }
    assert_eq!(delivered(feed(&mut recorded(&key), &packets, Timestamp::from_micros(0))).len(), 1);
}

#[test]
fn a_restarted_signer_is_accepted_and_neither_run_can_be_replayed() {
    let key = new_key();
    let sent = payloads(50, 8);
    // The same instant twice: only the salts tell the runs apart.
    let runs = [START, START, after(3 * SECOND)].map(|now| sign(&key, &blocks_of(8), &sent, now));
    let mut verifier = live(&key);
    for run in &runs {
        assert_eq!(delivered(feed(&mut verifier, run, after(SECOND))), sent);
    }
    assert_eq!(feed(&mut verifier, &runs.concat(), after(SECOND)), vec![Outcome::Duplicate; 150]);
    assert_eq!(verifier.counters().lost(), 0);
}

#[test]
fn a_restarted_verifier_with_its_floor_delivers_no_replay() {
    let key = new_key();
    let capture = sign(&key, &blocks_of(8), &payloads(50, 8), START);
    let mut before = live(&key);
    feed(&mut before, &capture, START);
    let (_, floor) = before.counters().signed_span.unwrap();

    for mut verifier in [live(&key), recorded(&key)] {
        verifier.raise_floor(key.public_key().id(), floor);
        assert_eq!(feed(&mut verifier, &capture, after(SECOND)), vec![STALE; 50]);
        let fresh = sign(&key, &blocks_of(8), &payloads(5, 8), after(SECOND));
        assert_eq!(delivered(feed(&mut verifier, &fresh, after(SECOND))).len(), 5);
    }
}

#[test]
fn reordering_across_65536_packets_is_covered_and_eviction_raises_the_floor() {
    let key = new_key();
    // Blocks of one fill the replay state fastest.
    let packets = sign(&key, &blocks_of(1), &payloads(70_000, 4), START);
    let mut verifier = live(&key);
    assert_eq!(delivered(feed(&mut verifier, &packets[2..65_538], START)).len(), 65_536);
    assert_eq!(delivered(feed(&mut verifier, &packets[..1], START)).len(), 1);
    feed(&mut verifier, &packets[65_538..], START);
    assert_eq!(feed(&mut verifier, &packets[..3], START), [STALE; 3]);
    assert_eq!(delivered(feed(&mut verifier, &packets[..5000], START)).len(), 0);

    // With no limit on age, a run from before all those is still delivered, once.
    let earlier = sign(&key, &blocks_of(2), &payloads(10, 4), Timestamp::from_micros(1));
    let mut verifier = recorded(&key);
    feed(&mut verifier, &packets, START);
    assert_eq!(delivered(feed(&mut verifier, &earlier, START)).len(), 10);
    assert_eq!(
        feed(&mut verifier, &[&earlier[..], &packets[..10]].concat(), START),
        vec![Outcome::Duplicate; 20]
    );
}

#[test]
fn a_copy_of_a_block_that_has_left_the_cache_is_checked_and_replays_are_bounded() {
    let key = slow_key();
    let packets = sign(&key, &blocks_of(1), &payloads(5000, 4), START);
    let mut verifier = live(&key);
    feed(&mut verifier, &packets, START);
    let mut altered = packets[0].clone();
    *altered.last_mut().unwrap() ^= 1;
    assert_eq!(
        feed(&mut verifier, &[altered], START),
        [Outcome::Rejected(Rejection::BadSignature)]
    );
    // A second line may lag by more blocks than the flood budget has checks.
    assert_eq!(feed(&mut verifier, &packets, START), vec![Outcome::Duplicate; 5000]);

    (0..6).for_each(|_| assert!(delivered(feed(&mut verifier, &packets, START)).is_empty()));
    assert!(verifier.counters().signature_checks <= 4 * 5000 + 2048);
    assert!(verifier.counters().rejected(Rejection::Throttled) > 10_000);
}

#[test]
fn a_flow_survives_idling_and_clock_steps_on_both_sides() {
    let key = new_key();
    let mut signer = Signer::new(&key, &SignerOptions::new()).unwrap();
    let mut outbound = Outbound::new(stream(), 1472);
    let mut verifier = live(&key);
    let day = 86_400 * SECOND;
    for now in [day, day - SECOND, 40 * day, 3 * day, 3 * day + 1].map(after) {
        signer.push(&mut outbound, b"tick", now).unwrap();
        signer.poll(now);
        signer.flush(now);
        assert_eq!(delivered(feed(&mut verifier, &drain(&mut signer), now)), [b"tick"]);
    }
    assert_eq!(verifier.counters().lost(), 0);
}

#[test]
fn a_small_step_back_at_the_signer_stays_above_the_floor() {
    let key = new_key();
    let mut signer = Signer::new(&key, &blocks_of(1)).unwrap();
    let mut outbound = Outbound::new(stream(), 1472);
    let mut verifier = live(&key);
    for now in [after(4 * SECOND), START] {
        signer.push(&mut outbound, b"tick", now).unwrap();
        signer.poll(now);
        assert_eq!(delivered(feed(&mut verifier, &drain(&mut signer), now)), [b"tick"]);
        verifier.raise_floor(key.public_key().id(), after(4 * SECOND));
    }
}
