//! The relay under loads that only trains of datagrams (GSO and GRO) can offer from one core.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::{UdpGroSegment, UdpGsoSegment};
use sigcast::key::{Scheme, SecretKey};
use sigcast_io::console;
use sigcast_relay::job::{Job, Signing, Verifying};

use super::Target::{AtLeast, AtMost};
use super::network::{Honest, POLL, SALT_AT, VIDEO_LEN, forward, paced, quiet_verifier};
use super::{Bench, Measured, Verb};
use crate::loopback::{self, Background};

/// Signed packets of a train stay within the largest datagram.
const TRAIN: usize = 44;
/// The spacing of trains of payloads at a gigabit a second.
const GIGABIT: Duration = Duration::from_nanos((8 * TRAIN * VIDEO_LEN) as u64);
/// Each millisecond of the flood brings so many honest packets, and so many forged ones.
const HONEST: usize = 2;
const FORGED: usize = 200;

pub(super) fn gigabit_rows(bench: &mut Bench<'_>) -> Result<()> {
    let (key, trains) = (SecretKey::generate(Scheme::Ed25519)?, bench.pick(2000, 20));
    let signed_len = Honest::new(&key)?.sign(TRAIN)?[0].len();
    let ours = |verb| {
        let (job, honest) = match verb {
            Verb::Sign => {
                let mut job = Signing::new(key.clone(), false);
                // The MTU leaves room for no more, and this spares the advice that says so.
                job.blocks.block = 4;
                (Job::Sign(job), None)
            }
            Verb::Verify => {
                let job = Verifying::new(key.public_key().clone());
                (Job::Verify(job), Some(Honest::new(&key)?))
            }
        };
        let sent_len = if honest.is_some() { VIDEO_LEN } else { signed_len };
        cpu_for_each_packet(trains, honest, sent_len, |to| loopback::relay_to(job, to))
    };
    let forwarder = |_| {
        cpu_for_each_packet(trains, None, VIDEO_LEN, |to| {
            let (input, output) = (loopback::socket(POLL)?, loopback::socket(POLL)?);
            setsockopt(&input, UdpGroSegment, &true)?;
            setsockopt(&output, UdpGsoSegment, &(VIDEO_LEN as i32))?;
            forward(input, output, to)
        })
    };
    let measured = Measured::both(bench.pick(5, 1), ours, forwarder)?;
    bench.pair(
        "a live gigabit of 1316 B, CPU / a forwarder with GRO and GSO",
        measured,
        [AtMost(4.0); 2],
    )
}

/// Sends payloads, or with `honest` signed packets, through the relay that `start` gives. Each comes
/// out with `sent_len` bytes.
fn cpu_for_each_packet<T: Send + 'static>(
    trains: usize,
    mut honest: Option<Honest>,
    sent_len: usize,
    start: impl FnOnce(SocketAddr) -> Result<(Background<T>, SocketAddr)>,
) -> Result<f64> {
    let (socket, mut buffer, mut received) = (loopback::socket(POLL)?, vec![0; 1 << 16], 0);
    setsockopt(&socket, UdpGroSegment, &true)?;
    let (relay, entry) = start(socket.local_addr()?)?;
    let mut receive = |socket: &UdpSocket| {
        while let Ok(len) = socket.recv(&mut buffer) {
            received += len;
        }
    };
    socket.set_nonblocking(true)?;
    for () in paced(trains, GIGABIT) {
        let packets = match &mut honest {
            Some(honest) => honest.sign(TRAIN)?,
            None => vec![vec![7; VIDEO_LEN]; TRAIN],
        };
        send_train(&socket, &packets.concat(), packets[0].len(), entry)?;
        receive(&socket);
    }
    socket.set_nonblocking(false)?;
    receive(&socket);
    // A core that is too slow for a gigabit drops packets, and only those that came through count.
    let count = received / sent_len;
    ensure!(count > 0, "nothing came through the relay");
    Ok(relay.finish()?.1.as_secs_f64() / count as f64)
}

/// A flood from the honest sender's own address and port, which no credit can tell apart.
pub(super) fn flood_row(bench: &mut Bench<'_>) -> Result<()> {
    let (key, milliseconds) = (SecretKey::generate(Scheme::Ed25519)?, bench.pick(5000, 100));
    let sent = (milliseconds * HONEST) as f64;
    let mut rounds = Vec::new();
    for _ in 0..bench.pick(3, 1) {
        let (delivered, took) = delivered_in_flood(&key, milliseconds)?;
        if !bench.is_quick && took.as_millis() > milliseconds as u128 * 21 / 20 {
            console::warning("this machine cannot send 200,000 forgeries a second");
            return Ok(());
        }
        rounds.push((delivered as f64, sent));
    }
    let measured = Measured::of(rounds.into_iter());
    let name = "delivered beside 200,000 forgeries/s from the same address / sent";
    bench.count(name, measured, AtLeast(0.99))
}

fn delivered_in_flood(key: &SecretKey, milliseconds: usize) -> Result<(u64, Duration)> {
    let ((verifier, entry), socket) = (quiet_verifier(key)?, loopback::socket(POLL)?);
    let (mut honest, mut rng) = (Honest::new(key)?, fastrand::Rng::with_seed(1));
    let began = Instant::now();
    for () in paced(milliseconds, Duration::from_millis(1)) {
        let packets = honest.sign(HONEST)?;
        let (len, mut all) = (packets[0].len(), packets[0].repeat(HONEST + FORGED));
        all.chunks_mut(len).for_each(|packet| rng.fill(&mut packet[SALT_AT..][..8]));
        // An honest packet that came first after each pause would find the budget refilled.
        let places = rng.choose_multiple(all.chunks_mut(len), HONEST);
        places.into_iter().zip(&packets).for_each(|(place, it)| place.copy_from_slice(it));
        all.chunks(TRAIN * len).try_for_each(|train| send_train(&socket, train, len, entry))?;
    }
    let took = began.elapsed();
    std::thread::sleep(POLL);
    Ok((verifier.finish()?.0.delivered, took))
}

fn send_train(socket: &UdpSocket, train: &[u8], segment: usize, to: SocketAddr) -> Result<()> {
    setsockopt(socket, UdpGsoSegment, &(segment as i32))?;
    Ok(socket.send_to(train, to).map(drop)?)
}
