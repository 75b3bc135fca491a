//! Finds the files of root's that a service's arguments name, and lets the service read them.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sigcast_io::files::{self, handed};
use sigcast_io::{Endpoint, text};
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
    // A configuration may name a trust file, which names keys in turn.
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
    let of_trust_file = ["key", "revoked"].into_iter().filter_map(|key| file.get(key)?.as_array());
    let tables = list("key").chain(of_trust_file.flatten());
    let of_verifier = tables.filter_map(|key| key.get("file")).chain(list("revocations"));
    let of_list = ["trust", "root"].into_iter().filter_map(|key| file.get("verify")?.get(key));
    let mut named = credentials_in(&file, path);
    for name in of_signer.chain(of_verifier).chain(of_list).filter_map(Value::as_str).map(Path::new)
    {
        let whole =
            if keys::is_uri(name) { name.into() } else { path.with_file_name("").join(name) };
        // Revocations may be a directory of them.
        named.extend(whole.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        named.push(whole);
    }
    named
}

/// The files that a configuration's brokers log in with.
fn credentials_in(file: &Value, path: &Path) -> Vec<PathBuf> {
    let streams = file.get("stream").and_then(Value::as_array).into_iter().flatten();
    let settings = streams.flat_map(|stream| [stream.get("from"), stream.get("to")]);
    let settings = settings.chain([file.get("dead_letter")]).flatten();
    let names =
        settings.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    let place = |name: &Path| path.with_file_name("").join(name);
    let brokers = names.filter_map(Value::as_str).filter(|name| Endpoint::names_broker(name));
    let brokers = brokers.filter_map(|name| Endpoint::parse_placed(name.as_ref(), &place).ok());
    brokers.flat_map(|broker| broker.files_read()).collect()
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
