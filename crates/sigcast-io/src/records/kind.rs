//! What an existing file holds, so that no output replaces a file of another kind.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sigcast::command::Header;
use sigcast::flow::{MAX_PAYLOAD, Packet, Shard};

use super::compression::{Compression, decompressed};
use crate::endpoint::traits::Carries;
use crate::{files, text};

/// Holds the longest packet in base64. A longer line counts as unsigned.
pub(crate) const MAX_SIGNED_LINE: usize = 3 * MAX_PAYLOAD;
pub(crate) const MISNAMED: &str = "it is not compressed as its name says";
/// From 2001 to 2096, in microseconds.
const THIS_CENTURY: Range<u64> = 1_000_000_000_000_000..4_000_000_000_000_000;
const LINES_SNIFFED: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    /// The file is empty or missing, or no regular file.
    Nothing,
    Capture,
    /// Packets, shards or commands.
    SignedLines,
    Other,
}

impl FileKind {
    pub fn of(path: &Path) -> Self {
        let open = || decompressed(BufReader::new(File::open(path).ok()?)).ok();
        let starts_as_capture = |mut bytes: Box<dyn Read>| {
            let mut magic = [0; 4];
            bytes.read_exact(&mut magic).is_ok() && is_capture(&magic)
        };
        if start_of(path).is_empty() {
            Self::Nothing
        } else if open().is_some_and(starts_as_capture) {
            Self::Capture
        } else if open().is_some_and(has_signed_line) {
            Self::SignedLines
        } else {
            Self::Other
        }
    }
}

fn has_signed_line(bytes: Box<dyn Read>) -> bool {
    let Ok(text) = text::reader(bytes) else { return false };
    let runs = BufReader::new(text.take(2 * MAX_SIGNED_LINE as u64)).split(b'\n');
    // Lines may also end in a bare CR.
    let lines = runs.map_while(Result::ok).flat_map(|run| {
        let lines = run.split(|&byte| byte == b'\r').filter(|line| !line.trim_ascii().is_empty());
        Vec::from_iter(lines.take(LINES_SNIFFED).map(<[u8]>::to_vec))
    });
    let mut decoded = Vec::new();
    lines.take(LINES_SNIFFED).take_while(|line| !begins_pem(line)).any(|line| {
        decode_line(&line, &mut decoded).is_some_and(|packet| is_signed(&decoded[packet]))
    })
}

/// What follows such a line may be a secret key, whose lines can parse as packets by chance.
pub fn begins_pem(line: &[u8]) -> bool {
    memchr::memmem::find(line, b"-----BEGIN ").is_some()
}

/// Appends the packet that a signed line holds, and returns its place. Any line may start with a
/// byte-order mark, since files get joined.
pub(crate) fn decode_line(line: &[u8], made: &mut Vec<u8>) -> Option<Range<usize>> {
    let start = made.len();
    if STANDARD.decode_vec(text::of_message(line)?.trim_ascii(), made).is_err() {
        made.truncate(start);
        return None;
    }
    Some(start..made.len())
}

/// Whether a file that starts with these bytes is a capture that is not compressed.
pub fn is_capture(start: &[u8]) -> bool {
    matches!(
        start,
        [0x0a, 0x0d, 0x0d, 0x0a, ..]
            | [0xa1, 0xb2, 0xc3, 0xd4, ..]
            | [0xa1, 0xb2, 0x3c, 0x4d, ..]
            | [0xd4, 0xc3, 0xb2, 0xa1, ..]
            | [0x4d, 0x3c, 0xb2, 0xa1, ..]
            | [0x34, 0xcd, 0xb2, 0xa1, ..]
    )
}

pub(crate) fn is_compressed_as_named(path: &Path) -> bool {
    Compression::of(&start_of(path)).ok() == Some(Compression::named_by(path))
}

/// Reads enough to tell a file's form, or nothing if the file is no regular one.
pub(crate) fn start_of(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if files::is_regular(path) {
        let _ = File::open(path).and_then(|file| file.take(16).read_to_end(&mut start));
    }
    start
}

/// Refuses to write lines or bytes over a capture, or anything but packets over signed lines.
pub(crate) fn ensure_replaceable(path: &Path, carries: Carries) -> Result<()> {
    let what = match FileKind::of(path) {
        FileKind::Capture => "is a capture",
        FileKind::SignedLines if carries != Carries::Packets => "holds signed lines",
        _ => return Ok(()),
    };
    bail!(
        "{} {what} and would be overwritten; name another output, or remove it first",
        path.display()
    )
}

/// Some random bytes parse as a packet, but few claim to be of this century.
pub(crate) fn is_packet(datagram: &[u8]) -> bool {
    Packet::parse(datagram)
        .is_ok_and(|packet| THIS_CENTURY.contains(&packet.signed_at().as_micros()))
}

pub fn is_signed(datagram: &[u8]) -> bool {
    is_packet(datagram) || Shard::parse(datagram).is_ok() || Header::parse(datagram).is_ok()
}
