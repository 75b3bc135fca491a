//! A flow through the real signer and verifier, with a hostile link between them.

use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use sigcast::Timestamp;
use sigcast::flow::{Outbound, Packet, Signer, SignerOptions, Stream};
use sigcast::key::{Scheme, SecretKey};
use sigcast_io::clock;
use sigcast_relay::Supervisor;
use sigcast_relay::job::{Job, Signing, Verifying};
use sigcast_relay::report::Report;

use crate::loopback::{self, Background, Stop};

pub const PAYLOADS: u32 = 20_000;
pub const PAYLOAD_LEN: usize = 1024;
const BURST: u32 = 20;
const QUIET: Duration = Duration::from_millis(100);

/// What the link did.
#[derive(Default)]
pub struct LinkCounts {
    pub passed: u64,
    pub dropped: u64,
    pub reordered: u64,
    pub altered: u64,
    pub replayed: u64,
    pub injected: u64,
}

/// What the receiving program got, judged by content alone.
#[derive(Default)]
pub struct Received {
    pub genuine: u64,
    pub repeated: u64,
    pub forged: u64,
}

pub struct Outcome {
    pub signer: Report,
    pub link: LinkCounts,
    pub verifier: Report,
    pub received: Received,
}

pub fn run(key: &SecretKey) -> Result<Outcome> {
    let (receiver, link) = (loopback::socket(QUIET)?, loopback::socket(QUIET)?);
    let verifying = Verifying { explains: false, ..Verifying::new(key.public_key().clone()) };
    let (verifier, verifier_address) =
        loopback::relay_to(Job::Verify(verifying), receiver.local_addr()?)?;
    let (signer, signer_address) =
        loopback::relay_to(Job::Sign(Signing::new(key.clone(), false)), link.local_addr()?)?;
    let injections = injections(key)?;
    let link =
        Background::start(move |stop| hostile_link(&link, verifier_address, &injections, &stop));
    let receiver = Background::start(move |stop| Ok(receive(&receiver, &stop)));

    let sender = loopback::socket(QUIET)?;
    for number in 0..PAYLOADS {
        sender.send_to(&payload(number), signer_address)?;
        if number % BURST == 0 {
            thread::sleep(Duration::from_millis(1));
        }
    }
    // In the order of the flow, so that each has drained the one before it.
    Ok(Outcome {
        signer: signer.finish()?.0,
        link: link.finish()?.0,
        verifier: verifier.finish()?.0,
        received: receiver.finish()?.0,
    })
}

fn payload(number: u32) -> Vec<u8> {
    let mut payload = vec![0; PAYLOAD_LEN];
    fastrand::Rng::with_seed(number.into()).fill(&mut payload);
    payload[..4].copy_from_slice(&number.to_be_bytes());
    payload
}

/// What an attacker might have at hand: a bare payload, its own signature, the real signer's
/// packet from another stream, and one recorded an hour ago.
fn injections(key: &SecretKey) -> Result<Vec<Vec<u8>>> {
    let (now, intruder) = (clock::now(), SecretKey::generate(Scheme::Ed25519)?);
    let hour_ago = Timestamp::from_micros(now.as_micros().saturating_sub(3_600_000_000));
    let mut injections = vec![b"trust me".to_vec()];
    let sources = [(&intruder, "", now), (key, "another channel", now), (key, "", hour_ago)];
    for (key, stream, time) in sources {
        let mut signer = Signer::new(key, &SignerOptions::new())?;
        signer.push(&mut Outbound::new(Stream::named(stream), 1472), b"trust me", time)?;
        signer.flush(time);
        signer.drain(|packet| injections.push(packet.to_vec()))?;
    }
    Ok(injections)
}

fn hostile_link(
    socket: &UdpSocket,
    to: SocketAddr,
    injections: &[Vec<u8>],
    stop: &Stop,
) -> Result<LinkCounts> {
    let (mut rng, mut done) = (fastrand::Rng::with_seed(1), LinkCounts::default());
    let (mut buffer, mut held) = ([0; 2048], None::<Vec<u8>>);
    loop {
        let packet = match socket.recv(&mut buffer) {
            Ok(len) => &mut buffer[..len],
            Err(_) if stop.wants_stop() => break,
            Err(_) => continue,
        };
        // The end mark has no payload, and so belongs in none of the counts.
        if Packet::parse(packet).is_ok_and(|packet| packet.mark().is_some()) {
            socket.send_to(packet, to)?;
            continue;
        }
        match rng.u8(..100) {
            0..5 => {
                done.dropped += 1;
                continue;
            }
            5..7 => {
                done.altered += 1;
                let at = rng.usize(packet.len().saturating_sub(PAYLOAD_LEN)..packet.len().max(1));
                packet.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8));
                socket.send_to(packet, to)?;
                continue;
            }
            7..12 => {
                done.reordered += 1;
                done.passed += 1;
                held.replace(packet.to_vec()).map(|late| socket.send_to(&late, to)).transpose()?;
                continue;
            }
            12..14 => {
                done.replayed += 1;
                socket.send_to(packet, to)?;
            }
            14 => {
                done.injected += 1;
                socket.send_to(&injections[rng.usize(..injections.len())], to)?;
            }
            _ => {}
        }
        done.passed += 1;
        socket.send_to(packet, to)?;
    }
    held.map(|late| socket.send_to(&late, to)).transpose()?;
    Ok(done)
}

fn receive(socket: &UdpSocket, stop: &Stop) -> Received {
    let (mut buffer, mut seen, mut received) =
        ([0; 2048], vec![false; PAYLOADS as usize], Received::default());
    loop {
        let datagram = match socket.recv(&mut buffer) {
            Ok(len) => &buffer[..len],
            Err(_) if stop.wants_stop() => return received,
            Err(_) => continue,
        };
        let number = datagram.first_chunk().map(|&bytes| u32::from_be_bytes(bytes));
        match number.filter(|&number| number < PAYLOADS && datagram == payload(number)) {
            Some(number) if std::mem::replace(&mut seen[number as usize], true) => {
                received.repeated += 1
            }
            Some(_) => received.genuine += 1,
            None => received.forged += 1,
        }
    }
}
