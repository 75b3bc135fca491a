//! What becomes of a packet that claims to be a group's.

use std::sync::Arc;

use super::debug_as;
use super::pending::Cover;
use super::trailer::Trailer;
use crate::Timestamp;
use crate::flow::Rejection;
use crate::key::KeyId;

/// What a verifier made of one packet.
#[derive(Debug)]
#[non_exhaustive]
pub enum Verdict {
    /// Some member sent the packet, which is here for the first time.
    Delivered(Delivery),
    /// A copy of one that has been delivered.
    Duplicate,
    /// The packet could not be verified.
    Rejected(Rejection),
}

/// An authentic packet.
pub struct Delivery {
    pub(super) signed: Vec<u8>,
    /// The IP packet without its trailer.
    pub packet: Vec<u8>,
    pub(super) cover: Option<(Arc<Cover>, u8)>,
    /// The id of the sender's group.
    pub group: KeyId,
    /// The epoch of the packet's signature.
    pub epoch: u16,
    /// When the packet was signed, by its sender's clock, in whole seconds.
    pub signed_at: Timestamp,
}

impl Verdict {
    /// `delivered`, another variant's name in lower case, or a rejection's [reason](Rejection::name).
    pub fn name(&self) -> &'static str {
        match self {
            Self::Delivered(_) => "delivered",
            Self::Duplicate => "duplicate",
            Self::Rejected(reason) => reason.name(),
        }
    }
}

impl Delivery {
    /// The packet with a trailer that verifies and opens alone. One that a window has covered gets that
    /// window's signature, since its own was never checked.
    pub fn evidence(&self) -> Vec<u8> {
        let mut evidence = self.signed.clone();
        if let (Some((cover, index)), Ok(own)) = (&self.cover, Trailer::parse(&self.signed)) {
            cover.write(*index, &own, &mut evidence);
        }
        evidence
    }
}

debug_as!(Delivery, |this| "Delivery({} bytes from {})", this.packet.len(), this.group);
