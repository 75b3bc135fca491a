//! Why a schema, or a command under it, is refused.

use sigcast_core::command::Value::Text;
use sigcast_core::command::{MAX_COMMAND, MAX_ENTRIES, MAX_FIELDS};

/// What is wrong with a [`Schema`](super::Schema).
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SchemaError {
    /// The text is not TOML, or not in a schema's shape. This holds the parser's message.
    #[error("{0}; a schema is TOML, with a [[field]] for each field, and a range for an integer")]
    Syntax(String),
    /// The schema states an unknown version.
    #[error("it is of a version other than 1")]
    Version,
    /// The field of this name is defined wrongly, in the way that the text says.
    #[error("the field {} {}", Text(.0), .1)]
    Field(String, &'static str),
    /// The schema has this many fields, which is none or too many.
    #[error("a schema has from 1 to {MAX_FIELDS} of [[field]], and this has {0}")]
    FieldCount(usize),
    /// A key's tables would have this many entries, which is too many.
    #[error(
        "its tables would have {0} entries, and the limit is {MAX_ENTRIES}; use fewer or narrower fields, or put some in one text field"
    )]
    TooManyEntries(usize),
    /// The listed values are too long for a key's file.
    #[error("its values pass the limit of 1 MiB together")]
    TooLong,
    /// Another of these faults, and the line on which it stands.
    #[error("line {0}: {1}")]
    AtLine(usize, Box<Self>),
}

/// Why values do not fit a schema.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// The schema has no such field.
    #[error("there is no field {}; the schema has {}", Text(name), listed(known))]
    UnknownField {
        /// The name that was given.
        name: String,
        /// The names that the schema has.
        known: Vec<String>,
    },
    /// The field of this name was given more than once.
    #[error("the field {} is there twice", Text(.0))]
    Repeated(String),
    /// A field is missing, or has a value that the schema does not allow.
    #[error("the field {} {}; it takes {takes}", Text(field), fault(given.as_deref()))]
    BadValue {
        /// The field's name.
        field: String,
        /// The value in words, or `None` if the field is missing.
        given: Option<String>,
        /// What the field allows, in words.
        takes: String,
    },
    /// A limit's first and last values enclose nothing.
    #[error("{span} is no span of the field {}", Text(field))]
    BadSpan {
        /// The field's name.
        field: String,
        /// The two values in words.
        span: String,
    },
    /// The signed command would not fit one datagram.
    #[error(
        "it would be longer than {MAX_COMMAND} bytes, and not fit one datagram; shorten its text or bytes"
    )]
    TooLong,
}

fn listed(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|name| Text(name).to_string())).join(", ")
}

fn fault(given: Option<&str>) -> String {
    given.map_or("is missing".into(), |value| format!("cannot be {value}"))
}
