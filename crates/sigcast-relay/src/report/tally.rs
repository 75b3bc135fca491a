//! Counts the verdicts of commands, of a group's packets and of a tunnel. A flow's verifier counts its own.

use std::collections::BTreeMap;

use sigcast::Timestamp;

use super::Report;

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) delivered: u64,
    pub(crate) duplicate: u64,
    pub(crate) before_restart: u64,
    pub(crate) pieces: u64,
    pub(crate) checks: u64,
    rejected: BTreeMap<&'static str, u64>,
    signed_span: Option<(Timestamp, Timestamp)>,
}

impl Tally {
    /// A report always lists `own_reasons` beside the flows' reasons, even with a count of zero.
    pub(crate) fn new(own_reasons: &[&'static str]) -> Self {
        let rejected = own_reasons.iter().map(|&reason| (reason, 0)).collect();
        Self { rejected, ..Self::default() }
    }

    pub(crate) fn deliver(&mut self, signed_at: Timestamp) {
        let (first, last) = self.signed_span.unwrap_or((signed_at, signed_at));
        self.signed_span = Some((first.min(signed_at), last.max(signed_at)));
        self.delivered += 1;
    }

    /// Returns whether this is the first rejection for its reason.
    pub(crate) fn reject(&mut self, reason: &'static str) -> bool {
        let count = self.rejected.entry(reason).or_default();
        *count += 1;
        *count == 1
    }

    pub(crate) fn fill_in(&self, report: &mut Report) {
        report.delivered = self.delivered;
        report.duplicate = self.duplicate;
        report.before_restart = self.before_restart;
        report.pieces = self.pieces;
        report.signatures = self.checks;
        report.rejected = self.rejected.clone().into_iter().collect();
        report.signed_span = self.signed_span;
        let not_rejected = self.delivered + self.duplicate + self.before_restart + self.pieces;
        report.received = not_rejected + report.rejected_in_all();
    }
}
