//! Forward-secure keys: what an update costs, and what a flow pays for them.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use kes_summed_ed25519::kes::Sum7Kes;
use kes_summed_ed25519::traits::KesSk;
use sigcast::Timestamp;
use sigcast::flow::{Outbound, Signer, SignerOptions, Stream};
use sigcast::key::{ForwardKey, ForwardOptions, Scheme, SecretKey};
use sigcast::lab::ISum;
use sigcast_io::units;

use super::baselines::seconds_each;
use super::library::{Flow, payloads};
use super::{Effort, Measured, Report, Row, Target, Unit, quantile};

const SECOND: Duration = Duration::from_secs(1);
const HEADERS: usize = 28;

pub fn rows(effort: Effort, report: Report<'_>) -> Result<()> {
    update_rows(effort, report)?;
    flow_rows(effort, report)?;
    share_rows(report)
}

/// Of two periods or more, starting in 1970.
fn key(periods: u32, is_sealed: bool) -> Result<ForwardKey> {
    let options =
        ForwardOptions::new(Scheme::Ed25519).period(SECOND).lifetime(Some(periods * SECOND));
    Ok(ForwardKey::generate(
        &if is_sealed { options } else { options.sealer(None) },
        Timestamp::default(),
        None,
        &|_| {},
    )?)
}

/// The worst over a key's whole life. Each update counts with its least time over several
/// lives, since the greatest of thousands of single timings would only show an interrupt.
fn worst_update<K>(
    (periods, lives): (u32, usize),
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

fn worst_optisum_update(periods: u32, is_sealed: bool, lives: usize) -> Result<f64> {
    let stored = key(periods, is_sealed)?.to_pem()?;
    let read =
        || ForwardKey::parse(stored.expose().as_bytes())?.ok_or_else(|| anyhow!("the key is lost"));
    worst_update((periods, lives), read, |key, period| {
        Ok(key.advance(Timestamp::default().saturating_add(period * SECOND)).map(drop)?)
    })
}

fn key_generation(schemes: &[Scheme]) -> Result<f64> {
    let once = |_| {
        seconds_each(1, || {
            schemes.iter().try_for_each(|&scheme| Ok(SecretKey::generate(scheme).map(drop)?))
        })
    };
    Ok(quantile((0..500).map(once).collect::<Result<Vec<_>>>()?.into_iter(), 0.5))
}

fn update_rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let lives = effort.pick(7, 1);
    let mut row = |name: String, ours: f64, baseline: f64, target| {
        report(Row::time(name, Measured::of([(ours, baseline)].into_iter()), target))
    };
    for depth in [7, 10, 13, 16].into_iter().take(effort.pick(4, 2)) {
        let (periods, before) = (1 << depth, key_generation(&[Scheme::Ed25519])?);
        let worst = worst_optisum_update(periods, false, lives)?;
        let base = before.min(key_generation(&[Scheme::Ed25519])?);
        row(
            format!("worst update, {periods} periods / one Ed25519 key"),
            worst,
            base,
            Target::AtMost(4.0),
        )?;
        let mut plain = ISum::at(depth, u64::from(periods / 2 - 1))?;
        row(
            format!("worst update, {periods} periods / plain ISum"),
            worst,
            seconds_each(1, || Ok(plain.update()?))?,
            Target::Gain,
        )?;
    }
    let base = key_generation(&[Scheme::Ed25519, Scheme::MlDsa44])?;
    row(
        "worst update of both tiers, 1024 periods / one key of each".into(),
        worst_optisum_update(1024, true, lives)?,
        base,
        Target::None,
    )?;

    let new_kes = || {
        let mut buffer = vec![0; Sum7Kes::SIZE + 4];
        // The key wipes its buffer on drop.
        let bytes = Sum7Kes::keygen(&mut buffer, &mut [1; 32]).0.as_bytes().to_vec();
        Ok(bytes)
    };
    let kes = worst_update((128, lives), new_kes, |bytes, _| {
        let mut key = Sum7Kes::from_bytes(bytes).map_err(|cause| anyhow!("{cause:?}"))?;
        let outcome = key.update().map_err(|cause| anyhow!("{cause:?}"));
        std::mem::forget(key);
        outcome
    })?;
    row(
        "worst update, 128 periods / kes-summed-ed25519".into(),
        worst_optisum_update(128, false, lives)?,
        kes,
        Target::TimesAsFast(20.0),
    )
}

fn flow_rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let (rounds, full, options) =
        (effort.pick(201, 3), payloads(1024..=1024), SignerOptions::new());
    let lasting = ForwardOptions::new(Scheme::Ed25519)
        .period(3600 * SECOND)
        .lifetime(Some(1024 * 3600 * SECOND));
    let (key, plain_key) = (
        ForwardKey::generate(&lasting, units::now(), None, &|_| {})?,
        SecretKey::generate(Scheme::Ed25519)?,
    );
    let flow = |key: &SecretKey| Flow::of(key, (1, 1472), &options, &full);
    // A verifier must see all that its signer sends, so each direction has its own.
    let (mut signs, mut verifies, mut plain) =
        (flow(key.signing_key())?, flow(key.signing_key())?, flow(&plain_key)?);
    let measured = [
        Measured::alternating(rounds, || signs.sign(&full), || plain.sign(&full))?,
        Measured::alternating(rounds, || verifies.verify(&full), || plain.verify(&full))?,
    ];
    Row::pair(
        report,
        "1024 B, 256 a block, forward-secure / a plain key",
        measured,
        [Target::AtMost(1.05); 2],
    )?;
    turn_row(effort, &full[..256], report)
}

/// What the first block of a period waits for: the last period's seal, and an announcement.
fn turn_row(effort: Effort, block: &[Vec<u8>], report: Report<'_>) -> Result<()> {
    let mut key = key(256, true)?;
    let (mut signer, mut outbound) = (
        Signer::new(key.signing_key(), &SignerOptions::new())?,
        Outbound::new(Stream::unnamed(), 1472),
    );
    let mut rounds = Vec::new();
    for period in 1..=effort.pick(200, 3) as u32 {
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
    report(Row::time(
        "signing a period's first block / its second",
        Measured::of(rounds.into_iter()),
        Target::None,
    ))
}

/// The paper's flow, in virtual time: five seconds of 100 Mb/s under a key of 4096 periods.
fn share_rows(report: Report<'_>) -> Result<()> {
    let (key, sizes) = (key(4096, true)?, payloads(64..=1518));
    let options = SignerOptions::new().delay(Some(Duration::from_millis(20)));
    for (name, options, is_detached, target) in [
        ("announced", options.clone(), false, Target::AtLeast(0.62)),
        ("proof in each packet", options.clone().announces(false), false, Target::None),
        ("detached", options.detached(0.1), true, Target::AtLeast(0.9)),
    ] {
        let mut key = ForwardKey::parse(key.to_pem()?.expose().as_bytes())?
            .ok_or_else(|| anyhow!("the key is lost"))?;
        let (mut signer, mut outbound) =
            (Signer::new(key.signing_key(), &options)?, Outbound::new(Stream::unnamed(), 1472));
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
        let measured = Measured::of([(payload_bytes as f64, sent as f64)].into_iter());
        report(Row {
            unit: Unit::Bytes,
            ..Row::time(format!("payload, 64 to 1518 B, {name} / bytes sent"), measured, target)
        })?;
    }
    Ok(())
}
