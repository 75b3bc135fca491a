//! `sigcast inspect` for a log's signatures, its heads, and the evidence of a line

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sigcast::flow::Rejection;
use sigcast::log::{Evidence, Head};
use sigcast_io::units;
use sigcast_relay::evidence;
use sigcast_relay::log::{Segments, check};

/// What the file claims and the subcommand that checks it, if its `start` shows it to be a log's.
pub(super) fn claims(path: &Path, start: &[u8]) -> Result<Option<(Value, &'static str)>> {
    let damaged = || format!("{} is damaged", path.display());
    if !matches!(Evidence::parse(start), Err(Rejection::Unsigned)) {
        let evidence = Evidence::parse(&evidence::read(path)?).with_context(damaged)?;
        let mut claims = about("log_evidence", evidence.head());
        claims["line"] = evidence.line().into();
        return Ok(Some((claims, "evidence verify")));
    }
    let (kind, head) = if start.starts_with(b"sigcast-log-head:") {
        ("log_head", check::read_heads(&[path.into()])?.pop())
    } else if start.starts_with(b"sigcast\0log") {
        ("log_signatures", Head::last_in(&mut File::open(path)?)?)
    } else {
        return Ok(None);
    };
    Ok(Some((about(kind, &head.with_context(damaged)?), "log verify")))
}

pub(super) fn claims_of_signatures(directory: &Path) -> Result<Value> {
    let head = Segments::list(directory)?.end()?.1;
    let head = head.with_context(|| format!("{} holds no signature", directory.display()))?;
    Ok(about("log_signatures", &head))
}

fn about(kind: &str, head: &Head) -> Value {
    json!({
        "type": kind,
        "key_id": head.key().to_string(),
        "log": head.name(),
        "file_number": head.file(),
        "line": head.lines(),
        "signed_at": units::date(head.signed_at()),
        "verified": false,
    })
}
