//! The signature schemes: their targets, and today's form of Wong and Lam's Tables 3 to 9.

mod comparison;
mod extensions;
mod module;

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ed25519_dalek::{Signer, SigningKey, Verifier};
use sigcast::key::{Scheme, SecretKey};
use sigcast::lab;

pub use module::rows as key_rows;

use super::{Effort, Measured, Report, Row, Target, detached};

/// Signatures checked in turn, so that branches on their bits are not learnt.
const SIGNATURES: usize = 32;

pub fn rows(effort: Effort, report: Report<'_>) -> Result<()> {
    targets(effort, report)?;
    module::slow_rows(effort, report)?;
    extensions::rows(effort, report)?;
    comparison::rows(effort, report)
}

fn targets(effort: Effort, report: Report<'_>) -> Result<()> {
    let rounds = effort.pick(101, 3);
    let [effs, rsa] =
        [Scheme::Effs, Scheme::RsaPss].map(|scheme| Timed::new(SecretKey::generate(scheme)?));
    let (effs, rsa) = (effs?, rsa?);
    let keys: Vec<_> =
        (0..SIGNATURES as u8).map(|seed| SigningKey::from_bytes(&[seed; 32])).collect();
    let signed: Vec<_> =
        keys.iter().map(|key| (key.verifying_key(), key.sign(&lab::MESSAGE))).collect();
    let dalek = || {
        seconds_a_call(|call| {
            let (key, signature) = &signed[call % SIGNATURES];
            Ok(key.verify(&lab::MESSAGE, signature)?)
        })
    };
    let measured = Measured::alternating(rounds, || effs.verify(), dalek)?;
    report(Row::time("verify effs(128,1)-3072 / ed25519-dalek", measured, Target::AtMost(0.2)))?;
    let measured = Measured::alternating(rounds, || effs.sign(), || rsa.sign())?;
    report(Row::time(
        "sign effs(128,1)-3072, self-check included / rsa-3072",
        measured,
        Target::TimesAsFast(40.0),
    ))?;
    Row::pair(
        report,
        "ml-dsa-44, 1316 B detached, 256 a block / HMAC",
        detached::against_hmac(&SecretKey::generate(Scheme::MlDsa44)?, effort)?,
        [Target::AtMost(1.25); 2],
    )
}

/// Calls `work` with 0, 1, 2 and so on, for about two milliseconds.
fn seconds_a_call(mut work: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let (started, mut calls) = (Instant::now(), 0);
    while calls == 0 || started.elapsed() < Duration::from_millis(2) {
        // In growing batches, so that reading the clock counts for nothing.
        (calls..=2 * calls).try_for_each(|call| work(black_box(call)))?;
        calls = 2 * calls + 1;
    }
    Ok(started.elapsed().as_secs_f64() / calls as f64)
}

/// A key with some of its signatures.
struct Timed {
    key: SecretKey,
    signatures: Vec<Vec<u8>>,
}

impl Timed {
    fn new(key: SecretKey) -> Result<Self> {
        let mut signatures = vec![Vec::new(); SIGNATURES];
        signatures.iter_mut().try_for_each(|signature| lab::sign(&key, signature))?;
        Ok(Self { key, signatures })
    }

    fn sign(&self) -> Result<f64> {
        let mut signature = Vec::new();
        seconds_a_call(|_| Ok(lab::sign(&self.key, &mut signature)?))
    }

    fn verify(&self) -> Result<f64> {
        seconds_a_call(|call| {
            ensure!(lab::verify(self.key.public_key(), &self.signatures[call % SIGNATURES]));
            Ok(())
        })
    }
}
