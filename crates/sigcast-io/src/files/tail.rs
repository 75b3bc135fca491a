//! The end of a file that a kill has left unfinished. It is moved away, and never destroyed.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};

use super::unused_name;
use crate::console;

/// More than the longest line.
const SEARCHED: u64 = 4 << 20;

/// Where the last line starts, if none of `line_ends` finishes it.
pub(crate) fn unfinished_line(path: &Path, line_ends: &[u8]) -> Result<Option<u64>> {
    let find = || {
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        let (from, mut tail) = (len.saturating_sub(SEARCHED), vec![0; len.min(SEARCHED) as usize]);
        file.read_exact_at(&mut tail, from)?;
        let finished =
            tail.iter().rposition(|byte| line_ends.contains(byte)).map_or(0, |at| at + 1);
        io::Result::Ok((finished < tail.len()).then_some(from + finished as u64))
    };
    find().with_context(|| format!("cannot read {}", path.display()))
}

/// The inner error says that the disk is full, and the file as it was.
pub type Mended = Result<Result<(), String>>;

pub(crate) fn finish_line(path: &Path) -> Mended {
    let written =
        File::options().append(true).open(path).and_then(|mut file| file.write_all(b"\n"));
    unless_full(written).with_context(|| format!("cannot write {}", path.display()))
}

/// Moves all from `offset` on to a file of its own, and tells the user `what` that was.
pub fn move_out(path: &Path, offset: u64, what: &str) -> Mended {
    let kept = unused_name(path, ".torn");
    let move_out = || {
        let mut file = File::options().read(true).write(true).open(path)?;
        let mode = file.metadata()?.permissions().mode();
        let mut copy = File::options().write(true).create_new(true).mode(mode).open(&kept)?;
        file.seek(SeekFrom::Start(offset))?;
        let copied = io::copy(&mut file, &mut copy).and_then(|_| copy.sync_all());
        copied.inspect_err(|_| drop(std::fs::remove_file(&kept)))?;
        file.set_len(offset)
    };
    let moved = unless_full(move_out())
        .with_context(|| format!("cannot move the end of {}", path.display()))?;
    let (path, kept) = (path.display(), kept.display());
    Ok(moved.inspect(|()| console::notice(format!("{path} ended in {what}, now kept in {kept}"))))
}

fn unless_full(outcome: io::Result<()>) -> io::Result<Result<(), String>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            Ok(Err("the disk has no room to mend its end".into()))
        }
        other => other.map(Ok),
    }
}
