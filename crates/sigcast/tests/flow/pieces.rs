//! Payloads too long for one packet.

use sigcast::Error;

use crate::support::*;

fn random_payload(seed: u64, len: usize) -> Vec<u8> {
    let mut payload = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut payload);
    payload
}

#[test]
fn pieces_join_in_any_order() {
    let key = new_key();
    for (len, max_packet) in [(1381, 1472), (1472, 1472), (65_507, 1452), (MAX_PAYLOAD, 168)] {
        let sent = [random_payload(1, len)];
        let outbound = Outbound::new(stream(), max_packet);
        let mut packets = sign_on(&key, &SignerOptions::new(), outbound, &sent, START);
        assert!(packets.len() > 1 && packets.iter().all(|packet| packet.len() <= max_packet));
        fastrand::Rng::with_seed(2).shuffle(&mut packets);
        let mut verifier = live(&key);
        assert!(delivered(feed(&mut verifier, &packets, START)) == sent);
        assert_eq!(verifier.counters().received(), packets.len() as u64);
        assert_eq!(verifier.counters().lost(), 0);
    }
}

#[test]
fn a_payload_with_a_piece_missing_is_incomplete() {
    let key = new_key();
    let sent = [1, 2, 3].map(|seed| random_payload(seed, 3000));
    let mut packets = sign(&key, &SignerOptions::new(), &sent, START);
    assert_eq!(packets.len(), 9);
    packets[4] = packets[3].clone();
    let mut verifier = live(&key);
    assert_eq!(delivered(feed(&mut verifier, &packets, START)), [&sent[0][..], &sent[2]]);
    let counters = verifier.counters();
    assert_eq!((counters.incomplete, counters.lost(), counters.duplicate), (1, 1, 1));
}

#[test]
fn pieces_from_two_runs_of_a_signer_never_join() {
    let key = new_key();
    let [first, second] =
        [1, 2].map(|seed| sign(&key, &blocks_of(1), &[random_payload(seed, 2000)], START));
    let mixed = [first[0].clone(), second[1].clone()];
    assert_eq!(feed(&mut live(&key), &mixed, START), [Outcome::Piece, Outcome::Piece]);
}

#[test]
fn unfinished_payloads_are_given_up_oldest_first() {
    let key = new_key();
    let packets = sign(&key, &SignerOptions::new(), &payloads(5000, 1400), START);
    let halves = |half: usize| packets.iter().skip(half).step_by(2).cloned().collect::<Packets>();
    let mut verifier = live(&key);
    feed(&mut verifier, &halves(0), START);
    assert_eq!(verifier.counters().incomplete, 5000);
    assert_eq!(delivered(feed(&mut verifier, &halves(1)[4999..], START)).len(), 1);
    assert_eq!(delivered(feed(&mut verifier, &halves(1)[..1], START)).len(), 0);
}

#[test]
fn what_cannot_be_sent_is_refused_and_takes_no_sequence_number() {
    let mut signer = Signer::new(&new_key(), &SignerOptions::new()).unwrap();
    let mut outbound = Outbound::new(stream(), 167);
    assert_eq!(signer.push(&mut outbound, &[0; 100], START), Err(Error::NoRoom(168)));
    assert_eq!(
        signer.push(&mut outbound, &vec![0; MAX_PAYLOAD + 1], START),
        Err(Error::PayloadTooLong)
    );
    signer.push(&mut outbound, b"fits", START).unwrap();
    signer.flush(START);
    assert_eq!(Packet::parse(&drain(&mut signer)[0]).unwrap().sequence(), 0);
}
