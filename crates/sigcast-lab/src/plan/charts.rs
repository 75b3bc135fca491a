//! The charts of `sigcast plan`.

use std::time::Duration;

use anyhow::Result;
use sigcast::key::SecretKey;

use crate::page::{Axis, Chart};
use crate::plan::flow::{Candidate, DELAYS, Design, Needs};
use crate::plan::forward::{Periods, SHORTEST_PERIOD, Sizes, Span};
use crate::plan::receipts::{Response, Server};

pub fn flow(needs: &Needs, designs: &[Design], keys: &[SecretKey]) -> Result<Vec<Chart>> {
    let mut curves = Vec::new();
    for design in designs.iter().filter(|design| !design.is_enlarged) {
        let evaluate = |&micros: &u64| needs.evaluate(design, Some(Duration::from_micros(micros)));
        let along = DELAYS[..11].iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        let (scheme, settings) =
            (keys[design.scheme].public_key().scheme().name(), along[0].settings);
        match (settings.redundancy, settings.node_width.bytes()) {
            (Some(_), _) => curves.push((format!("{scheme}, detached"), along)),
            (_, 20) if needs.node_width.is_none() => {}
            (_, width) => curves.push((format!("{scheme}, {width} B nodes"), along)),
        }
    }
    let chart = |title: &str, unit, share: fn(&Candidate) -> f64| {
        let point = |candidate: &Candidate| (1e3 * candidate.delay_bound, 100.0 * share(candidate));
        let series =
            curves.iter().map(|(name, along)| (name.clone(), along.iter().map(point).collect()));
        Chart::lines(title, [Axis::Log("delay bound, ms"), Axis::Log(unit)], series)
    };
    Ok(vec![
        chart("What waiting saves a receiver", "% of a core", |candidate| candidate.receiver_share),
        chart("What waiting saves the signer", "% of a core", |candidate| candidate.signer_share),
        chart("What signing adds on the wire", "% of the payload", |candidate| {
            candidate.sample.overhead_share()
        }),
    ])
}

pub fn forward(span: Span, sizes: Sizes, chosen: Periods) -> Vec<Chart> {
    let lifetime = |depth| match span {
        Span::Endless => chosen.lifetime(),
        _ => span.seconds(sizes.signature_at(depth) + sizes.header),
    };
    let along = |bytes: &dyn Fn(u32) -> usize| {
        (1..=32)
            .map(|depth| (lifetime(depth) / 2f64.powi(depth as i32), bytes(depth) as f64))
            .filter(|(period, _)| *period >= SHORTEST_PERIOD)
            .collect()
    };
    let series = [
        ("with its proof".into(), along(&|depth| sizes.signature_at(depth))),
        ("announced".into(), along(&|_| sizes.signature)),
        ("this plan".into(), vec![(chosen.interval, chosen.signature_bytes as f64)]),
    ];
    let axes = [Axis::Log("period, s"), Axis::Linear("bytes")];
    vec![Chart::lines("What shorter periods cost a signature", axes, series)]
}

pub fn receipts(server: Server, rate: f64) -> Vec<Chart> {
    let (plain, top) =
        (server.unbatched(), server.limit().min(1e4 * rate.max(server.unbatched().limit())));
    // Each curve ends a little short of where it rises without bound.
    let along = |end: f64, value: &dyn Fn(f64) -> Option<f64>| {
        let rates = (0..=120).map(|step| {
            0.98 * end * (plain.limit() / 20.0 / end).powf(1.0 - f64::from(step) / 120.0)
        });
        rates.filter_map(|rate| Some((rate, value(rate)?))).collect()
    };
    let chart = |title: &str, unit, value: fn(Response) -> f64| {
        let unbatched = |rate| plain.exact(rate).map(value);
        let paper = |rate| server.semi_markov(rate).filter(|_| server.capacity > 1).map(value);
        let exact = |rate| server.exact(rate).map(value);
        let series = [
            ("no batching (M/D/1)".into(), along(plain.limit(), &unbatched)),
            ("the paper's model".into(), along(top, &paper)),
            ("exact".into(), along(top, &exact)),
            ("this load".into(), Vec::from_iter(exact(rate).map(|value| (rate, value)))),
        ];
        let axes = [Axis::Log("requests a second, for each replica"), Axis::Log(unit)];
        Chart::lines(title, axes, series)
    };
    vec![
        chart("Mean response time", "ms", |response| 1e3 * response.seconds),
        chart("Mean batch", "requests", |response| response.batch),
    ]
}
