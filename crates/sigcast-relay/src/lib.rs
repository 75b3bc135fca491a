//! What the `sigcast` program does: one loop that joins endpoints to a signer or a verifier, and the
//! servers and clients beside that loop.
//!
//! This crate is a part of the program, and promises no stable API.
#![cfg_attr(not(target_os = "linux"), allow(unused, reason = "the tunnel is left out"))]

mod command;
pub mod config;
pub mod evidence;
pub mod flow;
pub mod group;
pub mod http;
pub mod inspect;
pub mod job;
pub mod keys;
pub mod log;
mod message;
pub mod metrics;
pub mod receipt;
mod refill;
mod relay;
pub mod report;
pub mod settings;
pub mod signals;
mod stage;
mod state;
pub mod systemd;
pub mod trust;
pub mod version;

pub use relay::{Relay, Supervisor};
pub use stage::Pool;
