//! Signs all that has come, as soon as it has come, for the topics that it goes to.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use sigcast::message::{HEADER, Signer};
use sigcast_io::{Batch, Message, Origin, clock};

use super::{covered, is_own, signed_part};
use crate::job::{Job, Plan, Route, Signing};
use crate::report::{Report, Subject};
use crate::stage::{Inputs, Outputs, Stage};

pub(crate) struct SignStage {
    signer: Signer,
    job: Arc<Signing>,
    routes: Arc<[Route]>,
    inputs: Inputs,
    /// The proof that is being written, in base64.
    text: String,
    received: u64,
    written: u64,
    signatures: u64,
}

/// A message as one output will carry it.
struct Outgoing<'a> {
    origin: Origin<'a>,
    route: usize,
    /// The output's place among its route's.
    output: usize,
    message: Message<'a>,
    covered: Vec<(&'a str, &'a [u8])>,
    /// Whether it is the last one over again, for another broker. Both then get one proof and one id.
    is_copy: bool,
}

impl SignStage {
    pub(crate) fn new(plan: &Plan, job: &Signing) -> Result<Self> {
        Ok(Self {
            signer: Signer::new(&job.key),
            job: job.clone().into(),
            routes: plan.routes[..].into(),
            inputs: Inputs::new(plan)?,
            text: String::new(),
            received: 0,
            written: 0,
            signatures: 0,
        })
    }

    fn sign(&mut self, block: &[Outgoing<'_>], outputs: &mut Outputs) -> Result<()> {
        let parts = Vec::from_iter(block.iter().filter(|one| !one.is_copy).map(|one| {
            signed_part(&one.message, self.routes[one.route].stream.as_deref(), &one.covered)
        }));
        let now = self.job.evolver.as_ref().map_or_else(clock::now, |it| it.signing_time());
        let proofs = self.signer.sign(&parts, now)?;
        self.signatures += u64::from(!parts.is_empty());
        for (copies, proof) in block.chunk_by(|_, next| next.is_copy).zip(proofs) {
            for Outgoing { origin, route, output, message, .. } in copies {
                let mut proof = proof;
                if self.routes[*route].to[*output].traits().has_text_headers {
                    self.text.clear();
                    BASE64_STANDARD.encode_string(proof, &mut self.text);
                    proof = self.text.as_bytes();
                }
                let mut message = message.clone();
                message.headers.push((HEADER, Some(proof)));
                outputs.publish(*route, *output, origin, &message)?;
                self.written += 1;
            }
        }
        Ok(())
    }
}

impl Stage for SignStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        let (job, routes) = (self.job.clone(), self.routes.clone());
        let mut block = Vec::<Outgoing<'_>>::with_capacity(batch.len().min(job.blocks.block));
        for origin in batch.datagrams() {
            let (input, _) =
                self.inputs.get(origin.item.input).context("a message has no route")?;
            (input.received, self.received) = (input.received + 1, self.received + 1);
            let route = input.route;
            for (output, endpoint) in routes[route].to.iter().enumerate() {
                let mut message = origin.message();
                message.headers.retain(|(name, _)| !is_own(name));
                endpoint.fit(&mut message);
                let covered = covered(&mut message, &job.headers);
                let is_copy = block.last().filter(|_| output > 0).is_some_and(|last| {
                    let Message { topic, key, payload, .. } = &last.message;
                    (topic, *key, payload.is_some(), &last.covered)
                        == (&message.topic, message.key, message.payload.is_some(), &covered)
                });
                block.push(Outgoing { origin, route, output, message, covered, is_copy });
            }
            if block.len() >= job.blocks.block {
                self.sign(&block, outputs)?;
                block.clear();
            }
        }
        self.sign(&block, outputs)
    }

    fn reload(&mut self, plan: &Plan, inputs: Inputs) -> Result<()> {
        if let Job::Sign(job) = &plan.job {
            (self.signer, self.job) = (Signer::new(&job.key), job.clone().into());
            self.routes = plan.routes[..].into();
            self.inputs.switch_to(inputs);
        }
        Ok(())
    }

    fn fill_in(&self, report: &mut Report) {
        report.count_signed(Subject::Messages, self.received, report.frames.refused());
        (report.packets, report.signatures) = (self.written, self.signatures);
        report.inputs = self.inputs.report_without_losses();
    }
}
