//! A packet that is to be opened, and the trustees' shares of its opening.

use super::charter::ORIGIN;
use super::public::Group;
use super::trailer::{Form, Trailer};
use super::{GroupError, VERSION, debug_as, signature, versioned};
use crate::curve::{G1, Scalar};
use crate::flow::Rejection;
use crate::hash::{self, Digest};
use crate::{Error, Timestamp};

/// A signed packet that has verified alone. Nothing else can be opened, since junk that is made from
/// a victim's signature would open to the victim.
pub struct Exhibit {
    group: Group,
    pub(super) packet: Vec<u8>,
    /// The epoch of the packet's signature.
    pub epoch: u16,
    /// When the packet was signed, by its sender's clock, in whole seconds.
    pub signed_at: Timestamp,
    /// Whether the packet is dated after its epoch had ended.
    pub is_late: bool,
    /// Whether the packet has the signature of a later packet's window. It then opens to the member who vouched for it.
    pub is_covered: bool,
    points: [G1; 3],
    /// The same wherever on its way the packet was captured.
    digest: Digest,
}

/// One trustee's part in opening one packet. With enough others it names the sender, so it is confidential.
#[derive(Clone)]
pub struct Share {
    /// The number of the trustee whom the share names.
    pub trustee: u8,
    pub(super) part: [u8; 48],
    pub(super) proof: [[u8; 32]; 3],
}

impl Exhibit {
    /// Verifies an IP packet with its trailer, whatever its date: a verifier that lacked an update
    /// may have delivered it after its epoch.
    pub fn new(group: &Group, packet: &[u8]) -> Result<Self, Rejection> {
        let trailer = Trailer::parse(packet)?;
        let key = trailer.key_in(group)?;
        let claim = trailer.claim(&mut Vec::new())?;
        if !signature::verify(&key, &claim.message, trailer.signature) {
            return Err(Rejection::BadSignature);
        }
        let point = |at: usize| {
            G1::decode(&trailer.signature.as_chunks().0[at]).ok_or(Rejection::BadSignature)
        };
        let covered = [&key.digest[..], &claim.leaf, &claim.id];
        Ok(Self {
            group: group.clone(),
            packet: packet.into(),
            epoch: key.number,
            signed_at: trailer.signed_at(),
            is_late: trailer.is_late(group, 0),
            is_covered: matches!(trailer.form, Form::Covered { .. }),
            points: [point(0)?, point(1)?, point(2)?],
            digest: hash::labelled("sigcast/1/group-exhibit", &covered),
        })
    }

    /// The group that the packet verified in.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// A digest of the signature and all that it signs, which names the packet in a log.
    pub fn digest(&self) -> [u8; 32] {
        self.digest
    }

    /// Whether a share is right, and was made for this packet and `case`.
    pub fn accepts(&self, case: &str, share: &Share) -> bool {
        self.checked(case, share).is_some()
    }

    /// The [id](super::Credential::id) of the sender's credential, from at least the threshold of
    /// shares. Any that is bad gives [`Error::BadShare`].
    pub fn open(&self, case: &str, shares: &[Share]) -> Result<[u8; 48], Error> {
        let mut parts = std::collections::BTreeMap::new();
        for share in shares {
            let part = self.checked(case, share).ok_or(Error::BadShare(share.trustee))?;
            parts.insert(share.trustee, part);
        }
        let charter = self.group.charter();
        let (needed, given) = (charter.threshold, parts.len());
        if given < needed.into() {
            return Err(GroupError::TooFewShares { needed, given }.into());
        }
        let mut sums = [G1::default(); 3];
        for (&own, &part) in &parts {
            let others =
                parts.keys().filter(|&&other| other != own).map(|&other| Scalar::from(other));
            let weight = others.fold(Scalar::from(1), |weight, other| {
                weight * other * (other - own.into()).inverse()
            });
            let [first, second] = charter.trustees[usize::from(own) - 1];
            sums = [sums[0] + first * weight, sums[1] + second * weight, sums[2] + part * weight];
        }
        if sums[..2] != [charter.v, charter.u] {
            return Err(GroupError::Misdealt.into());
        }
        Ok((self.points[2] - sums[2]).encode())
    }

    pub(super) fn mix(&self, [first, second]: [Scalar; 2]) -> G1 {
        self.points[0] * first + self.points[1] * second
    }

    pub(super) fn challenge(
        &self,
        case: &str,
        trustee: u8,
        part: &[u8; 48],
        commitments: [G1; 3],
    ) -> Scalar {
        let commitments = commitments.map(|point| point.encode());
        let parts =
            [&self.digest[..], &[trustee], part, commitments.as_flattened(), case.as_bytes()];
        Scalar::hash("sigcast/1/group-share", &parts)
    }

    fn checked(&self, case: &str, share: &Share) -> Option<G1> {
        let keys = self.group.charter().trustees.get(usize::from(share.trustee).checked_sub(1)?)?;
        let part = G1::decode(&share.part)?;
        let [c, first, second] = share.proof.each_ref().map(Scalar::decode);
        let (c, responses) = (c?, [first?, second?]);
        let [first, second] = [0, 1].map(|at| *ORIGIN * responses[at] - keys[at] * c);
        let commitments = [first, second, self.mix(responses) - part * c];
        let expected = self.challenge(case, share.trustee, &share.part, commitments);
        (expected.encode() == share.proof[0]).then_some(part)
    }
}

impl Share {
    /// The share in 146 bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&[VERSION, self.trustee][..], &self.part, self.proof.as_flattened()].concat()
    }

    /// Reads what [`Self::to_bytes`] wrote, and does not check it.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        versioned(bytes, |input| {
            let ([trustee], part) = (input.take()?, input.take()?);
            Some(Self { trustee, part, proof: [input.take()?, input.take()?, input.take()?] })
        })
    }
}

debug_as!(Exhibit, |this| "Exhibit({})", hex::encode(this.digest));
debug_as!(Share, |this| "Share({})", this.trustee);
