//! What a key may command, and when.

use std::ops::RangeInclusive;

use sigcast_core::command::{Code, MAX_COMMAND, Value};

use super::CommandError;
use super::key::PublicKey;
use super::schema::Field;
use crate::bytes::Reader;
use crate::flow::Stream;
use crate::trust::Scope;
use crate::{Error, OptionError, Timestamp};

/// A key, and the limits within which it is obeyed.
#[derive(Clone, Debug)]
#[must_use]
pub struct Trust {
    pub(super) key: PublicKey,
    pub(crate) scope: Scope,
    /// All must hold.
    limits: Vec<Limit>,
    /// The positions of the fields that make a target, in rising order.
    pub(super) target: Vec<usize>,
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
        Self { key, scope: Scope::default(), limits: Vec::new(), target: Vec::new() }
    }

    /// The key that is trusted.
    pub fn key(&self) -> &PublicKey {
        &self.key
    }

    /// Only for commands that are dated within `dates`.
    pub fn during(mut self, dates: RangeInclusive<Timestamp>) -> Self {
        self.scope.dates = dates;
        self
    }

    /// The dates for which the key is trusted.
    pub fn dates(&self) -> RangeInclusive<Timestamp> {
        self.scope.dates.clone()
    }

    /// The streams for which the key is trusted, as [`Self::streams`] takes them.
    pub fn patterns(&self) -> Vec<String> {
        self.scope.patterns()
    }

    /// The names of the fields whose values are limited.
    pub fn limited_fields(&self) -> impl Iterator<Item = &str> {
        self.limits.iter().map(|limit| &self.key.schema().fields[limit.field].name[..])
    }

    /// Only for these streams. Each is a name, or the start of names followed by `*`. A start that is not
    /// empty matches only in [`Verifier::verify_named`](super::Verifier::verify_named), which knows the name.
    pub fn streams(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.scope.limit_to(patterns);
        self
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
        self.scope.allows_stream(stream) || !name.is_empty() && self.scope.allows_name(name)
    }

    /// The target and the limits, as a signed trust list holds them.
    pub(crate) fn encode_limits(&self) -> Vec<u8> {
        let number = |number: usize| (number as u32).to_be_bytes();
        let mut out = number(self.target.len()).to_vec();
        out.extend(self.target.iter().flat_map(|&field| number(field)));
        for Limit { field, allowed } in &self.limits {
            out.extend([number(*field), number(allowed.len())].as_flattened());
            out.extend(allowed.iter().flat_map(|allowed| match allowed {
                Allowed::Absent => vec![0],
                Allowed::Numbers(span) => {
                    [&[1][..], &span.start().to_be_bytes(), &span.end().to_be_bytes()].concat()
                }
                Allowed::Content(content) => [&[2][..], &number(content.len()), content].concat(),
            }));
        }
        out
    }

    pub(crate) fn decode(key: &[u8], scope: Scope, limits: &[u8]) -> Option<Self> {
        let (key, mut input) = (PublicKey::decode(key).ok()?, Reader(limits));
        let fields = key.schema().fields.len();
        let field = |input: &mut Reader<'_>| Some(input.u32()? as usize).filter(|&at| at < fields);
        let number = |input: &mut Reader<'_>| input.take().map(u128::from_be_bytes);
        let target = (0..input.u32()?).map(|_| field(&mut input)).collect::<Option<_>>()?;
        let mut limits = Vec::new();
        while !input.0.is_empty() {
            let field = field(&mut input)?;
            let allowed = (0..input.u32()?).map(|_| match input.take()? {
                [0] => Some(Allowed::Absent),
                [1] => Some(Allowed::Numbers(number(&mut input)?..=number(&mut input)?)),
                [2] => Some(Allowed::Content(input.long_string()?.into())),
                _ => None,
            });
            limits.push(Limit { field, allowed: allowed.collect::<Option<_>>()? });
        }
        Some(Self { key, scope, limits, target })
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
