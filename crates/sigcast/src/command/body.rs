//! A command's values as bytes. Each command has one encoding.

use arrayvec::ArrayVec;

use super::CommandError;
use super::field::{Code, Value};
use super::schema::{MAX_FIELDS, Schema};
use super::wire::{Datagram, MAX_COMMAND};
use crate::bytes::Reader;

/// One for each field of the schema.
pub(super) type Codes<'a> = ArrayVec<Code<'a>, MAX_FIELDS>;

/// Appends to `datagram`, or says what is wrong with the values.
pub(super) fn write(
    schema: &Schema,
    named: &[(&str, Value<'_>)],
    datagram: &mut Datagram,
) -> Result<(), CommandError> {
    let mut values = ArrayVec::<_, MAX_FIELDS>::from_iter(schema.fields.iter().map(|_| None));
    for (name, value) in named {
        if values[schema.position(name)?].replace(*value).is_some() {
            return Err(CommandError::Repeated((*name).into()));
        }
    }
    let mut put =
        |bytes: &[u8]| datagram.try_extend_from_slice(bytes).map_err(|_| CommandError::TooLong);
    let mut spare = [0; MAX_COMMAND];
    for (field, value) in schema.fields.iter().zip(values) {
        // A constant may be left out, but is never absent.
        let is_denied = value == Some(Value::Absent) && !field.is_optional;
        let value = value.unwrap_or(Value::Absent);
        let code = field
            .code(value, &mut spare)
            .filter(|_| !is_denied)
            .ok_or_else(|| field.complaint_about(value))?;
        if field.is_optional {
            put(&[u8::from(code != Code::Absent)])?;
        }
        match code {
            Code::Absent => {}
            Code::Number(number) => put(&number.to_be_bytes()[16 - field.width()..])?,
            Code::Content(content) => {
                put(&(content.len() as u16).to_be_bytes()).and_then(|()| put(content))?
            }
        }
    }
    Ok(())
}

/// `None` unless all of `body` is a command of this schema.
pub(super) fn read<'a>(schema: &Schema, body: &'a [u8]) -> Option<Codes<'a>> {
    let (mut input, mut codes) = (Reader(body), Codes::new());
    for field in &schema.fields {
        let code = match (if field.is_optional { input.take()? } else { [1] }, field.last()) {
            ([0], _) => Code::Absent,
            ([1], Some(_)) => Code::Number(
                input
                    .slice(field.width())?
                    .iter()
                    .fold(0, |number, &byte| number << 8 | u128::from(byte)),
            ),
            ([1], None) => Code::Content(input.u16().and_then(|len| input.slice(len.into()))?),
            _ => return None,
        };
        field.value(code)?;
        codes.push(code);
    }
    input.0.is_empty().then_some(codes)
}
