//! Counting what did not arrive.

use sigcast::key::SecretKey;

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
        assert_eq!((counters.lost(), counters.delivered), (dropped, 500 - dropped), "seed {seed}");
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

#[test]
fn loss_is_counted_where_a_new_run_passes_the_old_runs_end() {
    let key = new_key();
    let old = sign(&key, &blocks_of(8), &payloads(50, 8), START);
    let (mut signer, mut new) = (signer_of_one_stream(&key), Vec::new());
    (1..=20).for_each(|round| new.extend(block(&mut signer, 5, 200_000 * round)));
    for resumes_at in 46..55 {
        let mut verifier = recorded(&key);
        feed(&mut verifier, &[&old[..], &new[..45], &new[resumes_at..]].concat(), START);
        assert_eq!(verifier.counters().lost(), resumes_at as u64 - 45, "at {resumes_at}");
    }
}

#[test]
fn two_signers_of_one_stream_at_once_lose_nothing() {
    let key = new_key();
    for (lead, len) in [(0, 100), (2, 8), (100, 100), (6000, 100)] {
        let mut signers = [0, 1].map(|_| signer_of_one_stream(&key));
        let mut verifier = live(&key);
        feed(&mut verifier, &block(&mut signers[0], lead, 0), START);
        for round in 2..240 {
            let packets = block(&mut signers[round % 2], len, 1000 * round as u64);
            feed(&mut verifier, &packets, START);
        }
        let counters = verifier.counters();
        assert_eq!((counters.delivered, counters.lost()), (lead + 238 * len, 0), "lead {lead}");
    }
}

fn signer_of_one_stream(key: &SecretKey) -> (Signer, Outbound) {
    (Signer::new(key, &blocks_of(100)).unwrap(), Outbound::new(stream(), 1472))
}

fn block((signer, outbound): &mut (Signer, Outbound), len: u64, at: u64) -> Vec<Vec<u8>> {
    (0..len).for_each(|_| signer.push(outbound, b"x", after(at)).unwrap());
    signer.flush(after(at + 1));
    drain(signer)
}
