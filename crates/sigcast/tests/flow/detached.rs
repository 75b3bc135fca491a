//! Untouched payloads, and manifests beside them.

use sigcast::Error;

use crate::support::*;

const UNVERIFIABLE: Outcome = Outcome::Rejected(Rejection::Unverifiable);

fn manifests(key: &SecretKey, block: usize, sent: &[Vec<u8>], now: Timestamp) -> Packets {
    sign(key, &blocks_of(block).detached(0.1), sent, now)
}

#[test]
fn three_identical_payloads_five_copies_and_a_replayed_manifest_give_three_deliveries() {
    let key = new_key();
    let copies = vec![b"heartbeat".to_vec(); 5];
    let shards = manifests(&key, 256, &copies[..3], START);
    for early in 0..=5 {
        let mut listener = Listener::new(&key);
        listener.payloads(&copies[..early], START).shards(&shards, START).shards(&shards, START);
        let outcomes =
            listener.payloads(&copies[early..], START).shards(&shards, after(9)).finish();
        assert_eq!(outcomes[..3], vec![Outcome::Delivered(copies[0].clone()); 3]);
        assert_eq!(outcomes[3..], [Outcome::Duplicate, Outcome::Duplicate]);
    }
}

#[test]
fn waiting_payloads_are_released_as_they_came_and_junk_is_given_up() {
    let key = new_key();
    let sent = payloads(100, 1472);
    let mut wire = [sent.clone(), payloads(50, 1471)].concat();
    fastrand::Rng::with_seed(1).shuffle(&mut wire);
    let mut listener = Listener::new(&key);
    listener.payloads(&wire, START).0.expire(after(1_900_000), |_, _| panic!());
    listener.shards(&manifests(&key, 256, &sent, START), after(1_900_000));
    wire.retain(|payload| sent.contains(payload));
    assert_eq!(delivered(std::mem::take(&mut listener.1)), wire);
    assert_eq!((listener.0.counters().waiting, listener.0.counters().ended), (50, true));
    listener.0.expire(after(2_000_001), |_, verdict| listener.1.extend(outcome(verdict)));
    assert_eq!(listener.1, vec![UNVERIFIABLE; 50]);
}

#[test]
fn a_manifest_or_payload_that_comes_too_late_delivers_nothing() {
    let key = new_key();
    let sent = payloads(2, 50);
    let shards = manifests(&key, 256, &sent, START);
    let mut listener = Listener::new(&key);
    listener.payloads(&sent[..1], START);
    listener.0.expire(after(2_500_000), |_, verdict| listener.1.extend(outcome(verdict)));
    listener.shards(&shards, after(2_500_000));
    assert_eq!(listener.finish(), [UNVERIFIABLE]);
    assert_eq!(delivered(listener.payloads(&sent[1..], after(10_000_001)).finish()).len(), 0);
    let late = Listener::new(&key).shards(&shards, after(10_000_001)).finish();
    assert_eq!(late, vec![Outcome::Rejected(Rejection::Stale); shards.len()]);
}

#[test]
fn a_payload_cannot_move_between_streams_or_keys() {
    let (key, sent) = (new_key(), payloads(1, 50));
    let other = Outbound::new(Stream::named("other"), 1472);
    for shards in [
        sign_on(&key, &blocks_of(1).detached(0.1), other, &sent, START),
        manifests(&new_key(), 1, &sent, START),
    ] {
        let outcomes = Listener::new(&key).shards(&shards, START).payloads(&sent, START).finish();
        assert_eq!(outcomes.last(), Some(&UNVERIFIABLE));
    }
}

#[test]
fn a_recording_may_be_of_the_unnamed_stream() {
    let (key, sent) = (new_key(), payloads(4, 50));
    let shards = sign_on(
        &key,
        &blocks_of(4).detached(0.1),
        Outbound::new(Stream::unnamed(), 1472),
        &sent,
        START,
    );
    let either: Vec<_> = arrivals(&sent, START).into_iter().map(Arrival::or_unnamed).collect();
    let mut listener = Listener::new(&key);
    listener.0.receive(&either[..2], |_, _| {});
    listener.shards(&shards, START);
    listener.0.receive(&either[2..], |_, verdict| listener.1.extend(outcome(verdict)));
    assert_eq!(delivered(listener.finish()), sent);
}

#[test]
fn any_enough_shards_restore_a_manifest_of_any_size() {
    let (key, mut rng) = (new_key(), fastrand::Rng::with_seed(2));
    for (count, max_packet, loss) in
        [(1, 512, 0.1), (40, 1472, 0.0), (45, 1472, 0.5), (256, 1472, 0.1), (MAX_BLOCK, 512, 0.5)]
    {
        let sent = payloads(count, 4);
        let mut shards = sign_on(
            &key,
            &blocks_of(count).detached(loss),
            Outbound::new(stream(), max_packet),
            &sent,
            START,
        );
        assert!(shards.iter().all(|shard| shard.len() <= max_packet));
        let needed = Shard::parse(&shards[0]).unwrap().needed();
        for _ in 0..if count > 1000 { 1 } else { 30 } {
            rng.shuffle(&mut shards);
            let mut listener = Listener::new(&key);
            assert_eq!(listener.shards(&shards[..needed - 1], START).0.counters().manifests, 0);
            assert!(
                delivered(
                    listener
                        .shards(&shards[needed - 1..needed], START)
                        .payloads(&sent, START)
                        .finish()
                ) == sent
            );
        }
    }
}

#[test]
fn losing_a_tenth_of_all_datagrams_leaves_the_payloads_that_came_verified() {
    let (key, mut rng) = (new_key(), fastrand::Rng::with_seed(3));
    for (block, blocks) in [(1, 3000), (20, 1000), (256, 400)] {
        let (mut listener, mut arrived) = (Listener::new(&key), 0);
        for (number, sent) in (0..).zip(payloads(block * blocks, 8).chunks(block)) {
            let mut lossy = |datagrams: &[Vec<u8>]| {
                datagrams.iter().filter(|_| rng.u8(..10) > 0).cloned().collect::<Packets>()
            };
            let (payloads, shards) =
                (lossy(sent), lossy(&manifests(&key, block, sent, after(number))));
            arrived += payloads.len();
            listener.payloads(&payloads, after(number)).shards(&shards, after(number));
        }
        assert!(delivered(listener.finish()).len() as f64 >= 0.999 * arrived as f64);
    }
}

#[test]
fn manifests_take_under_six_percent_in_full_blocks() {
    let shards = manifests(&new_key(), 256, &payloads(256, 1316), START);
    let on_ethernet: usize = shards.iter().map(|shard| shard.len() + 42).sum();
    assert!((on_ethernet as f64) < 0.06 * 256.0 * 1316.0);
}

#[test]
fn no_altered_shard_spoils_the_real_ones_or_lists_a_payload() {
    let key = new_key();
    for (count, step) in [(2, 1), (100, 7)] {
        let sent = payloads(count, 8);
        let shards = manifests(&key, 256, &sent, START);
        let needed = Shard::parse(&shards[0]).unwrap().needed();
        for bit in (0..8 * shards[0].len()).step_by(step) {
            let mut altered = shards[0].clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            let mut listener = Listener::new(&key);
            listener.shards(&[altered], START).shards(&shards[shards.len() - needed..], START);
            assert_eq!(
                delivered(listener.payloads(&sent, START).payloads(&sent, START).finish()),
                sent
            );
            assert_eq!(listener.0.counters().manifests, 1);
        }
    }
}

#[test]
fn a_manifest_with_any_bit_changed_is_refused() {
    let (key, sent) = (new_key(), payloads(2, 8));
    let [shard] = &sign(&key, &blocks_of(2).detached(0.0), &sent, START)[..] else { panic!() };
    // Behind the header, and before the byte that pads it to an even length.
    for bit in 8 * 34..8 * (shard.len() - 1) {
        let mut altered = shard.clone();
        altered[bit / 8] ^= 1 << (bit % 8);
        let outcomes =
            Listener::new(&key).shards(&[altered], START).payloads(&sent, START).finish();
        assert!(outcomes.len() == 3 && delivered(outcomes).is_empty());
    }
}

#[test]
fn junk_on_both_streams_is_bounded_and_the_flow_goes_on() {
    let (key, mut rng) = (new_key(), fastrand::Rng::with_seed(4));
    let mut listener = Listener::new(&key);
    for (round, sent) in (0..).zip(payloads(400 * 10, 100).chunks(10)) {
        let now = after(1000 * round);
        let shards = manifests(&key, 256, sent, now);
        let forged = (0..100)
            .map(|_| [&shards[0][..12], &rng.u64(..).to_be_bytes(), &shards[0][20..]].concat());
        let forged: Packets = forged.collect();
        let from_elsewhere: Vec<_> =
            arrivals(&forged, now).into_iter().map(|arrival| arrival.sender(9, 9)).collect();
        listener.0.manifests(&from_elsewhere, |_, _| {});
        listener.payloads(sent, now).payloads(&forged, now).shards(&shards, now);
        assert!(listener.0.counters().waiting <= 1 << 15);
    }
    assert_eq!(delivered(listener.finish()).len(), 4000);
    assert!(listener.0.counters().rejected(Rejection::Throttled) > 30_000);
}

#[test]
fn a_restarted_verifier_with_its_floor_accepts_no_old_manifest() {
    let (key, sent) = (new_key(), payloads(5, 8));
    let mut listener = Listener::new(&key);
    listener.0.raise_floor(key.public_key().id(), START);
    let outcomes =
        listener.shards(&manifests(&key, 256, &sent, START), START).payloads(&sent, START).finish();
    assert!(delivered(outcomes).is_empty());
}

#[test]
fn options_out_of_range_are_refused() {
    let key = new_key();
    for loss in [-0.1, 0.51, f64::NAN] {
        assert!(Signer::new(&key, &SignerOptions::new().detached(loss)).is_err());
    }
    let mut signer = Signer::new(&key, &SignerOptions::new().detached(0.1)).unwrap();
    assert_eq!(signer.push(&mut Outbound::new(stream(), 511), b"", START), Err(Error::NoRoom(512)));
}

#[test]
fn junk_from_elsewhere_pushes_out_only_junk() {
    let (key, sent) = (new_key(), payloads(257, 1316));
    let mut listener = Listener::new(&key);
    listener.payloads(&sent[..1], START).shards(&manifests(&key, 256, &sent[..1], START), START);
    listener.payloads(&sent[1..], START);
    let junk = payloads(600, 65_000);
    listener.0.receive(
        &arrivals(&junk, START).into_iter().map(|a| a.sender(9, 9)).collect::<Vec<_>>(),
        |_, _| {},
    );
    assert_eq!(
        delivered(listener.shards(&manifests(&key, 256, &sent[1..], after(1)), START).finish()),
        sent
    );
}
