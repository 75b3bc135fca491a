//! What passes between a machine and the issuer when it joins. The member's secret y is no part of it.

use super::public::{Entry, Group, TAG_LEN, tag};
use super::{FileKind, GroupError, VERSION, debug_as, versioned, with_signature};
use crate::bytes::Reader;
use crate::curve::{G1, G2, Scalar};
use crate::key::{KeyError, KeyId, PublicKey, Scheme, SecretKey};
use crate::{Error, random};

const REQUEST: FileKind =
    FileKind { label: "SIGCAST GROUP REQUEST", content: "a request to join a group" };
const REPLY: FileKind =
    FileKind { label: "SIGCAST GROUP REPLY", content: "an issuer's reply to a request" };
const SIGNED_AS: &[u8] = b"sigcast/1/group-join\0";
const MAX_NAME: usize = 64;

/// A machine's signed wish to join under a name. A [`Ruling`](super::Ruling) later points to it.
#[derive(Clone)]
pub struct Request {
    pub(super) bytes: Vec<u8>,
    group: [u8; 32],
    name: String,
    identity: (Scheme, Vec<u8>),
    /// y·h1 and y·g2.
    pub(super) y1: [u8; 48],
    pub(super) y2: [u8; 96],
    /// Where the proof starts, which the signature follows.
    proof_at: usize,
}

/// The issuer's half of a member's key in one epoch. It signs nothing without the other.
#[derive(Clone)]
pub struct Credential {
    pub(super) x: Scalar,
    pub(super) a: [u8; 48],
}

impl Request {
    /// Reads what [`Self::to_pem`] wrote, and does not verify it.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        REQUEST.read(file, Self::decode)
    }

    /// The content of the request's file.
    pub fn to_pem(&self) -> String {
        REQUEST.write(&self.bytes)
    }

    /// The name that the machine asks for, which has no control characters.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key that signed the request. An issuer can make up a member of any name, but not one with this key.
    pub fn identity(&self) -> Result<PublicKey, Error> {
        PublicKey::from_bytes(self.identity.0, &self.identity.1)
    }

    /// An id that is the same for all requests with one secret. Admit only one of them.
    pub fn member_id(&self) -> KeyId {
        KeyId::of("group-member", &self.y1)
    }

    pub(super) fn new(
        group: &Group,
        name: &str,
        y: Scalar,
        identity: &SecretKey,
    ) -> Result<Self, Error> {
        if !is_name(name) {
            let range = format!(
                "has 1 to {MAX_NAME} bytes, no control characters, and no space at either end"
            );
            return Err(Error::out_of_range("a member's name", range));
        }
        if identity.public_key().scheme() == Scheme::Forward {
            return Err(KeyError::unsuitable("a forward-secure key cannot be an identity"));
        }
        let (h1, g2, [blind]) = (group.charter().h1, G2::generator(), Scalar::random()?);
        let mut bytes = [
            &[VERSION][..],
            group.id().as_bytes(),
            &random::array::<32>()?,
            &[name.len() as u8],
            name.as_bytes(),
            &identity.public_key().to_named_bytes(),
            &(h1 * y).encode(),
            &(g2 * y).encode(),
        ]
        .concat();
        let c = challenge(&bytes, h1 * blind, g2 * blind);
        bytes.extend([c.encode(), (blind + c * y).encode()].as_flattened());
        Self::decode(&with_signature(SIGNED_AS, bytes, identity)?).ok_or(Error::Signing)
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Reader(bytes.strip_prefix(&[VERSION])?);
        let (group, _nonce) = (input.take()?, input.slice(32)?);
        let name = str::from_utf8(input.short_string()?).ok().filter(|name| is_name(name))?.into();
        let (scheme, key) = PublicKey::read_named_bytes(&mut input)
            .filter(|(scheme, _)| *scheme != Scheme::Forward)?;
        let (y1, y2, proof_at) = (input.take()?, input.take()?, bytes.len() - input.0.len());
        input.slice(64)?;
        let identity = (scheme, key.into());
        Some(Self { bytes: bytes.into(), group, name, identity, y1, y2, proof_at })
    }

    /// Checks the signature, and the proof that both points have one known logarithm.
    pub(super) fn verify(&self, group: &Group) -> Result<(), Error> {
        if self.group != *group.id().as_bytes() {
            return Err(GroupError::OtherRequest(KeyId::from_bytes(self.group), group.id()).into());
        }
        let (signed, signature) = self.bytes.split_at(self.proof_at + 64);
        let is_proved = || {
            let mut proof = Reader(&signed[self.proof_at..]);
            let (c, response) = (Scalar::decode(&proof.take()?)?, Scalar::decode(&proof.take()?)?);
            let first = group.charter().h1 * response - G1::decode(&self.y1)? * c;
            let second = G2::generator() * response + G2::decode(&self.y2)? * -c;
            Some(challenge(&signed[..self.proof_at], first, second).encode() == c.encode())
        };
        let is_signed = self.identity()?.verify(&[SIGNED_AS, signed].concat(), signature);
        let is_genuine = is_signed && is_proved() == Some(true);
        is_genuine.then_some(()).ok_or(GroupError::ForgedRequest.into())
    }
}

impl Credential {
    /// What [`Exhibit::open`](super::Exhibit::open) gives for this member's packets of this epoch.
    pub fn id(&self) -> [u8; 48] {
        self.a
    }

    /// The file for [`Member::finish`](super::Member::finish). `group` is as it was at the admission.
    pub fn reply(&self, group: &Group) -> String {
        group.to_pem() + &REPLY.write(&self.to_bytes())
    }

    /// The credential as a registry stores it.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&[VERSION][..], &self.x.encode(), &self.a].concat()
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        versioned(bytes, |input| {
            Some(Self { x: Scalar::decode(&input.take()?)?, a: input.take()? })
        })
    }

    pub(super) fn in_reply(file: &[u8]) -> Result<Self, Error> {
        REPLY.read(file, Self::from_bytes)
    }
}

/// The entries of a reissue, in rising order.
pub(super) fn entries(credentials: &[Credential], epoch: u16) -> Vec<Entry> {
    let mut entries = vec![[0; _]; credentials.len()];
    for (entry, credential) in entries.iter_mut().zip(credentials) {
        entry[..TAG_LEN].copy_from_slice(&tag(credential.x, epoch));
        entry[TAG_LEN..].copy_from_slice(&credential.a);
    }
    entries.sort_unstable();
    entries
}

/// What shows as nothing, or turns text around, could make one name look like another.
fn is_name(name: &str) -> bool {
    let is_hidden = |each: char| {
        each.is_control()
            || matches!(each, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
    };
    (1..=MAX_NAME).contains(&name.len()) && name.trim() == name && !name.contains(is_hidden)
}

fn challenge(statement: &[u8], first: G1, second: G2) -> Scalar {
    Scalar::hash("sigcast/1/group-join-proof", &[&first.encode(), &second.encode(), statement])
}

debug_as!(Request, |this| "Request({:?})", this.name);
debug_as!(Credential, |_| "Credential(..)");
