//! The keys that a signer may use now. They change under it, and it never waits for that.

use std::sync::{Arc, PoisonError, RwLock};

use zeroize::Zeroizing;

use super::Schedule;
use super::public::{Proof, dated_message};
use crate::key::{KeyId, SecretKey};
use crate::scheme::Sign;
use crate::{Error, Timestamp};

pub(super) struct PeriodKey {
    pub(super) owner: KeyId,
    pub(super) period: u64,
    pub(super) key: SecretKey,
    pub(super) proof: Proof,
}

impl Sign for PeriodKey {
    /// Where `signature` has no room for the proof, that is announced.
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error> {
        let (mut own, is_announced) =
            (Vec::new(), signature.len() == self.key.public_key().signature_len());
        self.key
            .sign(&dated_message(&self.owner, (self.period, is_announced), message), &mut own)?;
        signature.copy_from_slice(&[&own[..], &self.proof].concat()[..signature.len()]);
        Ok(())
    }

    fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        None
    }
}

/// The present period's key, and the next one's, so that the turn of a period stalls nothing.
pub(in crate::key) struct Usable {
    pub(in crate::key) sealer: Option<SecretKey>,
    schedule: Schedule,
    keys: RwLock<Vec<Arc<PeriodKey>>>,
}

impl Usable {
    pub(super) fn new(schedule: Schedule, sealer: Option<SecretKey>) -> Self {
        Self { sealer, schedule, keys: RwLock::default() }
    }

    /// What was dated in a period that has been given up since is dated anew, at the present one's start.
    pub(in crate::key) fn at(
        &self,
        time: Timestamp,
    ) -> Result<(Timestamp, Arc<dyn Sign>, Proof), Error> {
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let key = keys
            .iter()
            .find(|key| time < self.schedule.start_of(key.period + 1))
            .ok_or(Error::Expired)?;
        Ok((time.max(self.schedule.start_of(key.period)), key.clone(), key.proof.clone()))
    }

    pub(super) fn replace(&self, keys: Vec<Arc<PeriodKey>>) {
        // The old ones are wiped after the lock is released.
        let _old = std::mem::replace(
            &mut *self.keys.write().unwrap_or_else(PoisonError::into_inner),
            keys,
        );
    }
}

impl Sign for Usable {
    fn sign(&self, _: &[u8], _: &mut [u8]) -> Result<(), Error> {
        Err(Error::Key("a forward-secure key signs flows only".into()))
    }

    fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        None
    }
}
