//! Text as editors save it: UTF-8, or UTF-16 behind a byte-order mark.

use std::borrow::Cow;
use std::io::{self, Read};

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use zeroize::Zeroizing;

/// Gives `source` as UTF-8 without a byte-order mark. Bytes that are no text pass as they are.
pub fn reader<R: Read>(source: R) -> io::Result<impl Read + use<R>> {
    // The buffer is wiped, since the text may be a secret.
    let buffer = Zeroizing::new(vec![0; 4096]);
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build_with_buffer(source, buffer)
}

/// Like [`reader`], for a whole file. The memory is sized at once, since growing would leave copies.
pub fn to_utf8(file: &[u8]) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut text = Zeroizing::new(Vec::with_capacity(file.len() * 3 / 2 + 64));
    reader(file)?.read_to_end(&mut text).map(|_| text)
}

/// A file's text, with every line end made a line feed.
pub fn decode(file: &[u8]) -> Result<String> {
    let mut text = to_utf8(file)?;
    let mut follows_return = false;
    text.retain_mut(|byte| {
        let ends_crlf = std::mem::replace(&mut follows_return, *byte == b'\r') && *byte == b'\n';
        if *byte == b'\r' {
            *byte = b'\n';
        }
        !ends_crlf
    });
    let invalid = str::from_utf8(&text).err().map(|error| error.valid_up_to());
    if let Some(at) = invalid.into_iter().chain(memchr::memchr(0, &text)).min() {
        let line = 1 + memchr::memchr_iter(b'\n', &text[..at]).count();
        bail!(
            "line {line} is neither UTF-8 nor UTF-16 with a byte-order mark; save the file as UTF-8"
        );
    }
    // Files that were joined each bring their own mark.
    Ok(str::from_utf8(&text)?.replace("\n\u{feff}", "\n"))
}

/// One message that is no secret. Plain UTF-8 is not copied.
pub fn of_message(message: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_invalid) = encoding_rs::UTF_8.decode(message);
    (!is_invalid).then_some(text)
}
