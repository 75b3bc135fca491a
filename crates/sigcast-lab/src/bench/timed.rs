//! Times single calls, such as a key's signing and verifying.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sigcast::key::{KeySpec, Scheme, SecretKey};
use sigcast::lab;

use super::Verb;
use super::baselines::seconds_each;
use super::library::BATCH;

/// Signatures checked in turn, so that branches on their bits are not learnt.
pub(super) const SIGNATURES: usize = 32;

/// Calls `work` with 0, 1, 2 and so on, for about two milliseconds.
pub(super) fn seconds_a_call(mut work: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let (started, mut calls) = (Instant::now(), 0);
    while calls == 0 || started.elapsed() < Duration::from_millis(2) {
        // In growing batches, so that reading the clock counts for nothing.
        (calls..=2 * calls).try_for_each(|call| work(black_box(call)))?;
        calls = 2 * calls + 1;
    }
    Ok(started.elapsed().as_secs_f64() / calls as f64)
}

/// A key with some of its signatures.
pub(super) struct Timed {
    pub(super) key: SecretKey,
    signatures: Vec<Vec<u8>>,
}

impl Timed {
    pub(super) fn new(spec: impl Into<KeySpec>) -> Result<Self> {
        let key = SecretKey::generate(spec.into())?;
        let mut signatures = vec![Vec::new(); SIGNATURES];
        signatures.iter_mut().try_for_each(|signature| lab::sign(&key, signature))?;
        Ok(Self { key, signatures })
    }

    pub(super) fn time(&self, verb: Verb) -> Result<f64> {
        if verb == Verb::Sign {
            let mut signature = Vec::new();
            return seconds_a_call(|_| Ok(lab::sign(&self.key, &mut signature)?));
        }
        seconds_a_call(|call| {
            ensure!(lab::verify(self.key.public_key(), &self.signatures[call % SIGNATURES]));
            Ok(())
        })
    }
}

/// An Ed25519 key that is given [`BATCH`] messages at a call, each as long as a block's.
pub(super) struct Batched {
    key: SecretKey,
    pub(super) messages: Vec<Vec<u8>>,
    signatures: Vec<[u8; 64]>,
    rng: fastrand::Rng,
}

impl Batched {
    /// Enough messages that their entries of the tables do not all stay in the nearest caches.
    const COUNT: usize = 8 * BATCH;

    pub(super) fn new() -> Result<Self> {
        let mut batched = Self {
            key: SecretKey::generate(Scheme::Ed25519)?,
            messages: vec![lab::MESSAGE.into(); Self::COUNT],
            signatures: vec![[0; 64]; Self::COUNT],
            rng: fastrand::Rng::with_seed(1),
        };
        batched.time(Verb::Verify).map(|_| batched)
    }

    /// The seconds for each of a round of new messages.
    pub(super) fn time(&mut self, verb: Verb) -> Result<f64> {
        let Self { key, messages, signatures, rng } = self;
        messages.iter_mut().for_each(|message| rng.fill(&mut message[lab::MESSAGE.len() - 32..]));
        let signing = seconds_each(Self::COUNT, || {
            let mut calls = messages.chunks(BATCH).zip(signatures.chunks_mut(BATCH));
            Ok(calls.try_for_each(|(messages, places)| lab::sign_all(key, messages, places))?)
        });
        if verb == Verb::Sign {
            return signing;
        }
        seconds_each(Self::COUNT, || {
            let mut calls = messages.chunks(BATCH).zip(signatures.chunks(BATCH));
            ensure!(calls.all(|(messages, made)| lab::verify_all(
                key.public_key(),
                messages,
                made
            )));
            Ok(())
        })
    }
}
