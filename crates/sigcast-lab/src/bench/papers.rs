//! The papers' own sweeps, which `scripts/reproduce.py` sets beside their figures.

use std::time::Duration;

use anyhow::Result;
use sigcast::Timestamp;
use sigcast::flow::{Degree, SignerOptions};
use sigcast::key::{ForwardKey, ForwardOptions, Scheme, SecretKey};
use sigcast_io::quantity::Rate;

use super::baselines::repeated;
use super::library::{Flow, payloads};
use super::{Effort, Measured, Report, Row, Target, Unit, quantile, receipts};
use crate::costs::{Costs, Given};
use crate::traffic::{Pattern, Traffic};

/// Room for any path, so that the MTU shrinks no block.
const UNLIMITED: usize = 1 << 20;

pub fn rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let key = SecretKey::generate(Scheme::Ed25519)?;
    let mut sweep = |len: usize, block: usize, degree: Degree| {
        let all = Vec::from_iter(
            payloads(len..=len).into_iter().cycle().take(block.max(effort.pick(1024, 128))),
        );
        let flow = |block, payloads| {
            Flow::of(
                &key,
                (1, UNLIMITED),
                &SignerOptions::new().block(block).degree(degree),
                payloads,
            )
        };
        let (mut flow, mut alone) = (flow(block, &all)?, flow(1, &all[..32])?);
        for (verb, time) in
            [("sign", Flow::sign as fn(&mut Flow, _) -> _), ("verify", Flow::verify)]
        {
            let measured = Measured::alternating(
                effort.pick(15, 1),
                || time(&mut flow, &all).map(f64::recip),
                || time(&mut alone, &all[..32]).map(f64::recip),
            )?;
            let name = format!("{verb} {len} B, {block} a block, degree {degree} / each alone");
            report(Row { unit: Unit::PerSecond, ..Row::time(name, measured, Target::None) })?;
        }
        anyhow::Ok(())
    };
    let degrees = [2, 4, 8].map(Degree::new).into_iter().flatten().chain([Degree::STAR]);
    for (degree, block) in degrees.flat_map(|degree| [2, 16, 128].map(|block| (degree, block))) {
        sweep(1024, block, degree)?;
        // With nothing to hash, what is left beside the signature is the chaining.
        sweep(0, block, degree)?;
    }
    for (len, block) in
        [512, 2048].into_iter().flat_map(|len| [2, 16, 128].map(|block| (len, block)))
    {
        sweep(len, block, Degree::BINARY)?;
    }
    [512, 2048, 8192, 65_536]
        .into_iter()
        .take(effort.pick(4, 2))
        .try_for_each(|block| sweep(1024, block, Degree::BINARY))?;

    for periods in [2, 16, 128, 1024] {
        let options = ForwardOptions::new(Scheme::Ed25519)
            .period(Duration::from_secs(1))
            .lifetime(Some(Duration::from_secs(periods)))
            .sealer(None);
        let forward = || {
            repeated(1, || Ok(ForwardKey::generate(&options, Timestamp::default(), None, &|_| {})?))
        };
        let measured = Measured::alternating(effort.pick(15, 1), forward, || {
            repeated(1, || Ok(SecretKey::generate(Scheme::Ed25519)?))
        })?;
        report(Row::time(
            format!("generate a key of {periods} periods / one Ed25519 key"),
            measured,
            Target::None,
        ))?;
    }
    planner_rows(&key, effort, report)?;
    receipts::poisson_rows(effort, report)
}

/// The planner's rates against the library's own, in full blocks.
fn planner_rows(key: &SecretKey, effort: Effort, report: Report<'_>) -> Result<()> {
    for (len, block) in [(1024, 256), (1316, 4), (64, 256)].into_iter().take(effort.pick(3, 1)) {
        let (all, traffic) =
            (payloads(len..=len), Traffic::drawn(Pattern::Constant, len..=len, Rate::Packets(1.0)));
        let (mut flow, mut rounds) =
            (Flow::of(key, (1, 1472), &SignerOptions::new(), &all)?, Vec::new());
        for _ in 0..effort.pick(7, 1) {
            let planned =
                Costs::of(key, &traffic, false, Given::default())?.rates(f64::from(block));
            let times = (0..9)
                .map(|_| Ok([flow.sign(&all)?, flow.verify(&all)?]))
                .collect::<Result<Vec<_>>>()?;
            rounds.push((
                planned,
                [0, 1].map(|end| quantile(times.iter().map(|pair| pair[end]), 0.5).recip()),
            ));
        }
        for (end, verb) in ["sign", "verify"].into_iter().enumerate() {
            let measured =
                Measured::of(rounds.iter().map(|(planned, found)| (planned[end], found[end])));
            let name = format!("the planner's rate to {verb} {len} B, {block} a block / measured");
            report(Row {
                unit: Unit::PerSecond,
                ..Row::time(name, measured, Target::Within(0.25))
            })?;
        }
    }
    Ok(())
}
