//! Checks the proofs of brokers' messages.

use std::time::Duration;

use serde_json::{Value, json};
use sigcast::Timestamp;
use sigcast::message::{Message, Verdict, Verifier, VerifierOptions};
use sigcast::trust::List;

use crate::{Answer, Arguments, id, millis};

/// Takes the limit on age in milliseconds, whether to mark repeats, and whether the messages are an
/// archive. A verifier that exists only gets the new keys.
pub(crate) fn start(mut given: Arguments<'_>, list: &List, slot: &mut Option<Verifier>) -> Answer {
    let max_age = given.number()?.map(Duration::from_millis);
    let (marks_repeats, is_recorded) = (given.optional().is_some(), given.optional().is_some());
    let options = if is_recorded { VerifierOptions::recorded() } else { VerifierOptions::new() };
    let options = options.max_age(max_age).marks_repeats(marks_repeats);
    match slot {
        Some(verifier) => verifier.set_keys(list)?,
        None => *slot = Some(Verifier::new(list, &options)?),
    }
    Ok(Value::Null)
}

/// Takes the time, and for each message its topic, payload, key and proof, the number of its covered
/// headers, and their names and values.
pub(crate) fn verify(mut given: Arguments<'_>, verifier: &mut Verifier) -> Answer {
    let now = Timestamp::from_micros(given.number()?.ok_or("no time")?.saturating_mul(1000));
    let mut parts = Vec::new();
    while !given.is_empty() {
        let (topic, payload) = (str::from_utf8(given.bytes())?, given.optional());
        let message = payload.map_or(Message::tombstone(topic), |it| Message::new(topic, it));
        let (message, proof, mut headers) = (message.key(given.optional()), given.bytes(), vec![]);
        for _ in 0..given.number()?.unwrap_or(0) {
            headers.push((str::from_utf8(given.bytes())?, given.bytes()));
        }
        parts.push((message, headers, proof));
    }
    let messages = parts.iter().map(|(message, headers, proof)| (message.headers(headers), *proof));
    // Rows are several times as quick to write and to read as objects.
    let row = |verdict: &Verdict| match verdict.authentic() {
        Some(it) => {
            json!([
                verdict.name(),
                hex::encode(it.id().as_bytes()),
                id(it.key()),
                millis(it.signed_at())
            ])
        }
        None => json!([verdict.name()]),
    };
    Ok(verifier.verify(&Vec::from_iter(messages), now).iter().map(row).collect())
}
