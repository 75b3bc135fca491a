//! `sigcast group share`, `open` and `judge`: naming the sender of a packet, and checking that name.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;
use sigcast::group::{Exhibit, Ruling, Share, Trailer, Trustee};
use sigcast_io::{Endpoint, console, files, units};
use sigcast_relay::group::case::{self, CaseFile, Part, RULINGS, SHARES, Unproved};
use sigcast_relay::group::{self, Registry};
use sigcast_relay::keys;
use sigcast_relay::version::CASE;

use crate::output::print;

const MAX_CASE: usize = 256;

#[derive(Args)]
struct Frames {
    /// A capture of signed packets
    #[arg(value_parser = crate::endpoint::parser())]
    capture: Endpoint,
    /// The numbers of the frames, as Wireshark shows them. Give one, or a list such as 3,9-12
    #[arg(long, value_name = "N", required = true, value_delimiter = ',', value_parser = parse_frames)]
    frame: Vec<RangeInclusive<u64>>,
}

fn parse_case(text: &str) -> Result<String, String> {
    let is_valid = (1..=MAX_CASE).contains(&text.len()) && !text.contains(char::is_control);
    let rule = || format!("a case has 1 to {MAX_CASE} bytes, and no control characters");
    is_valid.then(|| text.into()).ok_or_else(rule)
}

fn parse_frames(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("frames are numbered from 1; write 7, or 3,9-12".into()),
    }
}

#[derive(Args)]
pub struct GiveShare {
    /// Your key as a trustee
    #[arg(long, value_name = "trustee-N.key")]
    key: PathBuf,
    /// The group's public key
    #[arg(long, value_name = "group.pub")]
    group: PathBuf,
    /// The name of the case that authorises this opening. All trustees must give the same name
    #[arg(long, value_name = "ID", value_parser = parse_case)]
    case: String,
    #[command(flatten)]
    frames: Frames,
    /// The file for the shares, which `group open` reads, or - for standard output
    out: PathBuf,
    /// The file that records what you have helped to open [default: your key's path, followed by .log]
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
}

impl GiveShare {
    pub fn run(self) -> Result<()> {
        let trustee = keys::group::read(&self.key, Trustee::parse)?;
        let log = self.log_file.unwrap_or_else(|| files::with_suffix(&self.key, ".log"));
        keys::warn_if_public(&self.key);
        let Frames { capture, frame: frames } = &self.frames;
        let inputs = [&*self.key, &*self.group].into_iter().chain(capture.path());
        let new_log = Some(&*log).filter(|log| !files::is_log_of_openings(log));
        files::ensure_distinct(inputs, [&*self.out].into_iter().chain(new_log))?;
        case::ensure_replaceable(&self.out, SHARES)?;
        let exhibits = case::exhibits(capture, frames, &keys::group::read_group(&self.group)?)?;
        let share = |exhibit| Ok(trustee.share(exhibit, &self.case)?.to_bytes());
        let shares = exhibits.values().map(share).collect::<Result<Vec<_>>>()?;
        let capture = capture.to_string();
        let entries = exhibits.iter().map(|(frame, exhibit)| json!({ "capture": capture, "frame": frame, "packet": hex::encode(exhibit.digest()), "trustees": [trustee.number] }));
        group::append_to_log(&log, &self.case, entries)?;
        CaseFile::write(&self.out, SHARES, &self.case, exhibits.keys().copied().zip(shares))?;
        console::info(format!(
            "trustee {} has given its share of {}, as {} records; send it in confidence",
            trustee.number,
            units::count(exhibits.len() as u64, "packet"),
            log.display()
        ));
        Ok(())
    }
}

#[derive(Args)]
// --trustee takes all words after it, so it stands last.
#[command(
    override_usage = "sigcast group open [OPTIONS] <DIR> <CAPTURE> --frame <N> --trustee <FILE>..."
)]
pub struct Open {
    /// The group's directory, which holds its registry and its log
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    frames: Frames,
    /// A file that `group share` wrote, or a trustee's key. Give one for each trustee
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    trustee: Vec<PathBuf>,
    /// The name of the case that authorises this opening [default: the case of the shares]
    #[arg(long, value_name = "ID", value_parser = parse_case)]
    case: Option<String>,
    /// Write the proof to this file, for `group judge` to check
    #[arg(long, value_name = "FILE")]
    ruling: Option<PathBuf>,
    /// Print a JSON object for each frame
    #[arg(long)]
    json: bool,
}

impl Open {
    pub fn run(self) -> Result<()> {
        Registry::look_up(&self.directory.clone(), |registry| self.open(registry))
    }

    fn open(mut self, registry: &dyn Fn() -> Result<Registry>) -> Result<()> {
        self.ruling.as_deref().map_or(Ok(()), |path| case::ensure_replaceable(path, RULINGS))?;
        // The registry is not held while a capture is read.
        let group = registry()?.group().clone();
        let parts = self.read_parts(group.threshold())?;
        let cases = Vec::from_iter(parts.iter().filter_map(|part| {
            if let Part::Shares(file, _) = part { Some(&*file.case) } else { None }
        }));
        let count = |case: &str| cases.iter().filter(|&&other| other == case).count();
        let commonest = cases.iter().rev().max_by_key(|case| count(case));
        let case = self.case.as_deref().or(commonest.copied()).unwrap_or("unnamed");
        let exhibits = case::exhibits(&self.frames.capture, &self.frames.frame, &group)?;
        let registry = registry()?;

        let (mut rulings, mut entries, mut is_in_doubt) = (Vec::new(), Vec::new(), false);
        for (&frame, exhibit) in &exhibits {
            let shares = self.shares(&parts, frame, exhibit, case)?;
            let holder = registry.holder_of(exhibit.open(case, &shares)?)?;
            entries.push(json!({
                "capture": self.frames.capture.to_string(),
                "frame": frame,
                "packet": hex::encode(exhibit.digest()),
                "trustees": Vec::from_iter(shares.iter().map(|share| share.trustee)),
                "member": holder.as_ref().map(|(request, _)| request.name()),
            }));
            let ruling = holder.map(|(request, credential)| {
                Ruling::new(exhibit, case, &shares, request, credential)
            });
            let finding = ruling.map(|ruling| (ruling.judge(&group), ruling));
            is_in_doubt |= finding.as_ref().is_none_or(|(judged, _)| judged.is_err());
            rulings.push((frame, finding));
        }
        // Damage must put no name in the log, and leave none out.
        if is_in_doubt {
            registry.ensure_intact()?;
        }
        group::append_to_log(&self.directory.join("openings.log"), case, entries.into_iter())?;

        let (mut findings, mut nameless) = (Vec::new(), Vec::new());
        for (frame, ruling) in rulings {
            match ruling {
                Some((judged, ruling)) => {
                    let exhibit = judged.context("the registry is wrong")?;
                    findings.push(Finding { frame, exhibit, ruling });
                }
                None => nameless.push(frame.to_string()),
            }
        }
        if let Some(path) = self.ruling.as_ref().filter(|_| !findings.is_empty()) {
            let records = findings.iter().map(|found| (found.frame, found.ruling.to_bytes()));
            CaseFile::write(path, RULINGS, case, records)?;
        }
        print_findings(&findings, Naming::Registered, exhibits.len() > 1, self.json)?;
        if !nameless.is_empty() {
            let causes = "it was made from a public update or with the issuer's key, or the registry is from an old backup";
            bail!(Unproved(format!("frame {} opens to no member: {causes}", nameless.join(", "))));
        }
        Ok(())
    }

    /// A file that cannot be read is left out, if enough others can.
    fn read_parts(&mut self, threshold: u8) -> Result<Vec<Part>> {
        let (mut parts, mut faults) = (Vec::new(), Vec::new());
        self.trustee.retain(|path| {
            let part = Part::read(path).map_err(|cause| faults.push(cause));
            part.map(|part| parts.push(part)).is_ok()
        });
        if parts.len() < threshold.into() && !faults.is_empty() {
            return Err(faults.remove(0));
        }
        faults.iter().for_each(|cause| console::warning(format!("{cause:#}")));
        Ok(parts)
    }

    /// Collects enough good shares for one frame. A bad share gets a warning, and is left out.
    fn shares(
        &self,
        parts: &[Part],
        frame: u64,
        exhibit: &Exhibit,
        case: &str,
    ) -> Result<Vec<Share>> {
        let (mut good, mut faults) = (BTreeMap::new(), Vec::new());
        for (part, path) in parts.iter().zip(&self.trustee) {
            match part.share(frame, exhibit, case) {
                Ok(share) => _ = good.insert(share.trustee, share),
                Err(cause) => faults.push(format!("{}: frame {frame}: {cause}", path.display())),
            }
        }
        let (threshold, count) = (exhibit.group().threshold(), good.len());
        if count < threshold.into() {
            let shortage =
                format!("it takes {threshold} different trustees, and has {count} from --trustee");
            ensure!(!faults.is_empty(), shortage);
            bail!(Unproved(format!("{}; {shortage}", faults.join("; "))));
        }
        faults.iter().for_each(console::warning);
        Ok(good.into_values().collect())
    }
}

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

/// A frame whose ruling has been checked.
struct Finding {
    frame: u64,
    exhibit: Exhibit,
    ruling: Ruling,
}

/// What a member's name rests on.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    /// The registry of the issuer who asks.
    Registered,
    /// The signature of an identity key that is known from elsewhere.
    Proved,
    Unproved,
}

impl Judge {
    pub fn run(self) -> Result<()> {
        let group = keys::group::read_group(&self.key)?;
        let identity = self.identity.as_deref().map(keys::read_public).transpose()?;
        let file = files::read_up_to(&self.ruling, keys::group::MAX_FILE)?;
        CASE.refuse_later(&self.ruling, &file)?;
        let file = CaseFile::parse(&file, RULINGS).map_err(|cause| {
            Unproved(format!("{} is no ruling: {cause:#}", self.ruling.display()))
        })?;
        let mut findings = Vec::new();
        for (frame, ruling) in file.records(Ruling::from_bytes) {
            let false_because =
                |cause: &str| Unproved(format!("the ruling on frame {frame} is false: {cause}"));
            let ruling = ruling
                .filter(|ruling| ruling.case == file.case)
                .ok_or_else(|| false_because("it is damaged, or of another case"))?;
            if let Ok(trailer) = Trailer::parse(&ruling.packet) {
                let id = hex::encode(trailer.group_hint());
                let epoch = trailer.epoch();
                let own = keys::group::describe(&group);
                if id != group.id().to_string() || epoch > group.epoch() {
                    bail!(Unproved(format!(
                        "frame {frame} cannot be judged: it is of group {id}, epoch {epoch}, and --key is of {own}; `sigcast group update` brings later epochs"
                    )));
                }
            }
            let exhibit =
                ruling.judge(&group).map_err(|cause| false_because(&cause.to_string()))?;
            let signer = ruling.request.identity()?.id();
            if identity.as_ref().is_some_and(|expected| expected.id() != signer) {
                bail!(false_because(&format!(
                    "its member has the identity key {signer}, which is not that of --identity"
                )));
            }
            findings.push(Finding { frame, exhibit, ruling });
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

/// Prints the names, with their frames if there are `several`, and then which frames share a machine.
fn print_findings(
    findings: &[Finding],
    naming: Naming,
    several: bool,
    as_json: bool,
) -> Result<()> {
    let mut frames_of = BTreeMap::<_, Vec<_>>::new();
    for Finding { frame, exhibit, ruling } in findings {
        let (name, identity) = (ruling.request.name(), ruling.request.identity()?.id().to_string());
        match (as_json, several) {
            (true, _) => print(json!({
                "frame": frame,
                "member": name,
                "name_proved": naming == Naming::Proved,
                "identity": identity,
                "case": ruling.case,
                "trustees": Vec::from_iter(ruling.shares.iter().map(|share| share.trustee)),
                "epoch": exhibit.epoch,
                "signed_at": units::date(exhibit.signed_at),
                "late": exhibit.is_late,
                "covered": exhibit.is_covered,
                "signed_packet": hex::encode(&ruling.packet),
            })),
            (_, true) => print(format!("{frame}\t{name}")),
            _ => print(name),
        }?;
        frames_of.entry((name, identity)).or_default().push(frame.to_string());
    }
    let late = findings.iter().find(|found| found.exhibit.is_late);
    let covered = findings.iter().find(|found| found.exhibit.is_covered);
    let notes = [
        (late, "is dated after its epoch had ended"),
        (covered, "has a later packet's signature, and names the member who vouched for it"),
    ];
    for (first, note) in notes {
        if let Some(Finding { frame, .. }) = first {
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
