//! Everything that is not data goes through here, to standard error.

mod queue;

use std::fmt::Display;
use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use crate::os::{self, lock};
use crate::{clock, units};
use queue::Task;
pub use queue::{dropped_messages, flush, never_wait, write_in_background};

/// The status line, which messages must clear and redraw.
static STATUS: Mutex<Option<ProgressBar>> = Mutex::new(None);

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// From now on each message is a JSON object on a line, with `time`, `level` and `message`.
pub fn use_json() {
    IS_JSON.store(true, Ordering::Relaxed);
}

pub fn info(message: impl Display) {
    queue::post(line("info", &message, None));
}

pub fn notice(message: impl Display) {
    queue::post(line("note", &message, None));
}

pub fn warning(message: impl Display) {
    queue::post(line("warning", &message, None));
}

pub fn error(message: impl Display) {
    queue::post(line("error", &message, None));
}

pub fn not_reloaded(cause: &anyhow::Error) {
    error(format!("not reloaded, and going on as before: {cause:#}{}", os::advice(cause)));
}

/// For people the lines, and for machines the first line with the report.
pub fn summary(lines: &[String], report: Value) {
    match lines {
        [headline, ..] if IS_JSON.load(Ordering::Relaxed) => {
            queue::post(line("info", headline, Some(report)))
        }
        _ => lines.iter().for_each(info),
    }
}

fn note_of_dropped(messages: u64) -> Task {
    let messages = units::count(messages, "message");
    line("warning", &format_args!("standard error was not read, and has missed {messages}"), None)
}

fn line(level: &str, message: &dyn Display, report: Option<Value>) -> Task {
    let message = message.to_string();
    let line = if IS_JSON.load(Ordering::Relaxed) {
        let mut object =
            json!({ "time": units::date(clock::now()), "level": level, "message": message });
        if let Some(report) = report {
            object["report"] = report;
        }
        format!("{}\n", printable_json(&object))
    } else if level == "info" {
        format!("{}\n", printable(&message))
    } else {
        format!("{level}: {}\n", printable(&message))
    };
    Task::Line(line, lock(&STATUS).clone())
}

/// Escapes what is not shown as itself, so that a file or stream name cannot forge a line, steer a
/// terminal, or turn the text around it.
pub fn printable(text: &str) -> String {
    escaped(text, |c| c.escape_default().to_string())
}

/// The same in JSON's escapes, which leave the value as it is.
pub fn printable_json(json: &impl Display) -> String {
    let escape = |c: char| match c {
        '\n' | '\t' => c.into(),
        _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    escaped(&json.to_string(), escape)
}

/// `text` without what may be a URL's password or token, for a message that repeats the user's words.
pub fn without_credentials(text: &str) -> String {
    let Some((start, url)) = text.split_once("//").or_else(|| text.split_once(":/")) else {
        // The scheme may have been left out.
        let login = text.rsplit_once('@').filter(|(login, _)| login.contains(':'));
        return login.map_or(text.into(), |(_, rest)| format!("...@{rest}"));
    };
    let (login, rest) = url.rsplit_once('@').map_or(("", url), |(_, rest)| ("...@", rest));
    let (rest, query) = rest.split_once('?').map_or((rest, ""), |(rest, _)| (rest, "?..."));
    // A URL of UDP holds no secret, and its options are what a message is about.
    let is_plain = ["udp:", "rtp:", "igmp:"].iter().any(|scheme| start.ends_with(scheme));
    let divider = &text[start.len()..][..2];
    if is_plain { text.into() } else { format!("{start}{divider}{login}{rest}{query}") }
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    // Controls, the marks of direction, separators of lines, and characters of no width. The two
    // joiners stay, since Persian and emoji are written with them.
    let is_hidden = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
            || matches!(c, '\u{e0000}'..='\u{e007f}')
    };
    text.chars().fold(String::with_capacity(text.len()), |mut shown, c| {
        if is_hidden(c) {
            shown.push_str(&escape(c))
        } else {
            shown.push(c)
        }
        shown
    })
}

/// Runs `work`, and shows that it is going on once `patience` has passed: on a terminal as a running clock,
/// and elsewhere as a line now and then.
pub fn while_waiting<T>(what: &str, patience: Duration, work: impl FnOnce() -> T) -> T {
    const TICK: Duration = Duration::from_millis(200);
    const TICKS_A_LINE: u32 = 25;
    let (working, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        // Without the thread, the work is only not shown.
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            let (mut status, mut ticks) = (None, 0u32);
            while ended.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
                ticks += 1;
                let text = format!("{what}: {:.1} s so far", (TICK * ticks).as_secs_f64());
                let Some(shown) = ticks.checked_sub(patience.div_duration_f64(TICK) as u32) else {
                    continue;
                };
                match status.get_or_insert_with(|| Status::show(None)) {
                    Some(status) => status.update(ticks.into(), text),
                    None if shown % TICKS_A_LINE == 0 => info(text),
                    None => {}
                }
            }
        });
        let _working = working;
        work()
    })
}

/// A live line of counters, with a progress bar where the input's size is known.
pub struct Status(ProgressBar);

impl Status {
    /// `None` unless standard error is a terminal.
    pub fn show(total_bytes: Option<u64>) -> Option<Self> {
        if !std::io::stderr().is_terminal() || IS_JSON.load(Ordering::Relaxed) {
            return None;
        }
        let template = match total_bytes {
            Some(_) => "[{bar:12}] {percent:>3}% {wide_msg}",
            None => "{spinner} {wide_msg}",
        };
        let style = ProgressStyle::with_template(template).ok()?.progress_chars("=> ");
        let bar =
            total_bytes.map_or_else(ProgressBar::new_spinner, ProgressBar::new).with_style(style);
        *lock(&STATUS) = Some(bar.clone());
        Some(Self(bar))
    }

    pub fn update(&self, bytes_read: u64, text: String) {
        queue::post(Task::Draw(self.0.clone(), bytes_read, text));
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        *lock(&STATUS) = None;
        queue::post(Task::Clear(self.0.clone()));
    }
}

/// Work of a known size: a bar on a terminal, and elsewhere a line for each tenth once it takes a while.
pub struct Progress {
    status: Option<Status>,
    total: u64,
    things: &'static str,
    started: Instant,
}

impl Progress {
    pub fn start(total: u64, things: &'static str) -> Self {
        Self { status: Status::show(Some(total)), total, things, started: Instant::now() }
    }

    pub fn reach(&self, done: u64) {
        let Self { total, things, .. } = self;
        let text = || format!("made {done} of {total} {things}");
        let is_at = |parts| done.is_multiple_of(total.div_ceil(parts));
        match &self.status {
            Some(status) if is_at(200) => status.update(done, text()),
            None if is_at(10) && self.started.elapsed().as_secs() > 0 => info(text()),
            _ => {}
        }
    }
}
