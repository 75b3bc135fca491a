//! What never changes in a group: its issuer, its trustees and its bases.

use std::sync::{LazyLock, OnceLock};

use super::VERSION;
use crate::bytes::Reader;
use crate::curve::{G1, PublicComb};
use crate::key::{KeyId, PublicKey, Scheme};

/// G, of which the opener's bases and the trustees' keys are multiples.
pub(super) static ORIGIN: LazyLock<G1> = LazyLock::new(|| G1::hash("sigcast/1/group-origin", &[]));

/// The form of a group's signatures. The suite is the same for all members, so that it tells none apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Suite {
    /// 368 bytes.
    Compact,
    /// 1,136 bytes, of which a corrupted one is refused sooner. That stops accidents, but no flood.
    Incremental,
}

pub(super) struct Charter {
    pub(super) bytes: Vec<u8>,
    pub(super) id: KeyId,
    pub(super) suite: Suite,
    pub(super) threshold: u8,
    pub(super) issuer: PublicKey,
    pub(super) u: G1,
    pub(super) v: G1,
    pub(super) h: G1,
    /// Each one's shares of ξ1 and ξ2, times G.
    pub(super) trustees: Vec<[G1; 2]>,
    /// These two come from the id, so nobody knows a relation between them and the rest.
    pub(super) g1: G1,
    pub(super) h1: G1,
    tables: OnceLock<Tables>,
}

pub(super) struct Tables {
    pub(super) u: PublicComb,
    pub(super) v: PublicComb,
    pub(super) h: PublicComb,
    pub(super) g1: PublicComb,
    pub(super) h1: PublicComb,
}

impl Charter {
    pub(super) fn encode(
        suite: Suite,
        threshold: u8,
        issuer: &PublicKey,
        bases: [G1; 3],
        trustees: &[[G1; 2]],
    ) -> Vec<u8> {
        let mut bytes = vec![VERSION, suite as u8, threshold, trustees.len() as u8];
        bytes.extend(issuer.as_bytes());
        bytes.extend(bases.iter().chain(trustees.as_flattened()).flat_map(G1::encode));
        bytes
    }

    pub(super) fn read(input: &mut Reader<'_>) -> Option<Self> {
        let start = input.0;
        let [VERSION, suite, threshold, count] = input.take()? else { return None };
        let suite = *[Suite::Compact, Suite::Incremental].get(usize::from(suite))?;
        let issuer = PublicKey::from_bytes(Scheme::Ed25519, input.slice(32)?).ok()?;
        let mut point = || G1::decode(&input.take()?);
        let (u, v, h) = (point()?, point()?, point()?);
        let trustees = (0..count).map(|_| Some([point()?, point()?])).collect::<Option<_>>()?;
        let bytes = start[..start.len() - input.0.len()].to_vec();
        let id = KeyId::of("group", &bytes);
        let [g1, h1] = ["sigcast/1/group-g1", "sigcast/1/group-h1"]
            .map(|label| G1::hash(label, id.as_bytes()));
        let tables = OnceLock::new();
        let charter =
            Self { bytes, id, suite, threshold, issuer, u, v, h, trustees, g1, h1, tables };
        (1..=count).contains(&threshold).then_some(charter)
    }

    /// Four megabytes, made at the first use.
    pub(super) fn tables(&self) -> &Tables {
        self.tables.get_or_init(|| {
            let [u, v, h, g1, h1] = [self.u, self.v, self.h, self.g1, self.h1].map(PublicComb::new);
            Tables { u, v, h, g1, h1 }
        })
    }
}
