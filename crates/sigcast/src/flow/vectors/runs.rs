//! The vectors of version 2: runs, marks and repairs.

use super::*;
use crate::flow::detached::{ManifestReader, Repairer};
use crate::flow::shards::Protection;
use sigcast_core::packet::run::{Position, SaltLayout};

fn block(width: NodeWidth, number: u16) -> Block {
    let fields = BlockFields { version: Version::Two, ..fields(Degree::BINARY, width) };
    let mut block = Block::new(key(), fields, Buffers::default());
    let run = SaltLayout::of(width).new_run([0, 0, 1, 2, 3, 4, 5, 6]);
    block.position = Some(Position { run, block: Some(number) });
    block
}

fn datagrams(block: &Buffers) -> Vec<Vec<u8>> {
    block.packets().map(|packet| packet.bytes().to_vec()).collect()
}

fn second_of_two(width: NodeWidth, piece: Option<Piece>, content: &[u8]) -> Vec<u8> {
    let mut block = block(width, 7);
    (1000..1002).for_each(|at| block.add(&Stream::named(STREAM), at, piece, content, 4096));
    datagrams(&block.sign_with_salt(*b"twelve bytes").unwrap()).remove(1)
}

pub(super) fn packets() -> Vec<Value> {
    use NodeWidth::*;
    let mark = |mark| second_of_two(Bytes32, Some(Piece::of_mark(mark)), &[]);
    let (good, end) = (second_of_two(Bytes32, None, &payload(1)), mark(Mark::End));
    let of_version_1 = packet(fields(Degree::BINARY, Bytes32), STREAM, 1, 2, None);
    let piece = Some(Piece { payload_id: *b"some id!", index: 1, count: 3 });
    let cases = [
        ("whole nodes", good.clone(), "payload"),
        ("20-byte nodes", second_of_two(Bytes20, None, &payload(1)), "payload"),
        ("16-byte nodes", second_of_two(Bytes16, None, &payload(1)), "payload"),
        ("piece", second_of_two(Bytes32, piece, &payload(1)), "piece"),
        ("start mark", mark(Mark::Start), "mark"),
        ("end mark", end.clone(), "mark"),
        ("run changed", flipped(&good, 20, 1), "bad_signature"),
        ("block number changed", flipped(&good, 14, 1), "bad_signature"),
        ("relabelled as version 1", flipped(&good, 0, 0x10), "bad_signature"),
        ("version 1 relabelled", flipped(&of_version_1, 0, 0x10), "bad_signature"),
        ("end mark passed off as a start", flipped(&end, 37, 1), "bad_signature"),
        (
            "mark passed off as a payload",
            flipped(&spliced(&end, 28..40, &[]), 0, 2),
            "bad_signature",
        ),
        ("mark of an unknown kind", flipped(&end, 37, 2), "malformed"),
        ("mark with a payload id", flipped(&end, 28, 1), "malformed"),
        ("mark with a payload", [&end[..], &[0]].concat(), "malformed"),
        ("mark in version 1", flipped(&end, 0, 0x10), "malformed"),
    ];
    let vector = |(name, packet, result): (&str, Vec<u8>, &str)| {
        let mut vector = json!({ "name": name, "stream": STREAM, "packet": hex::encode(&packet), "result": result });
        if let ("payload" | "piece" | "mark", Ok(packet)) = (result, Packet::parse(&packet)) {
            vector["run"] = packet.run().map(|run| run.to_string()).into();
            vector["mark"] = packet.mark().map(Mark::name).into();
            vector["content"] = hex::encode(&payload(1)[..packet.payload_len()]).into();
        }
        vector
    };
    cases.into_iter().map(vector).collect()
}

fn manifest_block(number: u16, spreads: bool) -> Block {
    let mut block = block(NodeWidth::Bytes32, number);
    (block.detached, block.spreads) = (Some(Protection { loss: 0.1, max_packet: 512 }), spreads);
    block
}

fn restored(datagrams: &[Vec<u8>]) -> Vec<String> {
    let mut reader = ManifestReader::default();
    datagrams.iter().flat_map(|datagram| reader.read(datagram)).map(hex::encode).collect()
}

fn marks() -> Value {
    let mut block = manifest_block(9, false);
    block.add(&Stream::named(STREAM), 23, Some(Piece::of_mark(Mark::End)), &[], 0);
    let shards = datagrams(&block.sign_with_salt(*b"twelve bytes").unwrap());
    json!({ "stream": STREAM, "mark": "end", "sequence": 23, "manifest": restored(&shards)[0] })
}

/// Two manifests of unequal size, with their repairs.
fn repaired() -> Value {
    let (mut repairer, mut shards, mut repairs) = (Repairer::default(), Vec::new(), Vec::new());
    for (number, sequences) in (0..).zip([0..20, 20..23]) {
        let mut block = manifest_block(number, true);
        sequences.for_each(|at| block.add(&Stream::named(STREAM), at, None, &payload(at), 0));
        let signed = block.sign_with_salt(*b"twelve bytes").unwrap();
        signed.protect(&mut repairer, &mut repairs).unwrap();
        assert!(repairs.is_empty());
        shards.extend(datagrams(&signed));
    }
    repairer.finish(&mut repairs).unwrap();
    assert_eq!(restored(&repairs[..shards.len()]), restored(&shards));
    let in_hex = |all: &[Vec<u8>]| Vec::from_iter(all.iter().map(hex::encode));
    json!({
        "stream": STREAM,
        "payloads": in_hex(&Vec::from_iter((0..23).map(payload))),
        "manifests": restored(&shards),
        "shards": in_hex(&shards),
        "repairs": in_hex(&repairs),
    })
}

#[test]
fn vectors_are_current() {
    let file = json!({ "packets": packets(), "marks": marks(), "repaired": repaired() });
    crate::published::assert_is("runs.json", &file);
}
