//! Rapid Authentication on the paper's example: today's form of its Tables IV and VI.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sigcast::Timestamp;
use sigcast::command::{Freshness, Schema, SecretKey, Signer, Value, Verdict, Verifier};
use sigcast::flow::Stream;
use sigcast::key::{self, KeySpec, Scheme};
use sigcast_relay::Pool;

use super::baselines::{self, seconds_each};
use super::{Effort, Measured, Report, Row, Target, Unit, quantile};

const SCHEMA: &str = include_str!("grid.toml");
const RECURRING: usize = 1000;
const ROUND: usize = 100;
/// What a plain scheme signs in place of a command: its header and its fields.
const MESSAGE_LEN: usize = 44;
/// The start of a mask's window, so that a run stays within one.
const START: Timestamp = Timestamp::from_micros(1_700_000 * (1 << 20) * 1000);

struct Link {
    signer: Signer,
    verifier: Verifier,
    commands: Vec<String>,
    destinations: Vec<Ipv4Addr>,
    rng: fastrand::Rng,
    now: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Recurring,
    AllNew,
    Dry,
}

pub fn rows(effort: Effort, report: Report<'_>) -> Result<()> {
    for (bits, most) in [(2048, 0.5), (3072, 1.0)].into_iter().take(effort.pick(2, 1)) {
        let (schema, pool) = (Schema::parse(SCHEMA)?, Pool::of_all_cores()?);
        let key = pool.run(|| SecretKey::generate(schema, bits, Some(&pool), &|_| {}))?;
        size_rows(&key, (effort, most), report)?;
    }
    Ok(())
}

fn size_rows(key: &SecretKey, (effort, most): (Effort, f64), report: Report<'_>) -> Result<()> {
    let (bits, rounds, mut link) =
        (key.public_key().bits(), effort.pick(31, 1), Link::new(key, effort)?);
    let messages = vec![vec![7; MESSAGE_LEN]; ROUND];
    let ed25519 =
        || Ok(baselines::ed25519_sign(&messages)? + baselines::ed25519_verify(&messages)?);
    let (rsa, effs) = (
        Plain::new(KeySpec::from(Scheme::RsaPss).bits(bits))?,
        Plain::new(KeySpec::from(Scheme::Effs).bits(bits))?,
    );
    let mut row = |name: &str, measured, target, unit| {
        report(Row { unit, ..Row::time(format!("{bits} bits, {name}"), measured, target) })
    };

    let (mut all, mut signing) = (Vec::new(), Vec::new());
    let mut ours = |case, count| {
        let times = link.round(case, count)?;
        if case == Case::Recurring {
            all.extend(times.iter().map(|[sign, verify]| sign + verify));
            signing.extend(times.iter().map(|[sign, _]| *sign));
        }
        Ok(times.iter().flatten().sum::<f64>() / count as f64)
    };
    let usual = Measured::alternating(rounds, || ours(Case::Recurring, ROUND), ed25519)?;
    row("sign and verify / Ed25519", usual, Target::AtMost(most), Unit::Seconds)?;
    let measured = Measured::alternating(rounds, || ours(Case::Recurring, ROUND), || rsa.both(3))?;
    row("sign and verify / RSA", measured, Target::TimesAsFast(25.0), Unit::Seconds)?;
    let measured =
        Measured::alternating(rounds, || ours(Case::Recurring, ROUND), || effs.both(ROUND))?;
    row("sign and verify / eFFS", measured, Target::None, Unit::Seconds)?;
    let measured = Measured::alternating(rounds, || ours(Case::AllNew, ROUND), ed25519)?;
    row("all destinations new / Ed25519", measured, Target::None, Unit::Seconds)?;

    let one = |ours: f64, baseline: f64| Measured::of([(ours, baseline)].into_iter());
    let median = quantile(all.iter().copied(), 0.5);
    row(
        "signing alone / sign and verify",
        one(quantile(signing.into_iter(), 0.5), median),
        Target::None,
        Unit::Seconds,
    )?;
    row(
        "p99.9 / the median",
        one(quantile(all.into_iter(), 0.999), median),
        Target::None,
        Unit::Seconds,
    )?;
    let dry = Vec::from_iter(
        link.round(Case::Dry, effort.pick(200, 3))?.into_iter().map(|[sign, verify]| sign + verify),
    );
    let plain = rsa.both(effort.pick(50, 1))?;
    row(
        "dry pool, median / RSA",
        one(quantile(dry.iter().copied(), 0.5), plain),
        Target::None,
        Unit::Seconds,
    )?;
    row(
        "dry pool, worst / RSA",
        one(dry.into_iter().fold(0.0, f64::max), plain),
        Target::None,
        Unit::Seconds,
    )?;
    let refill = Measured::alternating(
        rounds.min(5),
        || Ok(1.0 / link.refill(ROUND / 5)?),
        || Ok(1.0 / rsa.both(10)?),
    )?;
    row("masks that one core refills / RSA", refill, Target::None, Unit::PerSecond)?;

    let width = (bits / 8) as f64;
    let tables = key.public_key().schema().table_entries() as f64 * width;
    row(
        "one side's tables / the paper's 2,213 entries",
        one(tables, 2213.0 * width),
        Target::None,
        Unit::Bytes,
    )?;
    let sent = link.signer.sign(
        &[
            ("destination", Value::Text("10.0.0.2")),
            ("command", Value::Text(&link.commands[0])),
            ("parameter", Value::Integer(0)),
        ],
        link.now,
    )?;
    row(
        "a command's datagram / with Ed25519",
        one(sent.len() as f64, (MESSAGE_LEN + 64) as f64),
        Target::None,
        Unit::Bytes,
    )
}

impl Link {
    fn new(key: &SecretKey, effort: Effort) -> Result<Self> {
        let mut rng = fastrand::Rng::with_seed(1);
        let fields: toml::Table = toml::from_str(SCHEMA)?;
        let listed = fields["field"][2]["values"].as_array().into_iter().flatten();
        let mut link = Self {
            signer: Signer::new(key, Stream::unnamed(), RECURRING)?,
            verifier: Verifier::new(
                [key.public_key().clone()],
                Freshness::Clock(Duration::from_secs(1)),
            )?,
            commands: listed.filter_map(|name| name.as_str().map(String::from)).collect(),
            destinations: (0..effort.pick(RECURRING, 20)).map(|_| rng.u32(..).into()).collect(),
            rng,
            now: START,
        };
        // Each has been seen once.
        link.refill(link.destinations.len())?;
        for destination in link.destinations.clone() {
            link.send(destination)?;
        }
        Ok(link)
    }

    /// The seconds that each mask takes.
    fn refill(&mut self, count: usize) -> Result<f64> {
        let refiller = self.signer.refiller();
        seconds_each(count, || {
            (0..count).try_for_each(|_| Ok(refiller.refill(self.now).map(drop)?))
        })
    }

    /// It uses all the masks that it makes.
    fn round(&mut self, case: Case, count: usize) -> Result<Vec<[f64; 2]>> {
        self.refill(if case == Case::Dry { 0 } else { count })?;
        let slow = self.signer.signed_slowly();
        let one = |_| {
            let (new, known) = (
                self.rng.u32(..).into(),
                self.destinations[self.rng.usize(..self.destinations.len())],
            );
            self.send(if case == Case::AllNew { new } else { known })
        };
        let times = (0..count).map(one).collect();
        ensure!(
            self.signer.signed_slowly() - slow == if case == Case::Dry { count as u64 } else { 0 }
        );
        times
    }

    /// The seconds to sign one command, and to verify and decode it. Each has a time of its own.
    fn send(&mut self, destination: Ipv4Addr) -> Result<[f64; 2]> {
        self.now = self.now.saturating_add(Duration::from_millis(self.rng.u64(1..40)));
        let values = [
            ("destination", Value::Address(destination.into())),
            ("command", Value::Text(&self.commands[self.rng.usize(..self.commands.len())])),
            ("parameter", Value::Integer(self.rng.i64(0..64))),
        ];
        let (stream, started) = (Stream::unnamed(), Instant::now());
        let datagram = self.signer.sign(&values, self.now)?;
        let signed = Instant::now();
        let verdict = self.verifier.verify(datagram, &stream, self.now);
        ensure!(
            matches!(verdict, Verdict::Delivered(command) if command.values().map(black_box).count() == 4)
        );
        Ok([signed - started, signed.elapsed()].map(|time| time.as_secs_f64()))
    }
}

/// A scheme that signs each message whole.
struct Plain(key::SecretKey);

impl Plain {
    fn new(spec: KeySpec) -> Result<Self> {
        Ok(Self(key::SecretKey::generate(spec)?))
    }

    fn both(&self, count: usize) -> Result<f64> {
        let mut signature = Vec::new();
        seconds_each(count, || {
            (0..count).try_for_each(|_| {
                sigcast::lab::sign(&self.0, &mut signature)?;
                ensure!(sigcast::lab::verify(self.0.public_key(), &signature));
                Ok(())
            })
        })
    }
}
