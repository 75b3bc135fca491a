//! A broker's messages, each with its proof in a header. A message's topic is its stream.

mod sign;
mod verify;

use sigcast_io::{Message, RECORD_KEY_HEADER};

pub(crate) use sign::SignStage;
pub(crate) use verify::VerifyStage;

/// Headers that start so are sigcast's own. None that arrives is passed on as it is.
const OWN: &str = "sigcast-";
/// Why a message is a dead letter, or has failed under `--monitor`.
pub(crate) const REASON_HEADER: &str = "Sigcast-Reason";

pub(crate) fn is_own(header: &str) -> bool {
    header.get(..OWN.len()).is_some_and(|start| start.eq_ignore_ascii_case(OWN))
}

/// Every header of these names, in any case of letters, since a consumer may look them up so. One
/// without a value becomes empty, as its proof has it. A record's key is signed in either form.
fn covered<'a>(message: &mut Message<'a>, names: &[String]) -> Vec<(&'a str, &'a [u8])> {
    let names = names.iter().map(String::as_str).chain([RECORD_KEY_HEADER]);
    let is_named = |name: &str| names.clone().any(|named| named.eq_ignore_ascii_case(name));
    let named = message.headers.iter_mut().filter(|(name, _)| is_named(name));
    named.map(|(name, value)| (*name, *value.get_or_insert_default())).collect()
}

/// What a proof covers. `stream` stands in for the topic, if the user has named one.
fn signed_part<'a>(
    message: &'a Message<'_>,
    stream: Option<&'a str>,
    headers: &'a [(&'a str, &'a [u8])],
) -> sigcast::message::Message<'a> {
    let topic = stream.unwrap_or(&message.topic);
    let part = match message.payload {
        Some(payload) => sigcast::message::Message::new(topic, payload),
        None => sigcast::message::Message::tombstone(topic),
    };
    part.key(message.key).headers(headers)
}
