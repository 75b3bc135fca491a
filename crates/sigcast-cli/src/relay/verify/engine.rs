//! The library's two verifiers behind one face.

use anyhow::Result;
use sigcast::Timestamp;
use sigcast::flow::{
    Arrival, Counters, DetachedVerifier, Stream, Trust, Verdict, Verifier, VerifierOptions,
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

    /// Reports by tag. The arrivals' tags count up from `first_tag`.
    pub(super) fn judge(
        &mut self,
        arrivals: &[Arrival<'_>],
        (first_tag, are_shards): (u64, bool),
        pool: &Pool,
        mut report: impl FnMut(u64, Verdict<'_>),
    ) {
        match self {
            Self::Inline(verifier) => {
                let report =
                    |at: usize, verdict: Verdict<'_>| report(first_tag + at as u64, verdict);
                if pool.is_shared() {
                    verifier.verify_on(pool, arrivals, report)
                } else {
                    verifier.verify(arrivals, report)
                }
            }
            Self::Detached(verifier) if are_shards => verifier.shards(arrivals, report),
            Self::Detached(verifier) => verifier.payloads(arrivals, report),
        }
    }

    pub(super) fn give_up(&mut self, now: Option<Timestamp>, report: impl FnMut(u64, Verdict<'_>)) {
        match (self, now) {
            (Self::Detached(verifier), Some(now)) => verifier.expire(now, report),
            (Self::Detached(verifier), None) => verifier.finish(report),
            (Self::Inline(_), _) => {}
        }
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
