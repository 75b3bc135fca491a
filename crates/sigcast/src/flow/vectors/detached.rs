//! The vectors of manifests and evidence.

use super::*;
use crate::flow::shards::{Assembly, Protection};

fn shards(payloads: &[Vec<u8>], loss: f64) -> Vec<Vec<u8>> {
    let mut block =
        Block::new(key(), fields(Degree::BINARY, NodeWidth::Bytes32), Buffers::default());
    block.detached = Some(Protection { loss, max_packet: 512 });
    // The jump starts a second run.
    for (sequence, payload) in (u32::MAX - 1..=u32::MAX).chain(0..3).chain(50..).zip(payloads) {
        block.add(&Stream::named(STREAM), sequence, None, payload, 0);
    }
    block
        .sign_with_salt(*b"twelve bytes")
        .unwrap()
        .packets()
        .map(|shard| shard.bytes().to_vec())
        .collect()
}

fn manifest(count: u32, loss: f64) -> Value {
    let payloads: Vec<_> = (0..count).map(payload).collect();
    let (shards, mut assembly) = (shards(&payloads, loss), Assembly::default());
    assert!(shards.iter().rev().any(|shard| assembly.add(&Shard::parse(shard).unwrap())));
    json!({
        "stream": STREAM,
        "payloads": payloads.iter().map(hex::encode).collect::<Vec<_>>(),
        "manifest": hex::encode(assembly.restore().unwrap()),
        "shards": shards.iter().map(hex::encode).collect::<Vec<_>>(),
    })
}

fn collected(datagram: &[u8], others: &[Vec<u8>]) -> Vec<u8> {
    let mut collector = EvidenceCollector::new(key().public_key(), STREAM, datagram).unwrap();
    others.iter().for_each(|other| collector.offer(other));
    collector.finish().unwrap()
}

fn evidence() -> Vec<Value> {
    let binary = fields(Degree::BINARY, NodeWidth::Bytes32);
    let piece = |id: u8, index: u16| {
        let (mut block, piece) = (
            Block::new(key(), binary, Buffers::default()),
            Piece { payload_id: [id; 8], index, count: 2 },
        );
        block.add(&Stream::named(STREAM), 7, Some(piece), &payload(1 + u32::from(index)), 200);
        block.sign_with_salt([index as u8; 12]).unwrap().packets().next().unwrap().bytes().to_vec()
    };
    let whole = collected(&packet(binary, STREAM, 1, 4, None), &[]);
    let pieces = collected(&piece(1, 0), &[piece(1, 1)]);
    let listed = collected(&payload(2), &shards(&[payload(1), payload(2)], 0.0));
    let (count_at, last_piece_at) = (52 + STREAM.len() + 1, pieces.len() - piece(1, 1).len());
    let cases = [
        ("whole packet", whole.clone(), Some(payload(1))),
        ("pieces", pieces.clone(), Some([payload(1), payload(2)].concat())),
        ("detached", listed.clone(), Some(payload(2))),
        ("later version", flipped(&whole, 16, 3), None),
        ("other key", flipped(&whole, 49, 1), None),
        ("other stream", flipped(&listed, 52, 1), None),
        ("byte appended", [&whole[..], &[0]].concat(), None),
        ("payload changed", flipped(&whole, whole.len() - 1, 1), None),
        ("listed payload changed", flipped(&listed, listed.len() - 1, 1), None),
        ("manifest changed", flipped(&listed, count_at + 6, 1), None),
        ("first piece alone", flipped(&pieces[..last_piece_at - 4], count_at, 3), None),
        (
            "pieces of two payloads",
            spliced(&pieces, last_piece_at..pieces.len(), &piece(2, 1)),
            None,
        ),
    ];
    let vector = |(name, file, proved): (&str, Vec<u8>, Option<Vec<u8>>)| {
        let statement =
            Evidence::parse(&file).and_then(|evidence| evidence.verify(key().public_key()));
        assert_eq!(statement.ok().map(|statement| statement.payload().to_vec()), proved, "{name}");
        json!({ "name": name, "file": hex::encode(file), "payload": proved.map(hex::encode) })
    };
    cases.into_iter().map(vector).collect()
}

#[test]
fn vectors_are_current() {
    let manifests = [manifest(1, 0.0), manifest(2, 0.1), manifest(20, 0.1), manifest(60, 0.2)];
    crate::published::assert_is(
        "detached.json",
        &json!({ "manifests": manifests, "evidence": evidence() }),
    );
}
