//! What a relay is to do, whether flags or a file said so.

mod blocking;
mod command;
mod completeness;
mod group;
mod naming;
mod plan;
mod sniff;
mod strength;

pub use blocking::Blocking;
pub use command::{CommandSigning, CommandVerifying};
pub use completeness::Completeness;
pub use group::{GroupSigning, GroupVerifying};
pub(crate) use naming::Naming;
pub(crate) use plan::Liveness;
pub use plan::{DefaultState, Job, Plan, Route, Signing, Verifying};
pub use sniff::{ensure_not_signed, holds_manifests, tunnels_by_manifests};
pub use strength::Strength;
