//! Relays that add a group's trailer to each IP packet of a capture, or check it and take it off.

mod sign;
mod verify;

use sigcast::group::{Group, Member, Mode, Trailer, VerifierOptions};

pub(super) use sign::SignStage;
pub(super) use verify::VerifyStage;

use super::Report;
use crate::group::{Tally, Watched};
use crate::units::Limit;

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
    /// `None` takes the default for the kind of input.
    pub max_age: Option<Limit>,
    pub accepts_forgeable: bool,
    pub keeps_trailers: bool,
    /// The capture is of a tunnel's UDP datagrams.
    pub is_wrapped: bool,
}

impl GroupSigning {
    /// Members are anonymous, so a file is its own if the trailer names its group.
    pub(super) fn is_of_its_group(&self, packet: &[u8]) -> bool {
        let id = self.member.group().id();
        Trailer::parse(packet).is_ok_and(|trailer| id.as_bytes().starts_with(&trailer.group_hint()))
    }
}

impl GroupVerifying {
    fn options(&self, is_live: bool) -> VerifierOptions {
        let usual = if is_live { VerifierOptions::live() } else { VerifierOptions::recorded() };
        let options =
            self.max_age.into_iter().fold(usual, |options, limit| options.max_age(limit.0));
        options.accept_forgeable(self.accepts_forgeable)
    }
}

impl Report {
    pub fn take_in(&mut self, tally: &Tally) {
        self.rejected = tally.rejected.clone().into_iter().collect();
        (self.delivered, self.duplicate, self.signatures) =
            (tally.delivered, tally.duplicate, tally.checks);
        self.received = self.delivered
            + self.duplicate
            + self.pieces
            + self.before_restart
            + self.rejected_in_all();
        self.lost = self.incomplete;
        // BLS12-381, by the usual estimate.
        (self.signed_span, self.strength) = (tally.signed_span, 120);
    }
}
