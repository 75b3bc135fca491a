//! Counting what did not arrive.

use crate::support::*;

#[test]
fn loss_is_exact_under_reordering_duplicates_and_a_restart() {
    let key = new_key();
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let options = blocks_of(rng.usize(1..40));
        let (mut wire, mut dropped) = (Vec::new(), 0);
        for (count, now) in [(300, START), (200, after(500_000))] {
            for (at, packet) in
                sign(&key, &options, &payloads(count, 8), now).into_iter().enumerate()
            {
                // Loss shows only between packets that came.
                let copies = if at == 0 || at == count - 1 { 1 } else { rng.usize(..3) };
                dropped += u64::from(copies == 0);
                wire.extend(std::iter::repeat_n(packet, copies));
            }
        }
        wire.chunks_mut(20).for_each(|chunk| rng.shuffle(chunk));
        let mut verifier = live(&key);
        feed(&mut verifier, &wire, START);
        let counters = verifier.counters();
        assert_eq!(
            (counters.lost(), counters.delivered()),
            (dropped, 500 - dropped),
            "seed {seed}"
        );
    }
}

#[test]
fn a_late_joiner_has_lost_nothing_and_a_late_packet_is_lost_no_more() {
    let key = new_key();
    let packets = sign(&key, &blocks_of(16), &payloads(100, 8), START);
    let mut verifier = live(&key);
    feed(&mut verifier, &packets[50..60], START);
    assert_eq!(verifier.counters().lost(), 0);
    feed(&mut verifier, &packets[90..], START);
    assert_eq!(verifier.counters().lost(), 30);
    feed(&mut verifier, &packets[60..89], START);
    assert_eq!(verifier.counters().lost(), 1);
}
