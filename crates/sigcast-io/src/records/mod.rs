//! Files and pipes of records: all that captures, lines and raw streams share. Each of those adds a
//! [`source::Parser`] that cuts bytes into items, and a [`sink::Format`] that makes records.

pub(crate) mod compression;
pub(crate) mod kind;
pub(crate) mod output;
pub(crate) mod sink;
pub(crate) mod source;
mod spool;
