//! A command as a JSON object.

use std::fmt;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde::ser::{Serialize, Serializer};
use serde_json::Value as Json;
use serde_json::value::RawValue;
use sigcast::command::{Command, Value};
use sigcast_io::units;

/// Far more than a command's fields, escapes and spacing come to.
const MAX_TEXT: usize = 64 << 10;

/// An object's members as they were written, so that a repeated one is seen.
pub(super) struct Members(Vec<(String, Member)>);

enum Member {
    Text(String),
    /// The value as it was written, so that no number is rounded to an integer.
    Other(Box<RawValue>),
}

impl Members {
    pub(super) fn parse(text: &[u8]) -> Result<Self> {
        ensure!(text.len() <= MAX_TEXT, "it is longer than the limit of 64 KiB");
        let text =
            sigcast_io::text::of_message(text).context("it is not one JSON object in UTF-8")?;
        serde_json::from_str(&text).map_err(|error| {
            let (whole, column) = (error.to_string(), error.column());
            let place = format!(" at line {} column {column}", error.line());
            let cause = whole.strip_suffix(&place).unwrap_or(&whole);
            anyhow!(
                "it is not one JSON object in UTF-8 on one line: {cause:.100}, at column {column}"
            )
        })
    }

    /// The error has the name and the text of a member that no field could take.
    pub(super) fn values(&self) -> Result<Vec<(&str, Value<'_>)>, (&str, &str)> {
        fn value(member: &Member) -> Result<Value<'_>, &str> {
            let written = match member {
                Member::Text(text) => return Ok(Value::Text(text)),
                Member::Other(raw) => raw.get(),
            };
            match written.split_once('.').unwrap_or((written, "")) {
                ("null", _) => Some(Value::Absent),
                (word @ ("true" | "false"), _) => Some(Value::Boolean(word == "true")),
                (whole, fraction) if fraction.bytes().all(|digit| digit == b'0') => {
                    whole.parse().ok().map(Value::Integer)
                }
                _ => None,
            }
            .ok_or(written)
        }
        let mut values = Vec::with_capacity(self.0.len());
        for (name, member) in &self.0 {
            values.push((&**name, value(member).map_err(|written| (&**name, written))?));
        }
        Ok(values)
    }
}

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, raw)) = map.next_entry::<_, Box<RawValue>>()? {
            let member = if raw.get().starts_with('"') {
                Member::Text(serde_json::from_str(raw.get()).map_err(A::Error::custom)?)
            } else {
                Member::Other(raw)
            };
            self.0.push((name, member));
        }
        Ok(self)
    }
}

/// A command's fields, as one object.
struct Fields<'a>(&'a Command<'a>);

/// The fields are in an object of their own, since a schema may use any name.
#[derive(serde::Serialize)]
struct Envelope<'a> {
    signed_at: String,
    /// Microseconds, and the number that orders the commands of one millisecond.
    serial: [u64; 2],
    key_id: String,
    stream: &'a str,
    command: Fields<'a>,
}

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let json = |value| match value {
            Value::Boolean(truth) => Json::from(truth),
            Value::Integer(number) => number.into(),
            Value::Text(text) => text.into(),
            Value::Bytes(bytes) => hex::encode(bytes).into(),
            other => other.to_string().into(),
        };
        output.collect_map(self.0.values().map(|(name, value)| (name, json(value))))
    }
}

/// With a `stream`, the fields are written in an envelope.
pub(super) fn write(command: &Command<'_>, stream: Option<&str>, text: &mut Vec<u8>) -> Result<()> {
    text.clear();
    let Some(stream) = stream else { return Ok(serde_json::to_writer(text, &Fields(command))?) };
    let serial = command.serial();
    let envelope = Envelope {
        signed_at: units::date(serial.signed_at()),
        serial: [serial.signed_at().as_micros(), serial.number()],
        key_id: command.key().to_string(),
        stream,
        command: Fields(command),
    };
    Ok(serde_json::to_writer(text, &envelope)?)
}
