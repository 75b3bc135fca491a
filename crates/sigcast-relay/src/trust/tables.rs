//! The TOML of a trust file, whose tables of keys a configuration has too.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use sigcast::Timestamp;
use sigcast::command::{self, Value};
use sigcast::key::{KeyId, PublicKey};
use sigcast::trust::{List, Revocation, Theft, Trust};
use sigcast_io::text;

use super::Trusted;
use crate::{keys, settings};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TrustFile {
    version: Option<u32>,
    #[serde(default)]
    key: Vec<KeyTable>,
    #[serde(default)]
    revoked: Vec<RevokedTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyTable {
    file: PathBuf,
    not_before: Option<toml::Value>,
    not_after: Option<toml::Value>,
    streams: Option<Vec<String>>,
    #[serde(default)]
    allow: BTreeMap<String, toml::Value>,
    #[serde(default)]
    may_omit: Vec<String>,
    #[serde(default)]
    target_fields: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RevokedTable {
    file: Option<PathBuf>,
    key_id: Option<String>,
    from_period: Option<u64>,
    declared_at: Option<toml::Value>,
}

enum AnyKey {
    Plain(PublicKey),
    Command(command::PublicKey),
}

/// Paths in a trust file count from its own directory.
pub(super) fn read_file(path: &Path, trusted: &mut Trusted) -> Result<()> {
    ensure!(!super::is_url(path), "a list from a URL must be signed; give its root key as --root");
    let content = crate::version::TRUST_FILE.read(path)?;
    ensure!(
        List::claimed_by(&content).is_err(),
        "{} is a signed list, and no trust file; give its root key as --root",
        path.display()
    );
    trusted.files.push(path.into());
    let mut parse = || {
        let (text, directory) = (text::decode(&content)?, path.parent().unwrap_or(Path::new("")));
        let file: TrustFile = toml::from_str(&text).map_err(|error| {
            let before = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(before).filter(|&byte| byte == b'\n').count();
            anyhow!("line {line}: {}", error.message())
        })?;
        ensure!(file.version.is_none_or(|version| version == 1), "this sigcast reads version 1");
        add_keys(&file.key, directory, trusted)?;
        file.revoked.iter().zip(1..).try_for_each(|(table, nth)| {
            let revocation = table.revocation(directory, trusted);
            trusted.list.revoke(revocation.with_context(|| format!("[[revoked]] number {nth}"))?);
            Ok(())
        })
    };
    parse().with_context(|| path.display().to_string())
}

pub(super) fn add_keys(tables: &[KeyTable], directory: &Path, trusted: &mut Trusted) -> Result<()> {
    let mut targets = HashMap::new();
    for table in tables {
        let (path, name) = (directory.join(&table.file), table.file.display());
        let key = AnyKey::read(&path)?;
        ensure!(
            *targets.entry(key.id()).or_insert(&table.target_fields) == &table.target_fields,
            "{name} is listed with different target_fields; give each [[key]] of it the same"
        );
        table.add(key, &mut trusted.list).with_context(|| format!("the [[key]] of {name}"))?;
        trusted.files.push(path);
    }
    let unlimited = tables.iter().find(|table| table.streams.is_none() && targets.len() > 1);
    trusted.lacks_streams =
        unlimited.map(|table| table.file.clone()).or(trusted.lacks_streams.take());
    Ok(())
}

impl AnyKey {
    fn read(path: &Path) -> Result<Self> {
        let file = sigcast_io::files::read_small(path)?;
        match command::PublicKey::parse(&file).with_context(|| path.display().to_string())? {
            Some(key) => Ok(Self::Command(key)),
            None => keys::public_in(&file, path).map(Self::Plain),
        }
    }

    fn id(&self) -> KeyId {
        match self {
            Self::Plain(key) => key.id(),
            Self::Command(key) => key.id(),
        }
    }
}

impl KeyTable {
    fn add(&self, key: AnyKey, list: &mut List) -> Result<()> {
        let from = date(&self.not_before, "00:00:00").context("not_before")?.unwrap_or_default();
        let until = date(&self.not_after, "23:59:59.999999").context("not_after")?;
        let until = until.unwrap_or(Timestamp::from_micros(u64::MAX));
        ensure!(from <= until, "not_after is earlier than not_before");
        let streams = self.patterns()?;
        match key {
            AnyKey::Plain(key) => {
                ensure!(
                    self.allow.len() + self.may_omit.len() + self.target_fields.len() == 0,
                    "allow, may_omit and target_fields are for a key from `sigcast command keygen`"
                );
                list.add(Trust::new(key).not_before(from).not_after(until).streams(streams));
            }
            AnyKey::Command(key) => {
                let trust = command::Trust::new(key).during(from..=until).streams(streams);
                list.add_command_key(self.limit(trust)?);
            }
        }
        Ok(())
    }

    fn patterns(&self) -> Result<Vec<&str>> {
        let Some(streams) = &self.streams else { return Ok(vec!["*"]) };
        ensure!(!streams.is_empty(), "streams is empty; list names, or \"*\" for all");
        for name in streams {
            let start = name.strip_suffix('*').unwrap_or(name);
            ensure!(!start.contains('*'), "streams has {name:?}, but a * may only end a name");
            ensure!(
                name != ">" && !name.ends_with(".>") && !name.ends_with("/#"),
                "streams has {name:?}; the one wildcard here is a * at the end, which matches all the rest"
            );
        }
        Ok(streams.iter().map(String::as_str).collect())
    }

    fn limit(&self, trust: command::Trust) -> Result<command::Trust> {
        if let Some(field) = self.may_omit.iter().find(|field| !self.allow.contains_key(*field)) {
            bail!("may_omit names {field:?}, which allow does not limit");
        }
        let trust = trust.target_fields(&self.target_fields).context("target_fields")?;
        self.allow.iter().try_fold(trust, |trust, (field, allowed)| {
            let listed = allowed.as_array().map_or(std::slice::from_ref(allowed), Vec::as_slice);
            let spans = listed.iter().map(|value| span(&trust, field, value));
            let mut spans = spans.collect::<Result<Vec<_>>>()?;
            spans.extend(self.may_omit.contains(field).then_some(Value::Absent..=Value::Absent));
            Ok(trust.limit(field, spans)?)
        })
    }
}

impl RevokedTable {
    fn revocation(&self, directory: &Path, trusted: &mut Trusted) -> Result<Revocation> {
        let (whole, has_periods) = match (&self.file, &self.key_id) {
            (Some(file), None) => {
                let path = directory.join(file);
                trusted.files.push(path.clone());
                let (id, has_periods) = revoked_key(&path)?;
                (Revocation::of(id), has_periods)
            }
            (None, Some(digits)) => {
                let whole =
                    hex::decode(digits.trim()).ok().and_then(|id| Revocation::of_start(&id));
                (whole.context("key_id has from 16 to 64 hexadecimal digits")?, true)
            }
            _ => bail!("give either the key's file or its key_id"),
        };
        let declared_at = date(&self.declared_at, "00:00:00").context("declared_at")?;
        let Some(from_period) = self.from_period else {
            ensure!(declared_at.is_none(), "declared_at needs from_period");
            return Ok(whole);
        };
        ensure!(has_periods, "only a forward-secure key has periods; leave out from_period");
        Ok(whole.after(Theft { from_period, declared_at }))
    }
}

/// The id of the key in a file, which may be a replica's, and whether that key is forward-secure.
fn revoked_key(path: &Path) -> Result<(KeyId, bool)> {
    if let Some(replica) = keys::read_delegated(path)? {
        return Ok((replica.delegation().key_id(), false));
    }
    let key = AnyKey::read(path)?;
    Ok((key.id(), matches!(key, AnyKey::Plain(key) if key.schedule().is_some())))
}

fn date(value: &Option<toml::Value>, time_of_day: &str) -> Result<Option<Timestamp>> {
    let text = match value {
        None => return Ok(None),
        Some(toml::Value::Datetime(date)) => date.to_string(),
        Some(other) => other.as_str().unwrap_or("").into(),
    };
    settings::parse_date(&text, time_of_day).map(Some).map_err(|why| anyhow!(why))
}

/// A value, `{ from = A, to = B }`, or a network such as `10.1.0.0/16`.
fn span<'a>(
    trust: &command::Trust,
    field: &str,
    value: &'a toml::Value,
) -> Result<RangeInclusive<Value<'a>>> {
    let single = |value: &'a toml::Value| match value {
        toml::Value::Boolean(truth) => Ok(Value::Boolean(*truth)),
        toml::Value::Integer(number) => Ok(Value::Integer(*number)),
        toml::Value::String(text) => Ok(Value::Text(text)),
        _ => Err(anyhow!("allow.{field} takes values, networks and {{ from = A, to = B }}")),
    };
    let is_address = |address: IpAddr| {
        trust.clone().limit(field, [Value::Address(address)..=Value::Address(address)]).is_ok()
    };
    let as_address = |value: Value<'a>| match value {
        Value::Text(text) => text.parse().map_or(value, Value::Address),
        other => other,
    };
    match value {
        toml::Value::Table(ends)
            if ends.len() == 2 && ends.contains_key("from") && ends.contains_key("to") =>
        {
            Ok(as_address(single(&ends["from"])?)..=as_address(single(&ends["to"])?))
        }
        toml::Value::String(text) => {
            let (first, bits) = text.split_once('/').unwrap_or_default();
            // In a field of text the same characters are only text.
            let Some(first) = first.parse().ok().filter(|&first| is_address(first)) else {
                return Ok(Value::Text(text)..=Value::Text(text));
            };
            network(first, bits).with_context(|| {
                format!("{text} is no network; its address must end in zeros after the prefix")
            })
        }
        _ => Ok(single(value)?..=single(value)?),
    }
}

fn network(first: IpAddr, prefix: &str) -> Option<RangeInclusive<Value<'static>>> {
    let network = IpNet::new(first, prefix.parse().ok()?).ok()?;
    (network.network() == first)
        .then(|| Value::Address(first)..=Value::Address(network.broadcast()))
}
