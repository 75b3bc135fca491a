//! Counts allocations, so it is the only test in its process.
#![allow(clippy::unwrap_used)]

use std::alloc::System;

use sigcast::Timestamp;
use sigcast::flow::*;
use sigcast::key::{Scheme, SecretKey};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn a_running_flow_allocates_nothing_for_a_packet_even_under_junk() {
    let key = SecretKey::generate(Scheme::Ed25519).unwrap();
    let (stream, now) = (Stream::unnamed(), Timestamp::from_micros(1 << 50));
    for (len, warm_up, per_block) in [(1024, 70_000, 256), (1316, 6000, 4), (1472, 40_000, 128)] {
        let mut signer = Signer::new(&key, &SignerOptions::new()).unwrap();
        let mut verifier =
            Verifier::new([key.public_key().clone()], &VerifierOptions::new()).unwrap();
        let mut outbound = Outbound::new(stream, 1472);
        let (payload, mut junk) = (vec![7; len], Vec::with_capacity(1472));
        let mut run = |count: usize| {
            for _ in 0..count {
                signer.push(&mut outbound, &payload, now).unwrap();
                let send = |packet: &[u8]| {
                    packet.clone_into(&mut junk);
                    junk[20] ^= 1;
                    let arrivals = [
                        Arrival::new(&junk, stream, now).sender(2, 0),
                        Arrival::new(packet, stream, now),
                    ];
                    verifier.verify(&arrivals, |_, _| {});
                };
                signer.drain(send).unwrap();
            }
        };
        run(warm_up);
        let region = Region::new(ALLOCATOR);
        run(20_000);
        let change = region.change();
        // aws-lc returns each block's signature in a box, which is freed at once.
        assert!(change.allocations <= 20_000_usize.div_ceil(per_block), "{len} bytes: {change:?}");
        assert_eq!((change.reallocations, change.bytes_allocated), (0, change.bytes_deallocated));
        assert!(verifier.counters().delivered > warm_up as u64 + 19_000);
    }
}
