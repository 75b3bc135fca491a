//! `--seals`: what seals show about each block, as JSON lines.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use sigcast::flow::{Finding, Standing};
use sigcast_io::{Access, Ending, Output, Pace, console, units};

pub(super) struct SealList {
    output: Option<Output>,
    has_warned: bool,
}

impl SealList {
    pub(super) fn create(path: Option<&Path>, pace: Pace) -> Result<Self> {
        Ok(Self {
            output: path.map(|path| Output::create_list(path, Access::beside(pace))).transpose()?,
            has_warned: false,
        })
    }

    pub(super) fn note(&mut self, findings: Vec<Finding>) -> Result<()> {
        for finding in &findings {
            let (kind, signed_at) = (
                if finding.seal().is_some() { "seal" } else { "block" },
                units::date(finding.signed_at()),
            );
            if finding.standing() == Standing::Spliced
                && !std::mem::replace(&mut self.has_warned, true)
            {
                console::warning(format!(
                    "the {kind} of {signed_at} is validly signed, but a seal contradicts it: someone else has key {}, or its signer cheats",
                    finding.key()
                ));
            }
            let Some(output) = &mut self.output else { continue };
            let mut row = json!({ "type": kind, "signed_at": signed_at, "key_id": finding.key().to_string(), "standing": finding.standing().name() });
            if let Some(hash) = finding.seal() {
                row["sha256"] = hex::encode(hash).into();
            }
            writeln!(output.buffer, "{row}")?;
            output.wrote()?;
        }
        self.output.as_mut().map_or(Ok(()), Output::flush)
    }

    pub(super) fn rotate(&mut self) -> Result<()> {
        self.output.as_mut().map_or(Ok(()), Output::rotate)
    }

    pub(super) fn finish(&mut self, ending: Ending) -> Result<()> {
        self.output.take().map_or(Ok(()), |output| output.finish(ending))
    }
}
