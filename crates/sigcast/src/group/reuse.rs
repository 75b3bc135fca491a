//! Finds two different signatures from one token. Together they give away their member's key.

use std::collections::HashMap;

use super::debug_as;
use crate::hash::Digest;
use crate::key::KeyId;

/// A live verifier remembers at least this many tokens and at most twice as many, in about 12 MiB.
const GENERATION: usize = 1 << 17;

/// Proof that a member's key is public, so that anyone can sign for an epoch of its group.
///
/// A verifier cannot tell that member's packets from the others', so it refuses the whole epoch.
#[derive(Clone)]
#[non_exhaustive]
pub struct Exposure {
    /// The id of the member's group.
    pub group: KeyId,
    /// The epoch that is refused.
    pub epoch: u16,
    /// The later of the two packets, with its trailer. It opens to the member who must be revoked.
    pub packet: Vec<u8>,
}

/// The tokens of the signatures that have been checked and found valid.
pub(super) struct SpentTokens {
    /// From the end of a token's T1 to the start of the id of the claim that it signed.
    latest: HashMap<[u8; 16], [u8; 8]>,
    earlier: HashMap<[u8; 16], [u8; 8]>,
    is_bounded: bool,
}

impl SpentTokens {
    pub(super) fn new(is_bounded: bool) -> Self {
        Self { latest: HashMap::new(), earlier: HashMap::new(), is_bounded }
    }

    /// Records a valid signature, and returns whether its token has made a different one.
    pub(super) fn is_reused(&mut self, t1: &[u8; 48], claim: &Digest) -> bool {
        if self.is_bounded && self.latest.len() >= GENERATION {
            self.earlier = std::mem::take(&mut self.latest);
        }
        let (token, claim) = (t1.as_chunks().0[2], claim.as_chunks().0[0]);
        let first = self.earlier.get(&token).copied().unwrap_or(claim);
        *self.latest.entry(token).or_insert(first) != claim
    }
}

debug_as!(Exposure, |this| "Exposure({}, epoch {})", this.group, this.epoch);

#[test]
fn a_bounded_memory_keeps_a_whole_generation_and_no_more_than_two() {
    let t1 = |n: usize| std::array::from_fn(|at| (n >> (8 * (at % 4))) as u8);
    let mut spent = SpentTokens::new(true);
    assert!((0..=2 * GENERATION).all(|n| !spent.is_reused(&t1(n), &[1; 32])));
    assert!(spent.latest.len() + spent.earlier.len() <= 2 * GENERATION);
    assert!(!spent.is_reused(&t1(GENERATION), &[1; 32]));
    assert!(spent.is_reused(&t1(GENERATION + 1), &[2; 32]));
}
