//! What becomes of a datagram that claims to be a command.

use super::{PublicKey, Serial, Value};
use crate::flow::Rejection;
use crate::key::KeyId;

/// What a verifier made of one datagram.
#[derive(Debug)]
#[non_exhaustive]
pub enum Verdict<'a> {
    /// An authentic command, for the first time.
    Delivered(Command<'a>),
    /// An authentic copy of one that has been delivered.
    Duplicate,
    /// The command is authentic, but its key is not trusted with this value.
    #[non_exhaustive]
    Forbidden {
        /// The first field that is beyond its [limit](super::Trust::limit).
        field: &'a str,
        /// That field's value.
        value: Value<'a>,
    },
    /// The command is not authentic, or its date is refused. That stops no other command.
    Rejected(Rejection),
    /// The command is authentic, but its key is not trusted with this [stream](super::Trust::streams). The
    /// verdict's name is `forbidden` too.
    ForbiddenStream,
    /// The command is authentic, but a later command for the same target has been delivered.
    #[non_exhaustive]
    Superseded {
        /// The serial of the newest such command.
        newest: Serial,
    },
    /// The command's key has signed two commands under one mask, so others can alter that key's commands. None
    /// is delivered any more. Store the key's id, and [`distrust`](super::Verifier::distrust) it after a restart.
    #[non_exhaustive]
    UnsafeKey {
        /// The key to replace.
        key: KeyId,
    },
}

/// A command that has passed every check.
#[derive(Debug)]
pub struct Command<'a> {
    pub(super) key: &'a PublicKey,
    pub(super) serial: Serial,
    pub(super) body: &'a [u8],
}

impl Verdict<'_> {
    /// `delivered`, `duplicate`, `forbidden`, `superseded`, `unsafe_key`, or a rejection's [reason](Rejection::name).
    pub fn name(&self) -> &'static str {
        match self {
            Self::Delivered(_) => "delivered",
            Self::Duplicate => "duplicate",
            Self::Forbidden { .. } | Self::ForbiddenStream => "forbidden",
            Self::Superseded { .. } => "superseded",
            Self::UnsafeKey { .. } => "unsafe_key",
            Self::Rejected(reason) => reason.name(),
        }
    }

    /// The key of a delivered command, or the key that is unsafe.
    pub fn key(&self) -> Option<KeyId> {
        match self {
            Self::Delivered(command) => Some(command.key()),
            Self::UnsafeKey { key } => Some(*key),
            _ => None,
        }
    }

    /// The serial of a delivered command.
    pub fn serial(&self) -> Option<Serial> {
        if let Self::Delivered(command) = self { Some(command.serial) } else { None }
    }
}

impl<'a> Command<'a> {
    /// The command's fields in the schema's order, with constants and without those that are absent.
    pub fn values(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let codes = self.key.core().read_body(self.body).unwrap_or_default();
        let values = self.key.schema().fields.iter().zip(codes);
        values.filter_map(|(field, code)| {
            Some((&*field.name, field.value(code).filter(|value| *value != Value::Absent)?))
        })
    }

    /// Which trusted key signed it.
    pub fn key(&self) -> KeyId {
        self.key.id()
    }

    /// To obey no command twice across a restart, store the highest of these for each key before you act.
    pub fn serial(&self) -> Serial {
        self.serial
    }
}
