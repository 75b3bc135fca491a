//! The state that every kind of flow verifies against.

use sigcast_core::{Rejection, Timestamp};

use super::admission::Admission;
use super::arrival::Arrival;
use super::keyring::{Keyring, Trust};
use super::options::VerifierOptions;
use crate::Error;
use crate::budget::{Budget, Payment};
use crate::flow::forward::block_digest;
use crate::flow::shards::Assembly;
use crate::flow::stopwatch::Stopwatch;

pub(crate) struct VerifierState {
    pub(crate) options: VerifierOptions,
    pub(crate) keys: Keyring,
    pub(crate) budget: Budget,
    pub(crate) admission: Admission,
    /// Times how long datagrams have waited for their proof.
    pub(crate) stopwatch: Stopwatch,
    /// The shards of announcements and seals that are not whole yet.
    pub(super) notices: Assembly,
    /// Notices do not share `budget`. A junk notice that needs decoding costs seventeen checks, and
    /// would starve blocks that much sooner; and a seal that is throttled is never sent again.
    pub(super) notices_budget: Budget,
}

impl VerifierState {
    pub(crate) fn new(keys: Vec<Trust>, options: &VerifierOptions) -> Result<Self, Error> {
        Ok(Self {
            options: options.clone(),
            keys: Keyring::new(keys, options)?,
            budget: Budget::new(options.throttle),
            admission: Admission::new(options),
            stopwatch: Stopwatch::default(),
            notices: Assembly::default(),
            notices_budget: Budget::new(options.throttle),
        })
    }

    /// Pays for the check of a block or a manifest, on behalf of the datagram's sender.
    pub(crate) fn pay(&mut self, arrival: &Arrival<'_>) -> Result<Payment, Rejection> {
        self.budget.pay(arrival.sender, arrival.time).ok_or(Rejection::Throttled)
    }

    /// Notes a block or manifest with a valid signature on `message`, which a seal must list.
    pub(crate) fn note_signed(&mut self, key: usize, signed_at: Timestamp, message: &[u8]) {
        let signer = &self.keys[key];
        if signer.key.sealer().is_some() {
            self.admission.audit.note_block(signer.id, (signed_at, block_digest(message)));
        }
    }
}
