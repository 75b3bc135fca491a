//! What `sigcast inspect` says of a group's files and packets.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use sigcast::group::{Group, Issuer, Member, Request, Suite, Trailer, Trustee};
use sigcast_io::{Carries, Endpoint, Kind, Origin, files, units};
use sigcast_relay::group::case::{CaseFile, RULINGS, SHARES};
use sigcast_relay::keys;

use crate::output::print;

/// How many kinds of trailer an overview tells apart.
const MAX_KINDS: usize = 64;

/// `None` for a file that is none of a group's.
pub fn describe_file(path: &Path) -> Result<Option<Value>> {
    let holds = |mark: &str| files::start_holds(path, &[mark]);
    let about = if files::is_registry(path) {
        json!({ "type": "group_registry" })
    } else if files::is_log_of_openings(path) {
        json!({ "type": "group_log" })
    } else if holds("GROUP MEMBER KEY") {
        let member = keys::group::read(path, Member::parse)?;
        let mut about = describe("group_member_key", member.group());
        (about["member"], about["has_joined"]) = (member.name().into(), member.has_joined().into());
        about
    } else if holds("GROUP TRUSTEE KEY") {
        let trustee = keys::group::read(path, Trustee::parse)?;
        json!({ "type": "group_trustee_key", "group": trustee.group.to_string(), "trustee": trustee.number })
    } else if holds("GROUP ISSUER KEY") {
        keys::group::read(path, Issuer::parse).map(|_| json!({ "type": "group_issuer_key" }))?
    } else if holds("SIGCAST GROUP REQUEST") {
        let request = keys::group::read(path, Request::parse)?;
        json!({ "type": "group_request", "member": request.name(), "identity": request.identity()?.id().to_string() })
    } else if holds("BEGIN SIGCAST GROUP-") {
        let kinds = [("GROUP CREDENTIALS", "group_update"), ("GROUP REPLY", "group_reply")];
        let kind = kinds.iter().find(|(mark, _)| holds(mark)).map_or("group", |(_, kind)| kind);
        describe(kind, &keys::group::read_group(path)?)
    } else if let Some(kind) = [SHARES, RULINGS].into_iter().find(|kind| holds(kind)) {
        let file = CaseFile::parse(&files::read_up_to(path, keys::group::MAX_FILE)?, kind)?;
        json!({ "type": kind, "case": file.case, "frames": Vec::from_iter(file.records(|_| Some(())).map(|(frame, _)| frame)) })
    } else {
        return Ok(None);
    };
    Ok(Some(about))
}

fn describe(kind: &str, group: &Group) -> Value {
    json!({
        "type": kind,
        "group": group.id().to_string(),
        "epoch": group.epoch(),
        "epoch_start": units::date(group.epoch_start()),
        "previous_end": group.epoch().checked_sub(1).and_then(|epoch| group.epoch_end(epoch)).map(units::date),
        "trustees": group.trustees(),
        "threshold": group.threshold(),
        "suite": if group.suite() == Suite::Incremental { "incremental" } else { "compact" },
    })
}

/// A capture counts as a group's if one of its first packets has a trailer. For any other,
/// this prints nothing and returns false.
pub fn explain_capture(capture: &Endpoint, as_json: bool) -> Result<bool> {
    let mut source = capture.open_source(Carries::Ip)?;
    let (mut kinds, mut others) = (BTreeMap::<_, u64>::new(), 0);
    let is_packet = |origin: &Origin<'_>| origin.item.kind == Kind::Datagram;
    while let Some(batch) = source.read(Duration::from_secs(1))? {
        let has_trailer = |origin: Origin<'_>| Trailer::parse(origin.body()).is_ok();
        if kinds.is_empty() && !batch.iter().filter(is_packet).any(has_trailer) {
            return Ok(false);
        }
        for origin in batch.iter().filter(is_packet) {
            let trailer = Trailer::parse(origin.body());
            if as_json {
                print(describe_packet(&origin, trailer.map_err(|reason| reason.name())))?;
            }
            match trailer.map(|trailer| (trailer.group_hint(), trailer.epoch(), trailer.form())) {
                Ok(kind) if kinds.len() < MAX_KINDS || kinds.contains_key(&kind) => {
                    *kinds.entry(kind).or_default() += 1
                }
                _ => others += 1,
            }
        }
    }
    for ((group, epoch, form), count) in kinds.iter().filter(|_| !as_json) {
        let (group, packets) = (hex::encode(group), units::count(*count, "packet"));
        print(format!("group {group}, epoch {epoch}: {packets} with {form} trailers"))?;
    }
    if others > 0 && !as_json {
        print(units::count(others, "other IP packet"))?;
    }
    let cut = source.cut_short().filter(|_| !kinds.is_empty());
    cut.map_or(Ok(!kinds.is_empty()), |why| anyhow::bail!("{why}"))
}

fn describe_packet(origin: &Origin<'_>, trailer: Result<Trailer<'_>, &str>) -> Value {
    let item = origin.item;
    let mut about = json!({
        "frame": item.number,
        "type": trailer.err().unwrap_or("group_packet"),
        "source": item.source().map(|address| address.ip().to_string()),
        "destination": item.destination().map(|address| address.ip().to_string()),
    });
    if let Ok(trailer) = trailer {
        about["group"] = hex::encode(trailer.group_hint()).into();
        about["epoch"] = trailer.epoch().into();
        about["signed_at"] = units::date(trailer.signed_at()).into();
        about["form"] = trailer.form().into();
        about["covers"] = trailer.covers().into();
        about["nat"] = trailer.is_behind_nat().into();
        about["t1"] = hex::encode(&trailer.signature[..48]).into();
    }
    about
}
