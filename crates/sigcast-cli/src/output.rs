//! What a subcommand gives back: its outcome, and data on standard output.

use sigcast_io::console;

pub enum Outcome {
    Clean,
    Rejections,
}

/// Writes a line of data to standard output, where `println!` would panic on a closed pipe.
pub fn print(line: impl std::fmt::Display) -> std::io::Result<()> {
    use std::io::Write;
    writeln!(std::io::stdout(), "{}", console::printable_json(&line))
}

/// A JSON object as a table for people.
pub fn print_fields(object: &serde_json::Value) -> std::io::Result<()> {
    object.as_object().into_iter().flatten().try_for_each(|(name, value)| {
        let value = match value.as_str() {
            Some("") => "(none)".into(),
            Some(text) => console::printable(text),
            None => value.to_string(),
        };
        print(format!("{:<16}{value}", name.replace('_', " ")))
    })
}
