//! What work costs on this machine: a time for each signature, payload, datagram and request.

pub(crate) mod http_load;
pub(crate) mod server;
pub(crate) mod time_load;

use std::hint::black_box;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sha2::{Digest, Sha256};
use sigcast::Timestamp;
use sigcast::flow::{
    Arrival, Outbound, Receiver, Signer, SignerOptions, Stream, Verdict, VerifierOptions,
};
use sigcast::key::{Scheme, SecretKey};
use sigcast::receipt::{Issuer, Request};

use crate::traffic::Traffic;
use http_load::{CONNECTIONS, HttpLoad, Path};
use server::Server;

/// A verifier builds its tables, and the caches fill, in the first rounds.
const WARM_UP: usize = 10;
const ROUNDS: usize = 15;
/// A shared host slows down in spells, so the rounds go on for this long, and a quick one counts.
const LEAST_TIME: Duration = Duration::from_millis(150);
const BLOCK: usize = 256;
/// The datagrams that a busy relay reads at once.
const BATCH: usize = 64;
const ROUND_BYTES: usize = 1 << 20;
const HTTP_ROUNDS: usize = 5;
const HTTP_ROUND: Duration = Duration::from_millis(60);
/// Well below what a server holds of documents in progress.
const DOCUMENT_BYTES_OUT: usize = 4 << 20;

/// In seconds, on one core.
#[derive(Clone, Copy, Serialize)]
pub struct Costs {
    pub sign_seconds: f64,
    pub verify_seconds: f64,
    /// The same for each of many blocks that wait together, as they do at a busy end.
    pub busy_sign_seconds: f64,
    pub busy_verify_seconds: f64,
    pub signer_payload_seconds: f64,
    pub receiver_payload_seconds: f64,
    /// The time that each end takes to read or write one datagram.
    pub io_seconds: f64,
}

/// Costs that the user knows better.
#[derive(Clone, Copy, Default)]
pub struct GivenCosts {
    pub sign: Option<f64>,
    pub verify: Option<f64>,
    pub hash: Option<f64>,
    pub io: Option<f64>,
}

impl Costs {
    /// Payloads a second that one core signs and verifies in blocks of this size, with none lost.
    pub fn rates(self, block: f64) -> [f64; 2] {
        let signing = self.signer_payload_seconds + self.busy_sign_seconds / block;
        let verifying = self.receiver_payload_seconds + self.busy_verify_seconds / block;
        [signing.recip(), verifying.recip()]
    }

    /// The times to sign and to verify a block, when so many more wait behind it and share its work.
    pub(crate) fn signature_seconds(self, waiting: usize) -> [f64; 2] {
        let ends = [
            (self.sign_seconds, self.busy_sign_seconds),
            (self.verify_seconds, self.busy_verify_seconds),
        ];
        ends.map(|(alone, busy)| busy.max(alone / (1 + waiting) as f64))
    }

    /// Measures what is not given.
    pub fn of(
        key: &SecretKey,
        traffic: &Traffic,
        is_detached: bool,
        given: GivenCosts,
    ) -> Result<Self> {
        let [[sign, verify], [busy_sign, busy_verify]] = match (given.sign, given.verify) {
            (Some(sign), Some(verify)) => [[sign, verify]; 2],
            _ => [signature_seconds(key)?, busy_signature_seconds(key)?],
        };
        let measure_payloads = || payload_seconds(traffic, is_detached);
        let [at_signer, at_receiver] =
            given.hash.map_or_else(measure_payloads, |hash| Ok([hash; 2]))?;
        let io_seconds = match (given.io, given.hash) {
            (Some(io), _) => io,
            // A time that is given for each payload is its whole cost.
            (None, Some(_)) => 0.0,
            (None, None) => {
                datagram_seconds().context("cannot measure sockets on 127.0.0.1; give --io-time")?
            }
        };
        Ok(Self {
            sign_seconds: given.sign.unwrap_or(sign),
            verify_seconds: given.verify.unwrap_or(verify),
            busy_sign_seconds: given.sign.unwrap_or(busy_sign.min(sign)),
            busy_verify_seconds: given.verify.unwrap_or(busy_verify.min(verify)),
            signer_payload_seconds: at_signer,
            receiver_payload_seconds: at_receiver,
            io_seconds,
        })
    }
}

/// The times to sign and to verify a block of one empty payload.
pub fn signature_seconds(key: &SecretKey) -> Result<[f64; 2]> {
    measure(key, 1, false, &mut [const { Vec::new() }; 8], 1)
}

fn busy_signature_seconds(key: &SecretKey) -> Result<[f64; 2]> {
    // A key that signs slowly gains nothing from a batch, and would take long to measure.
    let count = if key.public_key().scheme() == Scheme::Ed25519 { 16 } else { 2 };
    measure(key, 1, false, &mut vec![Vec::new(); count], BATCH)
}

fn payload_seconds(traffic: &Traffic, is_detached: bool) -> Result<[f64; 2]> {
    let key = SecretKey::generate(Scheme::Ed25519)?;
    let blocks = (ROUND_BYTES / BLOCK / traffic.mean_len().ceil() as usize).clamp(1, 4);
    let mut payloads =
        Vec::from_iter(traffic.payloads(1).take(blocks * BLOCK).map(|(_, len)| vec![0x5a; len]));
    let (all, signature) =
        (measure(&key, BLOCK, is_detached, &mut payloads, BATCH)?, signature_seconds(&key)?);
    Ok([0, 1].map(|end| (all[end] - signature[end] / BLOCK as f64).max(all[end] / 10.0)))
}

/// The times to sign and to verify, for each payload, when `at_once` of them wait together.
fn measure(
    key: &SecretKey,
    block: usize,
    is_detached: bool,
    payloads: &mut [Vec<u8>],
    at_once: usize,
) -> Result<[f64; 2]> {
    let options = SignerOptions::new().block(block);
    let mut signer = Signer::new(key, &if is_detached { options.detached(0.1) } else { options })?;
    let mut outbound = Outbound::new(Stream::unnamed(), if is_detached { 1472 } else { 1 << 20 });
    let (mut verifier, mut times) =
        (receiver(key, is_detached, &VerifierOptions::recorded())?, [Vec::new(), Vec::new()]);
    let began = Instant::now();
    for round in (0..).take_while(|&round| round < WARM_UP + ROUNDS || began.elapsed() < LEAST_TIME)
    {
        let now = Timestamp::from_micros(1000 * round as u64);
        let mut sign = |payloads: &[Vec<u8>], send: &mut dyn FnMut(&[u8])| {
            for waiting in payloads.chunks(at_once) {
                waiting.iter().try_for_each(|payload| signer.push(&mut outbound, payload, now))?;
                signer.drain(&mut *send)?;
            }
            signer.flush(now);
            signer.drain(send)
        };
        for (number, payload) in (round.wrapping_mul(1031)..).zip(&mut *payloads) {
            payload.iter_mut().zip(number.to_le_bytes()).for_each(|(byte, new)| *byte = new);
        }
        let (started, mut sent) = (Instant::now(), Vec::new());
        sign(payloads, &mut |packet| _ = black_box(packet))?;
        times[0].push(started.elapsed());
        sign(payloads, &mut |packet| sent.push(packet.to_vec()))?;

        let (started, mut delivered) = (Instant::now(), 0);
        let beside: &[_] = if is_detached { payloads } else { &[] };
        for (datagrams, is_signed) in [(beside, false), (&sent, true)] {
            for batch in datagrams.chunks(at_once) {
                let arrive = |datagram| Arrival::new(datagram, Stream::unnamed(), now);
                let arrivals = Vec::from_iter(batch.iter().map(Vec::as_slice).map(arrive));
                let count = |_, verdict: Verdict<'_>| {
                    delivered += usize::from(matches!(verdict, Verdict::Delivered(_)))
                };
                match is_signed {
                    true => verifier.manifests(&arrivals, count),
                    false => verifier.receive(&arrivals, count),
                }
            }
        }
        times[1].push(started.elapsed());
        ensure!(delivered > 0, "nothing verified while costs were measured");
    }
    Ok(times.map(|mut times| lower_quartile(&mut times[WARM_UP..]) / payloads.len() as f64))
}

pub fn receiver(key: &SecretKey, is_detached: bool, options: &VerifierOptions) -> Result<Receiver> {
    let new = if is_detached { Receiver::detached } else { Receiver::inline };
    Ok(new([key.public_key().clone()], options)?)
}

/// The mean of writing a datagram and of reading one, without offload. It is measured once, so that
/// all of a plan's choices are compared at the same cost.
fn datagram_seconds() -> Result<f64> {
    const DATAGRAMS: usize = 32;
    static MEASURED: OnceLock<f64> = OnceLock::new();
    if let Some(&seconds) = MEASURED.get() {
        return Ok(seconds);
    }
    let (socket, mut datagram) = (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, [0; 1316]);
    socket.connect(socket.local_addr()?)?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    let round = |_| {
        let started = Instant::now();
        (0..DATAGRAMS).try_for_each(|_| socket.send(&datagram).map(drop))?;
        (0..DATAGRAMS).try_for_each(|_| socket.recv(&mut datagram).map(drop))?;
        Ok(started.elapsed())
    };
    let mut times = (0..WARM_UP + ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    Ok(*MEASURED.get_or_init(|| lower_quartile(&mut times[WARM_UP..]) / (2 * DATAGRAMS) as f64))
}

/// All that a request costs a busy `receipt serve`, HTTP included, with a document of `len` bytes or
/// none. It is CPU time, which other work on the machine changes little. The server's key is
/// Ed25519, whose signature is a negligible part of a batch.
pub fn served_request_seconds(batching: &str, len: usize) -> Result<f64> {
    let server = Server::start(Scheme::Ed25519, batching)?;
    let (path, connections) = match len {
        0 => (Path::Receipts, CONNECTIONS),
        _ => (Path::Documents(len), CONNECTIONS.min(DOCUMENT_BYTES_OUT / len)),
    };
    let mut load = HttpLoad::connect(&server, path, connections)?;
    // The server accepts the connections in this round.
    load.run(Duration::ZERO)?;
    let round = |_| Ok(Duration::from_secs_f64(load.run(HTTP_ROUND)?.server_seconds_each));
    Ok(lower_quartile(&mut (0..HTTP_ROUNDS).map(round).collect::<Result<Vec<_>>>()?))
}

/// The hashing that each request of a full batch adds, with a document of `len` bytes.
pub(crate) fn request_seconds(len: usize) -> Result<f64> {
    let issuer = Issuer::new(&sigcast::lab::blank(&SecretKey::generate(Scheme::Ed25519)?));
    let (document, count) = (vec![0x5a; len], (ROUND_BYTES / len.max(1)).clamp(1, BLOCK));
    let round = |_| {
        let started = Instant::now();
        let request = |_| Request::document(Sha256::digest(black_box(&document)).into(), [0; 32]);
        let requests = Vec::from_iter((0..count).map(request));
        black_box(issuer.sign(&requests, None, Timestamp::default())?);
        Ok(started.elapsed())
    };
    let mut times = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    Ok(lower_quartile(&mut times) / count as f64)
}

fn lower_quartile(times: &mut [Duration]) -> f64 {
    times.select_nth_unstable(times.len() / 4).1.as_secs_f64()
}
