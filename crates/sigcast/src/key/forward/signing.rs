//! The period keys that a signer may use now. They are replaced without making the signer wait.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use super::Schedule;
use super::public::{Proof, dated_message};
use crate::clock::{Reading, SteadyClock};
use crate::key::{KeyError, KeyId, SecretKey};
use crate::scheme::{Request, Sign};
use crate::{Error, Timestamp};

/// A time this near to the host's clock is taken to have been read from that clock.
const JUST_READ: Duration = Duration::from_secs(1);

pub(super) struct PeriodKey {
    pub(super) owner: KeyId,
    pub(super) period: u64,
    pub(super) key: SecretKey,
    pub(super) proof: Proof,
}

impl Sign for PeriodKey {
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error> {
        let mut request = Request::new(message, signature);
        self.sign_all(std::slice::from_mut(&mut request));
        request.outcome
    }

    /// A signature with no room for the proof goes without, and the proof is announced separately.
    fn sign_all(&self, requests: &mut [Request<'_>]) {
        let own_len = self.key.public_key().signature_len();
        let messages = Vec::from_iter(requests.iter().map(|request| {
            let is_announced = request.signature.len() == own_len;
            dated_message(&self.owner, self.period, is_announced, request.message)
        }));
        let mut own = Vec::from_iter(requests.iter_mut().zip(&messages).map(|(request, dated)| {
            let (own, proof) = request.signature.split_at_mut(own_len);
            proof.copy_from_slice(&self.proof[..proof.len()]);
            Request::new(dated, own)
        }));
        self.key.sign_all(&mut own);
        let outcomes = Vec::from_iter(own.into_iter().map(|own| own.outcome));
        requests.iter_mut().zip(outcomes).for_each(|(request, outcome)| request.outcome = outcome);
    }
}

/// The keys of the present period and the next, so that the turn of a period stalls nothing.
pub(in crate::key) struct ActiveKeys {
    pub(in crate::key) sealer: Option<SecretKey>,
    schedule: Schedule,
    keys: RwLock<Vec<Arc<PeriodKey>>>,
    /// The steady clock, which is set once the key has been advanced by the host's clock.
    clock: OnceLock<Mutex<SteadyClock>>,
}

impl ActiveKeys {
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

    /// Returns `now`, or the steady time if `now` was read from the host's clock in a brief step.
    pub(in crate::key) fn steady_time(&self, now: Timestamp) -> Timestamp {
        let Some(clock) = self.clock.get() else { return now };
        let mut clock = clock.lock().unwrap_or_else(PoisonError::into_inner);
        let reading = Reading::now();
        let steady = clock.observe(reading);
        let is_stepped = clock.is_ignoring_a_step() && now.is_within(JUST_READ, reading.host);
        if is_stepped { steady } else { now }
    }

    /// The date, key and proof for `time`. A time in an erased period moves up to the present one.
    pub(in crate::key) fn at(
        &self,
        time: Timestamp,
    ) -> Result<(Timestamp, Arc<dyn Sign>, Proof), Error> {
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let key = keys.iter().find(|key| time < self.schedule.start_of(key.period + 1));
        let key = key.ok_or(Error::Expired)?;
        Ok((time.max(self.schedule.start_of(key.period)), key.clone(), key.proof.clone()))
    }

    pub(super) fn replace(&self, keys: Vec<Arc<PeriodKey>>) {
        let mut held = self.keys.write().unwrap_or_else(PoisonError::into_inner);
        let _old = std::mem::replace(&mut *held, keys);
        // The old keys are wiped after the lock is released.
        drop(held);
    }
}

impl Sign for ActiveKeys {
    fn sign(&self, _: &[u8], _: &mut [u8]) -> Result<(), Error> {
        Err(KeyError::unsuitable("a forward-secure key signs flows and logs only"))
    }
}
