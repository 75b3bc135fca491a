//! `sigcast group judge`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;
use sigcast::group::{Exhibit, Ruling, Share, Trailer};
use sigcast_io::{console, files, units};
use sigcast_relay::keys;

use super::Unproved;
use super::case::{CaseFile, RULINGS};
use crate::output::print;

#[derive(Args)]
pub struct Judge {
    /// The group's public key
    #[arg(long, value_name = "group.pub")]
    key: PathBuf,
    /// The file that `group open --ruling` wrote
    ruling: PathBuf,
    /// Accept only a member whose request this key has signed. Without this flag, the member's name is not proved
    #[arg(long, value_name = "NAME.pub")]
    identity: Option<PathBuf>,
    /// Print a JSON object for each frame, with its packet
    #[arg(long)]
    json: bool,
}

/// What a member's name rests on.
#[derive(Clone, Copy, PartialEq)]
pub enum Naming {
    /// The registry of the issuer who asks.
    Registered,
    /// The signature of an identity key that is known from elsewhere.
    Proved,
    Unproved,
}

impl Judge {
    pub fn run(self) -> Result<()> {
        let (group, identity) = (
            keys::group::read_group(&self.key)?,
            self.identity.as_deref().map(keys::read_public).transpose()?,
        );
        let file = files::read_up_to(&self.ruling, keys::group::MAX_FILE)?;
        sigcast_relay::version::CASE.refuse_later(&self.ruling, &file)?;
        let file = CaseFile::parse(&file, RULINGS).map_err(|cause| {
            Unproved(format!("{} is no ruling: {cause:#}", self.ruling.display()))
        })?;
        let mut findings = Vec::new();
        for (frame, ruling) in file.records(Ruling::from_bytes) {
            let false_because =
                |cause: &str| Unproved(format!("the ruling on frame {frame} is false: {cause}"));
            let ruling = ruling
                .filter(|ruling| ruling.case() == file.case)
                .ok_or_else(|| false_because("it is damaged, or of another case"))?;
            if let Ok(trailer) = Trailer::parse(ruling.packet()) {
                let (id, epoch, own) = (
                    hex::encode(trailer.group_hint()),
                    trailer.epoch(),
                    keys::group::describe(&group),
                );
                if id != group.id().to_string() || epoch > group.epoch() {
                    bail!(Unproved(format!(
                        "frame {frame} cannot be judged: it is of group {id}, epoch {epoch}, and --key is of {own}; `sigcast group update` brings later epochs"
                    )));
                }
            }
            let exhibit =
                ruling.judge(&group).map_err(|cause| false_because(&cause.to_string()))?;
            let signer = ruling.request().identity()?.id();
            if identity.as_ref().is_some_and(|expected| expected.id() != signer) {
                bail!(false_because(&format!(
                    "its member has the identity key {signer}, which is not that of --identity"
                )));
            }
            findings.push((frame, exhibit, ruling));
        }
        let naming = if identity.is_some() { Naming::Proved } else { Naming::Unproved };
        print_findings(&findings, naming, findings.len() > 1, self.json)?;
        match naming {
            Naming::Unproved => console::warning(format!(
                "the name is unproved, since an issuer can make up a member of any name: in the case {:?}, only the identity key is proved; give --identity the key that you know to be that member's",
                file.case
            )),
            _ => console::info(format!("the ruling holds, in the case {:?}", file.case)),
        }
        Ok(())
    }
}

/// The names, with their frames if there are `several`, and then which frames share a machine.
pub fn print_findings(
    findings: &[(u64, Exhibit, Ruling)],
    naming: Naming,
    several: bool,
    as_json: bool,
) -> Result<()> {
    let mut frames_of = BTreeMap::<_, Vec<_>>::new();
    for (frame, exhibit, ruling) in findings {
        let (name, identity) =
            (ruling.request().name(), ruling.request().identity()?.id().to_string());
        match (as_json, several) {
            (true, _) => print(json!({
                "frame": frame,
                "member": name,
                "name_proved": naming == Naming::Proved,
                "identity": identity,
                "case": ruling.case(),
                "trustees": Vec::from_iter(ruling.shares().iter().map(Share::trustee)),
                "epoch": exhibit.epoch(),
                "signed_at": units::date(exhibit.signed_at()),
                "late": exhibit.is_late(),
                "covered": exhibit.is_covered(),
                "signed_packet": hex::encode(ruling.packet()),
            })),
            (_, true) => print(format!("{frame}\t{name}")),
            _ => print(name),
        }?;
        frames_of.entry((name, identity)).or_default().push(frame.to_string());
    }
    let notes = [
        (Exhibit::is_late as fn(&Exhibit) -> bool, "is dated after its epoch had ended"),
        (
            Exhibit::is_covered,
            "has a later packet's signature, and names the member who vouched for it",
        ),
    ];
    for (applies, note) in notes {
        if let Some((frame, ..)) = findings.iter().find(|(_, exhibit, _)| applies(exhibit)) {
            console::notice(format!("frame {frame} {note}; --json shows this for each"));
        }
    }
    for ((name, identity), frames) in frames_of {
        let subject = if frames.len() > 1 {
            format!("frames {} share a machine:", frames.join(", "))
        } else {
            format!("frame {} is from", frames[0])
        };
        let doubt = if naming == Naming::Unproved { " (unproved)" } else { "" };
        console::info(format!("{subject} {name}{doubt}, with the identity key {identity}"));
    }
    Ok(())
}
