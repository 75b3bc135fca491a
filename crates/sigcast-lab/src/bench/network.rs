//! The UDP relay on 127.0.0.1: its processor time, and the delay that it adds.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sigcast::key::{Scheme, SecretKey};
use sigcast_relay::Supervisor;
use sigcast_relay::job::{Job, Signing, Verifying};

use super::{Effort, Measured, Report, Row, Target, quantile};
use crate::loopback::{self, Background};

const PAYLOAD_LEN: usize = 1024;
/// As many as a socket buffer of the default size holds.
const BURST: usize = 64;
/// The spacing of the flow whose delay is measured: 10,000 packets a second.
const SPACING: Duration = Duration::from_micros(100);
const DEFAULT_DELAY: Duration = Duration::from_millis(1);
const POLL: Duration = Duration::from_millis(20);

pub(super) fn flow_rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let key = SecretKey::generate(Scheme::Ed25519)?;
    let signing = |delay| {
        let mut job = Signing::new(key.clone(), false);
        job.blocking.delay = Some(delay);
        Job::Sign(job)
    };

    let bursts = effort.pick(300, 10);
    let measured = Measured::alternating(
        effort.pick(7, 1),
        || cpu_for_each_packet(bursts, |to| loopback::relay_to(signing(DEFAULT_DELAY), to)),
        || cpu_for_each_packet(bursts, plain_relay),
    )?;
    report(Row::time(
        "relay CPU, signing bursts of 1024 B / plain relay",
        measured,
        Target::AtMost(1.0),
    ))?;

    let (count, rounds) = (effort.pick(10_000, 300), effort.pick(3, 1));
    for (mode, delay) in [("--delay 1ms", DEFAULT_DELAY), ("--delay 0", Duration::ZERO)] {
        let round = |_| {
            let signed = delays(count, |to| {
                let (verifier, middle) = loopback::relay_to(
                    Job::Verify(Verifying::new(vec![key.public_key().clone().into()])),
                    to,
                )?;
                loopback::relay_to(signing(delay), middle)
                    .map(|(signer, entry)| ([signer, verifier], entry))
            })?;
            let plain = delays(count, |to| {
                let (second, middle) = plain_relay(to)?;
                plain_relay(middle).map(|(first, entry)| ([first, second], entry))
            })?;
            Ok((signed, plain))
        };
        let samples = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
        for (name, share) in [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999)] {
            let at = |delays: &Vec<f64>| quantile(delays.iter().copied(), share);
            let measured =
                Measured::of(samples.iter().map(|(signed, plain)| (at(signed), at(plain))));
            report(Row::time(
                format!("delay {name}, sign and verify, {mode} / plain relays"),
                measured,
                Target::None,
            ))?;
        }
    }
    Ok(())
}

/// Receives one datagram, sends it, and signs nothing.
fn plain_relay(to: SocketAddr) -> Result<(Background<()>, SocketAddr)> {
    let (input, output) = (loopback::socket(POLL)?, loopback::socket(POLL)?);
    let address = input.local_addr()?;
    output.connect(to)?;
    let running = Background::start(move |stop| {
        let mut buffer = [0; 2048];
        while !stop.wants_stop() {
            if let Ok(len) = input.recv(&mut buffer) {
                output.send(&buffer[..len])?;
            }
        }
        Ok(())
    });
    Ok((running, address))
}

/// Sender and receiver are ordinary sockets without offloads. Each burst waits for the one before
/// it to arrive, so none is lost.
fn cpu_for_each_packet<T: Send + 'static>(
    bursts: usize,
    start: impl Fn(SocketAddr) -> Result<(Background<T>, SocketAddr)>,
) -> Result<f64> {
    let socket = loopback::socket(Duration::from_secs(5))?;
    let (relay, entry) = start(socket.local_addr()?)?;
    let mut buffer = [0; 2048];
    for _ in 0..bursts {
        (0..BURST).try_for_each(|_| socket.send_to(&[7; PAYLOAD_LEN], entry).map(drop))?;
        // Asleep, the receiver would have to be woken at the relay's expense for every datagram.
        thread::sleep(Duration::from_millis(1));
        (0..BURST)
            .try_for_each(|_| socket.recv(&mut buffer).map(drop))
            .context("the relay lost a datagram")?;
    }
    Ok(relay.finish()?.1.as_secs_f64() / (bursts * BURST) as f64)
}

/// The time from sender to receiver of each packet of an evenly spaced flow.
fn delays<T: Send + 'static>(
    count: usize,
    start: impl Fn(SocketAddr) -> Result<([Background<T>; 2], SocketAddr)>,
) -> Result<Vec<f64>> {
    let (sender, receiver, epoch) =
        (loopback::socket(POLL)?, loopback::socket(POLL)?, Instant::now());
    let (relays, entry) = start(receiver.local_addr()?)?;
    let receiving = Background::start(move |stop| {
        let (mut delays, mut buffer) = (Vec::with_capacity(count), [0; PAYLOAD_LEN]);
        loop {
            match receiver.recv(&mut buffer) {
                Ok(_) => delays.push(
                    epoch.elapsed().as_secs_f64() - f64::from_ne_bytes(buffer.as_chunks().0[0]),
                ),
                Err(_) if stop.wants_stop() => return Ok(delays),
                Err(_) => {}
            }
        }
    });
    // The first tenth warms both relays up, and is not counted.
    let (warm_up, began, mut payload) = (count / 10, Instant::now(), [7; PAYLOAD_LEN]);
    for number in 0..(warm_up + count) as u32 {
        thread::sleep((SPACING * number).saturating_sub(began.elapsed()));
        payload[..8].copy_from_slice(&epoch.elapsed().as_secs_f64().to_ne_bytes());
        sender.send_to(&payload, entry)?;
    }
    thread::sleep(POLL);
    relays.into_iter().try_for_each(|relay| relay.finish().map(drop))?;
    let mut delays = receiving.finish()?.0;
    ensure!(delays.len() > warm_up + count / 2, "only {} packets crossed the relays", delays.len());
    Ok(delays.split_off(warm_up))
}
