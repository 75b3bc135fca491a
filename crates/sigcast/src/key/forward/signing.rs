//! The keys that a signer may use now. They change under it, and it never waits for that.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use zeroize::Zeroizing;

use super::Schedule;
use super::public::{Proof, dated_message};
use crate::clock::{Reading, SteadyClock};
use crate::key::{KeyError, KeyId, SecretKey};
use crate::scheme::Sign;
use crate::{Error, Timestamp};

/// A time that is this near to the host's clock is taken to have been read from it.
const JUST_READ: Duration = Duration::from_secs(1);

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
    /// Set once the key has been advanced by the host's clock.
    clock: OnceLock<Mutex<SteadyClock>>,
}

impl Usable {
    pub(super) fn new(schedule: Schedule, sealer: Option<SecretKey>) -> Self {
        Self { sealer, schedule, keys: RwLock::default(), clock: OnceLock::new() }
    }

    /// Starts to watch the host's clock for steps, if `now` was read from it.
    pub(super) fn watch_clock(&self, now: Timestamp) {
        let reading = Reading::now();
        if now.is_within(JUST_READ, reading.host) {
            self.clock.get_or_init(|| SteadyClock::new(reading).into());
        }
    }

    /// `now`, unless it was read from the host's clock during a step that has not yet lasted.
    pub(in crate::key) fn steady_time(&self, now: Timestamp) -> Timestamp {
        let Some(clock) = self.clock.get() else { return now };
        let mut clock = clock.lock().unwrap_or_else(PoisonError::into_inner);
        let reading = Reading::now();
        let steady = clock.observe(reading);
        let is_stepped = clock.is_riding_out_a_step() && now.is_within(JUST_READ, reading.host);
        if is_stepped { steady } else { now }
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
        Err(KeyError::unsuitable("a forward-secure key signs flows only"))
    }

    fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        None
    }
}
