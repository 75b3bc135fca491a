use std::ops::Range;

use crate::support::*;

/// With the options MSS and window scale.
const TCP: [u8; 29] =
    [1, 2, 3, 4, 0, 0, 0, 1, 0, 0, 0, 2, 0x70, 2, 9, 9, 5, 5, 0, 0, 2, 4, 5, 180, 1, 3, 3, 7, b'x'];
const ECHO: [u8; 9] = [8, 0, 5, 5, 1, 2, 0, 1, b'x'];

/// Changes each byte in turn, and returns those that may change.
fn unsigned_bytes(packet: &[u8], is_behind_nat: bool) -> Vec<usize> {
    let options = SignerOptions::new(Mode::Block(1)).behind_nat(is_behind_nat);
    let signed = sign(&WORLD.members[0], &options, &[packet.into()], NOW).remove(0);
    assert_eq!(
        deliveries(&verify(WORLD.group(), std::slice::from_ref(&signed)).0)[0].packet,
        packet
    );
    // In IPv4's seventh byte, bit 6 is the only flag that does not make a fragment.
    let bit = |at| if at == 6 && packet[0] >> 4 == 4 { 6 } else { 0 };
    (0..packet.len())
        .filter(|&at| Exhibit::new(WORLD.group(), &flipped(&signed, at, bit(at))).is_ok())
        .collect()
}

fn assert_unsigned(packet: &[u8], always: &[Range<usize>], behind_nat: &[Range<usize>]) {
    let mut expected = Vec::from_iter(always.iter().cloned().flatten());
    assert_eq!(unsigned_bytes(packet, false), expected);
    expected.extend(behind_nat.iter().cloned().flatten());
    expected.sort();
    assert_eq!(unsigned_bytes(packet, true), expected);
}

#[test]
fn ipv4_leaves_exactly_the_volatile_fields_unsigned() {
    let always = [1..2, 6..7, 8..9, 10..12];
    assert_unsigned(&ipv4(6, &[], &TCP), &always, &[4..6, 12..16, 20..22, 36..38, 42..44]);
    assert_unsigned(&flow(1, 1)[0], &always, &[4..6, 12..16, 20..22, 26..28]);
    assert_unsigned(&ipv4(1, &[], &ECHO), &always, &[4..6, 12..16, 22..26]);
    // Router alert, then record route.
    let options = [148, 4, 0, 0, 7, 7, 4, 0, 0, 0, 0, 0];
    assert_unsigned(
        &ipv4(253, &options, b"x"),
        &[1..2, 6..7, 8..9, 10..12, 26..31],
        &[4..6, 12..16],
    );
}

#[test]
fn ipv6_leaves_exactly_the_volatile_fields_unsigned() {
    assert_unsigned(&ipv6(6, &TCP), &[0..4, 7..8], &[8..24, 40..42, 56..58, 62..64]);
    // Hop by hop: an option that may change, and one that may not.
    let extension = [58, 0, 0x3e, 1, 9, 0x1e, 1, 9];
    let packet = ipv6(0, &[&extension[..], &[128], &ECHO[1..]].concat());
    assert_unsigned(&packet, &[0..4, 7..8, 44..45], &[8..24, 50..54]);
}

#[test]
fn fragments_routes_and_wrong_lengths_get_no_trailer() {
    let mut signer = Signer::new(&WORLD.members[0], &SignerOptions::new(Mode::Block(1))).unwrap();
    for (packet, cause) in [
        (flipped(&flow(1, 1)[0], 6, 5), "fragment"),
        (ipv6(44, &[17, 0, 0, 1, 0, 0, 0, 9]), "fragment"),
        (ipv4(17, &[131, 7, 4, 1, 2, 3, 4, 0], b""), "routing"),
        (ipv6(43, &[17, 0, 0, 0, 0, 0, 0, 0]), "routing"),
        (ipv4(17, &[7, 9, 0, 0], b""), "malformed"),
        (ipv6(60, &[17, 0, 9, 5, 0, 0, 0, 0]), "malformed"),
        (flow(1, 1)[0][..29].to_vec(), "length"),
        (Vec::new(), "length"),
        (ipv4(17, &[], &[0; 65_000]), "too long"),
    ] {
        assert!(
            matches!(signer.push(&packet, 0), Err(Error::Packet(flaw)) if flaw.to_string().contains(cause)),
            "{cause}"
        );
    }
    let signed = WORLD.sign(Mode::Block(1), &flow(1, 1));
    assert_eq!(names(&verify(WORLD.group(), &[flipped(&signed[0], 6, 5)]).0), ["malformed"]);
}

#[test]
fn whatever_is_signed_comes_back_and_nothing_panics() {
    let (mut rng, mut packets) = (fastrand::Rng::with_seed(8), Vec::new());
    let options = SignerOptions::new(Mode::Adaptive).behind_nat(true);
    let mut signer = Signer::new(&WORLD.members[0], &options).unwrap();
    while packets.len() < 200 {
        let noise = Vec::from_iter(
            (0..rng.usize(..50)).map(|_| if rng.bool() { rng.u8(..4) } else { rng.u8(..) }),
        );
        let protocol = rng.choice([0, 1, 6, 17, 44, 58, 60]).unwrap();
        let (options, payload) = noise.split_at(rng.usize(..=noise.len().min(8)) / 4 * 4);
        let packet =
            if rng.bool() { ipv4(protocol, options, payload) } else { ipv6(protocol, &noise) };
        signer.observe(&packet[..rng.usize(..=packet.len())]);
        if signer.push(&packet, 0).is_ok() {
            packets.push(packet);
        }
    }
    let (verdicts, _) = verify(WORLD.group(), &sign(&WORLD.members[0], &options, &packets, NOW));
    assert!(deliveries(&verdicts).iter().map(|one| &one.packet).eq(&packets));
}
