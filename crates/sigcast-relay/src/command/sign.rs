//! Signs each command as it comes, while another thread makes masks.

use std::fmt::Display;
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use sigcast::Error;
use sigcast::command::{PublicKey, Refiller, Signer, Value};
use sigcast::flow::Stream;
use sigcast_io::{Batch, Damage, Kind, Origin, Pace, clock, console};

use super::json::Members;
use crate::job::{CommandSigning, Job, Plan};
use crate::refill::MASKS;
use crate::report::{Report, Subject};
use crate::stage::{Inputs, Outputs, Stage};

pub(crate) struct SignStage {
    key: PublicKey,
    stream: Stream,
    signer: Signer,
    refiller: Refiller,
    /// `None` once the thread has ended.
    refilling: Option<JoinHandle<Result<(), Error>>>,
    pace: Pace,
    signed: u64,
    refused: u64,
    /// Commands signed slowly under keys that a reload has replaced.
    earlier_slow: u64,
}

impl SignStage {
    pub(crate) fn new(plan: &Plan, job: &CommandSigning, pace: Pace) -> Result<Self> {
        // A mask is made for its stream before its destination is known, so a capture's is the unnamed one.
        let stream = plan.namings()?[0].fixed().unwrap_or_else(Stream::unnamed);
        let mut signer = Signer::new(&job.key, stream, job.masks)?;
        let refiller = signer.refiller();
        Ok(Self {
            key: job.key.public_key().clone(),
            stream,
            signer,
            refilling: Some(MASKS.keep_full(refiller.clone(), pace != Pace::Stored)?),
            refiller,
            pace,
            signed: 0,
            refused: 0,
            earlier_slow: 0,
        })
    }

    /// The inner error is the input's fault.
    fn sign(&mut self, origin: &Origin<'_>, outputs: &mut Outputs) -> Result<Result<()>> {
        let members = match Members::parse(origin.body()) {
            Ok(members) => members,
            Err(cause) => return Ok(Err(cause)),
        };
        let values = match members.values() {
            Ok(values) => values,
            Err((name, json)) => return Ok(Err(self.complaint_about(name, json))),
        };
        match self.signer.sign_in_order(&values, clock::now()) {
            Ok(datagram) => outputs.write(0, origin, datagram).map(Ok),
            Err(Error::Command(cause)) => Ok(Err(anyhow!(cause))),
            Err(fault) => Err(fault.into()),
        }
    }

    /// For a fraction, a list or an object, which no field takes.
    fn complaint_about(&self, name: &str, json: &str) -> anyhow::Error {
        let shown = String::from_iter(json.chars().filter(|each| !each.is_control()).take(60));
        let quoted = Value::Text(name);
        match self.key.schema().fields().find(|(known, _)| *known == name) {
            Some((_, takes)) => anyhow!("the field {quoted} cannot be {shown}; it takes {takes}"),
            None => anyhow!("there is no field {quoted}; `sigcast inspect` lists a key's fields"),
        }
    }

    fn refuse(&mut self, origin: &Origin<'_>, cause: impl Display) {
        self.refused += 1;
        let unit = if origin.item.addresses.is_some() { "datagram" } else { "line" };
        console::error(format!("{unit} {} is not signed: {cause}", origin.item.number));
    }
}

impl Stage for SignStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        if let Some(ended) = self.refilling.take_if(|thread| thread.is_finished()) {
            ended.join().unwrap_or(Err(Error::Signing)).context("no mask could be made")?;
        }
        for origin in batch.iter() {
            match origin.item.kind {
                Kind::Datagram => match self.sign(&origin, outputs)? {
                    Ok(()) => self.signed += 1,
                    Err(cause) => self.refuse(&origin, cause),
                },
                Kind::Damaged(Damage::Truncated | Damage::Malformed) => {
                    self.refuse(&origin, "it is cut short, or longer than the limit of 64 KiB")
                }
                Kind::Damaged(Damage::NotUnderstood(wrapping)) => self.refuse(&origin, wrapping),
                Kind::Fragment | Kind::RepeatedFragment => {}
                _ => outputs.copy(&origin)?,
            }
            if outputs.any_live() {
                outputs.flush()?;
            }
        }
        Ok(())
    }

    fn reload(&mut self, plan: &Plan, _: Inputs) -> Result<()> {
        if let Job::SignCommands(job) = &plan.job
            && job.key.public_key().id() != self.key.id()
        {
            self.earlier_slow += self.signer.signed_slowly();
            self.signer = Signer::new(&job.key, self.stream, job.masks)?;
            self.key = job.key.public_key().clone();
            self.refiller = self.signer.refiller();
            self.refilling =
                Some(MASKS.keep_full(self.refiller.clone(), self.pace != Pace::Stored)?);
        }
        Ok(())
    }

    fn fill_in(&self, report: &mut Report) {
        report.count_signed(Subject::Commands, self.signed, self.refused);
        report.signatures = self.signed;
        report.signed_slowly = self.earlier_slow + self.signer.signed_slowly();
        report.masks_ready = self.refiller.ready(clock::now()) as u64;
    }
}
