use std::time::Duration;

pub use sigcast::flow::*;
pub use sigcast::key::{Scheme, SecretKey};
pub use sigcast::{Timestamp, Workers};

pub const START: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);

pub type Packets = Vec<Vec<u8>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Delivered(Vec<u8>),
    Piece,
    Duplicate,
    Notice,
    Rejected(Rejection),
}

pub fn after(micros: u64) -> Timestamp {
    START.saturating_add(Duration::from_micros(micros))
}

pub fn new_key() -> SecretKey {
    SecretKey::generate(Scheme::Ed25519).unwrap()
}

/// The flood budget charges each check of this key 125 µs, on every processor.
pub fn slow_key() -> SecretKey {
    SecretKey::generate(Scheme::P256).unwrap()
}

pub const STREAM: &str = "test";

pub fn stream() -> Stream {
    Stream::named(STREAM)
}

pub fn blocks_of(count: usize) -> SignerOptions {
    SignerOptions::new().block(count)
}

/// Payloads that differ from each other.
pub fn payloads(count: usize, len: usize) -> Packets {
    (0..count as u64).map(|n| n.to_le_bytes().into_iter().cycle().take(len).collect()).collect()
}

pub fn drain(signer: &mut Signer) -> Packets {
    let mut packets = Vec::new();
    signer.drain(|packet| packets.push(packet.to_vec())).unwrap();
    packets
}

pub fn sealed(signer: &mut Signer, now: Timestamp) -> Packets {
    signer.seal(now);
    drain(signer)
}

/// One whole run of a signer.
pub fn sign_on(
    key: &SecretKey,
    options: &SignerOptions,
    mut outbound: Outbound,
    payloads: &[Vec<u8>],
    now: Timestamp,
) -> Packets {
    let mut signer = Signer::new(key, options).unwrap();
    let mut packets = Vec::new();
    for payload in payloads {
        signer.push(&mut outbound, payload, now).unwrap();
        packets.extend(drain(&mut signer));
    }
    signer.finish(now);
    packets.extend(drain(&mut signer));
    packets
}

pub fn sign(
    key: &SecretKey,
    options: &SignerOptions,
    payloads: &[Vec<u8>],
    now: Timestamp,
) -> Packets {
    sign_on(key, options, Outbound::new(stream(), 1472), payloads, now)
}

pub fn live(key: &SecretKey) -> Verifier {
    Verifier::new([key.public_key().clone()], &VerifierOptions::new()).unwrap()
}

pub fn recorded(key: &SecretKey) -> Verifier {
    Verifier::new([key.public_key().clone()], &VerifierOptions::recorded()).unwrap()
}

pub struct TwoThreads;

impl Workers for TwoThreads {
    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
        std::thread::scope(|scope| {
            scope.spawn(first);
            second();
        });
    }
}

/// `None` for the verdicts that decide nothing.
pub fn outcome(verdict: Verdict<'_>) -> Option<Outcome> {
    match verdict {
        Verdict::Delivered(delivery) => Some(Outcome::Delivered(delivery.payload().to_vec())),
        Verdict::Piece => Some(Outcome::Piece),
        Verdict::Duplicate => Some(Outcome::Duplicate),
        Verdict::Rejected(reason) => Some(Outcome::Rejected(reason)),
        _ => None,
    }
}

pub fn outcomes(verifier: &mut Verifier, arrivals: &[Arrival<'_>], threads: bool) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    let note = |at: usize, verdict: Verdict<'_>| {
        assert_eq!(at, outcomes.len());
        outcomes.push(if let Verdict::Shard | Verdict::Mark = verdict {
            Outcome::Notice
        } else {
            outcome(verdict).unwrap()
        });
    };
    if threads {
        verifier.verify_on(&TwoThreads, arrivals, note);
    } else {
        verifier.verify(arrivals, note);
    }
    assert_eq!(outcomes.len(), arrivals.len());
    outcomes
}

pub fn arrivals(packets: &[Vec<u8>], now: Timestamp) -> Vec<Arrival<'_>> {
    packets.iter().map(|packet| Arrival::new(packet, stream(), now)).collect()
}

pub fn feed(verifier: &mut Verifier, packets: &[Vec<u8>], now: Timestamp) -> Vec<Outcome> {
    outcomes(verifier, &arrivals(packets, now), false)
}

pub fn delivered(outcomes: Vec<Outcome>) -> Packets {
    let payload =
        |outcome| if let Outcome::Delivered(payload) = outcome { Some(payload) } else { None };
    outcomes.into_iter().filter_map(payload).collect()
}

/// The size of each block, in order.
pub fn block_sizes(packets: &[Vec<u8>]) -> Vec<usize> {
    let parsed = packets.iter().map(|packet| Packet::parse(packet).unwrap());
    parsed.filter(|packet| packet.index() == 0).map(|packet| packet.count()).collect()
}

/// A detached flow's verifier, and all its final verdicts.
pub struct Listener(pub Receiver, pub Vec<Outcome>);

impl Listener {
    pub fn new(key: &SecretKey) -> Self {
        Self::with(key, &VerifierOptions::new())
    }

    pub fn with(key: &SecretKey, options: &VerifierOptions) -> Self {
        Self(Receiver::detached([key.public_key().clone()], options).unwrap(), Vec::new())
    }

    pub fn payloads(&mut self, payloads: &[Vec<u8>], now: Timestamp) -> &mut Self {
        self.0.receive(&arrivals(payloads, now), |_, verdict| self.1.extend(outcome(verdict)));
        self
    }

    pub fn shards(&mut self, shards: &[Vec<u8>], now: Timestamp) -> &mut Self {
        self.0.manifests(&arrivals(shards, now), |_, verdict| self.1.extend(outcome(verdict)));
        self
    }

    pub fn finish(&mut self) -> Vec<Outcome> {
        self.0.finish(|_, verdict| self.1.extend(outcome(verdict)));
        std::mem::take(&mut self.1)
    }
}
