//! The fields that a key's commands have, and the way from a caller's values to a command's body.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayVec;
use sigcast_core::command::{
    self as core, Code, Datagram, Definition, Kind, Layout, MAX_COMMAND, MAX_FIELDS, SchemaFault,
    Value,
};

use super::{CommandError, SchemaError};

const MAX_ENCODED: usize = 1 << 20;
/// How many values a message lists.
const SHOWN_VALUES: usize = 12;

/// The fields of a command and the values that each may have. A key is made for one schema, and pins it.
#[derive(Clone, Debug)]
pub struct Schema {
    pub(super) fields: Vec<Field>,
    entries: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) form: core::Field,
    /// The values of a [`Kind::OneOf`], in rising order.
    pub(super) listed: Vec<Literal>,
}

/// A value that a schema lists. These sort as their [`Value`]s do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Literal {
    Boolean(bool),
    Integer(i64),
    Text(String),
}

impl Schema {
    /// How many signatures a key's tables hold. Each is as long as the modulus.
    pub fn table_entries(&self) -> u64 {
        self.entries as u64
    }

    /// Each field's name, and in words what it takes.
    pub fn fields(&self) -> impl Iterator<Item = (&str, String)> {
        let or_nothing = |field: &Field| if field.form.is_optional { ", or nothing" } else { "" };
        self.fields.iter().map(move |field| (&*field.name, format!("{field}{}", or_nothing(field))))
    }

    pub(super) fn new(fields: Vec<Field>) -> Result<Self, SchemaError> {
        let layout =
            Layout::new(fields.iter().map(Field::definition)).map_err(|fault| match fault {
                SchemaFault::FieldCount(count) => SchemaError::FieldCount(count),
                SchemaFault::Field(name, fault) => SchemaError::Field(name.into(), fault),
                SchemaFault::TooManyEntries(entries) => SchemaError::TooManyEntries(entries),
            })?;
        let schema = Self { entries: layout.entry_count(), fields };
        (schema.encode().len() <= MAX_ENCODED).then_some(schema).ok_or(SchemaError::TooLong)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        core::write_schema(self.fields.iter().map(Field::definition), |part| bytes.extend(part));
        bytes
    }

    pub(super) fn position(&self, name: &str) -> Result<usize, CommandError> {
        self.fields.iter().position(|field| field.name == name).ok_or_else(|| {
            let known = self.fields.iter().map(|field| field.name.clone()).collect();
            CommandError::UnknownField { name: name.into(), known }
        })
    }

    /// Appends the values to `datagram` in the schema's order, so that each command has one encoding.
    pub(super) fn write_body(
        &self,
        named: &[(&str, Value<'_>)],
        datagram: &mut Datagram,
    ) -> Result<(), CommandError> {
        let mut values = ArrayVec::<_, MAX_FIELDS>::from_iter(self.fields.iter().map(|_| None));
        for (name, value) in named {
            if values[self.position(name)?].replace(*value).is_some() {
                return Err(CommandError::Repeated((*name).into()));
            }
        }
        let mut spare = [0; MAX_COMMAND];
        for (field, value) in self.fields.iter().zip(values) {
            // A constant may be left out, but is never absent.
            let is_denied = value == Some(Value::Absent) && !field.form.is_optional;
            let value = value.unwrap_or(Value::Absent);
            let code = field.code(value, &mut spare).filter(|_| !is_denied);
            let code = code.ok_or_else(|| field.complaint_about(value))?;
            datagram.push(&field.form, code).ok_or(CommandError::TooLong)?;
        }
        Ok(())
    }
}

impl Field {
    /// `None` for a code that no value has.
    pub(super) fn value<'a>(&'a self, code: Code<'a>) -> Option<Value<'a>> {
        self.form.value(code, |position| self.listed.get(position).map(Literal::value))
    }

    /// `None` for what the field does not allow. Hexadecimal is decoded into `spare`.
    pub(super) fn code<'a>(&self, value: Value<'a>, spare: &'a mut [u8]) -> Option<Code<'a>> {
        let number = match (self.form.kind, value) {
            (_, Value::Absent) if self.form.is_optional => return Some(Code::Absent),
            (_, Value::Absent) => self.form.last().filter(|&last| last == 0)?,
            (Kind::OneOf(_), _) => {
                self.listed.binary_search_by(|listed| listed.value().cmp(&value)).ok()? as u128
            }
            (Kind::Range { least, most }, Value::Integer(number))
                if (least..=most).contains(&number) =>
            {
                number.abs_diff(least).into()
            }
            (Kind::Ipv4, Value::Address(IpAddr::V4(address))) => address.to_bits().into(),
            (Kind::Ipv6, Value::Address(IpAddr::V6(address))) => address.to_bits(),
            (Kind::Ipv4, Value::Text(text)) => text.parse::<Ipv4Addr>().ok()?.to_bits().into(),
            (Kind::Ipv6, Value::Text(text)) => text.parse::<Ipv6Addr>().ok()?.to_bits(),
            (Kind::FreeForm { is_text, max_bytes }, _) => {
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

    pub(super) fn complaint_about(&self, value: Value<'_>) -> CommandError {
        let given = (value != Value::Absent).then(|| value.to_string());
        CommandError::BadValue { field: self.name.clone(), given, takes: self.to_string() }
    }

    fn definition(&self) -> Definition<'_, impl Iterator<Item = Value<'_>> + Clone> {
        let listed = self.listed.iter().map(Literal::value);
        Definition { name: &self.name, field: self.form, listed }
    }
}

impl From<Definition<'_>> for Field {
    fn from(Definition { name, field, listed }: Definition<'_>) -> Self {
        let listed = listed.filter_map(|value| match value {
            Value::Boolean(truth) => Some(Literal::Boolean(truth)),
            Value::Integer(number) => Some(Literal::Integer(number)),
            Value::Text(text) => Some(Literal::Text(text.into())),
            _ => None,
        });
        Self { name: name.into(), form: field, listed: listed.collect() }
    }
}

impl Literal {
    fn value(&self) -> Value<'_> {
        match self {
            Self::Boolean(truth) => Value::Boolean(*truth),
            Self::Integer(number) => Value::Integer(*number),
            Self::Text(text) => Value::Text(text),
        }
    }
}

/// What the field takes, in words.
impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form.kind {
            Kind::OneOf(count) => {
                f.write_str(if count == 1 { "only " } else { "one of " })?;
                let shown =
                    self.listed.iter().take(SHOWN_VALUES).map(|one| one.value().to_string());
                f.write_str(&Vec::from_iter(shown).join(", "))?;
                match count.saturating_sub(SHOWN_VALUES) {
                    0 => Ok(()),
                    others => write!(f, " and {others} more"),
                }
            }
            Kind::Range { least, most } => write!(f, "an integer from {least} to {most}"),
            Kind::Ipv4 => f.write_str("an IPv4 address"),
            Kind::Ipv6 => f.write_str("an IPv6 address"),
            Kind::FreeForm { is_text: true, max_bytes } => {
                write!(f, "text of up to {max_bytes} bytes")
            }
            Kind::FreeForm { max_bytes, .. } => {
                write!(f, "up to {max_bytes} bytes, as text in hexadecimal")
            }
        }
    }
}
