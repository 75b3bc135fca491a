//! A schema as people write it.

use serde::Deserialize;
use sigcast_core::command::{self as core, Kind};
use toml::Spanned;
use toml::Value::{Float, Integer};

use super::SchemaError;
use super::schema::{Field, Literal, Schema};
use crate::Error;

/// Fits a datagram beside the default signature.
const MAX_CONTENT: u64 = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<u32>,
    #[serde(default)]
    field: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    r#type: Option<Type>,
    values: Option<Vec<toml::Value>>,
    range: Option<Vec<toml::Value>>,
    constant: Option<toml::Value>,
    max_bytes: Option<u64>,
    #[serde(default)]
    optional: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    Ipv4,
    Ipv6,
    #[serde(alias = "bool")]
    Boolean,
    Text,
    Bytes,
}

impl Schema {
    /// Reads TOML: a `[[field]]` for each, with its `name`, one of `type`, `values`, `range` and
    /// `constant`, and perhaps `optional = true`.
    pub fn parse(toml: &str) -> Result<Self, Error> {
        Ok(Self::new(fields(toml)?)?)
    }
}

fn fields(toml: &str) -> Result<Vec<Field>, SchemaError> {
    let at_line = |offset: usize, fault| {
        let line = 1 + toml.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        SchemaError::AtLine(line, Box::new(fault))
    };
    let file: File = toml::from_str(toml).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        at_line(offset, SchemaError::Syntax(error.message().into()))
    })?;
    if file.version.is_some_and(|version| version != 1) {
        return Err(SchemaError::Version);
    }
    let field = |spanned: &Spanned<Entry>| {
        let entry = spanned.get_ref();
        entry.field().map_err(|fault| {
            at_line(spanned.span().start, SchemaError::Field(entry.name.clone(), fault))
        })
    };
    file.field.iter().map(field).collect()
}

const WHOLE_NUMBERS: &str = "has a fraction, and a command's numbers are integers; count in a smaller \
    unit, such as range = [49500, 50500] in millihertz for 49.5 to 50.5 hertz";

impl Entry {
    fn field(&self) -> Result<Field, &'static str> {
        let mut listed = Vec::new();
        let mut one_of = |values: &[toml::Value]| {
            listed = literals(values)?;
            Ok::<_, &str>(Kind::OneOf(listed.len()))
        };
        let kind =
            match (self.r#type, self.values.as_deref(), self.range.as_deref(), &self.constant) {
                (Some(Type::Ipv4), None, None, None) => Kind::Ipv4,
                (Some(Type::Ipv6), None, None, None) => Kind::Ipv6,
                (Some(Type::Boolean), None, None, None) => one_of(&[false.into(), true.into()])?,
                (Some(free), None, None, None) => {
                    let max_bytes = match self.max_bytes.unwrap_or(MAX_CONTENT) {
                        max_bytes @ 1..=MAX_CONTENT => max_bytes as u16,
                        _ => return Err("needs max_bytes from 1 to 1024"),
                    };
                    Kind::FreeForm { is_text: matches!(free, Type::Text), max_bytes }
                }
                (None, Some(values), None, None) => one_of(values)?,
                (None, None, Some(range), None) => match *range {
                    [Integer(least), Integer(most)] => Kind::Range { least, most },
                    [Float(_), _] | [_, Float(_)] => return Err(WHOLE_NUMBERS),
                    _ => return Err("needs a range of two integers, [least, most]"),
                },
                (None, None, None, Some(constant)) => one_of(std::slice::from_ref(constant))?,
                _ => return Err("needs exactly one of type, values, range and constant"),
            };
        if self.max_bytes.is_some() && !matches!(kind, Kind::FreeForm { .. }) {
            return Err("has max_bytes, which is for text and bytes");
        }
        let form = core::Field { kind, is_optional: self.optional };
        Ok(Field { name: self.name.clone(), form, listed })
    }
}

fn literals(values: &[toml::Value]) -> Result<Vec<Literal>, &'static str> {
    let literal = |value: &toml::Value| match value {
        toml::Value::Boolean(truth) => Ok(Literal::Boolean(*truth)),
        toml::Value::Integer(number) => Ok(Literal::Integer(*number)),
        toml::Value::String(text) => Ok(Literal::Text(text.clone())),
        Float(_) => Err(WHOLE_NUMBERS),
        _ => Err("has a value that is no string, integer or boolean"),
    };
    let mut literals = values.iter().map(literal).collect::<Result<Vec<_>, _>>()?;
    literals.sort();
    Ok(literals)
}
