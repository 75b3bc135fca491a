//! The UDP relay on 127.0.0.1: its processor time and delay, with many streams, and under a flood.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sigcast::flow::{Outbound, Signer, SignerOptions, Stream};
use sigcast::key::{Scheme, SecretKey};
use sigcast_io::os::raise_file_limit;
use sigcast_io::{Endpoint, clock};
use sigcast_relay::Supervisor;
use sigcast_relay::job::{Job, Route, Signing, Verifying};
use sigcast_relay::report::Report;

use super::Target::{AtMost, Ratio};
use super::library::{Flow, MAX_PACKET, payloads};
use super::{Bench, Measured, quantile};
use crate::loopback::{self, Background};

const PAYLOAD_LEN: usize = 1024;
/// As many datagrams as a socket buffer of the default size holds.
const BURST: usize = 64;
/// The spacing of a steady flow of 10,000 packets a second.
const SPACING: Duration = Duration::from_micros(100);
const DEFAULT_DELAY: Duration = Duration::from_millis(1);
pub(super) const VIDEO_LEN: usize = 1316;
pub(super) const POLL: Duration = Duration::from_millis(20);
const STREAMS: usize = 1000;
/// Each millisecond brings this many honest packets, and ten times as many forged ones.
const HONEST_EACH_MILLISECOND: usize = 10;
const FORGED_FOR_EACH: usize = 10;
/// Where a packet's salt starts. Changing it makes a block that the verifier has not seen.
pub(super) const SALT_AT: usize = 9;

pub(super) fn flow_rows(bench: &mut Bench<'_>) -> Result<()> {
    let key = SecretKey::generate(Scheme::Ed25519)?;
    let signing = |delay| {
        let mut job = Signing::new(key.clone(), false);
        job.blocks.delay = Some(delay);
        Job::Sign(job)
    };

    let bursts = bench.pick(300, 10);
    let measured = Measured::alternating(
        bench.pick(7, 1),
        || cpu_for_each_packet(bursts, |to| loopback::relay_to(signing(DEFAULT_DELAY), to)),
        || cpu_for_each_packet(bursts, plain_relay),
    )?;
    bench.time("relay CPU, signing bursts of 1024 B / plain relay", measured, AtMost(1.0))?;

    let (count, rounds) = (bench.pick(10_000, 300), bench.pick(3, 1));
    for (mode, delay) in [("--delay 1ms", DEFAULT_DELAY), ("--delay 0", Duration::ZERO)] {
        let round = |_| {
            let signed = delays(count, |to| {
                let job = Job::Verify(Verifying::new(key.public_key().clone()));
                let (verifier, middle) = loopback::relay_to(job, to)?;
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
            let name = format!("delay {name}, sign and verify, {mode} / plain relays");
            bench.time(name, measured, Ratio)?;
        }
    }
    Ok(())
}

/// Receives one datagram, sends it, and signs nothing.
fn plain_relay(to: SocketAddr) -> Result<(Background<()>, SocketAddr)> {
    forward(loopback::socket(POLL)?, loopback::socket(POLL)?, to)
}

pub(super) fn forward(
    input: UdpSocket,
    output: UdpSocket,
    to: SocketAddr,
) -> Result<(Background<()>, SocketAddr)> {
    let address = input.local_addr()?;
    output.connect(to)?;
    let running = Background::start(move |stop| {
        let mut buffer = vec![0; 1 << 16];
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
        for _ in 0..BURST {
            socket.recv(&mut buffer).context("the relay lost a datagram")?;
        }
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
    let (warm_up, mut payload) = (count / 10, [7; PAYLOAD_LEN]);
    for () in paced(warm_up + count, SPACING) {
        payload[..8].copy_from_slice(&epoch.elapsed().as_secs_f64().to_ne_bytes());
        sender.send_to(&payload, entry)?;
    }
    thread::sleep(POLL);
    relays.into_iter().try_for_each(|relay| relay.finish().map(drop))?;
    let mut delays = receiving.finish()?.0;
    ensure!(delays.len() > warm_up + count / 2, "only {} packets crossed the relays", delays.len());
    Ok(delays.split_off(warm_up))
}

/// A thousand streams against one, at the same total rate: in the library, and with their sockets.
pub fn stream_rows(bench: &mut Bench<'_>) -> Result<()> {
    let (rounds, payloads) = (bench.pick(101, 3), payloads(1024..=1024));
    let new_key = || SecretKey::generate(Scheme::Ed25519);
    let flow =
        |streams| Flow::of(&new_key()?, streams, MAX_PACKET, &SignerOptions::new(), &payloads);
    let (mut many, mut one) = (flow(STREAMS)?, flow(1)?);
    let ours = |verb| many.time(verb, &payloads);
    let measured = Measured::both(rounds, ours, |verb| one.time(verb, &payloads))?;
    bench.pair("1024 B, 1,000 streams / one", measured, [AtMost(1.2); 2])?;

    raise_file_limit();
    let (key, count) = (new_key()?, bench.pick(10_000, 1000));
    let round = |_| Ok((stream_relay(&key, STREAMS, count)?, stream_relay(&key, 1, count)?));
    let rounds = (0..bench.pick(5, 1)).map(round).collect::<Result<Vec<_>>>()?;
    let cpu = Measured::of(rounds.iter().map(|(many, one)| (many.seconds_each, one.seconds_each)));
    bench.time("relay CPU, signing 1,000 streams on sockets / one", cpu, AtMost(1.2))?;
    let signatures =
        Measured::of(rounds.iter().map(|(many, one)| (many.signatures, one.signatures)));
    bench.count("relay signatures, 1,000 streams / one", signatures, Ratio)
}

struct Cost {
    seconds_each: f64,
    signatures: f64,
}

/// Each stream has an input and an output socket of its own.
fn stream_relay(key: &SecretKey, streams: usize, count: usize) -> Result<Cost> {
    // Nobody reads these. Once one is full the kernel drops its datagrams, which favours the baseline.
    let receivers = (0..streams).map(|_| loopback::socket(SPACING)).collect::<Result<Vec<_>>>()?;
    let route = |(number, receiver): (usize, &UdpSocket)| {
        let to = vec![Endpoint::udp(receiver.local_addr()?)];
        Ok(Route { stream: Some(number.to_string()), ..loopback::route(to) })
    };
    let routes = receivers.iter().enumerate().map(route).collect::<Result<_>>()?;
    let (signer, entries) =
        loopback::start_relay(Job::Sign(Signing::new(key.clone(), false)), routes)?;
    let sender = loopback::socket(SPACING)?;
    for ((), entry) in paced(count, SPACING).zip(entries.iter().cycle()) {
        sender.send_to(&[7; 1024], entry)?;
    }
    thread::sleep(Duration::from_millis(5));
    let (report, cpu) = signer.finish()?;
    let signed = report.delivered;
    ensure!(signed == count as u64, "the relay signed {signed} of {count} payloads");
    let seconds_each = cpu.as_secs_f64() / count as f64;
    Ok(Cost { seconds_each, signatures: report.signatures as f64 })
}

/// A live verifier beside a flood of well-formed packets with bad signatures from another address.
pub(super) fn flood_row(bench: &mut Bench<'_>) -> Result<()> {
    let (key, milliseconds) = (SecretKey::generate(Scheme::Ed25519)?, bench.pick(5000, 100));
    let sent = (milliseconds * HONEST_EACH_MILLISECOND) as f64;
    let lost = || Ok(sent - delivered_in_flood(&key, milliseconds)? as f64);
    let measured = Measured::alternating(bench.pick(3, 1), lost, || Ok(sent))?;
    let name = "honest packets lost beside a tenfold flood / sent";
    bench.count(name, measured, AtMost(0.01))
}

fn delivered_in_flood(key: &SecretKey, milliseconds: usize) -> Result<u64> {
    let (verifier, entry) = quiet_verifier(key)?;
    let sender = UdpSocket::bind(loopback::any_port())?;
    let flooder = UdpSocket::bind((Ipv4Addr::new(127, 0, 0, 2), 0))?;
    let (mut honest, mut rng) = (Honest::new(key)?, fastrand::Rng::with_seed(1));
    for () in paced(milliseconds, Duration::from_millis(1)) {
        for packet in honest.sign(HONEST_EACH_MILLISECOND)? {
            let mut forged = packet.clone();
            for _ in 0..FORGED_FOR_EACH {
                rng.fill(&mut forged[SALT_AT..][..8]);
                flooder.send_to(&forged, entry)?;
            }
            sender.send_to(&packet, entry)?;
        }
    }
    Ok(verifier.finish()?.0.delivered)
}

/// A live verifier with no output, which does not explain what it rejects.
pub(super) fn quiet_verifier(key: &SecretKey) -> Result<(Background<Report>, SocketAddr)> {
    let job = Verifying { explains: false, ..Verifying::new(key.public_key().clone()) };
    let route = loopback::route(Vec::new());
    let (verifier, addresses) = loopback::start_relay(Job::Verify(job), vec![route])?;
    Ok((verifier, addresses[0]))
}

/// A sender of video, with the relay's default options.
pub(super) struct Honest(Signer, Outbound);

impl Honest {
    pub(super) fn new(key: &SecretKey) -> Result<Self> {
        let signer = Signer::new(key, &Signing::new(key.clone(), false).blocks.options())?;
        Ok(Self(signer, Outbound::new(Stream::unnamed(), MAX_PACKET)))
    }

    /// The packets of so many new payloads.
    pub(super) fn sign(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        let (Self(signer, outbound), now, mut packets) = (self, clock::now(), Vec::new());
        (0..count).try_for_each(|_| signer.push(outbound, &[7; VIDEO_LEN], now))?;
        signer.flush(now);
        signer.drain(|packet| packets.push(packet.to_vec()))?;
        Ok(packets)
    }
}

/// Yields `count` times, evenly spaced however long the work between them takes.
pub(super) fn paced(count: usize, spacing: Duration) -> impl Iterator<Item = ()> {
    let began = Instant::now();
    (0..count as u32)
        .map(move |number| thread::sleep((spacing * number).saturating_sub(began.elapsed())))
}
