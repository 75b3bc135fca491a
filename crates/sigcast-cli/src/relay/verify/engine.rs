//! The library's two verifiers behind one face.

use anyhow::Result;
use sigcast::Timestamp;
use sigcast::flow::{
    Arrival, Counters, DetachedVerifier, Finding, Stream, Trust, Verdict, Verifier, VerifierOptions,
};
use sigcast::key::KeyId;

use crate::relay::Pool;

pub(super) enum Engine {
    Inline(Box<Verifier>),
    Detached(Box<DetachedVerifier>),
}

macro_rules! either {
    ($engine:expr, $verifier:ident => $call:expr) => {
        match $engine {
            Engine::Inline($verifier) => $call,
            Engine::Detached($verifier) => $call,
        }
    };
}

impl Engine {
    pub(super) fn new(
        keys: &[Trust],
        options: &VerifierOptions,
        is_detached: bool,
    ) -> Result<Self> {
        Ok(match is_detached {
            false => Self::Inline(Verifier::new(keys.to_vec(), options)?.into()),
            true => Self::Detached(DetachedVerifier::new(keys.to_vec(), options)?.into()),
        })
    }

    pub(super) fn is_detached(&self) -> bool {
        matches!(self, Self::Detached(_))
    }

    /// Reports by tag.
    pub(super) fn judge(
        &mut self,
        arrivals: &[Arrival<'_>],
        are_shards: bool,
        pool: &Pool,
        report: impl FnMut(u64, Verdict<'_>),
    ) {
        match self {
            Self::Inline(verifier) => {
                verifier.verify_or_hold(pool.is_shared().then_some(pool), arrivals, report)
            }
            Self::Detached(verifier) if are_shards => verifier.shards(arrivals, report),
            Self::Detached(verifier) => verifier.payloads(arrivals, report),
        }
    }

    pub(super) fn give_up(&mut self, now: Option<Timestamp>, report: impl FnMut(u64, Verdict<'_>)) {
        match (self, now) {
            (Self::Detached(verifier), Some(now)) => verifier.expire(now, report),
            (Self::Detached(verifier), None) => verifier.finish(report),
            (Self::Inline(verifier), now) => verifier.expire(now, report),
        }
    }

    pub(super) fn take_findings(&mut self, is_end: bool) -> Vec<Finding> {
        either!(self, verifier => verifier.take_findings(is_end).collect())
    }

    pub(super) fn listed_ahead(&self) -> usize {
        if let Self::Detached(verifier) = self { verifier.listed_ahead() } else { 0 }
    }

    pub(super) fn set_keys(&mut self, keys: &[Trust]) -> Result<()> {
        Ok(either!(self, verifier => verifier.set_keys(keys.to_vec()))?)
    }

    pub(super) fn raise_floor(&mut self, key: KeyId, floor: Timestamp) {
        either!(self, verifier => verifier.raise_floor(key, floor));
    }

    pub(super) fn counters(&self) -> Counters {
        either!(self, verifier => verifier.counters())
    }

    pub(super) fn lost_in(&self, stream: &Stream) -> u64 {
        either!(self, verifier => verifier.lost_in(stream))
    }
}
