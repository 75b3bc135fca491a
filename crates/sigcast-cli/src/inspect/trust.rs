//! What a signed trust list claims.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sigcast::Timestamp;
use sigcast::key::KeyId;
use sigcast::trust::{List, MAX_LIST, Revocation};
use sigcast_io::{files, units};

use crate::output::{print, print_fields};

pub(super) fn is_list(path: &Path) -> bool {
    files::start_holds(path, &["BEGIN SIGCAST TRUST LIST"])
}

pub(super) fn show(path: &Path, is_json: bool) -> Result<()> {
    let list = List::claimed_by(&files::read_up_to(path, MAX_LIST)?);
    let list = list.with_context(|| path.display().to_string())?;
    let edition = list.edition().context("the list is not signed")?;
    let mut claims = json!({
        "type": "trust_list",
        "root_key_id": edition.root.to_string(),
        "serial": edition.serial,
        "ends": units::date(edition.ends),
        "verified": false,
    });
    let plain = list.entries().iter().map(|trust| {
        entry(trust.key().id(), &trust.key().description(), trust.dates(), trust.patterns())
    });
    let of_commands = list.command_entries().iter().map(|trust| {
        let mut entry = entry(trust.key().id(), "command", trust.dates(), trust.patterns());
        entry["limited_fields"] = trust.limited_fields().collect();
        entry
    });
    let (keys, revoked) = (plain.chain(of_commands), list.revocations().iter().map(revocation));
    if is_json {
        (claims["keys"], claims["revoked"]) = (keys.collect(), revoked.collect());
        return Ok(print(claims)?);
    }
    claims["verified"] = "not checked here; a verifier with --root checks it".into();
    print_fields(&claims)?;
    let rows = keys.map(|key| ("key", key)).chain(revoked.map(|key| ("revoked", key)));
    Ok(rows.into_iter().try_for_each(|(name, row)| print(format!("{name:<16}{row}")))?)
}

fn entry(id: KeyId, scheme: &str, dates: RangeInclusive<Timestamp>, streams: Vec<String>) -> Value {
    let mut entry = json!({ "key_id": id.to_string(), "scheme": scheme, "streams": streams });
    for (name, time) in [("not_before", dates.start()), ("not_after", dates.end())] {
        if (1..u64::MAX).contains(&time.as_micros()) {
            entry[name] = units::date(*time).into();
        }
    }
    entry
}

fn revocation(revocation: &Revocation) -> Value {
    let mut entry = json!({ "key_id": hex::encode(&revocation.id()[..8]) });
    if let Some(theft) = revocation.theft() {
        entry["from_period"] = theft.from_period.into();
        entry["declared_at"] = theft.declared_at.map(units::date).into();
    }
    entry
}
