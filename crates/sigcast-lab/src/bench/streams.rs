//! A thousand streams against one, at the same total rate: in the library, and with their sockets.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sigcast::flow::SignerOptions;
use sigcast::key::{Scheme, SecretKey};
use sigcast_io::os::raise_file_limit;
use sigcast_relay::job::{Job, Route, Signing};

use super::library::{Flow, payloads};
use super::{Effort, Measured, Report, Row, Target};
use crate::loopback;

const STREAMS: usize = 1000;
/// 10,000 packets a second.
const SPACING: Duration = Duration::from_micros(100);

pub fn rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let (rounds, payloads) = (effort.pick(101, 3), payloads(1024..=1024));
    let flow = |streams| Flow::of_streams(streams, &SignerOptions::new(), &payloads);
    let (mut many, mut one) = (flow(STREAMS)?, flow(1)?);
    let measured = [
        Measured::alternating(rounds, || many.sign(&payloads), || one.sign(&payloads))?,
        Measured::alternating(rounds, || many.verify(&payloads), || one.verify(&payloads))?,
    ];
    Row::pair(report, "1024 B, 1,000 streams / one", measured, [Target::AtMost(1.2); 2])?;

    raise_file_limit();
    let (key, count) = (SecretKey::generate(Scheme::Ed25519)?, effort.pick(10_000, 1000));
    let round = |_| Ok((relay(&key, STREAMS, count)?, relay(&key, 1, count)?));
    let rounds = (0..effort.pick(5, 1)).map(round).collect::<Result<Vec<_>>>()?;
    let cpu = Measured::of(rounds.iter().map(|(many, one)| (many.seconds_each, one.seconds_each)));
    report(Row::time(
        "relay CPU, signing 1,000 streams on sockets / one",
        cpu,
        Target::AtMost(1.2),
    ))?;
    let signatures =
        Measured::of(rounds.iter().map(|(many, one)| (many.signatures, one.signatures)));
    report(Row {
        unit: super::Unit::Count,
        ..Row::time("relay signatures, 1,000 streams / one", signatures, Target::None)
    })
}

struct Cost {
    seconds_each: f64,
    signatures: f64,
}

/// Each stream has an input and an output socket of its own.
fn relay(key: &SecretKey, streams: usize, count: usize) -> Result<Cost> {
    // Nobody reads these. Once one is full the kernel drops its datagrams, which favours the baseline.
    let receivers = (0..streams).map(|_| loopback::socket(SPACING)).collect::<Result<Vec<_>>>()?;
    let route = |(number, receiver): (usize, &std::net::UdpSocket)| {
        let (from, to) =
            (loopback::endpoint(loopback::any_port()), loopback::endpoint(receiver.local_addr()?));
        Ok(Route { stream: Some(number.to_string()), from: vec![from], to: vec![to] })
    };
    let routes = receivers.iter().enumerate().map(route).collect::<Result<_>>()?;
    let (signer, entries) =
        loopback::start_relay(Job::Sign(Signing::new(key.clone(), false)), routes)?;
    let (sender, began) = (loopback::socket(SPACING)?, Instant::now());
    for (number, entry) in (0..count as u32).zip(entries.iter().cycle()) {
        thread::sleep((SPACING * number).saturating_sub(began.elapsed()));
        sender.send_to(&[7; 1024], entry)?;
    }
    thread::sleep(Duration::from_millis(5));
    let (report, cpu) = signer.finish()?;
    ensure!(
        report.delivered == count as u64,
        "the relay signed {} of {count} payloads",
        report.delivered
    );
    Ok(Cost {
        seconds_each: cpu.as_secs_f64() / count as f64,
        signatures: report.signatures as f64,
    })
}
