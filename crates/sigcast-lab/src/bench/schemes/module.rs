//! What one signature a block does for a slow key, such as one in a hardware module.

use std::time::Duration;

use anyhow::Result;
use ed25519_dalek::{Signer, SigningKey};
use sigcast::flow::SignerOptions;
use sigcast::key::{PublicKey, RootSigner, Scheme, SecretKey};

use crate::bench::library::{Flow, payloads};
use crate::bench::{Effort, Measured, Report, Row, Target, Unit};

/// About what a module across a network takes.
const LATENCY: Duration = Duration::from_millis(10);

struct Slow(SigningKey);

impl RootSigner for Slow {
    fn sign(&self, message: &[u8]) -> std::io::Result<Vec<u8>> {
        std::thread::sleep(LATENCY);
        Ok(self.0.sign(message).to_bytes().into())
    }
}

pub(super) fn slow_rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let secret = SigningKey::from_bytes(&[1; 32]);
    let public = PublicKey::from_bytes(Scheme::Ed25519, secret.verifying_key().as_bytes())?;
    compare(&SecretKey::external(public, Slow(secret)), "a simulated 10 ms module", effort, report)
}

/// For the user's own key. All that it signs is thrown away.
pub fn rows(key: &SecretKey, effort: Effort, report: Report<'_>) -> Result<()> {
    compare(key, &format!("your {} key", key.public_key().description()), effort, report)
}

fn compare(key: &SecretKey, whose: &str, effort: Effort, report: Report<'_>) -> Result<()> {
    let payloads = payloads(1024..=1024);
    let flow =
        |block| Flow::of(key, (1, usize::MAX), &SignerOptions::new().block(block), &payloads[..1]);
    let (mut blocks, mut each) = (flow(256)?, flow(1)?);
    let measured = Measured::alternating(
        effort.pick(11, 1),
        || blocks.sign(&payloads).map(f64::recip),
        || each.sign(&payloads[..4]).map(f64::recip),
    )?;
    let row =
        Row::time(format!("sign 1024 B with {whose}, 256 a block / each"), measured, Target::None);
    report(Row { unit: Unit::PerSecond, ..row })
}
