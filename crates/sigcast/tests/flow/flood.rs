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
    let key = new_key();
    let sent = payloads(64, 100);
    let packets = sign(&key, &blocks_of(64), &sent, START);
    let flood = junk(&packets[0], &mut fastrand::Rng::with_seed(7), 50_000);
    for threads in [false, true] {
        let mut verifier = live(&key);
        feed(&mut verifier, &packets[..1], START);
        outcomes(&mut verifier, &arrivals(&flood, START), threads);
        let counters = verifier.counters();
        assert!(counters.signature_checks() < 5200, "{counters:?}");
        assert!(counters.rejected(Rejection::Throttled) > 44_800);
        assert_eq!(delivered(feed(&mut verifier, &packets[1..], START)), sent[1..]);

        let later = sign(&key, &blocks_of(64), &sent, after(500_000));
        assert_eq!(delivered(feed(&mut verifier, &later, after(500_000))), sent);
    }
}

#[test]
fn a_flood_from_elsewhere_does_not_starve_new_blocks() {
    let key = new_key();
    let rng = &mut fastrand::Rng::with_seed(8);
    for rotating_sources in [false, true] {
        let mut verifier = live(&key);
        for millisecond in 0..400 {
            let now = after(1000 * millisecond);
            let honest = sign(&key, &blocks_of(4), &payloads(8, 100), now);
            let flood = junk(&honest[0], rng, 100);
            let mut source = || if rotating_sources { rng.u64(2..) } else { 2 };
            let mut batch: Vec<_> =
                arrivals(&flood, now).into_iter().map(|a| a.sender(source())).collect();
            // Against one source, the honest sender may even start when the flood is in full swing.
            let sending = rotating_sources || millisecond >= 200;
            if sending {
                batch.extend(arrivals(&honest, now).into_iter().map(|arrival| arrival.sender(1)));
            }
            let delivered = delivered(outcomes(&mut verifier, &batch, false));
            assert_eq!(delivered.len(), if sending { 8 } else { 0 });
        }
        assert!(verifier.counters().rejected(Rejection::Throttled) > 25_000);
    }
}
