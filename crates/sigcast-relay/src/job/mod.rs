//! What a relay is to do, whether flags or a file said so.

mod command;
mod feed;
mod group;
mod plan;
mod route;
mod sign;
mod verify;

pub use command::{CommandSigning, CommandVerifying};
pub use group::{GroupSigning, GroupVerifying};
pub(crate) use plan::Liveness;
pub use plan::{DefaultState, Job, Plan};
pub(crate) use route::Naming;
pub use route::Route;
pub use sign::{Blocking, Signing};
pub use verify::{Completeness, Strength, Verifying};
