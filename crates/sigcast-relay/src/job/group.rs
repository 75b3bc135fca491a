//! The settings of a group's signer and verifier.

use std::path::PathBuf;

use sigcast::group::{Group, Member, Mode, VerifierOptions};
use sigcast_io::quantity::Limit;

use crate::keys::group::Watched;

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
    pub state: Option<PathBuf>,
    pub accepts_forgeable: bool,
    pub keeps_trailers: bool,
    /// The input holds a tunnel's datagrams, and not the IP packets that those carry.
    pub is_wrapped: bool,
}

impl GroupVerifying {
    pub(crate) fn options(&self, is_live: bool) -> VerifierOptions {
        let usual = if is_live { VerifierOptions::live() } else { VerifierOptions::recorded() };
        let options =
            self.max_age.into_iter().fold(usual, |options, limit| options.max_age(limit.0));
        options.accept_forgeable(self.accepts_forgeable)
    }
}
