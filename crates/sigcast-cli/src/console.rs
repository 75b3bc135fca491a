//! Everything that is not data goes through here, to standard error.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};

/// The status line, which messages must clear and redraw.
static STATUS: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub fn info(message: impl Display) {
    write_line("", &message);
}

pub fn notice(message: impl Display) {
    write_line("note: ", &message);
}

pub fn warning(message: impl Display) {
    write_line("warning: ", &message);
}

pub fn error(message: impl Display) {
    write_line("error: ", &message);
}

fn write_line(level: &str, message: &dyn Display) {
    let line = format!("{level}{}\n", printable(&message.to_string()));
    // With standard error gone there is nobody left to tell.
    let write = || drop(std::io::stderr().write_all(line.as_bytes()));
    match &*STATUS.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Escapes control characters, so that a file or stream name cannot forge a line or steer a terminal.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// A live line of counters, with a progress bar where the input's size is known.
pub struct Status(ProgressBar);

impl Status {
    /// `None` unless standard error is a terminal.
    pub fn show(total_bytes: Option<u64>) -> Option<Self> {
        if !std::io::stderr().is_terminal() {
            return None;
        }
        let template = match total_bytes {
            Some(_) => "[{bar:20}] {percent:>3}% {eta:>3}  {wide_msg}",
            None => "{spinner} {elapsed_precise}  {wide_msg}",
        };
        let style = ProgressStyle::with_template(template).ok()?.progress_chars("=> ");
        let bar =
            total_bytes.map_or_else(ProgressBar::new_spinner, ProgressBar::new).with_style(style);
        *STATUS.lock().unwrap_or_else(PoisonError::into_inner) = Some(bar.clone());
        Some(Self(bar))
    }

    pub fn update(&self, bytes_read: u64, text: String) {
        self.0.set_position(bytes_read);
        self.0.set_message(text);
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        *STATUS.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.0.finish_and_clear();
    }
}
