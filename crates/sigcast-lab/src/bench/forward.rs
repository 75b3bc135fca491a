//! Forward-secure keys: what an update costs, and what a flow pays for them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sigcast::Timestamp;
use sigcast::flow::{Outbound, Signer, SignerOptions, Stream};
use sigcast::key::{ForwardKey, ForwardOptions, Scheme, SecretKey};
use sigcast::lab::ISum;
use sigcast_io::clock;

use super::Target::{AtLeast, AtMost, Gain, Ratio};
use super::baselines::seconds_each;
use super::library::{Flow, MAX_PACKET, payloads};
use super::{Bench, Measured, Verb, quantile};
use crate::sender::HEADERS;

const SECOND: Duration = Duration::from_secs(1);

pub fn rows(bench: &mut Bench<'_>) -> Result<()> {
    update_rows(bench)?;
    flow_rows(bench)?;
    share_rows(bench)
}

/// A key of two or more periods of a second, which starts in 1970.
pub(super) fn key(periods: u32, is_sealed: bool) -> Result<ForwardKey> {
    let options =
        ForwardOptions::new(Scheme::Ed25519).period(SECOND).lifetime(Some(periods * SECOND));
    let options = if is_sealed { options } else { options.sealer(None) };
    Ok(ForwardKey::generate(&options, Timestamp::default(), None, &|_| {})?)
}

/// A copy that evolves apart from the original.
fn copy(key: &ForwardKey) -> Result<ForwardKey> {
    ForwardKey::parse(key.to_pem()?.expose().as_bytes())?.context("the key is lost")
}

/// The slowest update in a key's life. Each update counts with its least time over several
/// lives, since the greatest of thousands of single timings would only show an interrupt.
pub fn worst_update<K>(
    periods: u32,
    lives: usize,
    mut new_key: impl FnMut() -> Result<K>,
    mut update: impl FnMut(&mut K, u32) -> Result<()>,
) -> Result<f64> {
    let mut least = vec![f64::MAX; periods as usize - 1];
    for _ in 0..lives {
        let mut key = new_key()?;
        for (period, least) in (1..).zip(&mut least) {
            *least = least.min(seconds_each(1, || update(&mut key, period))?);
        }
    }
    Ok(least.into_iter().fold(0.0, f64::max))
}

/// The slowest update of a key of sigcast's. `scripts/compare-kes` calls this too.
pub fn worst_optisum_update(periods: u32, is_sealed: bool, lives: usize) -> Result<f64> {
    let original = key(periods, is_sealed)?;
    let advance = |key: &mut ForwardKey, period: u32| {
        Ok(key.advance(Timestamp::default().saturating_add(period * SECOND)).map(drop)?)
    };
    worst_update(periods, lives, || copy(&original), advance)
}

/// The median time to make one key of each scheme.
fn key_generation(schemes: &[Scheme]) -> Result<f64> {
    let make = || schemes.iter().try_for_each(|&scheme| Ok(SecretKey::generate(scheme).map(drop)?));
    let times = (0..500).map(|_| seconds_each(1, make)).collect::<Result<Vec<_>>>()?;
    Ok(quantile(times.into_iter(), 0.5))
}

fn update_rows(bench: &mut Bench<'_>) -> Result<()> {
    let lives = bench.pick(7, 1);
    for depth in [7, 10, 13, 16].into_iter().take(bench.pick(4, 2)) {
        let (periods, before) = (1 << depth, key_generation(&[Scheme::Ed25519])?);
        let name = |baseline: &str| format!("worst update, {periods} periods / {baseline}");
        let worst = worst_optisum_update(periods, false, lives)?;
        let base = before.min(key_generation(&[Scheme::Ed25519])?);
        bench.time(name("one Ed25519 key"), Measured::once(worst, base), AtMost(4.0))?;
        let mut plain = ISum::at(depth, u64::from(periods / 2 - 1))?;
        let base = seconds_each(1, || Ok(plain.update()?))?;
        bench.time(name("plain ISum"), Measured::once(worst, base), Gain)?;
    }
    let base = key_generation(&[Scheme::Ed25519, Scheme::MlDsa44])?;
    let measured = Measured::once(worst_optisum_update(1024, true, lives)?, base);
    bench.time("worst update of both tiers, 1024 periods / one key of each", measured, Ratio)
}

fn flow_rows(bench: &mut Bench<'_>) -> Result<()> {
    let (rounds, full, options) = (bench.pick(201, 3), payloads(1024..=1024), SignerOptions::new());
    let hour = 3600 * SECOND;
    let lasting = ForwardOptions::new(Scheme::Ed25519).period(hour).lifetime(Some(1024 * hour));
    let key = ForwardKey::generate(&lasting, clock::now(), None, &|_| {})?;
    let flow = |key: &SecretKey| Flow::of(key, 1, MAX_PACKET, &options, &full);
    // A verifier must see all that its signer sends, so each verb has a flow of its own.
    let mut forward = [flow(key.signing_key())?, flow(key.signing_key())?];
    let mut plain = flow(&SecretKey::generate(Scheme::Ed25519)?)?;
    let ours = |verb: Verb| forward[verb as usize].time(verb, &full);
    let measured = Measured::both(rounds, ours, |verb| plain.time(verb, &full))?;
    bench.pair("1024 B, 256 a block, forward-secure / a plain key", measured, [AtMost(1.05); 2])?;
    turn_row(&full[..256], bench)
}

/// What the first block of a period waits for: the last period's seal, and an announcement.
fn turn_row(block: &[Vec<u8>], bench: &mut Bench<'_>) -> Result<()> {
    let mut key = key(256, true)?;
    let mut signer = Signer::new(key.signing_key(), &SignerOptions::new())?;
    let mut outbound = Outbound::new(Stream::unnamed(), MAX_PACKET);
    let mut rounds = Vec::new();
    for period in 1..=bench.pick(200, 3) as u32 {
        let start = Timestamp::default().saturating_add(period * SECOND);
        let mut time_block = |now: Timestamp| {
            let started = Instant::now();
            block.iter().try_for_each(|payload| signer.push(&mut outbound, payload, now))?;
            signer.flush(now);
            signer.drain(|_| {}).map(|()| started.elapsed().as_secs_f64())
        };
        rounds.push((time_block(start)?, time_block(start.saturating_add(SECOND / 100))?));
        key.advance(start)?;
    }
    let measured = Measured::of(rounds.into_iter());
    bench.time("signing a period's first block / its second", measured, Ratio)
}

/// The paper's flow, in virtual time: five seconds of 100 Mb/s under a key of 4096 periods.
fn share_rows(bench: &mut Bench<'_>) -> Result<()> {
    let (key, sizes) = (key(4096, true)?, payloads(64..=1518));
    let options = SignerOptions::new().delay(Some(Duration::from_millis(20)));
    for (name, options, is_detached, target) in [
        ("announced", options.clone(), false, AtLeast(0.62)),
        ("proof in each packet", options.clone().announces(false), false, Ratio),
        ("detached", options.detached(0.1), true, AtLeast(0.9)),
    ] {
        let mut key = copy(&key)?;
        let mut signer = Signer::new(key.signing_key(), &options)?;
        let mut outbound = Outbound::new(Stream::unnamed(), MAX_PACKET);
        let (mut payload_bytes, mut sent) = (0, 0);
        for payload in sizes.iter().cycle() {
            let now = Timestamp::from_micros(8 * payload_bytes as u64 / 100);
            signer.push(&mut outbound, payload, now)?;
            signer.poll(now);
            signer.drain(|datagram| sent += HEADERS + datagram.len())?;
            key.advance(now.saturating_sub(SECOND / 5))?;
            payload_bytes += payload.len();
            sent += if is_detached { payload.len() } else { 0 };
            if now.as_micros() >= 5_000_000 {
                signer.finish(now);
                break;
            }
        }
        signer.drain(|datagram| sent += HEADERS + datagram.len())?;
        let measured = Measured::once(payload_bytes as f64, sent as f64);
        bench.bytes(format!("payload, 64 to 1518 B, {name} / bytes sent"), measured, target)?;
    }
    Ok(())
}
