//! The program measured and shown against itself, on 127.0.0.1 only.

pub mod bench;
pub mod demo;
mod loopback;
