//! Times single calls, such as a key's signing and verifying.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sigcast::key::{KeySpec, SecretKey};
use sigcast::lab;

use super::Verb;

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
