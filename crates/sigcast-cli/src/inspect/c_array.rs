//! A public key as C source. A device cannot afford the costly checks of a key, so they are made here.

use std::path::Path;

use anyhow::{Result, ensure};
use sigcast::key::Scheme;
use sigcast_relay::keys;

use crate::output::print;

pub(super) fn name(text: &str) -> Result<String> {
    let is_word = text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    ensure!(
        is_word && text.starts_with(|it: char| !it.is_ascii_digit()),
        "a name in C has letters, digits and _, and starts with no digit"
    );
    Ok(text.into())
}

pub(super) fn show(path: &Path, name: &str) -> Result<()> {
    let (id, start, bytes) = match keys::command::find_public(path)? {
        Some((key, _)) => (key.id(), "commands", key.as_bytes().to_vec()),
        None => {
            let key = keys::read_public(path)?;
            ensure!(
                matches!(key.scheme(), Scheme::Ed25519 | Scheme::Effs),
                "{} is {}, but a device takes ed25519, effs and the keys of commands",
                path.display(),
                key.description()
            );
            (key.id(), key.scheme().name(), key.as_bytes().to_vec())
        }
    };
    print(format!("/* Public key {id}, for sigcast_device_start_{start}. */"))?;
    print(format!("static const unsigned char {name}[{}] = {{", bytes.len()))?;
    for row in bytes.chunks(12) {
        print(format!(
            "   {}",
            String::from_iter(row.iter().map(|byte| format!(" {byte:#04x},")))
        ))?;
    }
    Ok(print("};")?)
}
