//! Receipts and Roughtime: one server for both, and a client for each.

mod client;
mod roughtime;
pub mod server;

pub use client::{Failure, ReceiptClient, key_of};
pub use roughtime::{Reading, TimeClient, Unanswered};
