//! The receipt and Roughtime server as a program: on one core, with load from another.

mod poisson;
mod time_load;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use sigcast::key::{PublicKey, Scheme};

use super::{Effort, Measured, Report, Row, Target, Unit};
use crate::costs::http_load::{CONNECTIONS, HttpLoad, Path};
use crate::costs::server::{Rig, Server};
pub(super) use poisson::rows as poisson_rows;
use time_load::TimeLoad;

/// `peer` is another Roughtime server on this host, which the caller has pinned to the first core.
pub fn rows(
    effort: Effort,
    peer: Option<(SocketAddr, PublicKey)>,
    report: Report<'_>,
) -> Result<()> {
    let (rig, rounds) = (Rig::new()?, effort.pick(11, 1));
    let round = Duration::from_millis(effort.pick(400, 20) as u64);
    let mut rate = |name: &str, measured, target| {
        report(Row { unit: Unit::PerSecond, ..Row::time(name, measured, target) })
    };
    let pair = |scheme| anyhow::Ok((rig.start(scheme, "tree")?, rig.start(scheme, "none")?));
    let ((ed25519, ed25519_unbatched), (rsa, rsa_unbatched)) =
        (pair(Scheme::Ed25519)?, pair(Scheme::RsaPss)?);
    let load = HttpLoad::connect;

    let ask = |server: &Server| TimeLoad::new(server.roughtime, &server.key);
    let (ours, unbatched) = (ask(&ed25519)?, ask(&ed25519_unbatched)?);
    if let Some((address, key)) = peer {
        let peer = TimeLoad::new(address, &key)?;
        let measured = Measured::alternating(rounds, || ours.rate(round), || peer.rate(round))?;
        rate("Roughtime replies / the peer", measured, Target::AtLeast(1.2))?;
    }
    let measured = Measured::alternating(rounds, || ours.rate(round), || unbatched.rate(round))?;
    rate("Roughtime replies / no batching", measured, Target::None)?;

    // Each round connects anew, since the server closes connections that are idle.
    let receipts = |server, connections| load(server, Path::Receipts, connections)?.run(round);
    let rounds_of = |_| {
        Ok((
            receipts(&ed25519, CONNECTIONS)?,
            load(&ed25519, Path::Health, CONNECTIONS)?.run(round)?,
        ))
    };
    let runs = (0..rounds).map(rounds_of).collect::<Result<Vec<_>>>()?;
    let measured = Measured::of(runs.iter().map(|(ours, health)| (ours.rate, health.rate)));
    rate("HTTP receipts, Ed25519 / the health endpoint", measured, Target::AtLeast(0.7))?;
    let server_time = Measured::of(
        runs.iter().map(|(ours, health)| (ours.server_seconds_each, health.server_seconds_each)),
    );

    let simple = rig.start(Scheme::Ed25519, "simple")?;
    for (name, ours, baseline, target) in [
        (
            "HTTP receipts, Ed25519 / no batching",
            &ed25519,
            (&ed25519_unbatched, CONNECTIONS),
            Target::None,
        ),
        (
            "HTTP receipts, Ed25519, simple batching / tree",
            &simple,
            (&ed25519, CONNECTIONS),
            Target::None,
        ),
        // It serves one at a time, so more connections would only lengthen each round.
        (
            "HTTP receipts, RSA-3072 / no batching",
            &rsa,
            (&rsa_unbatched, 16),
            Target::AtLeast(50.0),
        ),
    ] {
        let measured = Measured::alternating(
            rounds,
            || Ok(receipts(ours, CONNECTIONS)?.rate),
            || Ok(receipts(baseline.0, baseline.1)?.rate),
        )?;
        rate(name, measured, target)?;
    }

    report(Row::time(
        "server CPU for a receipt, Ed25519 / for the health endpoint",
        server_time,
        Target::None,
    ))?;
    for (name, ours, baseline, clients, target) in [
        (
            "a lone request, Ed25519 / no batching",
            &ed25519,
            &ed25519_unbatched,
            1,
            Target::AtMost(1.1),
        ),
        ("a lone request, RSA-3072 / no batching", &rsa, &rsa_unbatched, 1, Target::AtMost(1.1)),
        (
            "response time of 8 clients, RSA-3072 / no batching",
            &rsa,
            &rsa_unbatched,
            8,
            Target::None,
        ),
        (
            "response time of 64 clients, RSA-3072 / no batching",
            &rsa,
            &rsa_unbatched,
            64,
            Target::None,
        ),
    ] {
        // Each client always has one request out, so by Little's law this is the mean.
        let response = |server| {
            Ok(clients as f64 / load(server, Path::Receipts, clients)?.run(round / 4)?.rate)
        };
        report(Row::time(
            name,
            Measured::alternating(2 * rounds, || response(ours), || response(baseline))?,
            target,
        ))?;
    }
    Ok(())
}
