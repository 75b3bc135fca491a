//! A command's fields, the numbering of their values, and the bytes of a schema.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayVec;

use crate::bytes::Reader;

pub const MAX_FIELDS: usize = 64;
const MAX_NAME: usize = 64;
const OPTIONAL: u8 = 0x80;
/// How much of a text a message shows.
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

/// A value as it is signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code<'a> {
    Absent,
    /// The value's position among all that its field allows.
    Number(u128),
    Content(&'a [u8]),
}

/// One code for each field of the schema.
pub type Codes<'a> = ArrayVec<Code<'a>, MAX_FIELDS>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One of this many listed values. Booleans and constants are of this kind too.
    OneOf(usize),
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

/// What a field allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub kind: Kind,
    pub is_optional: bool,
}

/// A field as a schema states it.
#[derive(Clone)]
pub struct Definition<'a, L = Listed<'a>> {
    pub name: &'a str,
    pub field: Field,
    /// The values of a [`Kind::OneOf`], in rising order.
    pub listed: L,
}

/// Reads listed values from a schema's bytes.
#[derive(Clone)]
pub struct Listed<'a>(&'a [u8]);

impl Field {
    /// The highest number. Free-form content has none.
    #[inline]
    pub fn last(&self) -> Option<u128> {
        match self.kind {
            Kind::OneOf(count) => (count as u128).checked_sub(1),
            Kind::Range { least, most } => Some(most.abs_diff(least).into()),
            Kind::Ipv4 => Some(u32::MAX.into()),
            Kind::Ipv6 => Some(u128::MAX),
            Kind::FreeForm { .. } => None,
        }
    }

    /// The bytes that any of the field's numbers fits in.
    #[inline]
    pub(super) fn width(&self) -> usize {
        self.last().map_or(0, |last| 16 - last.leading_zeros() as usize / 8)
    }

    /// `None` for a code that no value has. `listed` gives the listed value at a valid position.
    #[inline]
    pub fn value<'a>(
        &self,
        code: Code<'a>,
        listed: impl FnOnce(usize) -> Option<Value<'a>>,
    ) -> Option<Value<'a>> {
        match (self.kind, code) {
            (_, Code::Absent) => self.is_optional.then_some(Value::Absent),
            (_, Code::Number(number)) if Some(number) > self.last() => None,
            (Kind::OneOf(_), Code::Number(number)) => listed(number as usize),
            (Kind::Range { least, .. }, Code::Number(number)) => {
                Some(Value::Integer(least.wrapping_add_unsigned(number as u64)))
            }
            (Kind::Ipv4, Code::Number(number)) => {
                Some(Value::Address(Ipv4Addr::from_bits(number as u32).into()))
            }
            (Kind::Ipv6, Code::Number(number)) => {
                Some(Value::Address(Ipv6Addr::from_bits(number).into()))
            }
            (Kind::FreeForm { is_text, max_bytes }, Code::Content(content)) => match is_text {
                _ if content.len() > max_bytes.into() => None,
                true => str::from_utf8(content).ok().map(Value::Text),
                false => Some(Value::Bytes(content)),
            },
            _ => None,
        }
    }
}

impl<'a, L: Iterator<Item = Value<'a>> + Clone> Definition<'a, L> {
    /// Why no schema may have this field.
    pub(super) fn fault(&self) -> Option<&'static str> {
        let is_long = |value| matches!(value, Value::Text(text) if text.len() > 255);
        let is_name =
            (1..=MAX_NAME).contains(&self.name.len()) && !self.name.contains(char::is_control);
        Some(match self.field.kind {
            _ if !is_name => "needs a name of 1 to 64 bytes, without control characters",
            Kind::OneOf(0 | 65_536..) => "needs from 1 to 65,535 values",
            _ if !self.listed.clone().is_sorted_by(|one, next| one < next) => "lists a value twice",
            _ if self.listed.clone().any(is_long) => "has a value of more than 255 bytes",
            Kind::Range { least, most } if least > most => "needs a range of [least, most]",
            _ => return None,
        })
    }
}

/// Gives `put` the bytes of a schema that [`Layout::new`](super::Layout::new) has accepted.
pub fn write_schema<'a, L: Iterator<Item = Value<'a>>>(
    definitions: impl ExactSizeIterator<Item = Definition<'a, L>>,
    mut put: impl FnMut(&[u8]),
) {
    let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| put(part));
    put(&[&[definitions.len() as u8]]);
    for Definition { name, field, listed } in definitions {
        let tag = |kind: u8| [kind | if field.is_optional { OPTIONAL } else { 0 }];
        put(&[&[name.len() as u8], name.as_bytes()]);
        match field.kind {
            Kind::OneOf(count) => put(&[&tag(0), &(count as u16).to_be_bytes()]),
            Kind::Range { least, most } => {
                put(&[&tag(1), &least.to_be_bytes(), &most.to_be_bytes()])
            }
            Kind::Ipv4 => put(&[&tag(2)]),
            Kind::Ipv6 => put(&[&tag(3)]),
            Kind::FreeForm { is_text, max_bytes } => {
                put(&[&tag(4 + u8::from(is_text)), &max_bytes.to_be_bytes()])
            }
        }
        listed.for_each(|value| match value {
            Value::Boolean(truth) => put(&[&[0, truth.into()]]),
            Value::Integer(number) => put(&[&[1], &number.to_be_bytes()]),
            Value::Text(text) => put(&[&[2, text.len() as u8], text.as_bytes()]),
            _ => {}
        });
    }
}

/// `None` unless all of `bytes` is as many definitions as its first byte says.
pub(super) fn read_schema(bytes: &[u8]) -> Option<impl Iterator<Item = Definition<'_>> + Clone> {
    let (&count, mut rest) = bytes.split_first()?;
    let mut input = Reader(rest);
    (0..count).try_for_each(|_| read_definition(&mut input).map(drop))?;
    input.0.is_empty().then_some(core::iter::from_fn(move || advance(&mut rest, read_definition)))
}

fn read_definition<'a>(input: &mut Reader<'a>) -> Option<Definition<'a>> {
    let (name, [tag]) = (read_text(input)?, input.take()?);
    let kind = match tag & !OPTIONAL {
        0 => Kind::OneOf(input.u16()?.into()),
        1 => Kind::Range { least: input.u64()? as i64, most: input.u64()? as i64 },
        2 => Kind::Ipv4,
        3 => Kind::Ipv6,
        kind @ (4 | 5) => Kind::FreeForm { is_text: kind == 5, max_bytes: input.u16()? },
        _ => return None,
    };
    let start = input.0;
    if let Kind::OneOf(count) = kind {
        (0..count).try_for_each(|_| read_listed(input).map(drop))?;
    }
    let listed = Listed(&start[..start.len() - input.0.len()]);
    Some(Definition { name, field: Field { kind, is_optional: tag & OPTIONAL != 0 }, listed })
}

fn read_listed<'a>(input: &mut Reader<'a>) -> Option<Value<'a>> {
    match input.take()? {
        [0] => input.take().filter(|&[truth]| truth <= 1).map(|[truth]| Value::Boolean(truth == 1)),
        [1] => input.take().map(i64::from_be_bytes).map(Value::Integer),
        [2] => read_text(input).map(Value::Text),
        _ => None,
    }
}

fn read_text<'a>(input: &mut Reader<'a>) -> Option<&'a str> {
    str::from_utf8(input.short_string()?).ok()
}

/// Reads one item off the front of `rest`.
fn advance<'a, T>(rest: &mut &'a [u8], read: fn(&mut Reader<'a>) -> Option<T>) -> Option<T> {
    let mut input = Reader(rest);
    read(&mut input).inspect(|_| *rest = input.0)
}

impl<'a> Iterator for Listed<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        advance(&mut self.0, read_listed)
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
