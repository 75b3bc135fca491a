//! Keeps one-time secrets from being used twice when a process, or its whole machine, is copied.
//!
//! A [`Pool`] holds them in memory that the child of a fork finds zeroed. Only Linux offers that, so
//! the pool also compares process ids. A watch looks out for a copied machine.

#[allow(unsafe_code)]
mod generation;
mod pool;
#[allow(unsafe_code)]
mod ring;
mod watch;

pub(crate) use pool::{Label, Pool, Recipe};
pub use pool::{PoolEvent, Refiller};
