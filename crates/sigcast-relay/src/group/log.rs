//! The record of openings. An entry is on the disk before anything is revealed.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sigcast_io::{clock, files, units};

/// Each of `entries` is an object, and becomes a line with the time and the case.
pub fn append_to_log(path: &Path, case: &str, entries: impl Iterator<Item = Value>) -> Result<()> {
    let time = units::date(clock::now());
    let lines = entries.map(|entry| {
        let mut line = json!({ "version": 1, "time": time, "case": case });
        for (name, value) in entry.as_object().into_iter().flatten() {
            line[name] = value.clone();
        }
        format!("{line}\n")
    });
    let append = || {
        let mut file =
            File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        let mut last = [b'\n'];
        file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        // A line that a crash has cut must not swallow the next.
        let repair = (last != [b'\n']).then(|| "\n".to_owned());
        file.write_all(String::from_iter(repair.into_iter().chain(lines)).as_bytes())?;
        file.sync_all().and_then(|()| files::sync_directory_of(path))
    };
    append().with_context(|| {
        format!("cannot write {}, and nothing is opened without a log", path.display())
    })
}
