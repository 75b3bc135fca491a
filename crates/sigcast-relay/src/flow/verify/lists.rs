//! The lists that a verifier writes beside its output.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};
use sigcast::Timestamp;
use sigcast::flow::{Finding, Shard, ShardKind, Standing, Verdict};
use sigcast::key::KeyId;
use sigcast_io::units::date;
use sigcast_io::{Access, Addresses, Ending, Item, Origin, Output, Pace, console};

use crate::stage::NO_INPUT;

/// Rows held back for an earlier frame that is still undecided. Past this, that one comes late.
const MAX_HELD: usize = 70_000;
/// No cell holds text from the input, so none needs quoting.
const COLUMNS: [&str; 8] =
    ["frame", "verdict", "time", "source", "destination", "key_id", "sequence", "signed_at"];

/// `--verdicts`: a row for each frame, in the order of the frames, as CSV or JSON lines.
pub(super) struct VerdictList {
    pub(super) output: Output,
    is_json: bool,
    /// By frame, then in order of decision: a train gives one frame several rows.
    held: BTreeMap<(u64, u64), Row>,
    rows: u64,
    next_frame: u64,
    is_live: bool,
}

struct Row {
    verdict: &'static str,
    time: Option<Timestamp>,
    addresses: Option<Addresses>,
    signed: Option<Signed>,
}

#[derive(Clone, Copy)]
struct Signed {
    key: KeyId,
    sequence: u32,
    at: Timestamp,
}

impl VerdictList {
    pub(super) fn create(path: &Path, pace: Pace) -> Result<Self> {
        let is_json = sigcast_io::files::is_named_json(path);
        let mut output = Output::create_list(path, Access::beside(pace))?;
        if !is_json {
            output = output.headed(format!("{}\n", COLUMNS.join(",")))?;
        }
        let is_live = pace == Pace::Live;
        Ok(Self { output, is_json, held: BTreeMap::new(), rows: 0, next_frame: 1, is_live })
    }

    pub(super) fn note(
        &mut self,
        origin: &Origin<'_>,
        datagram: &[u8],
        verdict: &Verdict<'_>,
    ) -> Result<()> {
        let (verdict, signed) = match verdict {
            Verdict::Delivered(delivery) => {
                let (key, sequence) = (delivery.key(), delivery.sequence());
                ("delivered", Some(Signed { key, sequence, at: delivery.signed_at() }))
            }
            Verdict::Shard => {
                let kind = Shard::parse(datagram).map_or(ShardKind::Manifest, |shard| shard.kind());
                (kind.name(), None)
            }
            other => (other.name(), None),
        };
        let item = origin.item;
        // The frames of a second file have numbers of their own.
        if item.input == NO_INPUT && !self.is_live {
            return Ok(());
        }

        self.hold(item.number, Row { verdict, time: item.time, addresses: item.addresses, signed })
    }

    pub(super) fn note_frame(&mut self, item: &Item) -> Result<()> {
        let Some(verdict) = item.kind.verdict() else { return Ok(()) };
        self.hold(item.number, Row { verdict, time: item.time, addresses: None, signed: None })
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.output.review();
        self.output.flush()
    }

    pub(super) fn finish(mut self, ending: Ending) -> Result<()> {
        self.write_held(0)?;
        self.output.finish(ending)
    }

    fn hold(&mut self, frame: u64, row: Row) -> Result<()> {
        self.rows += 1;
        self.held.insert((frame, self.rows), row);
        self.write_held(MAX_HELD)
    }

    /// Writes the rows that are next in order, and further ones until no more than `keep` are held.
    fn write_held(&mut self, keep: usize) -> Result<()> {
        while let Some((&(frame, _), _)) = self.held.first_key_value()
            && (frame <= self.next_frame || self.held.len() > keep)
            && let Some((_, row)) = self.held.pop_first()
        {
            self.next_frame = self.next_frame.max(frame + 1);
            let cells: [Value; 8] = [
                frame.into(),
                row.verdict.into(),
                row.time.map(date).into(),
                row.addresses.map(|ends| ends.source.to_string()).into(),
                row.addresses.map(|ends| ends.destination.to_string()).into(),
                row.signed.map(|signed| signed.key.to_string()).into(),
                row.signed.map(|signed| signed.sequence).into(),
                row.signed.map(|signed| date(signed.at)).into(),
            ];
            if self.is_json {
                let object = Map::from_iter(COLUMNS.map(String::from).into_iter().zip(cells));
                writeln!(self.output.buffer, "{}", Value::from(object))?;
            } else {
                let plain = |cell| match cell {
                    Value::String(text) => text,
                    Value::Null => String::new(),
                    number => number.to_string(),
                };
                writeln!(self.output.buffer, "{}", cells.map(plain).join(","))?;
            }
            self.output.wrote()?;
        }
        Ok(())
    }
}

/// `--seals`: what seals show about each block, as JSON lines.
pub(super) struct SealList {
    pub(super) output: Option<Output>,
    has_warned: bool,
}

impl SealList {
    pub(super) fn create(path: Option<&Path>, pace: Pace) -> Result<Self> {
        let output = path.map(|path| Output::create_list(path, Access::beside(pace)));
        Ok(Self { output: output.transpose()?, has_warned: false })
    }

    pub(super) fn note(&mut self, findings: Vec<Finding>) -> Result<()> {
        for finding in &findings {
            let kind = if finding.seal.is_some() { "seal" } else { "block" };
            let (signed_at, key) = (date(finding.signed_at), finding.key.to_string());
            let is_spliced = finding.standing == Standing::Spliced;
            if is_spliced && !std::mem::replace(&mut self.has_warned, true) {
                console::warning(format!(
                    "the {kind} of {signed_at} is validly signed, but a seal contradicts it: someone else has key {key}, or its signer cheats"
                ));
            }
            let Some(output) = &mut self.output else { continue };
            let mut row = json!({ "type": kind, "signed_at": signed_at, "key_id": key, "standing": finding.standing.name() });
            if let Some(hash) = finding.seal {
                row["sha256"] = hex::encode(hash).into();
            }
            writeln!(output.buffer, "{row}")?;
            output.wrote()?;
        }
        self.output.as_mut().map_or(Ok(()), Output::flush)
    }
}
