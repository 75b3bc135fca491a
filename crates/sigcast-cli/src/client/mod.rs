//! The clients of the receipt and Roughtime server.

mod receipts;
mod time;

pub use receipts::{Failure, ReceiptClient};
pub use time::{Reading, TimeClient, Unanswered};
