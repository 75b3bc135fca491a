use std::sync::LazyLock;
use std::time::Duration;

pub use sigcast::group::*;
pub use sigcast::{Error, Timestamp};

pub const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_123_456);
pub const FOOTER: usize = 25;

pub static WORLD: LazyLock<World> = LazyLock::new(|| World::new(Suite::Compact));
pub static INCREMENTAL: LazyLock<World> = LazyLock::new(|| World::new(Suite::Incremental));

/// A group with three members, and three of five trustees.
pub struct World {
    pub issuer: Issuer,
    pub update: Update,
    pub trustees: Vec<Trustee>,
    pub members: Vec<Member>,
    pub requests: Vec<Request>,
    pub credentials: Vec<Credential>,
}

impl World {
    pub fn new(suite: Suite) -> Self {
        let (issuer, update, trustees) = Issuer::create(3, 5, suite, NOW).unwrap();
        let (mut members, mut requests, mut credentials) = (Vec::new(), Vec::new(), Vec::new());
        for name in ["alice", "bob", "carol"] {
            let (mut member, request) = Member::apply(update.group(), name, None).unwrap();
            let credential = issuer.admit(update.group(), &request).unwrap();
            member.finish(credential.reply(update.group()).as_bytes()).unwrap();
            members.push(member);
            requests.push(request);
            credentials.push(credential);
        }
        Self { issuer, update, trustees, members, requests, credentials }
    }

    pub fn group(&self) -> &Group {
        self.update.group()
    }

    pub fn sign(&self, mode: Mode, packets: &[Vec<u8>]) -> Vec<Vec<u8>> {
        sign(&self.members[0], &SignerOptions::new(mode), packets, NOW)
    }

    pub fn shares(&self, exhibit: &Exhibit) -> Vec<Share> {
        self.trustees.iter().map(|trustee| trustee.share(exhibit, "case").unwrap()).collect()
    }

    pub fn open(&self, group: &Group, packet: &[u8]) -> [u8; 48] {
        let exhibit = Exhibit::new(group, packet).unwrap();
        exhibit.open("case", &self.shares(&exhibit)[1..4]).unwrap()
    }
}

pub fn later(seconds: u64) -> Timestamp {
    NOW.saturating_add(Duration::from_secs(seconds))
}

/// In the order of `packets`.
pub fn sign(
    member: &Member,
    options: &SignerOptions,
    packets: &[Vec<u8>],
    now: Timestamp,
) -> Vec<Vec<u8>> {
    let (mut signer, mut signed) = (Signer::new(member, options).unwrap(), packets.to_vec());
    (0..).zip(packets).for_each(|(tag, packet)| signer.push(packet, tag).unwrap());
    signer.flush(now, |tag, packet| signed[tag as usize] = packet.into()).unwrap();
    signed
}

pub fn verifier(group: &Group) -> Verifier {
    Verifier::new([group.clone()], &VerifierOptions::recorded()).unwrap()
}

/// The verdicts in the order of their tags, and how many checks they took.
pub fn settle(verifier: &mut Verifier, now: Timestamp) -> (Vec<Verdict>, usize) {
    let mut checks = 0;
    while let Some(check) = verifier.next_check(now) {
        verifier.complete(check.run());
        checks += 1;
    }
    let mut verdicts = Vec::from_iter(std::iter::from_fn(|| verifier.pop()));
    verdicts.sort_by_key(|(tag, _)| *tag);
    (verdicts.into_iter().map(|(_, verdict)| verdict).collect(), checks)
}

pub fn verify_at(
    verifier: &mut Verifier,
    packets: &[Vec<u8>],
    now: Timestamp,
) -> (Vec<Verdict>, usize) {
    (0..).zip(packets).for_each(|(tag, packet)| verifier.push(packet, tag, None, now));
    let settled = settle(verifier, now);
    assert_eq!(settled.0.len(), packets.len());
    settled
}

pub fn verify(group: &Group, packets: &[Vec<u8>]) -> (Vec<Verdict>, usize) {
    verify_at(&mut verifier(group), packets, NOW)
}

pub fn names(verdicts: &[Verdict]) -> Vec<&'static str> {
    verdicts.iter().map(Verdict::name).collect()
}

pub fn deliveries(verdicts: &[Verdict]) -> Vec<&Delivery> {
    verdicts
        .iter()
        .filter_map(|verdict| if let Verdict::Delivered(one) = verdict { Some(one) } else { None })
        .collect()
}

pub fn flipped(bytes: &[u8], at: usize, bit: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] ^= 1 << (bit % 8);
    bytes
}

pub fn ipv4(protocol: u8, options: &[u8], payload: &[u8]) -> Vec<u8> {
    let [high, low] = ((20 + options.len() + payload.len()) as u16).to_be_bytes();
    let first = 0x45 + options.len() as u8 / 4;
    let mut header = [
        &[first, 0, high, low, 7, 7, 0x40, 0, 64, protocol, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2],
        options,
    ]
    .concat();
    let sum: u32 = header.chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1])).sum();
    header[10..12].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
    [&header, payload].concat()
}

pub fn ipv6(protocol: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = (payload.len() as u16).to_be_bytes();
    [&[0x60, 0, 0, 0, high, low, protocol, 64][..], &[0xfd; 16], &[0xfc; 16], payload].concat()
}

/// `count` different packets of one flow.
pub fn flow(port: u8, count: usize) -> Vec<Vec<u8>> {
    (0..count)
        .map(|n| ipv4(17, &[], &[0, port, 0, 53, 0, 10, 0, 0, (n >> 8) as u8, n as u8]))
        .collect()
}
