//! Evidence proves one payload, and no change to it goes unnoticed.

use crate::support::*;

fn collect(key: &SecretKey, datagram: &[u8], recording: &[Vec<u8>]) -> Result<Vec<u8>, Rejection> {
    let mut collector = EvidenceCollector::new(key.public_key(), "test", datagram).unwrap();
    recording.iter().for_each(|other| collector.offer(other));
    collector.finish()
}

fn check(key: &SecretKey, file: &[u8]) -> Result<Statement, Rejection> {
    Evidence::parse(file)?.verify(key.public_key())
}

#[test]
fn evidence_of_each_kind_verifies_and_no_bit_of_it_can_change() {
    let (key, sent) = (new_key(), payloads(3, 200));
    let on = |options: SignerOptions, max_packet| {
        sign_on(&key, &options, Outbound::new(stream(), max_packet), &sent, START)
    };
    let whole = on(blocks_of(3).node_width(NodeWidth::Bytes20), 1472);
    let (pieces, shards) = (on(blocks_of(1), 250), on(blocks_of(3).detached(0.1), 1472));
    for (file, width) in [
        (collect(&key, &whole[1], &[]), NodeWidth::Bytes20),
        (collect(&key, &pieces[3], &pieces), NodeWidth::Bytes32),
        (collect(&key, &sent[1], &shards[2..]), NodeWidth::Bytes32),
    ] {
        let file = file.unwrap();
        let statement = check(&key, &file).unwrap();
        assert_eq!(
            (statement.payload(), statement.sequence(), statement.node_width()),
            (&sent[1][..], 1, width)
        );
        assert_eq!(check(&new_key(), &file), Err(Rejection::UnknownKey));
        assert!(check(&key, &[&file[..], &[0]].concat()).is_err());
        for bit in 0..8 * file.len() {
            let mut altered = file.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            assert!(check(&key, &altered).is_err() && check(&key, &file[..bit / 8]).is_err());
        }
    }
}

#[test]
fn what_cannot_be_proved_gives_no_evidence() {
    let (key, sent) = (new_key(), payloads(1, 2000));
    let [first, second] = [0, 1].map(|_| sign(&key, &blocks_of(1), &sent, START));
    assert_eq!(collect(&key, &first[0], &second), Err(Rejection::Unverifiable));
    let altered = [&first[0][..], &[0]].concat();
    assert_eq!(collect(&key, &altered, &first), Err(Rejection::BadSignature));
    let shards = sign(&key, &blocks_of(1).detached(0.1), &sent, START);
    assert_eq!(collect(&key, b"never listed", &shards), Err(Rejection::Unverifiable));
}

#[test]
fn pieces_of_two_payloads_do_not_make_evidence() {
    let key = new_key();
    let [first, second] = [0, 1].map(|_| sign(&key, &blocks_of(1), &payloads(1, 2000), START));
    let file = collect(&key, &first[0], &first).unwrap();
    let spliced = [&file[..file.len() - first[1].len()], &second[1]].concat();
    assert_eq!(check(&key, &spliced), Err(Rejection::Malformed));
}
