//! A long-term key's word that another key may sign receipts for a while.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Refusal;
use crate::bytes::Reader;
use crate::key::{KeyId, PublicKey, Scheme, SecretKey};
use crate::{Error, Timestamp, hash};

const VERSION: u8 = 1;

/// Names a replica, its key and its time. Each of that replica's receipts carries it.
#[derive(Clone)]
pub struct Delegation(Arc<Fields>);

struct Fields {
    validity: RangeInclusive<Timestamp>,
    name: String,
    scheme: Scheme,
    /// Not decoded before the signature holds, since that can take a while.
    key: Vec<u8>,
    encoded: Vec<u8>,
    signature_at: usize,
}

impl Delegation {
    pub(super) fn sign(
        long_term: &SecretKey,
        name: &str,
        key: &PublicKey,
        validity: &RangeInclusive<Timestamp>,
    ) -> Result<Self, Error> {
        if !is_name(name) {
            let range = "has from 1 to 255 bytes, and no control character";
            return Err(Error::out_of_range("a replica's name", range));
        }
        if validity.is_empty() {
            return Err(Error::out_of_range("a delegation", "cannot end before it begins"));
        }
        let mut encoded = vec![VERSION];
        encoded.extend(validity.start().as_micros().to_be_bytes());
        encoded.extend(validity.end().as_micros().to_be_bytes());
        encoded.push(name.len() as u8);
        encoded.extend(name.as_bytes());
        encoded.extend(key.to_named_bytes());
        let mut signature = Vec::new();
        long_term.sign(&signed_message(&long_term.public_key().id(), &encoded), &mut signature)?;
        encoded.extend(signature);
        Self::decode(&encoded).ok_or(Error::Signing)
    }

    pub(crate) fn decode(encoded: &[u8]) -> Option<Self> {
        let mut input = Reader(encoded);
        let [VERSION] = input.take()? else { return None };
        let validity = Timestamp::from_micros(input.u64()?)..=Timestamp::from_micros(input.u64()?);
        let name = str::from_utf8(input.short_string()?).ok().filter(|name| is_name(name))?.into();
        let (scheme, key) = PublicKey::read_named_bytes(&mut input)?;
        let signature_at = encoded.len() - input.0.len();
        let (key, encoded) = (key.into(), encoded.into());
        Some(Self(Fields { validity, name, scheme, key, encoded, signature_at }.into()))
    }

    /// The replica's key, if `long_term` vouches for it.
    pub(crate) fn verify(&self, long_term: &PublicKey) -> Result<PublicKey, Refusal> {
        let (body, signature) = self.0.encoded.split_at(self.0.signature_at);
        if !long_term.verify(&signed_message(&long_term.id(), body), signature) {
            return Err(Refusal::BadSignature);
        }
        let key = PublicKey::from_bytes(self.0.scheme, &self.0.key).ok();
        key.filter(|key| key.as_bytes() == self.0.key).ok_or(Refusal::Malformed)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0.encoded
    }

    /// The replica's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The id of the replica's own key, by which a trust list revokes it.
    pub fn key_id(&self) -> KeyId {
        KeyId::of(self.0.scheme.name(), &self.0.key)
    }

    /// The times that the replica's receipts may bear.
    pub fn validity(&self) -> RangeInclusive<Timestamp> {
        self.0.validity.clone()
    }
}

impl fmt::Debug for Delegation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delegation")
            .field("name", &self.name())
            .field("validity", &self.validity())
            .finish()
    }
}

fn is_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !name.contains(char::is_control)
}

fn signed_message(long_term: &KeyId, body: &[u8]) -> Vec<u8> {
    let body = hash::labelled("sigcast/1/delegation-body", &[body]);
    [&b"sigcast/1/delegation\0"[..], long_term.as_bytes(), &body].concat()
}
