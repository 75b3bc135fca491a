//! One epoch of a group. Each revocation begins another.

use std::sync::{Arc, LazyLock};

use super::charter::Charter;
use crate::bytes::Reader;
use crate::curve::{G1, G2, Gt, Lines, Scalar};
use crate::hash::{self, Digest};

pub(super) static G2_LINES: LazyLock<Lines> = LazyLock::new(|| Lines::new(G2::generator()));

/// An epoch as it is stored. Its points are decoded only when the epoch is used.
#[derive(Clone, PartialEq)]
pub(super) struct Epoch {
    /// In seconds since 1970.
    pub(super) start: u64,
    pub(super) change: Change,
    pub(super) w: [u8; 96],
}

#[derive(Clone, PartialEq)]
pub(super) enum Change {
    /// A new γ. Earlier epochs last for `grace` seconds more.
    Reissue { grace: u32, credentials: Digest },
    /// The bases are divided by γ + x, for the x of a revoked member.
    Public { x: [u8; 32], g1: [u8; 48], h1: [u8; 48] },
}

/// What an epoch's signatures are made and checked with.
pub(super) struct EpochKey {
    pub(super) charter: Arc<Charter>,
    pub(super) number: u16,
    /// Covers the group's id.
    pub(super) digest: Digest,
    pub(super) w: G2,
    pub(super) w_lines: Lines,
    pub(super) g1: G1,
    pub(super) h1: G1,
    /// Of the member whom a public update has shut out.
    pub(super) revoked_x: Option<Scalar>,
}

impl Epoch {
    pub(super) fn encode(&self) -> Vec<u8> {
        let change = match &self.change {
            Change::Reissue { grace, credentials } => {
                [&[0][..], &grace.to_be_bytes(), credentials].concat()
            }
            Change::Public { x, g1, h1 } => [&[1][..], x, g1, h1].concat(),
        };
        [&self.start.to_be_bytes()[..], &self.w, &change].concat()
    }

    pub(super) fn read(input: &mut Reader<'_>) -> Option<Self> {
        let (start, w) = (input.u64()?, input.take()?);
        let change = match input.take()? {
            [0] => Change::Reissue { grace: input.u32()?, credentials: input.take()? },
            [1] => Change::Public { x: input.take()?, g1: input.take()?, h1: input.take()? },
            _ => return None,
        };
        Some(Self { start, change, w })
    }

    /// The first second in which earlier epochs are void.
    pub(super) fn cutoff(&self) -> u64 {
        match self.change {
            Change::Reissue { grace, .. } => self.start.saturating_add(grace.into()),
            Change::Public { .. } => self.start,
        }
    }
}

impl EpochKey {
    pub(super) fn new(charter: &Arc<Charter>, number: u16, epoch: &Epoch) -> Option<Self> {
        let (revoked_x, g1, h1) = match &epoch.change {
            Change::Reissue { .. } => (None, charter.g1, charter.h1),
            Change::Public { x, g1, h1 } => {
                (Some(Scalar::decode(x)?), G1::decode(g1)?, G1::decode(h1)?)
            }
        };
        let w = G2::decode(&epoch.w)?;
        let parts = [&charter.id.as_bytes()[..], &number.to_be_bytes(), &epoch.encode()];
        let digest = hash::labelled("sigcast/1/group-epoch", &parts);
        let w_lines = Lines::new(w);
        Some(Self { charter: charter.clone(), number, digest, w, w_lines, g1, h1, revoked_x })
    }

    /// Whether `quotient` is `point` divided by γ + x.
    pub(super) fn is_quotient(&self, quotient: G1, point: G1, x: Scalar) -> bool {
        Gt::product([(quotient, &self.w_lines), (quotient * x - point, &G2_LINES)]) == Gt::default()
    }

    /// An issuer who could choose the bases freely could sign in any member's name.
    pub(super) fn follows(&self, earlier: &Self) -> bool {
        self.revoked_x.is_none_or(|x| {
            self.w.encode() == earlier.w.encode()
                && self.is_quotient(self.g1, earlier.g1, x)
                && self.is_quotient(self.h1, earlier.h1, x)
        })
    }
}
