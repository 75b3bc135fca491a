//! The fields that a key's commands have.

use super::field::{Field, Kind, Literal};
use super::layout::Layout;
use super::{CommandError, SchemaError, schema_text};
use crate::Error;
use crate::bytes::Reader;

pub(super) const MAX_FIELDS: usize = 64;
const MAX_NAME: usize = 64;
pub(super) const MAX_ENTRIES: usize = 1 << 17;
const MAX_ENCODED: usize = 1 << 20;
const OPTIONAL: u8 = 0x80;

/// The fields of a command and the values that each may have. A key is made for one schema, and pins it.
#[derive(Clone, Debug)]
pub struct Schema {
    pub(super) fields: Vec<Field>,
    pub(super) layout: Layout,
}

impl Schema {
    /// Reads TOML: a `[[field]]` for each, with its `name`, one of `type`, `values`, `range` and
    /// `constant`, and perhaps `optional = true`.
    pub fn parse(toml: &str) -> Result<Self, Error> {
        schema_text::fields(toml).and_then(Self::new).map_err(Error::Schema)
    }

    /// How many signatures a key's tables hold. Each is as long as the modulus.
    pub fn table_entries(&self) -> u64 {
        self.layout.entries() as u64
    }

    /// Each field's name, and in words what it takes.
    pub fn fields(&self) -> impl Iterator<Item = (&str, String)> {
        self.fields.iter().map(|field| {
            (
                &*field.name,
                format!("{}{}", field.kind, if field.is_optional { ", or nothing" } else { "" }),
            )
        })
    }

    pub(super) fn position(&self, name: &str) -> Result<usize, CommandError> {
        self.fields.iter().position(|field| field.name == name).ok_or_else(|| {
            let known = self.fields.iter().map(|field| field.name.clone()).collect();
            CommandError::UnknownField { name: name.into(), known }
        })
    }

    fn new(fields: Vec<Field>) -> Result<Self, SchemaError> {
        if !(1..=MAX_FIELDS).contains(&fields.len()) {
            return Err(SchemaError::FieldCount(fields.len()));
        }
        for (at, field) in fields.iter().enumerate() {
            let is_repeated = fields[..at].iter().any(|earlier| earlier.name == field.name);
            if let Some(fault) = is_repeated.then_some("is there twice").or(fault_of(field)) {
                return Err(SchemaError::Field(field.name.clone(), fault));
            }
        }
        let schema = Self { layout: Layout::new(&fields), fields };
        if schema.layout.entries() > MAX_ENTRIES {
            return Err(SchemaError::TooManyEntries(schema.layout.entries()));
        }
        (schema.encode().len() <= MAX_ENCODED).then_some(schema).ok_or(SchemaError::TooLong)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let short = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
        let literal = |literal: &Literal| match literal {
            Literal::Boolean(truth) => vec![0, u8::from(*truth)],
            Literal::Integer(number) => [&[1][..], &number.to_be_bytes()].concat(),
            Literal::Text(text) => [vec![2], short(text)].concat(),
        };
        let mut bytes = vec![self.fields.len() as u8];
        for field in &self.fields {
            let (kind, details) = match field.kind {
                Kind::OneOf(ref values) => (
                    0,
                    (values.len() as u16)
                        .to_be_bytes()
                        .into_iter()
                        .chain(values.iter().flat_map(literal))
                        .collect(),
                ),
                Kind::Range { least, most } => (1, [least, most].map(i64::to_be_bytes).concat()),
                Kind::Ipv4 => (2, Vec::new()),
                Kind::Ipv6 => (3, Vec::new()),
                Kind::FreeForm { is_text, max_bytes } => {
                    (4 + u8::from(is_text), max_bytes.to_be_bytes().into())
                }
            };
            bytes.extend(
                [
                    short(&field.name),
                    vec![kind | if field.is_optional { OPTIONAL } else { 0 }],
                    details,
                ]
                .concat(),
            );
        }
        bytes
    }

    pub(super) fn read(input: &mut Reader<'_>) -> Option<Self> {
        let [count] = input.take()?;
        Self::new((0..count).map(|_| read_field(input)).collect::<Option<_>>()?).ok()
    }
}

fn fault_of(field: &Field) -> Option<&'static str> {
    let is_long = |literal: &Literal| matches!(literal, Literal::Text(text) if text.len() > 255);
    Some(match &field.kind {
        _ if !(1..=MAX_NAME).contains(&field.name.len())
            || field.name.contains(char::is_control) =>
        {
            "needs a name of 1 to 64 bytes, without control characters"
        }
        Kind::OneOf(values) if !(1..=65_535).contains(&values.len()) => {
            "needs from 1 to 65,535 values"
        }
        Kind::OneOf(values) if !values.is_sorted_by(|one, next| one < next) => {
            "lists a value twice"
        }
        Kind::OneOf(values) if values.iter().any(is_long) => "has a value of more than 255 bytes",
        Kind::Range { least, most } if least > most => "needs a range of [least, most]",
        _ => return None,
    })
}

fn read_field(input: &mut Reader<'_>) -> Option<Field> {
    let text = |input: &mut Reader<'_>| String::from_utf8(input.short_string()?.into()).ok();
    let integer = |input: &mut Reader<'_>| input.take().map(i64::from_be_bytes);
    let literal = |input: &mut Reader<'_>| match input.take()? {
        [0] => {
            input.take().filter(|&[truth]| truth <= 1).map(|[truth]| Literal::Boolean(truth == 1))
        }
        [1] => integer(input).map(Literal::Integer),
        [2] => text(input).map(Literal::Text),
        _ => None,
    };
    let (name, [marks]) = (text(input)?, input.take()?);
    let kind = match marks & !OPTIONAL {
        0 => Kind::OneOf((0..input.u16()?).map(|_| literal(input)).collect::<Option<_>>()?),
        1 => Kind::Range { least: integer(input)?, most: integer(input)? },
        2 => Kind::Ipv4,
        3 => Kind::Ipv6,
        kind @ (4 | 5) => Kind::FreeForm { is_text: kind == 5, max_bytes: input.u16()? },
        _ => return None,
    };
    Some(Field { name, kind, is_optional: marks & OPTIONAL != 0 })
}
