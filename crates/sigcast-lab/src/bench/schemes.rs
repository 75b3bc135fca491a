//! The signature schemes: their targets, and what blocks gain for a slow key.

use std::time::Duration;

use anyhow::Result;
use ed25519_dalek::{Signer, SigningKey, Verifier};
use sigcast::flow::SignerOptions;
use sigcast::key::{PublicKey, RootSigner, Scheme, SecretKey};
use sigcast::lab;

use super::Target::{AtMost, Gain, Ratio, TimesAsFast};
use super::library::{Flow, payloads};
use super::timed::{Batched, SIGNATURES, Timed, seconds_a_call};
use super::{Bench, Measured, Verb, baselines, detached, tables};

/// About what a module across a network takes.
const LATENCY: Duration = Duration::from_millis(10);

pub fn rows(bench: &mut Bench<'_>) -> Result<()> {
    targets(bench)?;
    slow_rows(bench)?;
    tables::extension_rows(bench)?;
    tables::comparison_rows(bench)
}

fn targets(bench: &mut Bench<'_>) -> Result<()> {
    let rounds = bench.pick(101, 3);
    let mut batched = Batched::new()?;
    let messages = batched.messages[..32].to_vec();
    let each = |verb| baselines::ed25519(verb, &messages);
    let measured = Measured::both(rounds, |verb| batched.time(verb), each)?;
    bench.pair("ed25519, 64 at a call / the libraries, one at a call", measured, [Gain; 2])?;

    let (effs, rsa) = (Timed::new(Scheme::Effs)?, Timed::new(Scheme::RsaPss)?);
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
    let measured = Measured::alternating(rounds, || effs.time(Verb::Verify), dalek)?;
    bench.time("verify effs(128,1)-3072 / ed25519-dalek", measured, AtMost(0.2))?;
    let measured =
        Measured::alternating(rounds, || effs.time(Verb::Sign), || rsa.time(Verb::Sign))?;
    let name = "sign effs(128,1)-3072, self-check included / rsa-3072";
    bench.time(name, measured, TimesAsFast(40.0))?;
    let measured = detached::against_hmac(&SecretKey::generate(Scheme::MlDsa44)?, bench)?;
    bench.pair("ml-dsa-44, 1316 B detached, 256 a block / HMAC", measured, [AtMost(1.25); 2])
}

struct Slow(SigningKey);

impl RootSigner for Slow {
    fn sign(&self, message: &[u8]) -> std::io::Result<Vec<u8>> {
        std::thread::sleep(LATENCY);
        Ok(self.0.sign(message).to_bytes().into())
    }
}

fn slow_rows(bench: &mut Bench<'_>) -> Result<()> {
    let secret = SigningKey::from_bytes(&[1; 32]);
    let public = PublicKey::from_bytes(Scheme::Ed25519, secret.verifying_key().as_bytes())?;
    blocks_row(&SecretKey::external(public, Slow(secret)), "a simulated 10 ms module", bench)
}

/// Measures the user's own key. All that the key signs is thrown away.
pub fn key_rows(key: &SecretKey, bench: &mut Bench<'_>) -> Result<()> {
    blocks_row(key, &format!("your {} key", key.public_key().description()), bench)
}

/// What one signature a block does for a slow key, such as one in a hardware module.
fn blocks_row(key: &SecretKey, whose: &str, bench: &mut Bench<'_>) -> Result<()> {
    let payloads = payloads(1024..=1024);
    let flow =
        |block| Flow::of(key, 1, usize::MAX, &SignerOptions::new().block(block), &payloads[..1]);
    let (mut blocks, mut each) = (flow(256)?, flow(1)?);
    let ours = || blocks.rate(Verb::Sign, &payloads);
    let measured =
        Measured::alternating(bench.pick(11, 1), ours, || each.rate(Verb::Sign, &payloads[..4]))?;
    bench.rate(format!("sign 1024 B with {whose}, 256 a block / each"), measured, Ratio)
}
