//! Flows through the public API, with both ends joined in memory and time under the test's control.
#![allow(clippy::unwrap_used)]

mod batches;
mod blocks;
mod bursts;
mod detached;
mod evidence;
mod flood;
mod forgery;
mod forward;
mod levels;
mod loss;
mod order;
mod pieces;
mod replay;
mod rotation;
mod runs;
mod schemes;
mod support;
