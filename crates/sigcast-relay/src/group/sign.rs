//! Signs each batch of a capture, and writes it in its order.

use std::borrow::Cow;

use anyhow::Result;
use sigcast::Error;
use sigcast::group::{Member, Mode, Signer, SignerOptions};
use sigcast_io::{Batch, Kind, clock, console};

use crate::job::GroupSigning;
use crate::report::{Report, Subject};
use crate::stage::{Outputs, Stage};
use crate::{keys, refill};

/// For the bursts of a live pipe.
const TOKENS: usize = 1024;

pub(crate) struct SignStage {
    job: GroupSigning,
    signing: Signing,
    signed: u64,
    skipped: u64,
}

/// A member's signer, whose tokens a thread makes. The counts go on when the key is replaced.
pub(super) struct Signing {
    pub(super) signer: Signer,
    announces: bool,
    earlier_signatures: u64,
    earlier_slow: u64,
}

impl Signing {
    /// If it `announces`, the user is told when the pool of tokens is full.
    pub(super) fn start(mut signer: Signer, announces: bool) -> Result<Self> {
        // The thread's failure is not watched for: the signer meets the same one, and reports it.
        refill::TOKENS.keep_full(signer.refiller(), announces)?;
        Ok(Self { signer, announces, earlier_signatures: 0, earlier_slow: 0 })
    }

    pub(super) fn switch_to(&mut self, signer: Signer) -> Result<()> {
        let (earlier_signatures, earlier_slow) = (self.signatures(), self.signed_slowly());
        *self = Self { earlier_signatures, earlier_slow, ..Self::start(signer, self.announces)? };
        Ok(())
    }

    pub(super) fn signatures(&self) -> u64 {
        self.earlier_signatures + self.signer.signatures()
    }

    pub(super) fn signed_slowly(&self) -> u64 {
        self.earlier_slow + self.signer.signed_slowly()
    }
}

impl SignStage {
    pub(crate) fn new(job: &GroupSigning) -> Result<Self> {
        let signing = Signing::start(signer(&job.member, job)?, false)?;
        Ok(Self { job: job.clone(), signing, signed: 0, skipped: 0 })
    }

    fn take_new_key(&mut self) -> Result<()> {
        let member = keys::group::read_member(&self.job.file.paths()[0])?;
        self.signing.switch_to(signer(&member, &self.job)?)?;
        console::info(format!("reloaded; signing for {}", keys::group::describe(member.group())));
        Ok(())
    }

    fn sign_waiting(&mut self, signed: &mut [Option<Vec<u8>>]) -> Result<()> {
        let mut keep = |at, packet: &[u8]| signed[at as usize] = Some(packet.into());
        while self.signing.signer.sign_due(clock::now(), &mut keep)? {}
        Ok(())
    }
}

impl Stage for SignStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        if self.job.file.has_changed() {
            self.take_new_key().unwrap_or_else(|cause| console::not_reloaded(&cause));
        }
        let mut signed = vec![None; batch.len()];
        let numbered = (0..).zip(batch.iter());
        for (at, origin) in numbered.filter(|(_, origin)| origin.item.kind == Kind::Datagram) {
            self.signing.signer.observe(origin.body());
            match self.signing.signer.push(&with_stated_length(origin.body()), at) {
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
            if self.signing.signer.is_full() || !matches!(self.job.mode, Mode::Block(2..)) {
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
                    let is_refused =
                        matches!(kind, Kind::Damaged(damage) if damage.refusal().is_some());
                    self.skipped += u64::from(is_refused);
                    outputs.copy(&origin)?;
                }
            }
        }
        Ok(())
    }

    fn fill_in(&self, report: &mut Report) {
        report.count_signed(Subject::Group, self.signed, self.skipped);
        report.signatures = self.signing.signatures();
        report.signed_slowly = self.signing.signed_slowly();
    }
}

fn signer(member: &Member, job: &GroupSigning) -> Result<Signer> {
    let options = SignerOptions::new(job.mode).behind_nat(job.is_behind_nat).tokens(TOKENS);
    Ok(Signer::new(member, &options)?)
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
