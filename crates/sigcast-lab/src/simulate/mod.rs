//! The real signers and verifiers, in seeded virtual time.

pub mod flow;
mod link;
pub mod receipts;
mod receiver;
pub mod report;
pub mod scenario;

pub use link::Faults;
pub use receiver::Receiver;
