//! A broker's message, and how a batch holds one. The payload is its item's body, and the rest its envelope.

use std::borrow::Cow;

use sigcast::Timestamp;

use crate::batch::{Batch, Envelope, Item, Kind, Origin, Span};

const BROKER: u8 = b'b';
/// Stands for the length of what is absent, and for no partition.
const NONE: u32 = u32::MAX;

/// The header in which a verifier names a message that it has delivered.
pub const ID_HEADER: &str = "Sigcast-Id";
/// The header in which a record's key travels, since NATS has no place for one.
pub const RECORD_KEY_HEADER: &str = "Kafka-Key";

/// A header's name and value. Kafka has headers without a value.
pub type Header<'a> = (&'a str, Option<&'a [u8]>);

#[derive(Clone, Default)]
pub struct Message<'a> {
    pub topic: Cow<'a, str>,
    /// The length of the topic's start that its input named, before any wildcard.
    pub(super) stem: usize,
    pub key: Option<&'a [u8]>,
    pub headers: Vec<Header<'a>>,
    /// `None` for Kafka's tombstone.
    pub payload: Option<&'a [u8]>,
    pub(super) partition: Option<u32>,
    /// The time that the publisher or the broker has given the message.
    pub(super) time: Option<Timestamp>,
}

impl<'a> Origin<'a> {
    /// The item as a message. One that is not from a broker has only its payload.
    pub fn message(&self) -> Message<'a> {
        let payload = Some(self.body());
        let Envelope { owner: BROKER, notes: [stem, partition, has_payload], head, .. } =
            self.item.envelope
        else {
            return Message { payload, ..Message::default() };
        };
        let mut rest = self.slice(head);
        let mut fields = std::iter::from_fn(move || {
            let len = u32::from_ne_bytes(rest.split_off(..4)?.try_into().ok()?);
            Some(if len == NONE { None } else { rest.split_off(..len as usize) })
        });
        let text = |field: Option<&'a [u8]>| {
            field.and_then(|it| str::from_utf8(it).ok()).unwrap_or_default()
        };
        let (topic, key) = (text(fields.next().flatten()).into(), fields.next().flatten());
        // A signer and a verifier each add some.
        let mut headers = Vec::with_capacity(4);
        while let Some((name, value)) = fields.next().zip(fields.next()) {
            headers.push((text(name), value));
        }
        let (stem, partition) = (stem as usize, (partition != NONE).then_some(partition));
        let payload = payload.filter(|_| has_payload == 1);
        Message { topic, stem, key, headers, payload, partition, time: self.item.time }
    }
}

impl Batch {
    /// Copies a message, and returns its item.
    pub(super) fn push_message(&mut self, message: &Message<'_>) -> &mut Item {
        let (made, start) = (&mut self.bytes.made, self.items.len());
        let head = made.len();
        let headers =
            message.headers.iter().flat_map(|(name, value)| [Some(name.as_bytes()), *value]);
        for field in [Some(message.topic.as_bytes()), message.key].into_iter().chain(headers) {
            made.extend_from_slice(&field.map_or(NONE, |field| field.len() as u32).to_ne_bytes());
            made.extend_from_slice(field.unwrap_or_default());
        }
        let notes = [
            message.stem as u32,
            message.partition.unwrap_or(NONE),
            message.payload.is_some().into(),
        ];
        let envelope = Envelope {
            owner: BROKER,
            notes,
            head: Span::made(head..made.len()),
            rest: Span::default(),
        };
        let body = Span::append(made, message.payload.unwrap_or_default());
        self.items.push(Item {
            envelope,
            time: message.time,
            ..Item::new(Kind::Datagram, 0, body)
        });
        &mut self.items[start]
    }

    /// Whether a thread should hand the batch on before it adds more.
    pub(super) fn is_full(&self) -> bool {
        self.len() >= crate::batch::MAX_ITEMS || self.held_bytes() >= 2 << 20
    }
}
