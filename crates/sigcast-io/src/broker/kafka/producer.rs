//! An idempotent producer, which keeps each partition's order through retries.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hashlink::LruCache;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, ProducerContext, ThreadedProducer};

use super::{Complaints, settings, without_value};
use crate::batch::Batch;
use crate::broker::link::Link;
use crate::broker::message::Message;
use crate::broker::{BrokerUrl, FIRST_CONTACT, Publisher};
use crate::clock;
use crate::os::lock;

const USUAL: [(&str, &str); 4] = [
    // Java's clients choose a key's partition in this way.
    ("partitioner", "murmur2_random"),
    ("linger.ms", "1"),
    ("batch.size", "524288"),
    // The broker's own limit decides.
    ("message.max.bytes", "1000000000"),
];
const FIXED: [(&str, &str); 2] = [("enable.idempotence", "true"), ("message.timeout.ms", "0")];

struct Producer {
    client: ThreadedProducer<Deliveries>,
    /// How many partitions each topic has.
    partitions: LruCache<String, u32>,
}

struct Deliveries {
    complaints: Complaints,
    outcomes: Mutex<Outcomes>,
    all_known: Condvar,
}

#[derive(Default)]
struct Outcomes {
    awaited: usize,
    failed: Vec<(usize, Code)>,
}

pub(crate) fn connect(url: &BrokerUrl, link: Arc<Link>) -> Result<Box<dyn Publisher>> {
    let (outcomes, all_known) = Default::default();
    let context = Deliveries { complaints: Complaints::new(link), outcomes, all_known };
    let client: ThreadedProducer<_> =
        settings(url, &USUAL, &FIXED)?.create_with_context(context).map_err(without_value)?;
    let named =
        Some(url.topic.as_str()).filter(|topic| url.topic.prefix().is_none() && !topic.is_empty());
    client
        .context()
        .complaints
        .first_contact(|wait| client.client().fetch_metadata(named, wait))?;
    let mut producer = Producer { client, partitions: LruCache::new(4096) };
    if let Some(Err(code)) = named.map(|topic| producer.partitions_of(topic)) {
        bail!("{code}");
    }
    Ok(Box::new(producer))
}

impl Producer {
    /// Waits while the cluster is down, and for a little while for a topic to be made.
    fn partitions_of(&mut self, topic: &str) -> Result<u32, Code> {
        if let Some(known) = self.partitions.get(topic) {
            return (*known > 0).then_some(*known).ok_or(Code::UnknownTopicOrPartition);
        }
        if topic.contains('\0') {
            return Err(Code::InvalidTopic);
        }
        let mut answered_at = None;
        loop {
            let metadata = self.client.client().fetch_metadata(Some(topic), Duration::from_secs(1));
            if let Some(found) = metadata.iter().flat_map(|metadata| metadata.topics()).next() {
                let count = found.partitions().len() as u32;
                match found.error().map(Code::from) {
                    Some(code @ (Code::InvalidTopic | Code::TopicAuthorizationFailed)) => {
                        return Err(code);
                    }
                    _ if count > 0
                        || answered_at.get_or_insert_with(Instant::now).elapsed()
                            > FIRST_CONTACT =>
                    {
                        self.partitions.insert(topic.into(), count);
                        return self.partitions_of(topic);
                    }
                    _ => {}
                }
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn send(&mut self, at: usize, message: &Message<'_>, now: u64) -> Result<(), Code> {
        let partitions = self.partitions_of(&message.topic)?;
        let headers = (!message.headers.is_empty()).then(|| {
            let none = OwnedHeaders::new_with_capacity(message.headers.len());
            message
                .headers
                .iter()
                .fold(none, |all, &(key, value)| all.insert(Header { key, value }))
        });
        let mut record = BaseRecord {
            topic: &message.topic,
            // Records that shared a partition still do, and so keep their order.
            partition: message.partition.map(|partition| (partition % partitions) as i32),
            key: message.key,
            payload: message.payload,
            // No proof covers the time, and a broker refuses one that is far ahead.
            timestamp: message.time.map(|time| (time.as_micros().min(now) / 1000) as i64),
            headers,
            delivery_opaque: at,
        };
        loop {
            match self.client.send(record).map_err(|(cause, record)| (code_of(&cause), record)) {
                Err((Code::QueueFull, unsent)) => record = unsent,
                sent => return sent.map_err(|(code, _)| code),
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Sends the messages at these positions, and returns those that have failed, in order.
    fn deliver(
        &mut self,
        batch: &Batch,
        positions: impl ExactSizeIterator<Item = usize>,
    ) -> Vec<(usize, Code)> {
        let (context, now) = (self.client.context().clone(), clock::now().as_micros());
        lock(&context.outcomes).awaited = positions.len();
        for (at, origin) in positions.filter_map(|at| Some((at, batch.get(at)?))) {
            if let Err(code) = self.send(at, &origin.message(), now) {
                context.note(at, Some(code));
            }
        }
        let known = context.all_known.wait_while(lock(&context.outcomes), |it| it.awaited > 0);
        let mut failed = std::mem::take(&mut known.unwrap_or_else(PoisonError::into_inner).failed);
        failed.sort_by_key(|(at, _)| *at);
        failed
    }
}

impl Publisher for Producer {
    fn describe(&self) -> String {
        "whose replicas confirm each record".into()
    }

    fn publish(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>> {
        let mut refused = Vec::new();
        // The broker refuses a whole request for one record's fault, so each is tried again alone.
        for (at, _) in self.deliver(batch, 0..batch.len()) {
            match self.deliver(batch, at..at + 1)[..] {
                [] => {}
                [(_, code), ..] if is_of_the_record(code) => refused.push((at, code.to_string())),
                [(_, code), ..] => bail!("{code}"),
            }
        }
        self.client.context().complaints.link.recover();
        Ok(refused)
    }
}

impl Deliveries {
    fn note(&self, at: usize, failure: Option<Code>) {
        let mut outcomes = lock(&self.outcomes);
        outcomes.failed.extend(failure.map(|code| (at, code)));
        outcomes.awaited -= 1;
        if outcomes.awaited == 0 {
            self.all_known.notify_one();
        }
    }
}

impl ClientContext for Deliveries {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.complaints.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, at: usize) {
        self.note(at, result.as_ref().err().map(|(cause, _)| code_of(cause)));
    }
}

fn code_of(cause: &KafkaError) -> Code {
    cause.rdkafka_error_code().unwrap_or(Code::Unknown)
}

/// Whether another record could succeed where this one has failed.
fn is_of_the_record(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        MessageSizeTooLarge
            | MessageBatchTooLarge
            | InvalidRecord
            | InvalidTimestamp
            | InvalidTopic
            | UnknownTopicOrPartition
    )
}
