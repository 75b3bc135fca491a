//! The program measured, modelled and shown against itself, on 127.0.0.1 only.
//!
//! This crate is a part of the `sigcast` program, and promises no stable API.

pub mod bench;
pub mod costs;
pub mod demo;
mod loopback;
pub mod page;
pub mod plan;
pub mod sender;
pub mod simulate;
pub mod traffic;
