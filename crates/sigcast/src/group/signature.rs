//! The group signature of Boneh, Boyen and Shacham, with a secret y that the issuer never sees.
//!
//! A signature is T1, T2, T3, c, and the responses for α, β, x, δ1, δ2 and y. The incremental suite adds R1, R2, R4, R5 and R3.

use super::charter::Suite;
use super::epoch::{EpochKey, G2_LINES};
use crate::curve::{G1, Gt, Scalar};
use crate::hash::{self, Digest};
use crate::random;

pub(super) const POINTS_LEN: usize = 3 * 48;
pub(super) const COMPACT_LEN: usize = POINTS_LEN + 7 * 32;
pub(super) const COMMITMENTS_LEN: usize = 4 * 48 + Gt::LEN;

/// The R that is in GT, and last in the signature.
const PAIRED: usize = 4;

impl Suite {
    pub(super) fn signature_len(self) -> usize {
        COMPACT_LEN + if self == Self::Incremental { COMMITMENTS_LEN } else { 0 }
    }
}

/// All that does not depend on the message.
pub(super) fn commitment(points: &[u8], commitments: &[u8]) -> Digest {
    hash::labelled("sigcast/1/group-commitment", &[points, commitments])
}

pub(super) fn challenge(key: &EpochKey, message: &Digest, commitment: &[u8]) -> Scalar {
    Scalar::hash("sigcast/1/group-challenge", &[&key.digest, message, commitment])
}

pub(super) fn verify(key: &EpochKey, message: &Digest, signature: &[u8]) -> bool {
    signature.len() == key.charter.suite.signature_len()
        && check(key, message, signature) == Some(true)
}

fn check(key: &EpochKey, message: &Digest, signature: &[u8]) -> Option<bool> {
    let (points, rest) = signature.split_at(POINTS_LEN);
    let (scalars, carried) = rest.split_at(COMPACT_LEN - POINTS_LEN);
    let (encoded, zeros) = (points.as_chunks().0, [Scalar::default(); 7]);
    let mut proof = Proof { key, points: encoded, decoded: [None; 3], scalars: zeros };
    for (scalar, bytes) in proof.scalars.iter_mut().zip(scalars.as_chunks().0) {
        *scalar = Scalar::decode(bytes)?;
    }
    let is_challenge = |commitments: &[u8]| {
        challenge(key, message, &commitment(points, commitments)).encode() == scalars[..32]
    };
    if carried.is_empty() {
        let commitments =
            (0..=PAIRED).map(|which| proof.commitment(which)).collect::<Option<Vec<_>>>()?;
        return Some(is_challenge(&commitments.concat()));
    }
    if !is_challenge(carried) {
        return Some(false);
    }
    let (mut order, lots) = ([0, 1, 2, 3, PAIRED], random::array::<5>().unwrap_or_default());
    order.sort_by_key(|&which| lots[which]);
    Some(order.into_iter().all(|which| {
        proof.commitment(which).is_some_and(|expected| carried[48 * which..].starts_with(&expected))
    }))
}

struct Proof<'a> {
    key: &'a EpochKey,
    points: &'a [[u8; 48]],
    /// A subgroup check is dear, so a point is decoded only when an equation needs it.
    decoded: [Option<G1>; 3],
    scalars: [Scalar; 7],
}

impl Proof<'_> {
    /// R1, R2, R4, R5 or R3, as the responses give it.
    fn commitment(&mut self, which: usize) -> Option<Vec<u8>> {
        let [c, s_alpha, s_beta, s_x, s_delta1, s_delta2, s_y] = self.scalars;
        let (key, at) = (self.key, if which == PAIRED { 2 } else { which % 2 });
        let t =
            *self.decoded[at].insert(self.decoded[at].or_else(|| G1::decode(&self.points[at]))?);
        let tables = key.charter.tables();
        let point = match which {
            0 => tables.u.times_vartime(s_alpha) - t * c,
            1 => tables.v.times_vartime(s_beta) - t * c,
            2 => t * s_x - tables.u.times_vartime(s_delta1),
            3 => t * s_x - tables.v.times_vartime(s_delta2),
            _ => {
                let bases = match key.revoked_x {
                    None => tables.h1.times_vartime(s_y) + tables.g1.times_vartime(c),
                    Some(_) => key.h1 * s_y + key.g1 * c,
                };
                let with_g2 = t * s_x - tables.h.times_vartime(s_delta1 + s_delta2) - bases;
                let with_w = t * c - tables.h.times_vartime(s_alpha + s_beta);
                let paired = Gt::product([(with_g2, &G2_LINES), (with_w, &key.w_lines)]);
                return Some(paired.encode().into());
            }
        };
        Some(point.encode().into())
    }
}
