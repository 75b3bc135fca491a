//! A live verifier beside a flood of well-formed packets with bad signatures from another address.

use std::net::{Ipv4Addr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use sigcast::flow::{Outbound, Signer, Stream};
use sigcast::key::{Scheme, SecretKey};
use sigcast_io::units;
use sigcast_relay::job::{Job, Route, Signing, Verifying};

use super::{Effort, Measured, Report, Row, Target, Unit};
use crate::loopback;

/// Each millisecond brings this many honest packets, and ten times as many forged ones.
const HONEST_EACH_MILLISECOND: usize = 10;
const FORGED_FOR_EACH: usize = 10;
/// Where a packet's salt starts. Changing it makes a block that the verifier has not seen.
const SALT_AT: usize = 9;

pub fn rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let (key, milliseconds) = (SecretKey::generate(Scheme::Ed25519)?, effort.pick(5000, 100));
    let sent = (milliseconds * HONEST_EACH_MILLISECOND) as f64;
    let rounds = effort.pick(3, 1);
    let measured = Measured::alternating(
        rounds,
        || Ok(sent - delivered(&key, milliseconds)? as f64),
        || Ok(sent),
    )?;
    let name = "honest packets lost beside a tenfold flood / sent";
    report(Row { unit: Unit::Count, ..Row::time(name, measured, Target::AtMost(0.01)) })
}

fn delivered(key: &SecretKey, milliseconds: usize) -> Result<u64> {
    let job =
        Verifying { explains: false, ..Verifying::new(vec![key.public_key().clone().into()]) };
    let route = Route {
        stream: None,
        from: vec![loopback::endpoint(loopback::any_port())],
        to: Vec::new(),
    };
    let (verifier, addresses) = loopback::start_relay(Job::Verify(job), vec![route])?;
    let honest = UdpSocket::bind(loopback::any_port())?;
    let flooder = UdpSocket::bind((Ipv4Addr::new(127, 0, 0, 2), 0))?;
    let mut signer = Signer::new(key, &Signing::new(key.clone(), false).blocking.options())?;
    let (mut outbound, mut rng) =
        (Outbound::new(Stream::unnamed(), 1472), fastrand::Rng::with_seed(1));

    let began = Instant::now();
    for millisecond in 0..milliseconds as u64 {
        thread::sleep(Duration::from_millis(millisecond).saturating_sub(began.elapsed()));
        (0..HONEST_EACH_MILLISECOND)
            .try_for_each(|_| signer.push(&mut outbound, &[7; 1316], units::now()))?;
        signer.flush(units::now());
        let mut packets = Vec::new();
        signer.drain(|packet| packets.push(packet.to_vec()))?;
        for packet in packets {
            let mut forged = packet.clone();
            for _ in 0..FORGED_FOR_EACH {
                rng.fill(&mut forged[SALT_AT..][..8]);
                flooder.send_to(&forged, addresses[0])?;
            }
            honest.send_to(&packet, addresses[0])?;
        }
    }
    Ok(verifier.finish()?.0.delivered)
}
