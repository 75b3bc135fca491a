//! The log of all that was issued: a receipt on each line, and behind it the document, if any.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sigcast::receipt::{Kind, Receipt, Refusal};
use sigcast_io::{console, files};

/// One line of the log, not verified.
pub struct Entry {
    pub receipt: Receipt,
    /// Present for an issued document, and only then.
    pub document: Option<Vec<u8>>,
}

impl Entry {
    /// With room for the longest document, key and signatures.
    pub const MAX_LINE: usize = 4 << 20;

    pub fn parse(line: &[u8]) -> Result<Self, Refusal> {
        let line = line.trim_ascii();
        let (receipt, rest) = line.split_at(memchr::memchr(b' ', line).unwrap_or(line.len()));
        let receipt = Receipt::parse(receipt)?;
        let document = match (receipt.kind(), rest) {
            (Kind::Document, _) => {
                Some(BASE64_STANDARD.decode(rest.trim_ascii()).map_err(|_| Refusal::Malformed)?)
            }
            (_, []) => None,
            _ => return Err(Refusal::Malformed),
        };
        Ok(Self { receipt, document })
    }
}

pub(super) struct IssueLog {
    file: File,
    path: PathBuf,
    /// The number of the last entry that the file held when it was opened.
    pub(super) last_number_found: Option<u64>,
}

impl IssueLog {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file =
                File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
            let is_regular = file.metadata()?.is_file();
            ensure!(is_regular, "it is no regular file, so nothing in it is durable");
            file.try_lock()
                .map_err(|_| anyhow!("another server is writing it; give each its own"))?;
            let last_number_found = mend_end(&file, path)?;
            files::sync_directory_of(path)?;
            Ok(Self { file, path: path.into(), last_number_found })
        };
        open().with_context(|| format!("cannot keep the log in {}", path.display()))
    }

    /// Starts a new file, if the one that is open has been moved away.
    fn follow(&mut self) -> Result<()> {
        let open = self.file.metadata()?;
        if !self.path.metadata().is_ok_and(|named| files::is_same_file(&named, &open)) {
            *self = Self::open(&self.path)?;
        }
        Ok(())
    }

    /// Returns once the entries would outlast a power cut.
    pub(super) fn append<'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a Receipt, &'a [u8])>,
    ) -> Result<()> {
        self.follow()?;
        let write = || {
            let mut out = BufWriter::with_capacity(64 << 10, &self.file);
            for (receipt, document) in entries {
                match document {
                    [] => writeln!(out, "{receipt}")?,
                    _ => writeln!(out, "{receipt} {}", BASE64_STANDARD.encode(document))?,
                }
            }
            out.flush().and_then(|()| self.file.sync_data())?;
            ensure!(self.file.metadata()?.nlink() > 0, "it was deleted just now");
            Ok(())
        };
        write().context("cannot write the log")
    }
}

/// Leaves the file ending in a whole line, and returns that line's number, if it has one.
///
/// Half a line was never synced, and so never answered. Another kind of file is left alone.
fn mend_end(mut file: &File, path: &Path) -> Result<Option<u64>> {
    const START: &[u8] = b"sigcast-receipt:";
    let len = file.metadata()?.len();
    let mut tail = vec![0; len.min(2 * Entry::MAX_LINE as u64) as usize];
    let start = &mut [0; START.len()][..tail.len().min(START.len())];
    file.read_exact_at(start, 0)?;
    ensure!(START.starts_with(start), "it holds something else");
    let tail_at = len - tail.len() as u64;
    file.read_exact_at(&mut tail, tail_at)?;
    let mut lines = tail.rsplit(|&byte| byte == b'\n');
    let unended = lines.next().unwrap_or_default();
    let last = lines.find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
    ensure!(unended.len() < Entry::MAX_LINE, "its last line is longer than any entry");
    // A cut can leave what still parses, so whatever does is kept, and `verify-log` judges it.
    let kept = Entry::parse(unended);
    if kept.is_ok() {
        file.write_all(b"\n")?;
    } else if !unended.is_empty() {
        console::notice(format!(
            "{} ended in half a line, which was never answered and is dropped",
            path.display()
        ));
        file.set_len(len - unended.len() as u64)?;
    }
    if kept.is_err() && last.is_empty() {
        return Ok(None);
    }
    // The last entry's number must be known, or one might be given again.
    let entry = kept.or_else(|_| Entry::parse(last));
    let entry = entry
        .context("its last entry cannot be read; move the log away, or use a later sigcast")?;
    Ok(entry.receipt.number())
}
