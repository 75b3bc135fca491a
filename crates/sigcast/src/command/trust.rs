//! What a key may command, and when.

use std::ops::RangeInclusive;

use sigcast_core::command::{Code, MAX_COMMAND, Value};

use super::CommandError;
use super::key::PublicKey;
use super::schema::Field;
use crate::flow::Stream;
use crate::{Error, OptionError, Timestamp};

/// A key, and the limits within which it is obeyed.
#[derive(Clone, Debug)]
#[must_use]
pub struct Trust {
    pub(super) key: PublicKey,
    pub(super) dates: RangeInclusive<Timestamp>,
    /// All must hold.
    limits: Vec<Limit>,
    /// The positions of the fields that make a target, in rising order.
    pub(super) target: Vec<usize>,
    /// `None` allows all.
    streams: Option<Vec<Streams>>,
}

#[derive(Clone, Debug)]
enum Streams {
    One(Stream),
    StartingWith(String),
}

#[derive(Clone, Debug)]
struct Limit {
    field: usize,
    allowed: Vec<Allowed>,
}

#[derive(Clone, Debug)]
enum Allowed {
    Absent,
    Numbers(RangeInclusive<u128>),
    Content(Vec<u8>),
}

impl Trust {
    /// Trusts the key with any command at any time.
    pub fn new(key: PublicKey) -> Self {
        let dates = Timestamp::default()..=Timestamp::from_micros(u64::MAX);
        Self { key, dates, limits: Vec::new(), target: Vec::new(), streams: None }
    }

    /// The key that is trusted.
    pub fn key(&self) -> &PublicKey {
        &self.key
    }

    /// Only for commands that are dated within `dates`.
    pub fn during(self, dates: RangeInclusive<Timestamp>) -> Self {
        Self { dates, ..self }
    }

    /// Only for these streams. Each is a name, or the start of names followed by `*`. A start that is not
    /// empty matches only in [`Verifier::verify_named`](super::Verifier::verify_named), which knows the name.
    pub fn streams(self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let parse = |pattern: &str| match pattern.strip_suffix('*') {
            Some(start) => Streams::StartingWith(start.into()),
            None => Streams::One(Stream::named(pattern)),
        };
        let streams = Some(patterns.into_iter().map(|one| parse(one.as_ref())).collect());
        Self { streams, ..self }
    }

    /// Names the fields that say what a command acts on. A command then [supersedes](super::Order) only
    /// those with the same values there. By default all commands have one target. If a key is trusted
    /// several times, only the fields that all name count.
    pub fn target_fields(
        self,
        fields: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, Error> {
        let positions = fields.into_iter().map(|field| self.key.schema().position(field.as_ref()));
        let mut target = positions.collect::<Result<Vec<_>, _>>().map_err(OptionError::Limit)?;
        target.sort_unstable();
        target.dedup();
        Ok(Self { target, ..self })
    }

    /// Only for commands whose `field` lies in one of `allowed`. An optional field may then be left out
    /// only if [`Value::Absent`] is among them. Only integers and addresses have spans of several values.
    pub fn limit<'a>(
        mut self,
        field: &str,
        allowed: impl IntoIterator<Item = RangeInclusive<Value<'a>>>,
    ) -> Result<Self, Error> {
        let at = self.key.schema().position(field).map_err(OptionError::Limit)?;
        let field = &self.key.schema().fields[at];
        let allowed = allowed.into_iter().map(|span| Allowed::new(field, span));
        let allowed = allowed.collect::<Result<_, _>>().map_err(OptionError::Limit)?;
        self.limits.push(Limit { field: at, allowed });
        Ok(self)
    }

    /// `name` is empty if only the stream's hash is known.
    pub(super) fn allows_stream(&self, stream: &Stream, name: &str) -> bool {
        let matches = |streams: &Streams| match streams {
            Streams::One(one) => one == stream,
            Streams::StartingWith(start) => name.starts_with(start),
        };
        self.streams.as_ref().is_none_or(|listed| listed.iter().any(matches))
    }

    /// The first field whose value is beyond the limits.
    pub(super) fn objection(&self, codes: &[Code<'_>]) -> Option<usize> {
        let is_passed =
            |limit: &&Limit| !limit.allowed.iter().any(|one| one.has(codes[limit.field]));
        self.limits.iter().find(is_passed).map(|limit| limit.field)
    }
}

impl Allowed {
    fn new(field: &Field, span: RangeInclusive<Value<'_>>) -> Result<Self, CommandError> {
        let ((first, last), [for_first, for_last]) =
            (span.into_inner(), &mut [[0; MAX_COMMAND]; 2]);
        let code =
            |value, spare| field.code(value, spare).ok_or_else(|| field.complaint_about(value));
        let is_ordered = matches!(
            (first, last),
            (Value::Integer(_), Value::Integer(_)) | (Value::Address(_), Value::Address(_))
        );
        Ok(match (code(first, for_first)?, code(last, for_last)?) {
            (Code::Number(least), Code::Number(most))
                if least == most || (is_ordered && least < most) =>
            {
                Self::Numbers(least..=most)
            }
            (Code::Absent, Code::Absent) => Self::Absent,
            (Code::Content(one), Code::Content(other)) if one == other => Self::Content(one.into()),
            _ => {
                let span = format!("{first} to {last}");
                return Err(CommandError::BadSpan { field: field.name.clone(), span });
            }
        })
    }

    fn has(&self, code: Code<'_>) -> bool {
        match (self, code) {
            (Self::Absent, Code::Absent) => true,
            (Self::Numbers(span), Code::Number(number)) => span.contains(&number),
            (Self::Content(listed), Code::Content(content)) => listed == content,
            _ => false,
        }
    }
}

impl From<PublicKey> for Trust {
    fn from(key: PublicKey) -> Self {
        Self::new(key)
    }
}
