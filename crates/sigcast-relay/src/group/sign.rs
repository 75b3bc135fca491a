//! Signs each batch of a capture, and writes it in its order.

use std::borrow::Cow;

use anyhow::Result;
use sigcast::Error;
use sigcast::group::{Member, Mode, Signer, SignerOptions};
use sigcast_io::{Batch, Kind, console, units};

use super::Refilling;
use crate::job::GroupSigning;
use crate::keys;
use crate::report::{GroupCounts, Report};
use crate::stage::{Outputs, Stage};

/// For the bursts of a live pipe.
const TOKENS: usize = 1024;

pub(crate) struct SignStage {
    job: GroupSigning,
    signer: Signer,
    _refilling: Refilling,
    signed: u64,
    skipped: u64,
    /// Signatures, and slow ones, under keys that have been replaced.
    earlier: (u64, u64),
}

impl SignStage {
    pub(crate) fn new(job: &GroupSigning) -> Result<Self> {
        let (signer, _refilling) = start(&job.member, job)?;
        Ok(Self { job: job.clone(), signer, _refilling, signed: 0, skipped: 0, earlier: (0, 0) })
    }

    fn take_new_key(&mut self) -> Result<()> {
        let member = keys::group::read_member(&self.job.file.paths()[0])?;
        let (started, counts) = (start(&member, &self.job)?, self.counts());
        ((self.signer, self._refilling), self.earlier) = (started, counts);
        console::info(format!("reloaded; signing for {}", keys::group::describe(member.group())));
        Ok(())
    }

    fn sign_waiting(&mut self, signed: &mut [Option<Vec<u8>>]) -> Result<()> {
        while self
            .signer
            .sign_due(units::now(), |at, packet| signed[at as usize] = Some(packet.into()))?
        {
        }
        Ok(())
    }

    fn counts(&self) -> (u64, u64) {
        (self.earlier.0 + self.signer.signatures(), self.earlier.1 + self.signer.signed_slowly())
    }
}

impl Stage for SignStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        if self.job.file.has_changed() {
            self.take_new_key().unwrap_or_else(|cause| console::not_reloaded(&cause));
        }
        let mut signed = vec![None; batch.len()];
        for (at, origin) in
            (0..).zip(batch.iter()).filter(|(_, origin)| origin.item.kind == Kind::Datagram)
        {
            self.signer.observe(origin.body());
            match self.signer.push(&with_stated_length(origin.body()), at) {
                Err(Error::Packet(flaw)) => {
                    if self.skipped == 0 {
                        console::warning(format!(
                            "frame {} and its like are copied unsigned: {flaw}",
                            origin.item.number
                        ));
                    }
                    self.skipped += 1;
                }
                other => other?,
            }
            if self.signer.is_full() || !matches!(self.job.mode, Mode::Block(2..)) {
                self.sign_waiting(&mut signed)?;
            }
        }
        self.sign_waiting(&mut signed)?;
        for (origin, signed) in batch.iter().zip(signed) {
            self.signed += u64::from(signed.is_some());
            match origin.item.kind {
                Kind::Datagram => {
                    outputs.write(0, &origin, signed.as_deref().unwrap_or(origin.body()))?
                }
                Kind::Fragment | Kind::RepeatedFragment => {}
                kind => {
                    self.skipped += u64::from(
                        matches!(kind, Kind::Damaged(damage) if damage.refusal().is_some()                    ),
                    );
                    outputs.copy(0, &origin)?;
                }
            }
        }
        Ok(())
    }

    fn fill_in(&self, report: &mut Report) {
        let (signatures, slow) = self.counts();
        (report.is_signer, report.received, report.skipped) =
            (true, self.signed + self.skipped, self.skipped);
        (report.delivered, report.packets, report.signatures) =
            (self.signed, self.signed, signatures);
        report.group = Some(GroupCounts { slow, ..GroupCounts::default() });
    }
}

fn start(member: &Member, job: &GroupSigning) -> Result<(Signer, Refilling)> {
    let mut signer = Signer::new(
        member,
        &SignerOptions::new(job.mode).behind_nat(job.is_behind_nat).tokens(TOKENS),
    )?;
    let refilling = Refilling::start(signer.refiller(), false)?;
    Ok((signer, refilling))
}

/// Segmentation offload leaves an IPv4 packet's length zero.
fn with_stated_length(packet: &[u8]) -> Cow<'_, [u8]> {
    match (packet, u16::try_from(packet.len())) {
        ([0x45..=0x4f, _, 0, 0, rest @ ..], Ok(len)) => {
            [&packet[..2], &len.to_be_bytes(), rest].concat().into()
        }
        _ => packet.into(),
    }
}
