//! Receipts and Roughtime: one server for both, and a client for each.

pub mod audit;
mod client;
mod roughtime;
pub mod server;
pub mod stored;
pub mod time_server;

pub use client::{Failure, ReceiptClient};
pub use roughtime::{Reading, TimeClient, Unanswered};
