//! Group signatures through the public API.
#![allow(clippy::unwrap_used)]

mod binding;
mod fields;
mod flood;
mod forgery;
mod membership;
mod modes;
mod opening;
mod support;
