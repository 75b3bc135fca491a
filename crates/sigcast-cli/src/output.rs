//! What a subcommand gives back: its outcome, and data on standard output or in a file.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use sigcast_io::{Ending, Output, console};

pub enum Outcome {
    Clean,
    Rejections,
}

/// Writes a line of data to standard output, where `println!` would panic on a closed pipe.
pub fn print(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", console::printable_json(&line))
}

/// As under `| head`: a reader that has closed the pipe has all it wants.
pub fn allow_closed_pipe(result: Result<()>) -> Result<()> {
    let is_closed = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    match result {
        Err(error) if error.downcast_ref().is_some_and(is_closed) => Ok(()),
        other => other,
    }
}

pub fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    let mut output = Output::create(path, false)?;
    output.buffer.extend_from_slice(content);
    output.finish(Ending::Whole)
}

/// A JSON object as a table for people.
pub fn print_fields(object: &serde_json::Value) -> io::Result<()> {
    object.as_object().into_iter().flatten().try_for_each(|(name, value)| {
        let value = match value.as_str() {
            Some("") => "(none)".into(),
            Some(text) => console::printable(text),
            None => value.to_string(),
        };
        print(format!("{:<16}{value}", name.replace('_', " ")))
    })
}
