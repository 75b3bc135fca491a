//! The papers' own sweeps, which `scripts/reproduce.py` sets beside their figures.

use anyhow::Result;
use sigcast::flow::{Degree, SignerOptions};
use sigcast::key::{Scheme, SecretKey};
use sigcast_io::quantity::Rate;

use super::Target::{Ratio, Within};
use super::baselines::repeated;
use super::library::{Flow, MAX_PACKET, payloads};
use super::{Bench, Measured, Verb, forward, quantile, receipts};
use crate::costs::{Costs, GivenCosts};
use crate::traffic::{Pattern, Traffic};

/// Room for any path, so that the MTU shrinks no block.
const UNLIMITED: usize = 1 << 20;

pub fn rows(bench: &mut Bench<'_>) -> Result<()> {
    let key = SecretKey::generate(Scheme::Ed25519)?;
    let large = &[512, 2048, 8192, 65_536][..bench.pick(4, 2)];
    let mut sweep = |len: usize, block: usize, degree: Degree| {
        let count = block.max(bench.pick(1024, 128));
        let all = Vec::from_iter(payloads(len..=len).into_iter().cycle().take(count));
        let flow = |block, payloads| {
            let options = SignerOptions::new().block(block).degree(degree);
            Flow::of(&key, 1, UNLIMITED, &options, payloads)
        };
        let (mut flow, mut alone) = (flow(block, &all)?, flow(1, &all[..32])?);
        for (word, verb) in Verb::BOTH {
            let (ours, baseline) = (|| flow.rate(verb, &all), || alone.rate(verb, &all[..32]));
            let name = format!("{word} {len} B, {block} a block, degree {degree} / each alone");
            bench.rate(name, Measured::alternating(bench.pick(15, 1), ours, baseline)?, Ratio)?;
        }
        anyhow::Ok(())
    };
    let degrees = [2, 4, 8].map(Degree::new).into_iter().flatten().chain([Degree::STAR]);
    for (degree, block) in degrees.flat_map(|degree| [2, 16, 128].map(|block| (degree, block))) {
        sweep(1024, block, degree)?;
        // With nothing to hash, what is left beside the signature is the chaining.
        sweep(0, block, degree)?;
    }
    for len in [512, 2048] {
        [2, 16, 128].into_iter().try_for_each(|block| sweep(len, block, Degree::BINARY))?;
    }
    large.iter().try_for_each(|&block| sweep(1024, block, Degree::BINARY))?;

    for periods in [2, 16, 128, 1024] {
        let forward = || repeated(1, || forward::key(periods, false));
        let plain = || repeated(1, || Ok(SecretKey::generate(Scheme::Ed25519)?));
        let name = format!("generate a key of {periods} periods / one Ed25519 key");
        bench.time(name, Measured::alternating(bench.pick(15, 1), forward, plain)?, Ratio)?;
    }
    planner_rows(&key, bench)?;
    receipts::poisson_rows(bench)
}

/// The planner's rates against the library's own, in full blocks.
fn planner_rows(key: &SecretKey, bench: &mut Bench<'_>) -> Result<()> {
    for (len, block) in [(1024, 256), (1316, 4), (64, 256)].into_iter().take(bench.pick(3, 1)) {
        let (all, traffic) =
            (payloads(len..=len), Traffic::drawn(Pattern::Constant, len..=len, Rate::Packets(1.0)));
        let (mut flow, mut rounds) =
            (Flow::of(key, 1, MAX_PACKET, &SignerOptions::new(), &all)?, Vec::new());
        for _ in 0..bench.pick(7, 1) {
            let planned =
                Costs::of(key, &traffic, false, GivenCosts::default())?.rates(f64::from(block));
            let time = |_| Ok([flow.time(Verb::Sign, &all)?, flow.time(Verb::Verify, &all)?]);
            let times = (0..9).map(time).collect::<Result<Vec<_>>>()?;
            let median = |end: usize| quantile(times.iter().map(|pair| pair[end]), 0.5);
            rounds.push((planned, [0, 1].map(|end| median(end).recip())));
        }
        for (end, verb) in ["sign", "verify"].into_iter().enumerate() {
            let measured =
                Measured::of(rounds.iter().map(|(planned, found)| (planned[end], found[end])));
            let name = format!("the planner's rate to {verb} {len} B, {block} a block / measured");
            bench.rate(name, measured, Within(0.25))?;
        }
    }
    Ok(())
}
