//! Group signatures on IP packets. Requests, replies and updates pass as the program's files do.

mod keys;
mod packets;

pub use keys::{Group, GroupIssuer, GroupMember, GroupTrustee};
pub use packets::{GroupSigner, GroupVerdict, GroupVerifier};
