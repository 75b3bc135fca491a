//! Documents under Poisson load, against the exact model with this machine's costs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use sigcast::key::{Scheme, SecretKey};

use crate::bench::{Effort, Measured, Report, Row, Target};
use crate::costs;
use crate::costs::server::{Rig, Server, TOKEN};
use crate::plan::receipts as model;
use crate::traffic::exponential;

/// More than are ever out at once, so that no arrival waits for a client.
const CLIENTS: usize = 24;

pub fn rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let rig = Rig::new()?;
    let (server, [sign, _]) = (
        rig.start(Scheme::RsaPss, "tree")?,
        costs::signature_seconds(&SecretKey::generate(Scheme::RsaPss)?)?,
    );
    for len in [20, 1000, 10_000, 100_000, 1_000_000] {
        let model = model::Server {
            sign,
            hash: costs::request_seconds(len)?,
            node: 0.0,
            degree: Some(2),
            capacity: 1 << 16,
        };
        // The load at which a server without batching becomes unstable.
        let rate = model.unbatched().limit();
        let exact = model.exact(rate).context("the load is unstable")?.seconds;
        let measured = Measured::of(
            [(mean_response(&server, len, rate, effort.pick(2000, 10))?, exact)].into_iter(),
        );
        let name = format!("documents of {len} B, RSA-3072, {rate:.0} a second / the exact model");
        report(Row::time(name, measured, Target::None))?;
    }
    Ok(())
}

/// Each response counts from when its request was due.
fn mean_response(server: &Server, len: usize, rate: f64, count: usize) -> Result<f64> {
    let head = format!(
        "POST /v1/documents?nonce={} HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: {len}\r\n\r\n",
        "00".repeat(32)
    );
    let (request, mut rng) =
        ([head.into_bytes(), vec![b'x'; len]].concat(), fastrand::Rng::with_seed(1));
    let times =
        std::iter::successors(Some(Instant::now() + Duration::from_millis(50)), move |last| {
            Some(*last + Duration::from_secs_f64(exponential(&mut rng) / rate))
        });
    let times = Mutex::new(times.take(count));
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
        let sums = clients
            .into_iter()
            .map(|client| client.join().map_err(|_| anyhow!("a client has failed"))?);
        Ok(sums.sum::<Result<f64>>()? / count as f64)
    })
}

/// Returns the length of the body.
fn read_head(stream: &mut impl BufRead) -> Result<usize> {
    let head =
        Vec::from_iter(stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    ensure!(
        head.first().is_some_and(|status| status.contains(" 200 ")),
        "the server answered {head:?}"
    );
    Ok(head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "))
        .context("the answer has no length")?
        .parse()?)
}
