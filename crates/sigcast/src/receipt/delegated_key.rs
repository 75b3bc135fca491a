//! All that a replica holds, and its file.

use std::ops::RangeInclusive;

use super::Delegation;
use crate::bytes::Reader;
use crate::key::{self, KeyError, KeySpec, PublicKey, Scheme, SecretKey, SecretText};
use crate::roughtime::{Endorsements, OnlineKey};
use crate::{Error, Timestamp};

const LABEL: &str = "SIGCAST DELEGATION";
const VERSION: u8 = 1;

/// A short-lived key with the long-term key's word for it. Clients need only the long-term public key.
#[derive(Clone, Debug)]
pub struct DelegatedKey {
    pub(crate) key: SecretKey,
    long_term: PublicKey,
    delegation: Delegation,
    roughtime: Option<(Endorsements, OnlineKey)>,
}

impl DelegatedKey {
    /// Makes a key for the replica `name`. If both keys are Ed25519 it can serve Roughtime too.
    pub fn generate(
        long_term: &SecretKey,
        name: &str,
        spec: impl Into<KeySpec>,
        validity: RangeInclusive<Timestamp>,
    ) -> Result<Self, Error> {
        let key = SecretKey::generate(spec)?;
        let delegation = Delegation::sign(long_term, name, key.public_key(), &validity)?;
        let tells_time =
            [long_term, &key].iter().all(|key| key.public_key().scheme() == Scheme::Ed25519);
        let endorsements =
            tells_time.then(|| OnlineKey::endorse(long_term, key.public_key(), &validity));
        Self::new(key, long_term.public_key().clone(), delegation, endorsements.transpose()?)
    }

    /// Reads the content of a replica's key file. A plain key gives `None`.
    pub fn parse(file: &[u8]) -> Result<Option<Self>, Error> {
        let Some(section) = key::pem_section(file, LABEL)? else { return Ok(None) };
        let read = || {
            let mut input = Reader(&section);
            let [VERSION] = input.take()? else { return None };
            let long_term = PublicKey::read_named_bytes(&mut input)?;
            let delegation = Delegation::decode(input.long_string()?)?;
            let endorsements = match input.0.as_chunks() {
                ([], []) => None,
                (signatures, rest) => Some(signatures.try_into().ok().filter(|_| rest.is_empty())?),
            };
            Some((long_term, delegation, endorsements))
        };
        let damaged = || KeyError::invalid("delegation", "is damaged, or of a later version");
        let ((scheme, long_term), delegation, endorsements) = read().ok_or_else(damaged)?;
        let (key, long_term) = (SecretKey::parse(file)?, PublicKey::from_bytes(scheme, long_term)?);
        Self::new(key, long_term, delegation, endorsements).map(Some)
    }

    /// The secret key as PKCS#8 PEM, and the delegation in a section after it.
    pub fn to_pem(&self) -> Result<SecretText, Error> {
        let delegation = self.delegation.as_bytes();
        let endorsements = self.roughtime.as_ref().map_or(&[][..], |(all, _)| all.as_flattened());
        let parts = [
            &[VERSION][..],
            &self.long_term.to_named_bytes(),
            &(delegation.len() as u32).to_be_bytes(),
            delegation,
            endorsements,
        ];
        self.key.to_pem()?.with_section(LABEL, &parts.concat())
    }

    /// The key that verifies what this one signs.
    pub fn long_term_key(&self) -> &PublicKey {
        &self.long_term
    }

    /// The replica's name and time.
    pub fn delegation(&self) -> &Delegation {
        &self.delegation
    }

    /// The same key as Roughtime's online key, if both it and the long-term key are Ed25519.
    pub fn roughtime(&self) -> Option<&OnlineKey> {
        self.roughtime.as_ref().map(|(_, online)| online)
    }

    fn new(
        key: SecretKey,
        long_term: PublicKey,
        delegation: Delegation,
        endorsements: Option<Endorsements>,
    ) -> Result<Self, Error> {
        if !delegation.verify(&long_term).is_ok_and(|vouched| vouched.id() == key.public_key().id())
        {
            return Err(KeyError::invalid("delegation", "does not verify, or is for another key"));
        }
        let online = |endorsements| {
            OnlineKey::new(&long_term, key.clone(), delegation.validity(), &endorsements)
                .map(|online| (endorsements, online))
        };
        Ok(Self { roughtime: endorsements.map(online).transpose()?, key, long_term, delegation })
    }
}
