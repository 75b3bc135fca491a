//! What becomes of a message that is refused, or that an output cannot carry.

use anyhow::Result;
use sigcast_io::{Message, Origin, Refused, console};

use super::Outputs;
use crate::message::{REASON_HEADER, is_own};

/// The topic that a dead letter was on.
const TOPIC_HEADER: &str = "Sigcast-Topic";
/// Marks a dead letter that was too large, and so has only its topic and its reason.
const CUT_HEADER: &str = "Sigcast-Cut";
const UNFIT: &str = "unfit";

impl Outputs {
    /// Sends a message to the dead letters, if there is a place for them. Returns whether there is.
    pub(crate) fn bury(&mut self, origin: &Origin<'_>, reason: &str) -> Result<bool> {
        if self.dead_letters().is_empty() {
            return Ok(false);
        }
        let mut message = origin.message();
        let topic = message.topic.to_string();
        // The proof stays, so that the letter can be sent again once the fault is mended.
        message.headers.retain(|(name, _)| !is_own(name) || *name == sigcast::message::HEADER);
        message.headers.extend([
            (REASON_HEADER, Some(reason.as_bytes())),
            (TOPIC_HEADER, Some(topic.as_bytes())),
        ]);
        self.buried += 1;
        for (nth, endpoint) in self.dead_letters().into_iter().enumerate() {
            let mut message = message.clone();
            endpoint.fit(&mut message);
            self.write_dead_letter(nth, origin, &message)?;
        }
        Ok(true)
    }

    /// Deals with a message that the output `name` can never take.
    pub(super) fn take_back(&mut self, name: &str, origin: &Origin<'_>, why: &str) -> Result<()> {
        if !std::mem::replace(&mut self.has_told_of_unfit, true) {
            console::warning(format!("{name} cannot carry a message: {why}"));
        }
        if !self.bury(origin, UNFIT)? {
            self.unfit += 1;
        }
        Ok(())
    }

    /// Deals with a letter that the `nth` place for dead letters can never take.
    pub(super) fn cut_dead_letter(
        &mut self,
        nth: usize,
        Refused { message, why }: &Refused,
    ) -> Result<()> {
        let origin = message.origin();
        let Message { topic, mut headers, .. } = origin.message();
        if headers.iter().any(|(name, _)| *name == CUT_HEADER) {
            // The count of refusals has it. Stopping here would let any publisher stop the relay.
            console::warning(format!("a dead letter for {topic:.200} is lost: {why}"));
            return Ok(());
        }
        headers.retain(|(name, _)| [REASON_HEADER, TOPIC_HEADER].contains(name));
        headers.push((CUT_HEADER, Some(b"true")));
        let mut cut = Message::default();
        (cut.topic, cut.headers, cut.payload) = (topic, headers, Some(&[][..]));
        self.write_dead_letter(nth, &origin, &cut)
    }
}
