//! Forward-secure keys: OptiSum, from Berbecaru, Albertalli and Lioy's ForwardDiffSig.
//!
//! Each period has a key of its own, and the public key is the root of a tree over them all. The
//! secret holds seeds for the future only. `docs/formats/forward.md` specifies it.

mod key;
#[cfg(feature = "lab")]
pub(crate) mod lab;
mod layers;
mod nodes;
mod optisum;
mod public;
mod seeds;
mod signing;
mod stored;
#[cfg(test)]
mod tests;

use crate::schedule::{Depths, Schedule};
pub use key::{ForwardKey, ForwardOptions};
pub(super) use public::{Announced, Public};
pub(super) use signing::ActiveKeys;
