//! The verifier's shared parts: the trusted keys, the flood budget, and the admission of what is
//! authentic. Every kind of flow uses them. `inline` takes a packet through its passes.

mod admission;
mod arrival;
mod continuity;
mod inline;
mod keyring;
mod loss;
mod options;
mod pieces;
mod replay;
mod stamp;
mod state;
mod verdict;

pub use arrival::Arrival;
pub use continuity::{Continuity, Flaw};
pub(crate) use inline::{InlineVerifier, Unannounced};
pub use keyring::KeyCounters;
pub use options::VerifierOptions;
pub(crate) use replay::Novelty;
pub(crate) use stamp::Stamp;
pub(crate) use state::VerifierState;
pub(crate) use verdict::Report;
pub use verdict::{Counters, Delivery, Verdict};
