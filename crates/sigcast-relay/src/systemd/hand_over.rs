//! Finds the files of root's that a service's arguments name, and lets the service read them.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sigcast_io::files::{self, handed};
use sigcast_io::text;
use toml::Value;

use crate::keys;

/// Whatever cannot be read or parsed is left for the service to report.
pub fn hand_over(arguments: &[PathBuf]) -> Result<()> {
    let value_of = |argument: &PathBuf| {
        let option = argument.to_str().and_then(|word| word.strip_prefix("--")?.split_once('='));
        option.map_or_else(|| argument.clone(), |(_, value)| value.into())
    };
    let mut named = Vec::from_iter(arguments.iter().map(value_of));
    named.extend(named.clone().iter().flat_map(|path| named_in_toml(path)));
    named.extend(named.clone().iter().filter_map(|path| pin_file_of(path)));
    named.retain(|path| handed::is_placed_by_root(path) && !handed::is_public(path));
    named.sort();
    named.dedup();
    for path in &named {
        ensure!(
            !matches!(keys::read_forward(path), Ok(Some(_))),
            "{} is a forward-secure key, which the service must rewrite as it evolves; move it into {}, and name it there",
            path.display(),
            files::state_directory()?.display()
        );
    }
    handed::hand_over(&named)
}

/// The files that a configuration of `sigcast run` reads, as it counts their paths.
fn named_in_toml(path: &Path) -> Vec<PathBuf> {
    let read = || text::decode(&files::read_small(path).ok()?).ok()?.parse::<toml::Table>().ok();
    let is_toml = path.extension().is_some_and(|extension| extension == "toml")
        && handed::is_written_by_root(path);
    let Some(file) = is_toml.then(read).flatten().map(Value::Table) else { return Vec::new() };
    let list =
        |key| file.get("verify").and_then(|table| table.get(key)?.as_array()).into_iter().flatten();
    let of_signer =
        ["key", "passphrase_file"].into_iter().filter_map(|key| file.get("sign")?.get(key));
    let of_verifier = list("key").filter_map(|key| key.get("file")).chain(list("revocations"));
    let mut named = Vec::new();
    for name in of_signer.chain(of_verifier).filter_map(Value::as_str).map(Path::new) {
        let whole =
            if keys::is_uri(name) { name.into() } else { path.with_file_name("").join(name) };
        // Revocations may be a directory of them.
        named.extend(whole.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        named.push(whole);
    }
    named
}

/// The file of the PIN, if `key` is a PKCS#11 URI, or a file of root's that holds one.
fn pin_file_of(key: &Path) -> Option<PathBuf> {
    let uri = match keys::is_uri(key) {
        true => keys::uri_in(key.as_os_str().as_encoded_bytes()),
        false if handed::is_written_by_root(key) => keys::uri_in(&files::read_small(key).ok()?),
        false => None,
    };
    uri?.ok()?.pin_file().map(Into::into)
}
