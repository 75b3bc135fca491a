//! The settings of a signer and a verifier of commands.

use std::path::PathBuf;
use std::time::Duration;

use sigcast::command::{Freshness, Order, SecretKey, Trust};
use sigcast_io::quantity::Limit;

const MAX_AGE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct CommandSigning {
    pub key: SecretKey,
    pub masks: usize,
}

#[derive(Clone)]
pub struct CommandVerifying {
    pub keys: Vec<Trust>,
    /// The file of a key that must be given its `streams` before there is a second stream.
    pub lacks_streams: Option<PathBuf>,
    /// `None` takes the default for the kind of input.
    pub max_age: Option<Limit>,
    pub has_clock: bool,
    pub state: Option<PathBuf>,
    pub wants_no_state: bool,
    /// Whether each command is written with its time, serial, key and stream.
    pub has_envelope: bool,
    pub logs_every_refusal: bool,
}

impl CommandVerifying {
    pub(crate) fn freshness(&self, is_live: bool) -> Freshness {
        let usual = (is_live || !self.has_clock).then_some(MAX_AGE);
        match self.max_age.map_or(usual, |limit| limit.0) {
            Some(max_age) if self.has_clock => Freshness::Clock(max_age),
            Some(lag) => Freshness::Serials(lag),
            None => Freshness::Any,
        }
    }

    pub(crate) fn order(&self, is_live: bool) -> Order {
        if is_live || !self.has_clock { Order::Enforced } else { Order::Ignored }
    }
}
