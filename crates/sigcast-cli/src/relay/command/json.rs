//! A command as a JSON object.

use std::fmt;

use anyhow::{Result, anyhow, bail};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde::ser::Serializer;
use serde_json::Value as Json;
use sigcast::command::{Command, Value};

/// Far more than a command's fields, escapes and spacing come to.
const MAX_TEXT: usize = 64 << 10;
/// Up to here a number with a fraction of zero is exactly an integer.
const EXACT: f64 = (1u64 << 53) as f64;

/// An object's members as they were written, so that a repeated one is seen.
pub(super) struct Members(Vec<(String, Json)>);

impl Members {
    pub(super) fn parse(text: &[u8]) -> Result<Self> {
        if text.len() > MAX_TEXT {
            bail!("it is longer than the limit of 64 KiB");
        }
        // Files that are joined keep each one's byte-order mark.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        serde_json::from_slice(text).map_err(|error| {
            let (whole, place) =
                (error.to_string(), format!(" at line {} column {}", error.line(), error.column()));
            let cause: String =
                whole.strip_suffix(&place).unwrap_or(&whole).chars().take(100).collect();
            anyhow!(
                "it is not one JSON object in UTF-8 on one line: {cause}, at column {}",
                error.column()
            )
        })
    }

    pub(super) fn values(&self) -> Result<Vec<(&str, Value<'_>)>, (&str, &Json)> {
        fn value(json: &Json) -> Option<Value<'_>> {
            let whole = || {
                json.as_f64()
                    .filter(|number| number.fract() == 0.0 && number.abs() < EXACT)
                    .map(|number| number as i64)
            };
            match json {
                Json::Null => Some(Value::Absent),
                Json::Bool(truth) => Some(Value::Boolean(*truth)),
                Json::String(text) => Some(Value::Text(text)),
                _ => json.as_i64().or_else(whole).map(Value::Integer),
            }
        }
        self.0
            .iter()
            .map(|(name, json)| value(json).map(|value| (&**name, value)).ok_or((&**name, json)))
            .collect()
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
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

pub(super) fn write(command: &Command<'_>, text: &mut Vec<u8>) -> Result<()> {
    let json = |value| match value {
        Value::Boolean(truth) => Json::from(truth),
        Value::Integer(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Bytes(bytes) => hex::encode(bytes).into(),
        other => other.to_string().into(),
    };
    text.clear();
    Ok(serde_json::Serializer::new(text)
        .collect_map(command.values().map(|(name, value)| (name, json(value))))?)
}
