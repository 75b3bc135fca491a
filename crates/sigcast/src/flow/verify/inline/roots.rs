//! The signature check of an inline flow: the only way from a claimed root to a signed one.

use arrayvec::ArrayVec;
use sigcast_core::Stream;
use sigcast_core::hash::Digest;
use sigcast_core::packet::binding::{Binding, SignedMessage};
use sigcast_core::packet::wire::Header;
use sigcast_core::tree::Trail;

use crate::key::VerifyingKey;
use crate::scheme::{Check, LANES};

/// A key and a stream that a packet's hints allow. Hints are one byte, so there may be several.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Guess {
    /// A position among the verifier's keys.
    pub(super) key: usize,
    pub(super) stream: Stream,
}

/// The root that one packet leads to under a guess.
pub(super) struct Root {
    pub(super) guess: Guess,
    pub(super) binding: Binding,
    pub(super) trail: Trail,
    pub(super) message: SignedMessage,
}

pub(super) struct ClaimedRoot {
    root: Root,
    /// Only [`check_together`] sets it.
    is_signed: bool,
}

/// A passed check.
#[derive(Clone, Copy)]
pub(super) struct SignedRoot<'a>(&'a Root);

impl ClaimedRoot {
    /// `hashed` is the packet's leaf under `guess` and `binding`, and perhaps its nearest ancestors.
    #[inline]
    pub(super) fn new(
        (guess, binding): (Guess, &Binding),
        header: &Header,
        datagram: &[u8],
        hashed: &[Digest],
    ) -> Self {
        let trail = binding.climb(header, datagram, hashed);
        let message = binding.signed_message(&header.block, trail.root());
        Self { root: Root { guess, binding: *binding, trail, message }, is_signed: false }
    }

    pub(super) fn signed(&self) -> Option<SignedRoot<'_>> {
        self.is_signed.then_some(SignedRoot(&self.root))
    }
}

impl<'a> SignedRoot<'a> {
    pub(super) fn get(self) -> &'a Root {
        self.0
    }
}

/// Checks up to [`LANES`] claims whose guess is `key`. Each comes with its own packet.
pub(super) fn check_together<'a>(
    key: &VerifyingKey,
    claims: impl Iterator<Item = (&'a mut ClaimedRoot, &'a Header, &'a [u8])>,
) {
    let (mut checks, mut verdicts) = (ArrayVec::<_, LANES>::new(), ArrayVec::<_, LANES>::new());
    for (ClaimedRoot { root, is_signed }, header, datagram) in claims {
        checks.push(Check::new(&root.message, header.signature(datagram)).at(header.block.name.id));
        verdicts.push(is_signed);
    }
    key.verify_all(&mut checks);
    verdicts.iter_mut().zip(&checks).for_each(|(verdict, check)| **verdict = check.is_valid);
}
