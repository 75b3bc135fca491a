//! One field of a command, and the numbering of its values.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::CommandError;

/// How many values a message lists.
const SHOWN_VALUES: usize = 12;
const SHOWN_CHARACTERS: usize = 60;

/// What a field holds. A signer also takes an address as `Text`, and bytes as `Text` in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Value<'a> {
    /// An optional field that is left out. That is signed too.
    Absent,
    /// For a `boolean` field.
    Boolean(bool),
    /// For a `range`, or one of a field's `values`.
    Integer(i64),
    /// For a `text` field, or one of a field's `values`.
    Text(&'a str),
    /// For a `bytes` field.
    Bytes(&'a [u8]),
    /// For an `ipv4` or `ipv6` field.
    Address(IpAddr),
}

/// A value that a schema lists. These sort as their [`Value`]s do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Literal {
    Boolean(bool),
    Integer(i64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// In rising order. Booleans and constants are of this kind too.
    OneOf(Vec<Literal>),
    Range {
        least: i64,
        most: i64,
    },
    Ipv4,
    Ipv6,
    FreeForm {
        is_text: bool,
        max_bytes: u16,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) is_optional: bool,
}

/// A value as it is signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Code<'a> {
    Absent,
    /// Its position among the field's values.
    Number(u128),
    Content(&'a [u8]),
}

impl Literal {
    pub(super) fn value(&self) -> Value<'_> {
        match self {
            Self::Boolean(truth) => Value::Boolean(*truth),
            Self::Integer(number) => Value::Integer(*number),
            Self::Text(text) => Value::Text(text),
        }
    }
}

impl Field {
    /// The highest number. Free-form content has none.
    pub(super) fn last(&self) -> Option<u128> {
        match self.kind {
            Kind::OneOf(ref values) => Some(values.len() as u128 - 1),
            Kind::Range { least, most } => Some(most.abs_diff(least).into()),
            Kind::Ipv4 => Some(u32::MAX.into()),
            Kind::Ipv6 => Some(u128::MAX),
            Kind::FreeForm { .. } => None,
        }
    }

    /// The bytes that any of its numbers fits in.
    pub(super) fn width(&self) -> usize {
        self.last().map_or(0, |last| 16 - last.leading_zeros() as usize / 8)
    }

    /// `None` for what the field does not allow. Hexadecimal is decoded into `spare`.
    pub(super) fn code<'a>(&self, value: Value<'a>, spare: &'a mut [u8]) -> Option<Code<'a>> {
        let number = match (&self.kind, value) {
            (_, Value::Absent) if self.is_optional => return Some(Code::Absent),
            (_, Value::Absent) => self.last().filter(|&last| last == 0)?,
            (Kind::OneOf(values), _) => {
                values.binary_search_by(|listed| listed.value().cmp(&value)).ok()? as u128
            }
            (&Kind::Range { least, most }, Value::Integer(number))
                if (least..=most).contains(&number) =>
            {
                number.abs_diff(least).into()
            }
            (Kind::Ipv4, Value::Address(IpAddr::V4(address))) => address.to_bits().into(),
            (Kind::Ipv6, Value::Address(IpAddr::V6(address))) => address.to_bits(),
            (Kind::Ipv4, Value::Text(text)) => text.parse::<Ipv4Addr>().ok()?.to_bits().into(),
            (Kind::Ipv6, Value::Text(text)) => text.parse::<Ipv6Addr>().ok()?.to_bits(),
            (&Kind::FreeForm { is_text, max_bytes }, _) => {
                let content = match (is_text, value) {
                    (true, Value::Text(text)) => text.as_bytes(),
                    (false, Value::Bytes(bytes)) => bytes,
                    (false, Value::Text(digits)) => {
                        let bytes = spare.get_mut(..digits.len() / 2)?;
                        hex::decode_to_slice(digits, bytes).ok()?;
                        bytes
                    }
                    _ => return None,
                };
                return (content.len() <= max_bytes.into()).then_some(Code::Content(content));
            }
            _ => return None,
        };
        Some(Code::Number(number))
    }

    /// `None` for a code that no value has.
    pub(super) fn value<'a>(&'a self, code: Code<'a>) -> Option<Value<'a>> {
        match (&self.kind, code) {
            (_, Code::Absent) => self.is_optional.then_some(Value::Absent),
            (_, Code::Number(number)) if Some(number) > self.last() => None,
            (Kind::OneOf(values), Code::Number(number)) => Some(values[number as usize].value()),
            (Kind::Range { least, .. }, Code::Number(number)) => {
                Some(Value::Integer(least.wrapping_add_unsigned(number as u64)))
            }
            (Kind::Ipv4, Code::Number(number)) => {
                Some(Value::Address(Ipv4Addr::from_bits(number as u32).into()))
            }
            (Kind::Ipv6, Code::Number(number)) => {
                Some(Value::Address(Ipv6Addr::from_bits(number).into()))
            }
            (&Kind::FreeForm { is_text, max_bytes }, Code::Content(content))
                if content.len() <= max_bytes.into() =>
            {
                if is_text {
                    str::from_utf8(content).ok().map(Value::Text)
                } else {
                    Some(Value::Bytes(content))
                }
            }
            _ => None,
        }
    }

    pub(super) fn complaint_about(&self, value: Value<'_>) -> CommandError {
        CommandError::BadValue {
            field: self.name.clone(),
            given: (value != Value::Absent).then(|| value.to_string()),
            takes: self.kind.to_string(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OneOf(values) => {
                f.write_str(if values.len() == 1 { "only " } else { "one of " })?;
                let shown = Vec::from_iter(
                    values.iter().take(SHOWN_VALUES).map(|one| one.value().to_string()),
                );
                f.write_str(&shown.join(", "))?;
                match values.len() - shown.len() {
                    0 => Ok(()),
                    others => write!(f, " and {others} more"),
                }
            }
            Self::Range { least, most } => write!(f, "an integer from {least} to {most}"),
            Self::Ipv4 => f.write_str("an IPv4 address"),
            Self::Ipv6 => f.write_str("an IPv6 address"),
            Self::FreeForm { is_text: true, max_bytes } => {
                write!(f, "text of up to {max_bytes} bytes")
            }
            Self::FreeForm { max_bytes, .. } => {
                write!(f, "up to {max_bytes} bytes, as text in hexadecimal")
            }
        }
    }
}

impl fmt::Display for Value<'_> {
    /// For messages: text is quoted, escaped and cut short.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("absent"),
            Self::Boolean(truth) => truth.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Text(text) => match text.char_indices().nth(SHOWN_CHARACTERS) {
                Some((end, _)) => write!(f, "{:?}... ({} bytes)", &text[..end], text.len()),
                None => write!(f, "{text:?}"),
            },
            Self::Bytes(bytes) => write!(f, "these {} bytes", bytes.len()),
            Self::Address(address) => address.fmt(f),
        }
    }
}
