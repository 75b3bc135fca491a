use std::time::Duration;

use crate::support::*;

#[test]
fn a_flood_is_bounded_in_checks_and_in_what_waits_and_spares_other_senders() {
    let honest = WORLD.sign(Mode::Block(1), &flow(1, 20));
    let [friend, flooder] = [1, 2].map(|host| Some(([10, 0, 0, host], 9).into()));
    let mut verifier = Verifier::new([WORLD.group().clone()], &VerifierOptions::live()).unwrap();
    let (mut checks, mut delivered) = (0, 0);
    for (round, packet) in (0..).zip(&honest) {
        let now = NOW.saturating_add(Duration::from_millis(10 * round));
        for n in 0..1000u16 {
            let mut junk = packet.clone();
            junk[20..22].copy_from_slice(&(n + 2).to_be_bytes());
            verifier.push(&junk, 0, flooder, now);
        }
        assert!(std::iter::from_fn(|| verifier.pop()).count() >= 1000 - 256);
        verifier.push(packet, 1, friend, now);
        let (verdicts, taken) = settle(&mut verifier, now);
        (checks, delivered) = (checks + taken, delivered + deliveries(&verdicts).len());
    }
    assert!(delivered == 20 && checks < 20 + 30, "{delivered} delivered in {checks} checks");
}

#[test]
fn all_addresses_of_an_ipv6_prefix_are_one_sender() {
    let signed = WORLD.sign(Mode::Block(1), &flow(1, 1)).remove(0);
    let from = |prefix: u16, host: u16| Some(([0x2001, 0xdb8, 0, prefix, 0, 0, 0, host], 9).into());
    let mut verifier = Verifier::new([WORLD.group().clone()], &VerifierOptions::live()).unwrap();
    for host in 0..256u16 {
        let junk = [&signed[..28], &host.to_be_bytes().map(|byte| !byte), &signed[30..]].concat();
        verifier.push(&junk, 0, from(1, host), NOW);
    }
    assert!(verifier.is_full(from(1, 999)) && !verifier.is_full(from(2, 999)));
    let (_, checks) = settle(&mut verifier, NOW);
    assert!(checks <= 13, "{checks} checks");
}

#[test]
fn a_signer_s_queue_is_bounded() {
    let mut signer = Signer::new(&WORLD.members[0], &SignerOptions::new(Mode::Window(8))).unwrap();
    let outcomes = Vec::from_iter(flow(1, 257).iter().map(|packet| signer.push(packet, 0)));
    assert!(outcomes[..256].iter().all(Result::is_ok) && outcomes[256] == Err(Error::Backlog));
}

#[test]
fn a_full_queue_breaks_no_later_window() {
    let (mut signer, mut signed) = (
        Signer::new(&WORLD.members[0], &SignerOptions::new(Mode::Window(256))).unwrap(),
        Vec::new(),
    );
    for packet in flow(1, 300) {
        signer
            .push(&packet, 0)
            .and_then(|()| signer.flush(NOW, |_, packet| signed.push(packet.to_vec())))
            .unwrap();
    }
    let mut verifier = verifier(WORLD.group());
    let junk = (0..=u8::MAX).map(|port| [&signed[0][..20], &[9, port], &signed[0][22..]].concat());
    let crowded = Vec::from_iter(
        signed[..260].iter().cloned().chain(junk).chain(signed[260..270].iter().cloned()),
    );
    assert!(names(&verify_at(&mut verifier, &crowded, NOW).0).ends_with(&["throttled"; 10]));
    let (verdicts, checks) = verify_at(&mut verifier, &signed[270..], NOW);
    assert_eq!((deliveries(&verdicts).len(), checks), (30, 1));
}

#[test]
fn replays_cost_no_check_however_many_signatures_they_have() {
    let mut verifier = verifier(WORLD.group());
    let modes = [Mode::Window(2), Mode::Block(1), Mode::Block(1), Mode::Block(1), Mode::Block(1)];
    let rounds = modes.map(|mode| WORLD.sign(mode, &flow(1, 256)));
    for is_replay in [false, true] {
        for round in &rounds {
            let (verdicts, checks) = verify_at(&mut verifier, round, NOW);
            assert_eq!(names(&verdicts), [if is_replay { "duplicate" } else { "delivered" }; 256]);
            assert_eq!(checks == 0, is_replay);
        }
    }
    // The earliest signatures have left the cache of valid ones by now.
    for signed in [&rounds[0][1], &rounds[1][0]] {
        let altered = [29, signed.len() - FOOTER - 1].map(|at| flipped(signed, at, 0));
        assert_eq!(names(&verify_at(&mut verifier, &altered, NOW).0), ["bad_signature"; 2]);
    }
}
