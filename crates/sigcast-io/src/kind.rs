//! What an existing file holds, so that no output replaces a file of another kind.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use sigcast::command::Header;
use sigcast::flow::{Packet, Shard};

use crate::capture::is_capture;
use crate::compression::{Compression, inner_extension};
use crate::{Carries, Endpoint};

/// From 2001 to 2096, in microseconds.
const THIS_CENTURY: std::ops::Range<u64> = 1_000_000_000_000_000..4_000_000_000_000_000;
const LINES_SNIFFED: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    /// It is empty or missing, or no regular file.
    Nothing,
    Capture,
    /// Packets, shards or commands.
    SignedLines,
    Other,
}

impl FileKind {
    pub fn of(path: &Path) -> Self {
        let start = start_of(path);
        let opens = |endpoint: Endpoint| endpoint.open_source(Carries::Packets).ok();
        let is_read_as_capture = || {
            opens(Endpoint::Capture(path.into()))
                .is_some_and(|mut source| source.read(Duration::ZERO).is_ok())
        };
        let has_signed_line = || {
            let mut source = opens(Endpoint::Lines(path.into()))?;
            let batch = source.read(Duration::ZERO).ok()??;
            Some(batch.iter().take(LINES_SNIFFED).any(|line| is_signed(line.body())))
        };
        match &start[..] {
            [] => Self::Nothing,
            start if is_capture(start) => Self::Capture,
            start if matches!(Compression::of(start), Ok(Some(_))) && is_read_as_capture() => {
                Self::Capture
            }
            _ if has_signed_line() == Some(true) => Self::SignedLines,
            _ => Self::Other,
        }
    }
}

impl Endpoint {
    /// Refuses to write a file that holds something of another kind.
    pub fn ensure_same_kind(&self, carries: Carries) -> Result<()> {
        let Some(path) = self.path() else { return Ok(()) };
        let name = path.display();
        let has_name_of_capture = ["pcap", "pcapng", "cap"].contains(&&*inner_extension(path));
        match (self, FileKind::of(path)) {
            (Self::Capture(_), FileKind::SignedLines) => bail!(
                "{name} holds signed lines, and a capture would replace it; write lines:{name}, or name another output"
            ),
            (Self::Capture(_), FileKind::Other) if !has_name_of_capture => bail!(
                "{name} is no capture, and one would replace it; write lines:{name} for text or raw:{name} for bytes, or name another output"
            ),
            (Self::Capture(_), _) => Ok(()),
            (_, FileKind::SignedLines) if carries == Carries::Packets => Ok(()),
            _ => ensure_plain(path),
        }
    }
}

/// Enough to tell a file's form. It is empty unless the file is a regular one.
pub(crate) fn start_of(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if crate::files::is_regular(path) {
        let _ = File::open(path).and_then(|file| file.take(16).read_to_end(&mut start));
    }
    start
}

/// Refuses to write something else over a capture, or over signed lines.
pub(crate) fn ensure_plain(path: &Path) -> Result<()> {
    let what = match FileKind::of(path) {
        FileKind::Capture => "is a capture",
        FileKind::SignedLines => "holds signed lines",
        FileKind::Nothing | FileKind::Other => return Ok(()),
    };
    bail!(
        "{} {what} and would be overwritten; name another output, or remove it first",
        path.display()
    )
}

/// Some random bytes parse as a packet, but few claim to be of this century.
pub fn is_packet(datagram: &[u8]) -> bool {
    Packet::parse(datagram)
        .is_ok_and(|packet| THIS_CENTURY.contains(&packet.signed_at().as_micros()))
}

pub fn is_signed(datagram: &[u8]) -> bool {
    is_packet(datagram) || Shard::parse(datagram).is_ok() || Header::parse(datagram).is_ok()
}
