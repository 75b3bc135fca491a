//! The models that `sigcast plan` answers from.

pub mod charts;
pub mod flow;
pub mod forward;
pub mod receipts;
