//! The receipt and Roughtime server as a program: on one core, with load from another. And the
//! verification of what it issues.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroU64;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sigcast::key::{PublicKey, Scheme, SecretKey};
use sigcast::receipt::{Issuer, Receipt, Request};
use sigcast_io::clock;

use super::Target::{AtLeast, AtMost, Ratio};
use super::baselines::seconds_each;
use super::{Bench, Measured};
use crate::costs;
use crate::costs::http_load::{CONNECTIONS, HttpLoad, Path};
use crate::costs::server::{PinnedCores, Server};
use crate::costs::time_load::TimeLoad;
use crate::plan::receipts as model;
use crate::traffic::exponential;

/// More clients than there are ever requests out, so that no arrival waits for a client.
const CLIENTS: usize = 24;
/// The most that one receipt of a batch of 64 may take to verify.
const VERIFY_SECONDS: f64 = 3e-6;

/// `peer` is another Roughtime server on this host, which the caller has pinned to the first core.
pub fn rows(peer: Option<(SocketAddr, PublicKey)>, bench: &mut Bench<'_>) -> Result<()> {
    server_rows(peer, bench)?;
    verify_rows(bench)
}

fn server_rows(peer: Option<(SocketAddr, PublicKey)>, bench: &mut Bench<'_>) -> Result<()> {
    let (cores, rounds) = (PinnedCores::new()?, bench.pick(11, 1));
    let round = Duration::from_millis(bench.pick(400, 20) as u64);
    let pair = |scheme| anyhow::Ok((cores.start(scheme, "tree")?, cores.start(scheme, "none")?));
    let ((ed25519, ed25519_alone), (rsa, rsa_alone)) =
        (pair(Scheme::Ed25519)?, pair(Scheme::RsaPss)?);
    let load = HttpLoad::connect;

    let ask = |server: &Server| TimeLoad::new(server.roughtime, &server.key);
    let (ours, unbatched) = (ask(&ed25519)?, ask(&ed25519_alone)?);
    if let Some((address, key)) = peer {
        let peer = TimeLoad::new(address, &key)?;
        let measured = Measured::alternating(rounds, || ours.rate(round), || peer.rate(round))?;
        bench.rate("Roughtime replies / the peer", measured, AtLeast(1.2))?;
    }
    let measured = Measured::alternating(rounds, || ours.rate(round), || unbatched.rate(round))?;
    bench.rate("Roughtime replies / no batching", measured, Ratio)?;

    // Each round connects anew, since the server closes connections that are idle.
    let receipts = |server, connections| load(server, Path::Receipts, connections)?.run(round);
    let health = || load(&ed25519, Path::Health, CONNECTIONS)?.run(round);
    let runs = (0..rounds).map(|_| Ok((receipts(&ed25519, CONNECTIONS)?, health()?)));
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let measured = Measured::of(runs.iter().map(|(ours, health)| (ours.rate, health.rate)));
    bench.rate("HTTP receipts, Ed25519 / the health endpoint", measured, AtLeast(0.7))?;
    let cpu =
        runs.iter().map(|(ours, other)| (ours.server_seconds_each, other.server_seconds_each));

    let simple = cores.start(Scheme::Ed25519, "simple")?;
    for (work, ours, baseline, connections, target) in [
        ("Ed25519 / no batching", &ed25519, &ed25519_alone, CONNECTIONS, Ratio),
        ("Ed25519, simple batching / tree", &simple, &ed25519, CONNECTIONS, Ratio),
        // This baseline serves one at a time, so more connections would only lengthen each round.
        ("RSA-3072 / no batching", &rsa, &rsa_alone, 16, AtLeast(50.0)),
    ] {
        let ours = || Ok(receipts(ours, CONNECTIONS)?.rate);
        let measured =
            Measured::alternating(rounds, ours, || Ok(receipts(baseline, connections)?.rate))?;
        bench.rate(format!("HTTP receipts, {work}"), measured, target)?;
    }

    let name = "server CPU for a receipt, Ed25519 / for the health endpoint";
    bench.time(name, Measured::of(cpu), Ratio)?;
    for (work, ours, baseline, clients, target) in [
        ("a lone request, Ed25519", &ed25519, &ed25519_alone, 1, AtMost(1.1)),
        ("a lone request, RSA-3072", &rsa, &rsa_alone, 1, AtMost(1.1)),
        ("response time of 8 clients, RSA-3072", &rsa, &rsa_alone, 8, Ratio),
        ("response time of 64 clients, RSA-3072", &rsa, &rsa_alone, 64, Ratio),
    ] {
        // Each client always has one request out, so by Little's law this is the mean.
        let response = |server| {
            Ok(clients as f64 / load(server, Path::Receipts, clients)?.run(round / 4)?.rate)
        };
        let measured = Measured::alternating(2 * rounds, || response(ours), || response(baseline))?;
        bench.time(format!("{work} / no batching"), measured, target)?;
    }
    Ok(())
}

/// Receipts from their lines to their verdicts: in the library, and as a log in a whole process.
fn verify_rows(bench: &mut Bench<'_>) -> Result<()> {
    let (key, rounds) = (SecretKey::generate(Scheme::Ed25519)?, bench.pick(11, 1));
    let (issuer, public) = (Issuer::new(&key), key.public_key());
    let request = Request::receipt([1; 32], [2; 32]);
    let issue = |batches: usize, len: usize| {
        let mut lines = Vec::new();
        for batch in 0..batches {
            let first = NonZeroU64::new((1 + batch * len) as u64);
            let receipts = issuer.sign(&vec![request; len], first, clock::now())?;
            lines.extend(receipts.iter().map(|receipt| format!("{receipt}\n")));
        }
        anyhow::Ok(lines)
    };
    let in_library = |lines: &[String]| {
        let claims = Vec::from_iter(lines.iter().map(|line| (line.as_bytes(), request)));
        seconds_each(claims.len(), || {
            let mut verdicts = claims.chunks(64).flat_map(|call| Receipt::verify_all(public, call));
            Ok(verdicts.try_for_each(|verdict| verdict.map(drop))?)
        })
    };
    let (directory, program) = (tempfile::tempdir()?, std::env::current_exe()?);
    fs::write(directory.path().join("bench.pub"), public.to_pem()?)?;
    let as_log = |lines: &[String]| {
        fs::write(directory.path().join("log"), lines.concat())?;
        let mut command = Command::new(&program);
        command.args(["receipt", "verify-log", "--key", "bench.pub", "log"]);
        command.current_dir(directory.path()).stdout(Stdio::null());
        seconds_each(lines.len(), || {
            let output = command.output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        })
    };

    let (batched, single) = (issue(bench.pick(1000, 4), 64)?, issue(bench.pick(10_000, 64), 1)?);
    let limit = || Ok(VERIFY_SECONDS);
    let measured = Measured::alternating(rounds, || in_library(&batched), limit)?;
    bench.time("verify a receipt, 64 a batch / 3 µs", measured, AtMost(1.0))?;
    let measured = Measured::alternating(rounds, || as_log(&batched), limit)?;
    bench.time("verify-log for a line, 64 a batch / 3 µs", measured, AtMost(1.0))?;
    let alone = || {
        let verify = |line: &String| Receipt::parse(line.as_bytes())?.verify(public, &request);
        seconds_each(single.len(), || Ok(single.iter().try_for_each(verify)?))
    };
    let measured = Measured::alternating(rounds, || as_log(&single), alone)?;
    bench.time("verify-log for a line, 1 a batch / each receipt alone", measured, Ratio)
}

/// Documents under Poisson load, against the exact model with this machine's costs.
pub(super) fn poisson_rows(bench: &mut Bench<'_>) -> Result<()> {
    let cores = PinnedCores::new()?;
    let server = cores.start(Scheme::RsaPss, "tree")?;
    let [sign, _] = costs::signature_seconds(&SecretKey::generate(Scheme::RsaPss)?)?;
    for len in [20, 1000, 10_000, 100_000, 1_000_000] {
        let hash = costs::request_seconds(len)?;
        let model = model::Server { sign, hash, node: 0.0, degree: Some(2), capacity: 1 << 16 };
        // The load at which a server without batching becomes unstable.
        let rate = model.unbatched().limit();
        let exact = model.exact(rate).context("the load is unstable")?.seconds;
        let measured =
            Measured::once(mean_response(&server, len, rate, bench.pick(2000, 10))?, exact);
        let name = format!("documents of {len} B, RSA-3072, {rate:.0} a second / the exact model");
        bench.time(name, measured, Ratio)?;
    }
    Ok(())
}

/// The mean response time. Each counts from when its request was due, however late that was sent.
fn mean_response(server: &Server, len: usize, rate: f64, count: usize) -> Result<f64> {
    let (request, mut rng) = (Path::Documents(len).request(), fastrand::Rng::with_seed(1));
    let after =
        |last: &Instant| Some(*last + Duration::from_secs_f64(exponential(&mut rng) / rate));
    let first = Instant::now() + Duration::from_millis(50);
    let times = Mutex::new(std::iter::successors(Some(first), after).take(count));
    let next = || times.lock().ok()?.next();
    let client = || {
        let (mut stream, mut sum, mut body) =
            (BufReader::new(TcpStream::connect(server.http)?), 0.0, Vec::new());
        stream.get_ref().set_nodelay(true)?;
        stream.get_ref().set_read_timeout(Some(Duration::from_secs(10)))?;
        while let Some(due) = next() {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            stream.get_mut().write_all(&request)?;
            body.resize(read_head(&mut stream)?, 0);
            stream.read_exact(&mut body)?;
            sum += due.elapsed().as_secs_f64();
        }
        anyhow::Ok(sum)
    };
    std::thread::scope(|scope| {
        let clients = Vec::from_iter((0..CLIENTS).map(|_| scope.spawn(client)));
        let sums =
            clients.into_iter().map(|client| client.join().ok().context("a client has failed")?);
        Ok(sums.sum::<Result<f64>>()? / count as f64)
    })
}

/// Returns the length of the body.
fn read_head(stream: &mut impl BufRead) -> Result<usize> {
    let head =
        Vec::from_iter(stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let is_ok = head.first().is_some_and(|status| status.contains(" 200 "));
    ensure!(is_ok, "the server answered {head:?}");
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    Ok(length.context("the answer has no length")?.parse()?)
}
