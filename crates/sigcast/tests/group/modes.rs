use std::time::Duration;

use crate::support::*;

fn covers(signed: &[Vec<u8>]) -> Vec<usize> {
    signed.iter().map(|packet| Trailer::parse(packet).unwrap().covers()).collect()
}

#[test]
fn one_check_settles_a_whole_block_or_window_and_each_packet_verifies_alone() {
    let packets = flow(1, 256);
    for (mode, checks) in [
        (Mode::Block(256), 1),
        (Mode::Block(100), 3),
        (Mode::Window(8), 32),
        (Mode::Window(256), 1),
    ] {
        let signed = WORLD.sign(mode, &packets);
        let (verdicts, taken) = verify(WORLD.group(), &signed);
        assert!(deliveries(&verdicts).iter().map(|one| &one.packet).eq(&packets));
        assert_eq!(taken, checks, "{mode:?}");
        for at in [0, 99, 254, 255] {
            assert!(Exhibit::new(WORLD.group(), &signed[at]).is_ok());
            assert!(Exhibit::new(WORLD.group(), &deliveries(&verdicts)[at].evidence()).is_ok());
        }
    }
}

#[test]
fn loss_reordering_and_junk_cost_no_authentic_packet_however_checks_interleave() {
    let packets = [flow(1, 30), flow(2, 30)].concat();
    for (seed, mode) in
        (0..).zip([Mode::Block(7), Mode::Window(2), Mode::Window(9), Mode::Adaptive].repeat(2))
    {
        let (mut rng, signed) = (fastrand::Rng::with_seed(seed), WORLD.sign(mode, &packets));
        let mut order = Vec::from_iter((0..60).filter(|_| rng.u8(..10) > 0));
        order.swap(5, 6);
        let (mut verifier, mut running) = (verifier(WORLD.group()), Vec::new());
        for &at in &order {
            match rng.u8(..12) {
                0 => verifier.push(&flipped(&signed[at], 29, 7), 1000, None, NOW),
                1 => verifier.push(
                    &flipped(&signed[at], signed[at].len() - FOOTER - 1, 0),
                    1000,
                    None,
                    NOW,
                ),
                2 => verifier.push(&signed[at], 1000, None, NOW),
                3 | 4 => running.extend(verifier.next_check(NOW)),
                5 if !running.is_empty() => {
                    verifier.complete(running.swap_remove(rng.usize(..running.len())).run())
                }
                _ => {}
            }
            verifier.push(&signed[at], at as u64, None, NOW);
        }
        running.into_iter().for_each(|check| verifier.complete(check.run()));
        let (verdicts, _) = settle(&mut verifier, NOW);
        let mut delivered =
            Vec::from_iter(deliveries(&verdicts).iter().map(|one| one.packet.clone()));
        let mut expected = Vec::from_iter(order.iter().map(|&at| packets[at].clone()));
        delivered.sort();
        expected.sort();
        assert_eq!(delivered, expected, "{mode:?}, seed {seed}");
        assert!(
            deliveries(&verdicts)
                .iter()
                .all(|one| Exhibit::new(WORLD.group(), &one.evidence()).is_ok())
        );
    }
}

#[test]
fn nothing_is_delivered_before_its_check_and_a_flow_keeps_its_order() {
    let mut verifier = verifier(WORLD.group());
    (0..)
        .zip(WORLD.sign(Mode::Block(1), &flow(1, 2)))
        .for_each(|(tag, packet)| verifier.push(&packet, tag, None, NOW));
    let [first, second] = [(); 2].map(|()| verifier.next_check(NOW).unwrap());
    verifier.complete(second.run());
    assert!(verifier.pop().is_none());
    verifier.complete(first.run());
    assert!(std::iter::from_fn(|| verifier.pop()).map(|(tag, _)| tag).eq([0, 1]));
}

#[test]
fn garbage_inner_signatures_still_yield_evidence_that_opens() {
    let mut signed = WORLD.sign(Mode::Window(8), &flow(1, 8));
    for packet in &mut signed[..7] {
        let end = packet.len() - FOOTER;
        packet[end - 300..end].fill(0);
        assert!(Exhibit::new(WORLD.group(), packet).is_err());
    }
    let (verdicts, _) = verify(WORLD.group(), &signed);
    let opened =
        deliveries(&verdicts).into_iter().map(|one| WORLD.open(WORLD.group(), &one.evidence()));
    assert!(opened.eq([WORLD.credentials[0].id(); 8]));
}

#[test]
fn a_forged_packet_that_closes_a_window_covers_nothing() {
    let mut signed = WORLD.sign(Mode::Window(8), &flow(1, 4));
    for at in [1, 3] {
        signed[at] = flipped(&signed[at], signed[at].len() - FOOTER - 1, 0);
    }
    signed.remove(2);
    assert_eq!(
        names(&verify(WORLD.group(), &signed).0),
        ["delivered", "bad_signature", "bad_signature"]
    );
    let mut signed = WORLD.sign(Mode::Window(8), &flow(1, 2));
    signed.iter_mut().for_each(|packet| *packet = flipped(packet, packet.len() - FOOTER - 1, 0));
    assert_eq!(names(&verify(WORLD.group(), &signed).0), ["bad_signature"; 2]);
}

#[test]
fn interleaved_flows_share_no_window_and_no_block() {
    let mixed = Vec::from_iter(flow(1, 3).into_iter().zip(flow(2, 3)).flat_map(<[_; 2]>::from));
    for mode in [Mode::Window(64), Mode::Adaptive] {
        let signed = WORLD.sign(mode, &mixed);
        assert_eq!(covers(&signed), [1, 1, 2, 2, 3, 3]);
        assert_eq!(verify(WORLD.group(), &Vec::from_iter(signed.into_iter().step_by(2))).1, 1);
    }
    let signed = WORLD.sign(Mode::Block(256), &mixed);
    let signature = |at: usize| Trailer::parse(&signed[at]).unwrap().signature;
    assert!(
        covers(&signed) == [3; 6]
            && signature(0) == signature(2)
            && signature(0)[..48] != signature(1)[..48]
    );
}

#[test]
fn an_adaptive_window_is_the_data_in_flight() {
    let header = |ports: [u8; 4], number: u8| {
        [ports, [0, 0, 0, number], [0, 0, 0, number], [0x50, 0x10, 9, 9], [0; 4]].concat()
    };
    let (mut signer, mut signed) =
        (Signer::new(&WORLD.members[0], &SignerOptions::new(Mode::Adaptive)).unwrap(), Vec::new());
    for (second, (sequence, acknowledged)) in
        (0..).zip([(0, 0), (1, 0), (2, 0), (3, 2), (4, 2), (2, 2), (5, 2), (6, 6)])
    {
        let mut ack = ipv4(6, &[], &header([0, 2, 0, 1], acknowledged));
        ack[12..20].rotate_left(4);
        signer.observe(&ack);
        signer.push(&ipv4(6, &[], &[header([0, 1, 0, 2], sequence), vec![0]].concat()), 0).unwrap();
        signer.flush(later(second), |_, packet| signed.push(packet.to_vec())).unwrap();
    }
    assert_eq!(covers(&signed), [1, 2, 3, 2, 3, 1, 2, 1]);
}

#[test]
fn a_block_leaves_at_once_after_a_quiet_spell_and_then_when_due_or_full() {
    let delay = Duration::from_secs(5);
    let mut signer =
        Signer::new(&WORLD.members[0], &SignerOptions::new(Mode::Block(3)).delay(delay)).unwrap();
    let mut step = |second, more| {
        let mut count = 0;
        flow(1, more).iter().for_each(|packet| signer.push(packet, 0).unwrap());
        signer.sign_due(later(second), |_, _| count += 1).unwrap();
        (count, signer.patience(later(second)).map(|wait| wait.as_secs()))
    };
    let steps = [step(0, 1), step(1, 2), step(5, 0), step(6, 4), step(2, 0)];
    assert_eq!(steps, [(1, None), (0, Some(4)), (2, None), (3, Some(5)), (1, None)]);
}

#[test]
fn nothing_links_a_new_connection_or_a_flow_after_a_pause() {
    let segment =
        |flags| ipv4(6, &[], &[[0, 1, 0, 2], [0; 4], [0; 4], [0x50, flags, 9, 9], [0; 4]].concat());
    let twice = [2, 0x10, 0x11, 2, 0x10].map(segment);
    assert_eq!(covers(&WORLD.sign(Mode::Block(8), &twice)), [3, 3, 3, 2, 2]);
    for mode in [Mode::Window(8), Mode::Adaptive] {
        assert_eq!(covers(&WORLD.sign(mode, &twice)), [1, 2, 3, 1, 2]);
    }
    let (mut signer, mut signed) =
        (Signer::new(&WORLD.members[0], &SignerOptions::new(Mode::Window(8))).unwrap(), Vec::new());
    for second in [0, 1, 3] {
        signer.push(&twice[1], 0).unwrap();
        signer.flush(later(second), |_, packet| signed.push(packet.to_vec())).unwrap();
    }
    assert_eq!(covers(&signed), [1, 2, 1]);
}
