//! Signs each command as it comes, while another thread makes masks.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use sigcast::Error;
use sigcast::command::{PublicKey, Refiller, Signer, Value};
use sigcast::flow::Stream;
use sigcast_io::{Batch, Damage, Kind, Origin, Pace, console, units};

use super::json::Members;
use crate::job::{CommandSigning, Job, Plan};
use crate::report::{CommandCounts, Report};
use crate::stage::{Lines, Outputs, Stage};

/// How soon a used mask is replaced. Waking the thread would cost each command a system call.
const REST: Duration = Duration::from_millis(10);
/// Where both share a core, a command goes before a mask.
const NICENESS: i32 = 10;

pub(crate) struct SignStage {
    key: PublicKey,
    stream: Stream,
    signer: Signer,
    refilling: Refilling,
    pace: Pace,
    signed: u64,
    refused: u64,
    /// Under keys that a reload has replaced.
    earlier_slow: u64,
}

struct Refilling {
    refiller: Refiller,
    /// The thread ends when this is dropped.
    _running: mpsc::Sender<()>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl SignStage {
    pub(crate) fn new(plan: &Plan, job: &CommandSigning, pace: Pace) -> Result<Self> {
        // A mask is made for its stream before its destination is known, so a capture's is the unnamed one.
        let stream = plan.namings()?[0].fixed().unwrap_or_else(Stream::unnamed);
        let mut signer = Signer::new(&job.key, stream, job.masks)?;
        let refilling = Refilling::start(signer.refiller(), pace)?;
        Ok(Self {
            key: job.key.public_key().clone(),
            stream,
            signer,
            refilling,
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
        match self.signer.sign_in_order(&values, units::now()) {
            Ok(datagram) => outputs.write(0, origin, datagram).map(Ok),
            Err(Error::Command(cause)) => Ok(Err(anyhow!(cause))),
            Err(fault) => Err(fault.into()),
        }
    }

    /// For a fraction, a list or an object, which no field takes.
    fn complaint_about(&self, name: &str, json: &str) -> anyhow::Error {
        let (shown, quoted) = (
            String::from_iter(json.chars().filter(|each| !each.is_control()).take(60)),
            Value::Text(name),
        );
        match self.key.schema().fields().find(|(known, _)| *known == name) {
            Some((_, takes)) => anyhow!("the field {quoted} cannot be {shown}; it takes {takes}"),
            None => anyhow!("there is no field {quoted}; `sigcast inspect` lists a key's fields"),
        }
    }

    fn refuse(&mut self, origin: &Origin<'_>, cause: &anyhow::Error) {
        self.refused += 1;
        let unit = if origin.has_addresses() { "datagram" } else { "line" };
        console::error(format!("{unit} {} is not signed: {cause}", origin.item.number));
    }
}

impl Stage for SignStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        self.refilling.check()?;
        for origin in batch.iter() {
            match origin.item.kind {
                Kind::Datagram => match self.sign(&origin, outputs)? {
                    Ok(()) => self.signed += 1,
                    Err(cause) => self.refuse(&origin, &cause),
                },
                Kind::Damaged(Damage::Truncated | Damage::Malformed) => self.refuse(
                    &origin,
                    &anyhow!("it is cut short, or longer than the limit of 64 KiB"),
                ),
                Kind::Damaged(Damage::NotUnderstood(wrapping)) => {
                    self.refuse(&origin, &anyhow!(wrapping))
                }
                Kind::Fragment | Kind::RepeatedFragment => {}
                _ => outputs.copy(0, &origin)?,
            }
            if outputs.any_live() {
                outputs.flush()?;
            }
        }
        Ok(())
    }

    fn reload(&mut self, plan: &Plan, _: Lines) -> Result<()> {
        if let Job::SignCommands(job) = &plan.job
            && job.key.public_key().id() != self.key.id()
        {
            self.earlier_slow += self.signer.signed_slowly();
            self.signer = Signer::new(&job.key, self.stream, job.masks)?;
            (self.key, self.refilling) = (
                job.key.public_key().clone(),
                Refilling::start(self.signer.refiller(), self.pace)?,
            );
        }
        Ok(())
    }

    fn fill_in(&self, report: &mut Report) {
        report.is_signer = true;
        (report.received, report.skipped) = (self.signed + self.refused, self.refused);
        (report.delivered, report.packets, report.signatures) =
            (self.signed, self.signed, self.signed);
        report.commands = Some(CommandCounts {
            slow: self.earlier_slow + self.signer.signed_slowly(),
            masks_ready: self.refilling.refiller.ready(units::now()) as u64,
        });
    }
}

impl Refilling {
    fn start(refiller: Refiller, pace: Pace) -> Result<Self> {
        if let Some(device) = refiller.watched_device().filter(|_| pace != Pace::Stored) {
            console::info(format!("watching {device} for a restored virtual machine"));
        }
        let ((running, stopped), theirs) = (mpsc::channel(), refiller.clone());
        let thread = sigcast_io::os::spawn("masks", move || {
            sigcast_io::os::lower_thread_priority(NICENESS);
            let (mut wait, mut has_told) = (Duration::ZERO, pace == Pace::Stored);
            while stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                if theirs.tick(units::now()) {
                    console::notice(
                        "the clock jumped or the machine was restored, so all masks are made anew",
                    );
                    has_told = pace == Pace::Stored;
                }
                wait = if theirs.refill(units::now())? { Duration::ZERO } else { REST };
                if wait == REST && !std::mem::replace(&mut has_told, true) {
                    console::info(format!(
                        "the pool is full, with {} ready",
                        units::count(theirs.ready(units::now()) as u64, "mask")
                    ));
                }
            }
            Ok(())
        })?;
        Ok(Self { refiller, _running: running, thread: Some(thread) })
    }

    fn check(&mut self) -> Result<()> {
        let Some(ended) = self.thread.take_if(|thread| thread.is_finished()) else { return Ok(()) };
        ended.join().unwrap_or(Err(Error::Signing)).context("no mask could be made")
    }
}
