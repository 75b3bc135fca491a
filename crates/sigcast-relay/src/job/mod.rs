//! What a relay is to do, whether flags or a file said so.

mod feed;
mod plan;
mod route;
mod sign;
mod verify;

pub(crate) use plan::Liveness;
pub use plan::{DefaultState, Job, Plan};
pub(crate) use route::Naming;
pub use route::Route;
pub use sign::{BlockSettings, CommandSigning, GroupSigning, Signing};
pub use verify::{CommandVerifying, Completeness, GroupVerifying, Strength, Verifying};
