//! The log of all that was issued: a receipt on each line, and behind it the document, if any.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sigcast::receipt::{Kind, Receipt, Refusal};

use crate::{console, files};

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

pub(super) struct Ledger(File);

impl Ledger {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file =
                File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
            ensure!(
                file.metadata()?.is_file(),
                "it is no regular file, so nothing in it is durable"
            );
            file.try_lock()
                .map_err(|_| anyhow!("another server is writing it; give each its own"))?;
            drop_torn_line(&file, path)?;
            files::sync_directory_of(path)?;
            Ok(Self(file))
        };
        open().with_context(|| format!("cannot keep the log in {}", path.display()))
    }

    /// Starts a new file, if the one that is open has been moved away.
    pub(super) fn follow(&mut self, path: &Path) -> Result<()> {
        let open = self.0.metadata()?;
        if !path
            .metadata()
            .is_ok_and(|named| (named.dev(), named.ino()) == (open.dev(), open.ino()))
        {
            *self = Self::open(path)?;
        }
        Ok(())
    }

    /// Returns once the entries would outlast a power cut.
    pub(super) fn append<'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a Receipt, &'a [u8])>,
    ) -> Result<()> {
        let write = || {
            let mut out = BufWriter::with_capacity(64 << 10, &self.0);
            for (receipt, document) in entries {
                match document {
                    [] => writeln!(out, "{receipt}")?,
                    _ => writeln!(out, "{receipt} {}", BASE64_STANDARD.encode(document))?,
                }
            }
            out.flush().and_then(|()| self.0.sync_data())
        };
        write().context("cannot write the log")
    }
}

/// A line without its end was never synced, and so never answered. Another kind of file is left alone.
fn drop_torn_line(file: &File, path: &Path) -> Result<()> {
    const START: &[u8] = b"sigcast-receipt:";
    let len = file.metadata()?.len();
    let mut tail = vec![0; len.min(Entry::MAX_LINE as u64) as usize];
    let start = &mut [0; START.len()][..tail.len().min(START.len())];
    file.read_exact_at(start, 0)?;
    ensure!(
        START.starts_with(start) || start.iter().all(|&byte| byte == 0),
        "it holds something else"
    );
    let tail_at = len - tail.len() as u64;
    file.read_exact_at(&mut tail, tail_at)?;
    let whole = memchr::memrchr(b'\n', &tail).map(|at| tail_at + at as u64 + 1);
    let whole =
        whole.or((tail_at == 0).then_some(0)).context("its last line is longer than any entry")?;
    if whole < len {
        console::notice(format!(
            "{} ended in half a line, which was never answered and is dropped",
            path.display()
        ));
        file.set_len(whole)?;
    }
    Ok(())
}
