//! The `--trust` file of `sigcast command verify`, which says what each key may command.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use sigcast::Timestamp;
use sigcast::command::{PublicKey, Trust, Value};
use sigcast_io::text;

use super::command::read_public;
use crate::settings;

/// What a trust file grants.
#[derive(Default)]
pub struct TrustList {
    pub keys: Vec<Trust>,
    /// A key without `streams` in a file of several keys. Such a file serves one stream only.
    pub lacks_streams: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TrustFile {
    version: Option<u32>,
    #[serde(default)]
    key: Vec<KeyTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyTable {
    file: PathBuf,
    not_before: Option<toml::Value>,
    not_after: Option<toml::Value>,
    #[serde(default)]
    allow: BTreeMap<String, toml::Value>,
    #[serde(default)]
    may_omit: Vec<String>,
    #[serde(default)]
    target_fields: BTreeSet<String>,
    streams: Option<Vec<String>>,
}

/// Adds each file that is read to `files_read`. Paths in the trust file count from its own directory.
pub fn read_trust(path: &Path, files_read: &mut Vec<PathBuf>) -> Result<TrustList> {
    let content = crate::version::TRUST_FILE.read(path)?;
    files_read.push(path.into());
    let mut parse = || {
        let text = text::decode(&content)?;
        let file: TrustFile = toml::from_str(&text).map_err(|error| {
            let before = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(before).filter(|&byte| byte == b'\n').count();
            anyhow!("line {line}: {}", error.message())
        })?;
        ensure!(file.version.is_none_or(|version| version == 1), "this sigcast reads version 1");
        let trust = |table: &KeyTable| {
            let key = path.parent().unwrap_or(Path::new("")).join(&table.file);
            files_read.push(key.clone());
            let trust = table.trust(read_public(&key)?);
            trust.with_context(|| format!("the [[key]] of {}", table.file.display()))
        };
        file.list(file.key.iter().map(trust).collect::<Result<_>>()?)
    };
    parse().with_context(|| path.display().to_string())
}

impl TrustFile {
    /// `keys` has one entry for each table.
    fn list(&self, keys: Vec<Trust>) -> Result<TrustList> {
        let mut targets = HashMap::new();
        for (table, trust) in self.key.iter().zip(&keys) {
            ensure!(
                *targets.entry(trust.key().id()).or_insert(&table.target_fields)
                    == &table.target_fields,
                "{} is listed with different target_fields; give each [[key]] of it the same",
                table.file.display()
            );
        }
        let unlimited = self.key.iter().find(|table| table.streams.is_none());
        let lacks_streams = unlimited.filter(|_| targets.len() > 1).map(|table| table.file.clone());
        Ok(TrustList { keys, lacks_streams })
    }
}

impl KeyTable {
    fn trust(&self, key: PublicKey) -> Result<Trust> {
        let date = |value: &Option<toml::Value>, time_of_day| {
            let text = match value {
                None => return Ok(None),
                Some(toml::Value::Datetime(date)) => date.to_string(),
                Some(other) => other.as_str().unwrap_or("").into(),
            };
            settings::parse_date(&text, time_of_day).map(Some).map_err(|why| anyhow!(why))
        };
        let from = date(&self.not_before, "00:00:00")?.unwrap_or_default();
        let until =
            date(&self.not_after, "23:59:59.999999")?.unwrap_or(Timestamp::from_micros(u64::MAX));
        ensure!(from <= until, "not_after is earlier than not_before");
        if let Some(field) = self.may_omit.iter().find(|field| !self.allow.contains_key(*field)) {
            bail!("may_omit names {field:?}, which allow does not limit");
        }
        let trust = Trust::new(key).during(from..=until);
        let mut trust = trust.target_fields(&self.target_fields).context("target_fields")?;
        if let Some(streams) = &self.streams {
            ensure!(!streams.is_empty(), "streams is empty; list names, or \"*\" for all");
            let has_inner_star =
                |name: &&String| name.strip_suffix('*').unwrap_or(name).contains('*');
            if let Some(name) = streams.iter().find(has_inner_star) {
                bail!("streams has {name:?}, but a * may only end a name");
            }
            trust = trust.streams(streams);
        }
        self.allow.iter().try_fold(trust, |trust, (field, allowed)| {
            let listed = allowed.as_array().map_or(std::slice::from_ref(allowed), Vec::as_slice);
            let spans = listed.iter().map(|value| span(&trust, field, value));
            let mut spans = spans.collect::<Result<Vec<_>>>()?;
            spans.extend(self.may_omit.contains(field).then_some(Value::Absent..=Value::Absent));
            Ok(trust.limit(field, spans)?)
        })
    }
}

/// A value, `{ from = A, to = B }`, or a network such as `10.1.0.0/16`.
fn span<'a>(
    trust: &Trust,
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
