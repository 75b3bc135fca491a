//! Relays that add a group's trailer to each IP packet of a capture, or check it and take it off.

mod sign;
mod verify;

use sigcast::group::{Group, Member, Mode, VerifierOptions};

pub(super) use sign::SignStage;
pub(super) use verify::VerifyStage;

use super::Report;
use crate::group::{Tally, Watched};

#[derive(Clone)]
pub struct GroupSigning {
    pub member: Member,
    pub file: Watched,
    pub mode: Mode,
    pub is_behind_nat: bool,
}

#[derive(Clone)]
pub struct GroupVerifying {
    pub groups: Vec<Group>,
    pub files: Watched,
    pub options: VerifierOptions,
    pub keeps_trailers: bool,
    /// The capture is of a tunnel's UDP datagrams.
    pub is_wrapped: bool,
}

impl Report {
    pub fn take_in(&mut self, tally: &Tally) {
        self.rejected = tally.rejected.clone().into_iter().collect();
        (self.delivered, self.duplicate, self.signatures) =
            (tally.delivered, tally.duplicate, tally.checks);
        self.received = self.delivered + self.duplicate + self.pieces + self.rejected_in_all();
        self.lost = self.incomplete;
        // BLS12-381, by the usual estimate.
        (self.signed_span, self.strength) = (tally.signed_span, 120);
    }
}
