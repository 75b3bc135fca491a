//! Text files as editors save them.

use anyhow::{Result, anyhow};

/// Undoes UTF-16 and a byte-order mark, and makes every line end a line feed.
pub fn decode(file: &[u8]) -> Result<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (units, odd) = file.as_chunks();
        // Sized at once, since growing would leave copies of what may be a passphrase.
        let mut text = String::with_capacity(3 * units.len());
        let is_whole = char::decode_utf16(units.iter().map(|&bytes| unit(bytes)))
            .all(|c| c.map(|c| text.push(c)).is_ok());
        (is_whole && odd.is_empty())
            .then_some(text)
            .ok_or_else(|| anyhow!("it is damaged UTF-16; save it as UTF-8"))
    };
    let text = match file {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes)?,
        _ => str::from_utf8(file).map(String::from).map_err(|error| {
            let line = 1 + memchr::memchr_iter(b'\n', &file[..error.valid_up_to()]).count();
            anyhow!("line {line} is neither UTF-8 nor UTF-16; save the file as UTF-8")
        })?,
    };
    // In place, since the text may be a passphrase.
    let mut bytes = text.into_bytes();
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    let mut after_return = false;
    bytes.retain_mut(|byte| {
        let is_second_half = std::mem::replace(&mut after_return, *byte == b'\r') && *byte == b'\n';
        if *byte == b'\r' {
            *byte = b'\n';
        }
        !is_second_half
    });
    Ok(String::from_utf8(bytes)?)
}
