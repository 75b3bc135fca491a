//! A case before a group's trustees: the frames to open, and the files of shares and rulings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sigcast::Error;
use sigcast::flow::Rejection;
use sigcast::group::{Exhibit, Group, Share, Trailer, Trustee};
use sigcast_io::{Carries, Endpoint, Kind, Origin, files, text};

use crate::group::{self, cause_of};
use crate::keys;
use crate::version::CASE;

const MAX_FRAMES: usize = 10_000;

pub const SHARES: &str = "sigcast_group_shares";
pub const RULINGS: &str = "sigcast_group_rulings";

/// An error that means that something did not verify, and so the exit status 1.
#[derive(Debug)]
pub struct Unproved(pub String);

/// One record for each frame, in base64. The frame numbers are only labels.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct CaseFile {
    r#type: String,
    version: u32,
    pub case: String,
    frames: BTreeMap<u64, String>,
}

/// Finds and verifies each of the frames.
pub fn exhibits(
    capture: &Endpoint,
    frames: &[RangeInclusive<u64>],
    group: &Group,
) -> Result<BTreeMap<u64, Exhibit>> {
    let mut wanted = BTreeSet::new();
    for number in frames.iter().cloned().flatten() {
        wanted.insert(number);
        ensure!(wanted.len() <= MAX_FRAMES, "--frame names more than the limit of 10,000 frames");
    }
    let (mut source, mut exhibits) = (capture.open_source(Carries::Ip)?, BTreeMap::new());
    while let Some(&missing) = wanted.first() {
        let Some(batch) = source.read(Duration::from_secs(1))? else {
            let why = source.cut_short().map(|why| format!(" ({why})")).unwrap_or_default();
            bail!("{capture} has no frame {missing}{why}");
        };
        for origin in batch.iter().filter(|origin| wanted.remove(&origin.item.number)) {
            let number = origin.item.number;
            let cannot = || format!("frame {number} cannot be opened");
            exhibits.insert(number, exhibit(group, &origin).with_context(cannot)?);
        }
    }
    Ok(exhibits)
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
        let file = Self { r#type: kind.into(), version: CASE.latest, case: case.into(), frames };
        let text = serde_json::to_string_pretty(&file)? + "\n";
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

impl std::fmt::Display for Unproved {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unproved {}

/// What one trustee has given to an opening.
pub enum Part {
    Key(Trustee),
    Shares(CaseFile, BTreeMap<u64, Option<Share>>),
}

impl Part {
    pub fn read(path: &Path) -> Result<Self> {
        let file = files::read_up_to(path, keys::group::MAX_FILE)?;
        if file.iter().find(|byte| byte.is_ascii_graphic()) != Some(&b'{') {
            return Trustee::parse(&file)
                .map(Self::Key)
                .with_context(|| format!("{} holds neither shares nor a key", path.display()));
        }
        CASE.refuse_later(path, &file)?;
        let file = CaseFile::parse(&file, SHARES)
            .with_context(|| format!("{} holds no trustee's shares", path.display()))?;
        let shares = file.records(Share::from_bytes).collect();
        Ok(Self::Shares(file, shares))
    }

    pub fn share(&self, frame: u64, exhibit: &Exhibit, case: &str) -> Result<Share> {
        let (file, shares) = match self {
            Self::Key(trustee) => return Ok(trustee.share(exhibit, case)?),
            Self::Shares(file, shares) => (file, shares),
        };
        let trustee = shares.values().flatten().next().context("its shares are damaged")?.trustee;
        ensure!(
            file.case == case,
            "trustee {trustee} gave its shares for the case {:?}, and not {case:?}",
            file.case
        );
        let missing = || format!("trustee {trustee} gave no share for it");
        let share =
            shares.get(&frame).with_context(missing)?.clone().ok_or(Error::BadShare(trustee))?;
        ensure!(exhibit.accepts(case, &share), Error::BadShare(share.trustee));
        Ok(share)
    }
}
