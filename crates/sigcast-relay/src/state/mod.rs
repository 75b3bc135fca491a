//! What must outlast a restart: a verifier's replay state, and the files that hold any such state.

pub(crate) mod file;
mod floors;
mod lease;
mod serials;
mod spans;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sigcast::Timestamp;
use sigcast_io::{clock, console};

use file::StateFile;
pub(crate) use floors::Floors;
pub(crate) use serials::Serials;

/// What a verifier knows of the deliveries of earlier processes. `S` is [`Floors`] or [`Serials`].
pub(crate) struct ReplayState<S> {
    /// `None` until the file is opened, and for a verifier that keeps none.
    pub(crate) stored: Option<S>,
    /// The user's `--state`, or the default file once that is opened.
    path: Option<PathBuf>,
    /// Names a live verifier's default file. Without an identity there is no default.
    identity: Option<String>,
    /// The start of a live verifier that has nowhere to keep its state. All before it is refused.
    stateless_since: Option<Timestamp>,
    has_explained: bool,
}

/// What decides whether a verifier without `--state` gets a file, and which.
struct DefaultFile<'a> {
    /// The start of the file's name.
    kind: &'a str,
    is_live: bool,
    /// A verifier with a clock can do without a file, by refusing all that is older than its start.
    has_clock: bool,
}

impl<S> ReplayState<S> {
    pub(crate) fn new(path: Option<&Path>, identity: Option<String>) -> Self {
        let path = path.map(Path::to_owned);
        Self { stored: None, path, identity, stateless_since: None, has_explained: false }
    }

    /// Tells the user, the first time, why something authentic is not delivered.
    pub(crate) fn explain(&mut self) {
        if std::mem::replace(&mut self.has_explained, true) {
            return;
        }
        let reason = match &self.path {
            Some(path) => format!("{} says so", path.display()),
            None => "it is dated before this start".into(),
        };
        console::notice(format!(
            "something authentic is not delivered, since it may have been before a restart: {reason}"
        ));
    }

    /// Locks the file that the user named, or else a live verifier's default one.
    fn lock(&mut self, default: DefaultFile<'_>) -> Result<Option<StateFile>> {
        if let Some(path) = &self.path {
            return StateFile::named(path, "verifier").map(Some);
        }
        let Some(identity) = self.identity.as_ref().filter(|_| default.is_live) else {
            return Ok(None);
        };
        match StateFile::by_default(default.kind, identity) {
            Ok(file) => {
                self.path = Some(file.path().into());
                Ok(Some(file))
            }
            Err(cause) => {
                ensure!(
                    default.has_clock,
                    "{cause:#}; give --state FILE, or a restart would let commands be replayed"
                );
                console::warning(format!(
                    "no replay state is kept ({cause:#}), so all that is dated before this start is refused; give --state FILE"
                ));
                self.stateless_since = Some(clock::now());
                Ok(None)
            }
        }
    }
}
