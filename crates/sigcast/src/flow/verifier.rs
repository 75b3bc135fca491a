//! Takes batches of datagrams through screening, hashing, authentication and admission.

use std::fmt;

use super::admission::Admission;
use super::authenticator::{Authenticator, Prepared, Refusal};
use super::keyring::Keyring;
use super::{Arrival, Counters, Stream, Trust, Verdict, VerifierOptions, Workers};
use crate::key::KeyId;
use crate::{Error, Timestamp};

/// Datagrams taken through the stages together: few enough to stay in the processor's cache on
/// one thread, and enough to be worth sharing among several.
const GROUP: usize = 128;
const SHARED_GROUP: usize = 1024;

/// Delivers each authentic payload once, and nothing else.
///
/// Its memory is bounded whatever arrives. Batches of 16 datagrams or more are the fastest.
pub struct Verifier {
    keys: Keyring,
    authenticator: Authenticator,
    admission: Admission,
    prepared: Prepared,
}

impl Verifier {
    /// Accepts packets signed by any of `keys`. Fails if there is none.
    pub fn new(
        keys: impl IntoIterator<Item = impl Into<Trust>>,
        options: &VerifierOptions,
    ) -> Result<Self, Error> {
        Ok(Self {
            keys: Keyring::new(keys, options.depth)?,
            authenticator: Authenticator::new(options),
            admission: Admission::new(),
            prepared: Prepared::default(),
        })
    }

    /// Calls `report` for each arrival, in order, with its position and its verdict.
    pub fn verify(&mut self, arrivals: &[Arrival<'_>], report: impl FnMut(usize, Verdict<'_>)) {
        self.verify_groups(None, arrivals, report);
    }

    /// Like [`verify`](Self::verify), with hashing and signature checks shared among `workers`.
    pub fn verify_on(
        &mut self,
        workers: &dyn Workers,
        arrivals: &[Arrival<'_>],
        report: impl FnMut(usize, Verdict<'_>),
    ) {
        self.verify_groups(Some(workers), arrivals, report);
    }

    /// Refuses all that `key` signed at or before `floor`.
    ///
    /// This carries replay protection across a restart. Before acting on a [`Delivery`], store a
    /// time no earlier than its `signed_at` durably, and pass that here when starting again.
    ///
    /// [`Delivery`]: super::Delivery
    pub fn raise_floor(&mut self, key: KeyId, floor: Timestamp) {
        self.keys.raise_floor(key, floor);
    }

    /// Trusts `keys` from now on, and no others. Those that stay keep their state, so no packet is
    /// lost or delivered twice. Fails, and changes nothing, if there is none.
    pub fn set_keys(
        &mut self,
        keys: impl IntoIterator<Item = impl Into<Trust>>,
    ) -> Result<(), Error> {
        self.keys.replace(keys)
    }

    /// The payloads of one stream of which nothing came, between those that did.
    pub fn lost_in(&self, stream: &Stream) -> u64 {
        self.admission.lost_in(&self.keys, stream)
    }

    /// The totals so far.
    pub fn counters(&self) -> Counters {
        Counters {
            signature_checks: self.authenticator.signature_checks(),
            ..self.admission.counters()
        }
    }

    fn verify_groups(
        &mut self,
        workers: Option<&dyn Workers>,
        arrivals: &[Arrival<'_>],
        mut report: impl FnMut(usize, Verdict<'_>),
    ) {
        let size = if workers.is_some() { SHARED_GROUP } else { GROUP };
        for (number, group) in arrivals.chunks(size).enumerate() {
            self.authenticator.prepare(&self.keys, group, workers, &mut self.prepared);
            for (at, arrival) in group.iter().enumerate() {
                let outcome =
                    self.authenticator.authenticate(&self.keys, (at, arrival), &self.prepared);
                let verdict = match &outcome {
                    Ok(packet) => self.admission.admit(&mut self.keys, packet),
                    Err(Refusal::Repeat) => self.admission.repeat(),
                    Err(Refusal::Rejected(reason)) => self.admission.reject(*reason),
                };
                report(number * size + at, verdict);
            }
        }
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").field("counters", &self.counters()).finish_non_exhaustive()
    }
}
