//! Counts allocations and forks, so it is the only test in its process.
#![allow(clippy::unwrap_used, unsafe_code)]

use std::alloc::System;
use std::io::{Read, Write};
use std::net::Ipv4Addr;

use sigcast::Timestamp;
use sigcast::command::*;
use sigcast::flow::Stream;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
const NOW: Timestamp = Timestamp::from_micros(1_700_000 * (1000 << 20));

#[test]
fn the_online_path_allocates_nothing_and_a_fork_repeats_no_mask() {
    let schema = Schema::parse("field = [{ name = 'to', type = 'ipv4' }]").unwrap();
    let (key, stream) =
        (SecretKey::generate(schema, 2048, None, &|_| {}).unwrap(), Stream::unnamed());
    let (mut signer, mut verifier) = (
        Signer::new(&key, stream, 4500).unwrap(),
        Verifier::new([key.public_key().clone()], Freshness::Any).unwrap(),
    );
    let refiller = signer.refiller();
    while refiller.refill(NOW).unwrap() {}
    let mut send = |signer: &mut Signer, address: u32| {
        let datagram =
            signer.sign(&[("to", Value::Address(Ipv4Addr::from(address).into()))], NOW).unwrap();
        assert!(
            matches!(verifier.verify(datagram, &stream, NOW), Verdict::Delivered(command) if command.values().count() == 1)
        );
        Header::parse(datagram).unwrap().mask
    };

    // More addresses than the cache of products holds.
    let region = Region::new(ALLOCATOR);
    (0..4400).for_each(|n| _ = send(&mut signer, n % 4300));
    assert_eq!(
        (region.change().allocations, region.change().reallocations, signer.signed_slowly()),
        (0, 0, 0)
    );

    let (mut from_child, mut to_parent) = std::io::pipe().unwrap();
    // SAFETY: the harness's only other thread is waiting, and holds no lock.
    let child = unsafe { libc::fork() };
    let masks = Vec::from_iter((0..20).map(|n| send(&mut signer, n)));
    if child == 0 {
        let is_right = signer.signed_slowly() == 20
            && !refiller.refill(NOW).unwrap()
            && signer.refiller().refill(NOW).unwrap();
        to_parent.write_all(if is_right { masks.as_flattened() } else { &[] }).unwrap();
        // SAFETY: ends the child without the parent's harness.
        unsafe { libc::_exit(0) };
    }
    drop(to_parent);
    let mut theirs = Vec::new();
    from_child.read_to_end(&mut theirs).unwrap();
    assert_eq!((theirs.len(), signer.signed_slowly()), (20 * 16, 0));
    assert!(theirs.as_chunks().0.iter().all(|mask| !masks.contains(mask)));
}
