//! The program as a client: of the receipt and Roughtime server, and of any web server.

pub mod http;
mod receipts;
mod time;

pub use receipts::{Failure, ReceiptClient, key_of};
pub use time::{Reading, TimeClient, Unanswered};
