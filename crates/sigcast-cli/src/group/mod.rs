//! What the commands of `sigcast group` keep on disk, and what else they share.

pub mod datagram;
mod keys;
mod log;
mod overlay;
pub mod pieces;
mod registry;
mod tally;
mod tokens;

pub use keys::{MAX_FILE, Watched, describe, read, read_group, read_member, store_member};
pub use log::append_to_log;
pub use registry::Registry;
pub use tally::Tally;
pub use tokens::Refilling;
