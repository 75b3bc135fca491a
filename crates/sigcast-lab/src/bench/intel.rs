//! The rows against Intel's libraries, which `scripts/compare-intel` links and times.

use anyhow::Result;
use sigcast::flow::SignerOptions;

use super::Target::{AtMost, Ratio, TimesAsFast};
use super::library::{Flow, payloads};
use super::timed::Batched;
use super::{Bench, Measured, Verb, baselines};

/// Each method gives the seconds that one message takes.
pub trait Intel {
    /// HMAC-SHA256 in ipsec-mb, sixteen at a time.
    fn hmac(&mut self, messages: &[Vec<u8>]) -> Result<f64>;

    /// Ed25519 in crypto_mb, eight at a time: to sign, and to verify.
    fn ed25519(&mut self, messages: &[Vec<u8>]) -> Result<[f64; 2]>;
}

pub fn rows(intel: &mut dyn Intel, bench: &mut Bench<'_>) -> Result<()> {
    let rounds = bench.pick(101, 3);
    for (work, len, targets) in [
        ("1024 B, 256 a block", 1024, [AtMost(1.25), AtMost(1.45)]),
        ("1316 B, 4 a block", 1316, [Ratio; 2]),
    ] {
        let payloads = payloads(len..=len);
        let mut flow = Flow::new(&SignerOptions::new(), &payloads)?;
        let ours = |verb| flow.time(verb, &payloads);
        let measured = Measured::both(rounds, ours, |_| intel.hmac(&payloads))?;
        bench.pair(&format!("{work} / ipsec-mb's HMAC"), measured, targets)?;
        let one_at_a_time = || baselines::hmac(&payloads);
        let measured = Measured::alternating(rounds, one_at_a_time, || intel.hmac(&payloads))?;
        bench.time(format!("aws-lc's HMAC of {len} B / ipsec-mb's"), measured, Ratio)?;
    }
    let mut batched = Batched::new()?;
    let messages = batched.messages.clone();
    let theirs = |verb| Ok(intel.ed25519(&messages)?[usize::from(verb == Verb::Verify)]);
    let measured = Measured::both(rounds, |verb| batched.time(verb), theirs)?;
    bench.pair("ed25519, 64 at a call / crypto_mb", measured, [2.0, 4.0].map(TimesAsFast))
}
