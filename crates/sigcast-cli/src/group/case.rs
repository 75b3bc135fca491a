//! What `share`, `open` and `judge` have in common: the frames of a case, and the files that carry it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde::{Deserialize, Serialize};
use sigcast::flow::Rejection;
use sigcast::group::{Exhibit, Group, Trailer};
use sigcast_io::{Carries, Endpoint, Kind, Origin, files, text};
use sigcast_relay::group::{self, cause_of};
use sigcast_relay::keys;
use sigcast_relay::version::CASE;

use super::Unproved;

const MAX_FRAMES: usize = 10_000;
const MAX_CASE: usize = 256;

pub const SHARES: &str = "sigcast_group_shares";
pub const RULINGS: &str = "sigcast_group_rulings";

#[derive(Args)]
pub struct Frames {
    /// A capture of signed packets
    #[arg(value_parser = crate::endpoint::parser())]
    pub capture: Endpoint,
    /// The numbers of the frames, as Wireshark shows them. Give one, or a list such as 3,9-12
    #[arg(long, value_name = "N", required = true, value_delimiter = ',', value_parser = parse_frames)]
    frame: Vec<RangeInclusive<u64>>,
}

/// One record for each frame, in base64. The frame numbers are only labels.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct CaseFile {
    r#type: String,
    version: u32,
    pub case: String,
    frames: BTreeMap<u64, String>,
}

impl Frames {
    /// Each frame, verified.
    pub fn exhibits(&self, group: &Group) -> Result<BTreeMap<u64, Exhibit>> {
        let mut wanted = BTreeSet::new();
        for number in self.frame.iter().cloned().flatten() {
            wanted.insert(number);
            ensure!(
                wanted.len() <= MAX_FRAMES,
                "--frame names more than the limit of 10,000 frames"
            );
        }
        let (mut source, mut exhibits) = (self.capture.open_source(Carries::Ip)?, BTreeMap::new());
        while let Some(&missing) = wanted.first() {
            let Some(batch) = source.read(Duration::from_secs(1))? else {
                bail!(
                    "{} has no frame {missing}{}",
                    self.capture,
                    source.cut_short().map(|why| format!(" ({why})")).unwrap_or_default()
                );
            };
            for origin in batch.iter().filter(|origin| wanted.remove(&origin.item.number)) {
                let number = origin.item.number;
                exhibits.insert(
                    number,
                    exhibit(group, &origin)
                        .with_context(|| format!("frame {number} cannot be opened"))?,
                );
            }
        }
        Ok(exhibits)
    }
}

impl CaseFile {
    pub fn write(
        path: &Path,
        kind: &str,
        case: &str,
        records: impl Iterator<Item = (u64, Vec<u8>)>,
    ) -> Result<()> {
        let frames =
            records.map(|(frame, record)| (frame, BASE64_STANDARD.encode(record))).collect();
        let text = format!(
            "{}\n",
            serde_json::to_string_pretty(&Self {
                r#type: kind.into(),
                version: CASE.latest,
                case: case.into(),
                frames
            })?
        );
        match files::open_if_stream(path, true)? {
            Some(mut stream) => Ok(std::io::Write::write_all(&mut stream, text.as_bytes())?),
            None => files::replace_with_mode(path, text.as_bytes(), 0o600),
        }
    }

    pub fn parse(file: &[u8], kind: &str) -> Result<Self> {
        let found: Self = serde_json::from_str(&text::decode(file)?)?;
        ensure!(found.r#type == kind, "its type is {:?}", found.r#type);
        CASE.ensure_known(found.version)?;
        ensure!(
            (1..=MAX_FRAMES).contains(&found.frames.len()),
            "it has no frames, or more than the limit of 10,000"
        );
        Ok(found)
    }

    /// `None` stands for a record that is damaged.
    pub fn records<T>(
        &self,
        decode: fn(&[u8]) -> Option<T>,
    ) -> impl Iterator<Item = (u64, Option<T>)> {
        self.frames.iter().map(move |(frame, digits)| {
            (*frame, BASE64_STANDARD.decode(digits).ok().and_then(|bytes| decode(&bytes)))
        })
    }
}

/// An output may replace only an earlier one of its kind, which has `mark` in it.
pub fn ensure_replaceable(path: &Path, mark: &str) -> Result<()> {
    let has_content = path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
    let is_own = || {
        files::read_up_to(path, keys::group::MAX_FILE)
            .is_ok_and(|file| memchr::memmem::find(&file, mark.as_bytes()).is_some())
    };
    ensure!(
        !has_content || is_own(),
        "{} holds something else and would be overwritten; name another output",
        path.display()
    );
    files::ensure_writable(path)
}

pub fn parse_case(text: &str) -> Result<String, String> {
    let is_valid = (1..=MAX_CASE).contains(&text.len()) && !text.contains(char::is_control);
    is_valid
        .then(|| text.into())
        .ok_or_else(|| format!("a case has 1 to {MAX_CASE} bytes, and no control characters"))
}

fn exhibit(group: &Group, origin: &Origin<'_>) -> Result<Exhibit> {
    match origin.item.kind {
        Kind::Datagram => {}
        Kind::Fragment | Kind::RepeatedFragment => {
            bail!("it is a fragment; name the frame that completes its packet")
        }
        _ => bail!("it holds no whole IP packet"),
    }
    Exhibit::new(group, origin.body()).map_err(|reason| {
        let may_be_covered = reason == Rejection::BadSignature
            && Trailer::parse(origin.body()).is_ok_and(|trailer| trailer.form() == "window");
        let cause = match may_be_covered {
            true => "a later packet may cover it, which `sigcast group verify --as-evidence` finds",
            _ if group::datagram::is_carried_by(origin.body()) => "it seems to be a tunnel's datagram, which `sigcast group verify --tunnel --as-evidence` unwraps",
            false => cause_of(reason),
        };
        Unproved(format!("it is refused as {reason}: {cause}")).into()
    })
}

fn parse_frames(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("frames are numbered from 1; write 7, or 3,9-12".into()),
    }
}
