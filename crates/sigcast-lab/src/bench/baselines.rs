//! What someone would build without sigcast, from the best libraries at hand.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use aws_lc_rs::hmac;
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, ParsedPublicKey};
use ed25519_dalek::{Signature, Signer, SigningKey, Verifier};
use sha2::{Digest, Sha256};

use super::Verb;

const SEED: [u8; 32] = [1; 32];

pub(super) fn seconds_each(count: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work()?;
    Ok(started.elapsed().as_secs_f64() / count as f64)
}

/// The mean of the seconds that `count` runs of `work` take.
pub(super) fn repeated<T>(count: usize, mut work: impl FnMut() -> Result<T>) -> Result<f64> {
    seconds_each(count, || (0..count).try_for_each(|_| work().map(drop)))
}

/// The mean of the seconds that `work` takes for each payload.
fn each<T>(payloads: &[Vec<u8>], work: impl Fn(&[u8]) -> T) -> Result<f64> {
    seconds_each(payloads.len(), || {
        payloads.iter().for_each(|payload| _ = black_box(work(payload)));
        Ok(())
    })
}

/// The key is set up once, as a real sender would.
pub(super) fn hmac(payloads: &[Vec<u8>]) -> Result<f64> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &SEED);
    each(payloads, |payload| hmac::sign(&key, payload))
}

pub(super) fn ed25519(verb: Verb, payloads: &[Vec<u8>]) -> Result<f64> {
    if verb == Verb::Sign { ed25519_sign(payloads) } else { ed25519_verify(payloads) }
}

/// The faster of aws-lc and dalek.
fn ed25519_sign(payloads: &[Vec<u8>]) -> Result<f64> {
    let aws = Ed25519KeyPair::from_seed_unchecked(&SEED).map_err(|e| anyhow!("{e}"))?;
    let dalek = SigningKey::from_bytes(&SEED);
    let with_aws = each(payloads, |payload| aws.sign(payload))?;
    Ok(with_aws.min(each(payloads, |payload| dalek.sign(payload))?))
}

/// The faster of aws-lc and dalek, the latter without the strict checks.
fn ed25519_verify(payloads: &[Vec<u8>]) -> Result<f64> {
    let pair = Ed25519KeyPair::from_seed_unchecked(&SEED).map_err(|e| anyhow!("{e}"))?;
    let aws = ParsedPublicKey::new(&ED25519, pair.public_key()).map_err(|e| anyhow!("{e}"))?;
    let dalek = SigningKey::from_bytes(&SEED);
    let signatures: Vec<Signature> = payloads.iter().map(|payload| dalek.sign(payload)).collect();
    let dalek = dalek.verifying_key();
    let time = |verify: &dyn Fn(&[u8], &Signature) -> bool| {
        seconds_each(payloads.len(), || {
            let mut signed = payloads.iter().zip(&signatures);
            ensure!(signed.all(|(payload, signature)| verify(payload, signature)));
            Ok(())
        })
    };
    let with_aws =
        time(&|payload, signature| aws.verify_sig(payload, &signature.to_bytes()).is_ok())?;
    Ok(with_aws.min(time(&|payload, signature| dalek.verify(payload, signature).is_ok())?))
}

/// A binary tree of 16 packets with 16-byte nodes, from one `sha2` call a hash and dalek.
/// A packet is its index, the signature, the path and the payload.
pub(super) struct PlainTree {
    key: SigningKey,
    packets: Vec<Vec<u8>>,
}

const LEAVES: usize = 16;
const DEPTH: usize = 4;
type Node = [u8; 16];

impl PlainTree {
    pub(super) fn new() -> Self {
        Self { key: SigningKey::from_bytes(&SEED), packets: Vec::new() }
    }

    pub(super) fn time(&mut self, verb: Verb, payloads: &[Vec<u8>]) -> Result<f64> {
        if verb == Verb::Sign { self.sign(payloads) } else { self.verify() }
    }

    fn sign(&mut self, payloads: &[Vec<u8>]) -> Result<f64> {
        self.packets.resize_with(payloads.len(), Vec::new);
        seconds_each(payloads.len(), || {
            for (block, packets) in payloads.chunks(LEAVES).zip(self.packets.chunks_mut(LEAVES)) {
                // Node n has the children 2n and 2n + 1.
                let mut tree = [Node::default(); 2 * LEAVES];
                for (leaf, payload) in tree[LEAVES..].iter_mut().zip(block) {
                    *leaf = hash(0, payload, &[]);
                }
                for node in (1..LEAVES).rev() {
                    tree[node] = hash(1, &tree[2 * node], &tree[2 * node + 1]);
                }
                let signature = self.key.sign(&tree[1]).to_bytes();
                for (index, (packet, payload)) in packets.iter_mut().zip(block).enumerate() {
                    packet.clear();
                    packet.push(index as u8);
                    packet.extend(signature);
                    (0..DEPTH)
                        .for_each(|level| packet.extend(tree[((LEAVES + index) >> level) ^ 1]));
                    packet.extend_from_slice(payload);
                }
            }
            Ok(())
        })
    }

    /// Verifies what was last signed, with the latest verified root cached.
    fn verify(&self) -> Result<f64> {
        let (key, mut verified_root) = (self.key.verifying_key(), None);
        seconds_each(self.packets.len(), || {
            for packet in &self.packets {
                let (index, signature) = (packet[0], &packet[1..65]);
                let (path, payload) = packet[65..].split_at(DEPTH * size_of::<Node>());
                let climb = |node: Node, (level, sibling): (usize, &[u8])| match index >> level & 1
                {
                    0 => hash(1, &node, sibling),
                    _ => hash(1, sibling, &node),
                };
                let root =
                    path.chunks(size_of::<Node>()).enumerate().fold(hash(0, payload, &[]), climb);
                if verified_root != Some(root) {
                    let is_valid = |signature| key.verify(&root, &signature).is_ok();
                    ensure!(Signature::from_slice(signature).is_ok_and(is_valid));
                    verified_root = Some(root);
                }
            }
            Ok(())
        })
    }
}

fn hash(kind: u8, first: &[u8], second: &[u8]) -> Node {
    let digest =
        Sha256::new().chain_update([kind]).chain_update(first).chain_update(second).finalize();
    digest.as_chunks().0[0]
}
