//! A client's request for its inner addresses, and the server's answer.

use std::net::IpAddr;

use aws_lc_rs::{constant_time, hmac};
use sigcast::group::Member;
use zeroize::Zeroizing;

use super::prefix::Prefix;
use crate::group::datagram::{Fields, PublicKey};

pub const MAX_CLAIMS: usize = 32;
/// What each end signs for its session, to show that it is a member: an empty IPv4 packet from and to nobody.
pub const PROOF: [u8; 20] = [0x45, 0, 0, 20, 0, 0, 0, 0, 0, 253, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// Whoever shows the same token for a prefix later is the same member.
#[derive(Clone, Copy)]
pub struct Claim {
    pub prefix: Prefix,
    token: [u8; 16],
}

/// Makes a member's tokens. Each is for one prefix at one server, and links it to no other.
pub struct ClaimKey(hmac::Key);

/// Where a refusal has a number, that is the place of the claim that was refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The client may send from what it has claimed.
    Admitted,
    /// The server has no other peer, so the client may send from any address.
    SolePeer,
    Taken(u8),
    /// A subnet that overlaps the server's own network, or another claim of the same join.
    Unfit(u8),
    Full,
    Untrusted,
}

pub struct Answer {
    /// The number of the join.
    pub to: u64,
    pub outcome: Outcome,
}

impl Outcome {
    /// Only such an answer has the server's proof. A refusal has none, and so anyone can make one.
    pub fn admits(self) -> bool {
        matches!(self, Self::Admitted | Self::SolePeer)
    }
}

impl ClaimKey {
    /// With no member, as under `--unsigned`, all clients have the same tokens.
    pub fn of(member: Option<&Member>) -> Self {
        let mut secret = Zeroizing::new([0; 32]);
        member.inspect(|member| member.derive_secret("tunnel claims", &mut secret));
        Self(hmac::Key::new(hmac::HMAC_SHA256, &*secret))
    }

    pub(crate) fn claim(&self, prefix: Prefix, server_key: &PublicKey) -> Claim {
        let mut subject = server_key.to_vec();
        write_prefix(prefix, &mut subject);
        Claim { prefix, token: hmac::sign(&self.0, &subject).as_ref().as_chunks().0[0] }
    }
}

impl Claim {
    pub fn write(&self, out: &mut Vec<u8>) {
        write_prefix(self.prefix, out);
        out.extend(self.token);
    }

    pub fn read(input: &mut Fields<'_>) -> Option<Self> {
        let (first, len): (IpAddr, u8) = match input.take()? {
            [4, len] => (input.take::<4>()?.into(), len),
            [6, len] => (input.take::<16>()?.into(), len),
            _ => return None,
        };
        let (prefix, token) = (Prefix::around(first, len), input.take()?);
        (prefix.first() == first && prefix.bits() == len).then_some(Self { prefix, token })
    }
}

impl PartialEq for Claim {
    fn eq(&self, other: &Self) -> bool {
        self.prefix == other.prefix
            && constant_time::verify_slices_are_equal(&self.token, &other.token).is_ok()
    }
}

/// The start of a join. The signed [`PROOF`] follows it.
pub fn encode_claims(claims: &[Claim]) -> Vec<u8> {
    let mut out = vec![claims.len() as u8];
    claims.iter().for_each(|claim| claim.write(&mut out));
    out
}

/// A join's claims and its proof.
pub fn decode(join: &[u8]) -> Option<(Vec<Claim>, &[u8])> {
    let mut input = Fields(join);
    let [count] = input.take().filter(|&[count]| usize::from(count) <= MAX_CLAIMS)?;
    let claims = (0..count).map(|_| Claim::read(&mut input)).collect::<Option<_>>()?;
    Some((claims, input.0))
}

impl Answer {
    /// The signed [`PROOF`] follows it, if it admits.
    pub fn encode(&self) -> Vec<u8> {
        let outcome = match self.outcome {
            Outcome::Admitted => [0, 0],
            Outcome::SolePeer => [1, 0],
            Outcome::Taken(claim) => [2, claim],
            Outcome::Unfit(claim) => [3, claim],
            Outcome::Full => [4, 0],
            Outcome::Untrusted => [5, 0],
        };
        [&self.to.to_be_bytes()[..], &outcome].concat()
    }

    /// An answer and its proof.
    pub fn decode(answer: &[u8]) -> Option<(Self, &[u8])> {
        let mut input = Fields(answer);
        let to = u64::from_be_bytes(input.take()?);
        let outcome = match input.take()? {
            [0, 0] => Outcome::Admitted,
            [1, 0] => Outcome::SolePeer,
            [2, claim] => Outcome::Taken(claim),
            [3, claim] => Outcome::Unfit(claim),
            [4, 0] => Outcome::Full,
            [5, 0] => Outcome::Untrusted,
            _ => return None,
        };
        (outcome.admits() || input.0.is_empty()).then_some((Self { to, outcome }, input.0))
    }
}

fn write_prefix(prefix: Prefix, out: &mut Vec<u8>) {
    match prefix.first() {
        IpAddr::V4(first) => out.extend([4, prefix.bits()].into_iter().chain(first.octets())),
        IpAddr::V6(first) => out.extend([6, prefix.bits()].into_iter().chain(first.octets())),
    }
}
