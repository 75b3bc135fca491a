//! What the commands of `sigcast group` keep on disk, and what else they share.

mod keys;
mod log;
pub mod pieces;
mod registry;
mod tally;
mod tokens;

pub use keys::{MAX_FILE, Watched, describe, read, read_group, read_member, store_member};
pub use log::append_to_log;
pub use registry::Registry;
pub use tally::Tally;
pub use tokens::Refilling;

pub const FORGEABLE: &str = "a public update has ended its epoch, and let anyone sign for it; it counts only if it was recorded before that";
