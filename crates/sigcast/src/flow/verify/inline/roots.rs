//! The signature check of an inline flow: the only way from a claimed root to a signed one.

use arrayvec::ArrayVec;
use sigcast_core::hash::Digest;
use sigcast_core::packet::binding::{Binding, SignedMessage};
use sigcast_core::packet::wire::Header;
use sigcast_core::tree::Trail;
use sigcast_core::{Stream, Timestamp};

use crate::key::VerifyingKey;
use crate::scheme::{Check, LANES};

/// A key and a stream that a packet's hints allow. Hints are one byte, so there may be several.
#[derive(Clone, Copy)]
pub(super) struct Guess {
    /// A position among the verifier's keys.
    pub(super) key: usize,
    pub(super) binding: Binding,
    pub(super) stream: Stream,
}

/// The root that one packet leads to under a guess.
pub(super) struct Root {
    pub(super) guess: Guess,
    pub(super) trail: Trail,
    pub(super) message: SignedMessage,
}

pub(super) struct ClaimedRoot<'a> {
    root: Root,
    signed_at: Timestamp,
    signature: &'a [u8],
}

/// A passed check. Only [`check_together`] makes one.
pub(super) struct SignedRoot(Root);

impl Guess {
    #[inline]
    pub(super) fn is(&self, key: usize, stream: &Stream) -> bool {
        self.key == key && self.stream == *stream
    }
}

impl<'a> ClaimedRoot<'a> {
    /// `leaf` is the packet's under `guess`.
    pub(super) fn new(guess: Guess, header: &Header, datagram: &'a [u8], leaf: &Digest) -> Self {
        let trail = guess.binding.climb(header, datagram, leaf);
        let message = guess.binding.signed_message(&header.block, trail.root());
        let (signed_at, signature) = (header.block.name.id, header.signature(datagram));
        Self { root: Root { guess, trail, message }, signed_at, signature }
    }
}

impl SignedRoot {
    pub(super) fn get(&self) -> &Root {
        &self.0
    }
}

/// Checks up to [`LANES`] claims whose guess is `key`, and gives the outcome of each in order.
pub(super) fn check_together<'a, I: Iterator<Item = ClaimedRoot<'a>>>(
    key: &VerifyingKey,
    claims: I,
) -> ArrayVec<Option<SignedRoot>, LANES> {
    let claims: ArrayVec<_, LANES> = claims.collect();
    let mut checks: ArrayVec<_, LANES> = claims
        .iter()
        .map(|claim| Check::new(&claim.root.message, claim.signature).at(claim.signed_at))
        .collect();
    key.verify_all(&mut checks);
    let verdicts: ArrayVec<_, LANES> = checks.into_iter().map(|check| check.is_valid).collect();
    let outcomes = claims.into_iter().zip(verdicts);
    outcomes.map(|(claim, is_valid)| is_valid.then_some(SignedRoot(claim.root))).collect()
}
