//! Makes the vectors of `docs/vectors/`, and holds the files and the verifiers to them.

use curve25519_dalek::{EdwardsPoint, Scalar};
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

mod detached;
mod runs;

use sigcast_core::packet::binding::{self, Binding};
use sigcast_core::packet::wire::{BlockFields, BlockName, Header, Version};

use super::sign::block::{Block, Buffers};
use super::*;
use crate::key::SecretKey;
use crate::{Timestamp, tree};

const SEED: [u8; 32] = [0x5a; 32];
const STREAM: &str = "239.1.2.3:5000";
const TIME: Timestamp = Timestamp::from_micros(1_800_000_000_123_456);

fn key() -> SecretKey {
    let pkcs8 = hex::decode("302e020100300506032b657004220420").unwrap();
    SecretKey::parse(&[&pkcs8[..], &SEED].concat()).unwrap()
}

fn fields(degree: Degree, node_width: NodeWidth) -> BlockFields {
    let key_hint = key().public_key().id().hint();
    let (name, count, signature_len) = (BlockName { id: TIME, salt: [0; 12] }, 0, 64);
    let (ends_flow, version) = (false, Version::One);
    BlockFields { name, count, signature_len, degree, node_width, key_hint, ends_flow, version }
}

fn payload(index: u32) -> Vec<u8> {
    format!("payload {index}").repeat(index as usize % 9).into_bytes()
}

fn packet(
    fields: BlockFields,
    stream: &str,
    index: u32,
    count: u32,
    piece: Option<Piece>,
) -> Vec<u8> {
    let mut block = Block::new(key(), fields, Buffers::default());
    for at in 0..count {
        block.add(&Stream::named(stream), 1000 + at, piece, &payload(at), 4096);
    }
    let signed = block.sign_with_salt(*b"twelve bytes").unwrap();
    signed.packets().nth(index as usize).unwrap().bytes().to_vec()
}

fn spliced(packet: &[u8], range: std::ops::Range<usize>, bytes: &[u8]) -> Vec<u8> {
    [&packet[..range.start], bytes, &packet[range.end..]].concat()
}

fn flipped(packet: &[u8], at: usize, bits: u8) -> Vec<u8> {
    spliced(packet, at..at + 1, &[packet[at] ^ bits])
}

/// The same signature with the group's order added to `S`.
fn with_unreduced_s(packet: &[u8]) -> Vec<u8> {
    let mut carry = 1;
    let sum = packet[60..92].iter().zip((-Scalar::ONE).to_bytes()).map(|(&s, order_less_one)| {
        let sum = u16::from(s) + u16::from(order_less_one) + carry;
        carry = sum >> 8;
        sum as u8
    });
    spliced(packet, 60..92, &sum.collect::<Vec<_>>())
}

/// A signature whose `R` is the neutral point. It satisfies the equation of RFC 8032.
fn with_small_order_r(packet: &[u8]) -> Vec<u8> {
    let header = Header::parse(packet).unwrap();
    let (block, binding) = (&header.block, Binding::new(&key().public_key().id(), &header.block));
    let prefix = binding.context.leaf_prefix(Stream::named(STREAM).subject());
    let leaf = binding::leaf(prefix, &header.leaf, header.payload(packet)).digest();
    let trail =
        tree::climb(block.shape(), &binding.context, header.leaf.index, &leaf, header.path(packet));
    let dalek = ed25519_dalek::SigningKey::from_bytes(&SEED);
    let r = EdwardsPoint::default().compress().0;
    let hash = Sha512::new().chain_update(r).chain_update(dalek.verifying_key());
    let hash = hash.chain_update(binding.signed_message(block, trail.root()));
    let s = Scalar::from_bytes_mod_order_wide(&hash.finalize().into()) * dalek.to_scalar();
    spliced(packet, 28..92, &[r, s.to_bytes()].concat())
}

fn accepted() -> Vec<Value> {
    use NodeWidth::*;
    let degree = |children| Degree::new(children).unwrap();
    let binary = fields(Degree::BINARY, Bytes32);
    let piece = Some(Piece { payload_id: *b"some id!", index: 1, count: 3 });
    let cases = [
        ("block of one, empty payload", binary, STREAM, 0, 1, None),
        ("binary tree", binary, STREAM, 5, 8, None),
        ("leaf promoted twice", binary, STREAM, 4, 5, None),
        ("sibling of a promoted node", binary, STREAM, 1, 5, None),
        ("promoted between two steps", binary, STREAM, 9, 10, None),
        (
            "16-byte nodes, largest short place",
            fields(Degree::BINARY, Bytes16),
            STREAM,
            15,
            16,
            None,
        ),
        (
            "20-byte nodes, smallest long place",
            fields(Degree::BINARY, Bytes20),
            STREAM,
            8,
            17,
            None,
        ),
        ("16-byte nodes, block of one", fields(Degree::BINARY, Bytes16), STREAM, 0, 1, None),
        ("block of 300", binary, STREAM, 277, 300, None),
        ("degree 3", fields(degree(3), Bytes32), STREAM, 10, 11, None),
        ("degree 4, middle child", fields(degree(4), Bytes20), STREAM, 6, 23, None),
        ("long degree", fields(degree(64), Bytes16), STREAM, 65, 67, None),
        ("star", fields(Degree::STAR, Bytes32), STREAM, 2, 5, None),
        ("star of one", fields(Degree::STAR, Bytes32), STREAM, 0, 1, None),
        ("end of flow", BlockFields { ends_flow: true, ..binary }, STREAM, 1, 2, None),
        ("piece", binary, STREAM, 2, 3, piece),
        ("unnamed stream", binary, "", 1, 2, None),
        ("stream name beyond ASCII", binary, "télémétrie", 1, 2, None),
    ];
    let vector =
        |(name, fields, stream, index, count, piece): (&str, _, _, _, _, Option<Piece>)| {
            json!({
                "name": name,
                "stream": stream,
                "packet": hex::encode(packet(fields, stream, index, count, piece)),
                "result": if piece.is_some() { "piece" } else { "payload" },
                "content": hex::encode(payload(index)),
            })
        };
    cases.into_iter().map(vector).collect()
}

fn refused() -> Vec<Value> {
    use Rejection::*;
    let binary = fields(Degree::BINARY, NodeWidth::Bytes32);
    let good = packet(binary, STREAM, 1, 4, None);
    let pair = packet(binary, STREAM, 1, 2, None);
    let piece =
        packet(binary, STREAM, 1, 2, Some(Piece { payload_id: [7; 8], index: 1, count: 3 }));
    let same_hint = |name: &String| Stream::named(name).hint() == Stream::named(STREAM).hint();
    let twin_stream = (0..).map(|n| format!("twin {n}")).find(same_hint).unwrap();
    let cases = [
        ("empty datagram", vec![], Unsigned),
        ("MPEG-TS", vec![0x47; 188], Unsigned),
        ("another version", flipped(&good, 0, 0x20), Unsigned),
        ("cut in the header", good[..27].to_vec(), Malformed),
        ("cut in the path", good[..155].to_vec(), Malformed),
        ("reserved node width", flipped(&good, 1, 0xc0), Malformed),
        ("index equal to count", spliced(&good, 27..28, &[0x43]), Malformed),
        (
            "long place for a count of 16",
            flipped(&spliced(&packet(binary, STREAM, 1, 16, None), 27..28, &[0, 1, 0, 15]), 0, 4),
            Malformed,
        ),
        ("long degree of 63", flipped(&spliced(&good, 28..28, &[0, 63]), 1, 3), Malformed),
        ("first byte kept for other records", flipped(&good, 0, 0x3f), Unsigned),
        ("needless long place", flipped(&spliced(&good, 27..28, &[0, 1, 0, 3]), 0, 4), Malformed),
        ("needless long degree", flipped(&spliced(&good, 28..28, &[0, 2]), 1, 3), Malformed),
        ("needless signature length", flipped(&spliced(&good, 28..28, &[0, 64]), 0, 8), Malformed),
        ("piece index equal to piece count", spliced(&piece, 36..38, &[0, 3]), Malformed),
        ("piece count of one", spliced(&piece, 36..40, &[0, 0, 0, 1]), Malformed),
        ("other key hint", flipped(&good, 21, 1), UnknownKey),
        ("other stream", packet(binary, "239.1.2.4:5000", 1, 4, None), WrongStream),
        ("other stream with the same hint", packet(binary, &twin_stream, 1, 4, None), BadSignature),
        ("end flag set", flipped(&good, 0, 1), BadSignature),
        ("binary pair relabelled as a star", flipped(&pair, 1, 2), BadSignature),
        ("node width changed", flipped(&good, 1, 0x80), BadSignature),
        ("time changed", flipped(&good, 8, 1), BadSignature),
        ("salt changed", flipped(&good, 9, 1), BadSignature),
        ("sequence changed", flipped(&good, 26, 1), BadSignature),
        ("index changed", flipped(&good, 27, 0x10), BadSignature),
        ("count changed", flipped(&good, 27, 0x01), BadSignature),
        ("signature changed", flipped(&good, 28, 1), BadSignature),
        ("signature of 63 bytes", flipped(&spliced(&good, 28..29, &[0, 63]), 0, 8), BadSignature),
        ("unreduced S", with_unreduced_s(&good), BadSignature),
        ("R of small order", with_small_order_r(&good), BadSignature),
        ("path changed", flipped(&good, 155, 1), BadSignature),
        ("payload changed", flipped(&good, 156, 1), BadSignature),
        ("byte appended", [&good[..], &[0]].concat(), BadSignature),
        ("last byte dropped", good[..good.len() - 1].to_vec(), BadSignature),
        ("piece marks changed", flipped(&piece, 28, 1), BadSignature),
        ("piece passed off as whole", flipped(&spliced(&piece, 28..40, &[]), 0, 2), BadSignature),
        (
            "piece marks moved into the payload",
            flipped(&[&spliced(&piece, 28..40, &[]), &piece[28..40]].concat(), 0, 2),
            BadSignature,
        ),
    ];
    let vector = |(name, packet, reason): (&str, Vec<u8>, Rejection)| json!({ "name": name, "stream": STREAM, "packet": hex::encode(packet), "result": reason.name() });
    cases.into_iter().map(vector).collect()
}

#[test]
fn vectors_are_current() {
    let file = json!({
        "secret_seed": hex::encode(SEED),
        "public_key": hex::encode(ed25519_dalek::SigningKey::from_bytes(&SEED).verifying_key()),
        "key_id": hex::encode(key().public_key().id().as_bytes()),
        "vectors": ([accepted(), refused()].concat()),
    });
    crate::published::assert_is("flow.json", &file);
}

#[test]
fn both_verifiers_give_each_vector_its_result() {
    let public = key().public_key().clone();
    for vector in [accepted(), refused(), runs::packets()].concat() {
        let text = |field: &str| vector[field].as_str().unwrap_or_default();
        let (datagram, stream) =
            (hex::decode(text("packet")).unwrap(), Stream::named(text("stream")));
        let alone =
            match Packet::parse(&datagram).and_then(|packet| packet.verify(&public, &stream)) {
                Ok(Content::Payload(bytes)) => ("payload", hex::encode(bytes)),
                Ok(Content::Piece(_, bytes)) => ("piece", hex::encode(bytes)),
                Ok(Content::Mark(_)) => ("mark", String::new()),
                Ok(other) => panic!("{other:?}"),
                Err(reason) => (reason.name(), String::new()),
            };
        assert_eq!(alone, (text("result"), text("content").into()), "{}", text("name"));

        let mut verifier = Verifier::new([public.clone()], &VerifierOptions::new()).unwrap();
        let mut results = Vec::new();
        verifier.verify(&[Arrival::new(&datagram, stream, TIME)], |_, verdict| {
            results.push(match verdict {
                Verdict::Delivered(_) => "payload",
                Verdict::Piece => "piece",
                Verdict::Mark => "mark",
                Verdict::Rejected(reason) => reason.name(),
                other => panic!("{other:?}"),
            });
        });
        assert_eq!(results, [text("result")], "{}", text("name"));
    }
}
