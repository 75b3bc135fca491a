//! Rapid Authentication on the paper's example: its Tables IV and VI, on this machine.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sigcast::Timestamp;
use sigcast::command::{Freshness, Schema, SecretKey, Signer, Value, Verdict, Verifier};
use sigcast::flow::Stream;
use sigcast::key::{self, KeySpec, Scheme};
use sigcast_relay::Pool;

use super::Target::{AtMost, Ratio, TimesAsFast};
use super::baselines::{self, repeated};
use super::{Bench, Measured, Verb, quantile};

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

pub fn rows(bench: &mut Bench<'_>) -> Result<()> {
    for (bits, most) in [(2048, 0.5), (3072, 0.35)].into_iter().take(bench.pick(2, 1)) {
        let (schema, pool) = (Schema::parse(SCHEMA)?, Pool::of_all_cores()?);
        let key = pool.run(|| SecretKey::generate(schema, bits, Some(&pool), &|_| {}))?;
        size_rows(&key, most, bench)?;
    }
    Ok(())
}

/// The rows for one size of modulus. `most` is the target for its time against Ed25519's.
fn size_rows(key: &SecretKey, most: f64, bench: &mut Bench<'_>) -> Result<()> {
    let (bits, rounds) = (key.public_key().bits(), bench.pick(31, 1));
    let (mut link, messages) = (Link::new(key, bench)?, vec![vec![7; MESSAGE_LEN]; ROUND]);
    let ed25519 = || Verb::BOTH.iter().map(|&(_, verb)| baselines::ed25519(verb, &messages)).sum();
    let plain = |scheme| key::SecretKey::generate(KeySpec::from(scheme).bits(bits));
    let (rsa, effs) = (plain(Scheme::RsaPss)?, plain(Scheme::Effs)?);
    let name = |work: &str| format!("{bits} bits, {work}");

    let (mut all, mut signing) = (Vec::new(), Vec::new());
    let mut ours = |case| {
        let times = link.round(case, ROUND)?;
        if case == Case::Recurring {
            all.extend(times.iter().map(|[sign, verify]| sign + verify));
            signing.extend(times.iter().map(|[sign, _]| *sign));
        }
        Ok(times.iter().flatten().sum::<f64>() / ROUND as f64)
    };
    let usual = Measured::alternating(rounds, || ours(Case::Recurring), ed25519)?;
    bench.time(name("sign and verify / Ed25519"), usual, AtMost(most))?;
    let measured = Measured::alternating(rounds, || ours(Case::Recurring), || whole(&rsa, 3))?;
    bench.time(name("sign and verify / RSA"), measured, TimesAsFast(25.0))?;
    let measured = Measured::alternating(rounds, || ours(Case::Recurring), || whole(&effs, ROUND))?;
    bench.time(name("sign and verify / eFFS"), measured, Ratio)?;
    let measured = Measured::alternating(rounds, || ours(Case::AllNew), ed25519)?;
    bench.time(name("all destinations new / Ed25519"), measured, Ratio)?;

    let dry = link.round(Case::Dry, bench.pick(200, 3))?;
    let dry = dry.iter().map(|[sign, verify]| sign + verify);
    let (median, plain) = (quantile(all.iter().copied(), 0.5), whole(&rsa, bench.pick(50, 1))?);
    for (work, ours, baseline) in [
        ("signing alone / sign and verify", quantile(signing.into_iter(), 0.5), median),
        ("p99.9 / the median", quantile(all.into_iter(), 0.999), median),
        ("dry pool, median / RSA", quantile(dry.clone(), 0.5), plain),
        ("dry pool, worst / RSA", dry.fold(0.0, f64::max), plain),
    ] {
        bench.time(name(work), Measured::once(ours, baseline), Ratio)?;
    }
    let refill = || link.refill(ROUND / 5).map(f64::recip);
    let measured = Measured::alternating(rounds.min(5), refill, || Ok(1.0 / whole(&rsa, 10)?))?;
    bench.rate(name("masks that one core refills / RSA"), measured, Ratio)?;

    let (entries, width) = (key.public_key().schema().table_entries() as f64, (bits / 8) as f64);
    let measured = Measured::once(entries * width, 2213.0 * width);
    bench.bytes(name("one side's tables / the paper's 2,213 entries"), measured, Ratio)?;
    let values = [
        ("destination", Value::Text("10.0.0.2")),
        ("command", Value::Text(&link.commands[0])),
        ("parameter", Value::Integer(0)),
    ];
    let sent = link.signer.sign(&values, link.now)?.len();
    let measured = Measured::once(sent as f64, (MESSAGE_LEN + 64) as f64);
    bench.bytes(name("a command's datagram / with Ed25519"), measured, Ratio)
}

impl Link {
    fn new(key: &SecretKey, bench: &Bench<'_>) -> Result<Self> {
        let mut rng = fastrand::Rng::with_seed(1);
        let fields: toml::Table = toml::from_str(SCHEMA)?;
        let listed = fields["field"][2]["values"].as_array().into_iter().flatten();
        let freshness = Freshness::Clock(Duration::from_secs(1));
        let mut link = Self {
            signer: Signer::new(key, Stream::unnamed(), RECURRING)?,
            verifier: Verifier::new([key.public_key().clone()], freshness)?,
            commands: listed.filter_map(|name| name.as_str().map(String::from)).collect(),
            destinations: (0..bench.pick(RECURRING, 20)).map(|_| rng.u32(..).into()).collect(),
            rng,
            now: START,
        };
        // Both ends see each recurring destination once.
        link.refill(link.destinations.len())?;
        for destination in link.destinations.clone() {
            link.send(destination)?;
        }
        Ok(link)
    }

    /// The seconds that each mask takes.
    fn refill(&mut self, count: usize) -> Result<f64> {
        let refiller = self.signer.refiller();
        repeated(count, || Ok(refiller.refill(self.now)?))
    }

    /// The times of `count` commands. A round uses all the masks that it makes.
    fn round(&mut self, case: Case, count: usize) -> Result<Vec<[f64; 2]>> {
        self.refill(if case == Case::Dry { 0 } else { count })?;
        let slow = self.signer.signed_slowly();
        let one = |_| {
            let new = self.rng.u32(..).into();
            let known = self.destinations[self.rng.usize(..self.destinations.len())];
            self.send(if case == Case::AllNew { new } else { known })
        };
        let times = (0..count).map(one).collect();
        let expected = if case == Case::Dry { count as u64 } else { 0 };
        ensure!(self.signer.signed_slowly() - slow == expected);
        times
    }

    /// The seconds to sign one command, and to verify and decode it. Each command has its own date.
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

/// The seconds to sign and to verify one whole message with an ordinary key.
fn whole(key: &key::SecretKey, count: usize) -> Result<f64> {
    let mut signature = Vec::new();
    repeated(count, || {
        sigcast::lab::sign(key, &mut signature)?;
        ensure!(sigcast::lab::verify(key.public_key(), &signature));
        Ok(())
    })
}
