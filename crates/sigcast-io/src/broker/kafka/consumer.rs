//! A member of a consumer group. An offset is committed only after its record has been acknowledged.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use sigcast::Timestamp;

use super::{Complaints, headers, settings, without_value};
use crate::batch::Batch;
use crate::broker::link::Link;
use crate::broker::message::Message;
use crate::broker::{BrokerUrl, Subscriber};

const USUAL: [(&str, &str); 10] = [
    ("auto.offset.reset", "earliest"),
    ("auto.commit.interval.ms", "1000"),
    // What a killed reader held goes to another after this long.
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "16384"),
    ("fetch.max.bytes", "4194304"),
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", "100"),
];

/// A reader to which its group gives no partition never hears of one, and stops waiting after this long.
const JOINING: Duration = Duration::from_secs(60);

struct Consumer {
    client: BaseConsumer<Complaints>,
    group: Option<String>,
    stem: usize,
    /// The records that have been fetched and not acknowledged.
    held: VecDeque<Run>,
    /// When it began, until it has seen the end of each of its partitions.
    behind_since: Option<Instant>,
    ends_seen: usize,
}

/// Records that have come in a row from one partition.
struct Run {
    topic: String,
    partition: i32,
    offsets: VecDeque<i64>,
}

impl ConsumerContext for Complaints {}

pub(crate) fn subscribe(url: &BrokerUrl, link: Arc<Link>) -> Result<Box<dyn Subscriber>> {
    let own_group = || anyhow::Ok(format!("sigcast-{:016x}", getrandom::u64()?));
    let group = url.group.clone().map_or_else(own_group, Ok)?;
    let commits = url.group.is_some().to_string();
    let tells_ends = url.idle.is_some().to_string();
    let fixed = [
        ("group.id", &*group),
        ("enable.auto.offset.store", "false"),
        ("enable.auto.commit", &commits),
        ("enable.partition.eof", &tells_ends),
    ];
    let client: BaseConsumer<_> = settings(url, &USUAL, &fixed)?
        .create_with_context(Complaints::new(link))
        .map_err(without_value)?;
    let named = url.topic.prefix().is_none().then(|| url.topic.as_str());
    client.context().first_contact(|wait| {
        // The complaints are read only in a poll.
        client
            .fetch_metadata(named, wait)
            .inspect_err(|_| while client.poll(Duration::ZERO).is_some() {})
    })?;
    let pattern = url.topic.prefix().map(|prefix| format!("^{}.*", prefix.replace('.', "\\.")));
    client.subscribe(&[pattern.as_deref().unwrap_or(url.topic.as_str())])?;
    Ok(Box::new(Consumer {
        client,
        group: url.group.clone(),
        stem: url.topic.stem(),
        held: VecDeque::new(),
        behind_since: Some(Instant::now()),
        ends_seen: 0,
    }))
}

impl Subscriber for Consumer {
    fn is_durable(&self) -> bool {
        true
    }

    fn is_behind(&self) -> bool {
        self.behind_since.is_some_and(|since| since.elapsed() < JOINING)
    }

    fn describe(&self) -> String {
        self.group
            .as_ref()
            .map_or("from its start".into(), |group| format!("in the consumer group {group}"))
    }

    /// With no room it does not poll. After `max.poll.interval.ms` the group gives its partitions to others.
    fn fetch(&mut self, batch: Option<&mut Batch>) -> Result<()> {
        let (Some(batch), mut wait) = (batch, Duration::from_millis(5)) else { return Ok(()) };
        let link = &self.client.context().link;
        while !batch.is_full()
            && let Some(polled) = self.client.poll(std::mem::take(&mut wait))
        {
            let record = match polled {
                Ok(record) => record,
                Err(KafkaError::PartitionEOF(_)) => {
                    self.ends_seen += 1;
                    let all = self.client.assignment().map_or(0, |partitions| partitions.count());
                    self.behind_since.take_if(|_| self.ends_seen >= all);
                    continue;
                }
                Err(cause) => return judge(&cause, link),
            };
            link.recover();
            let (topic, partition) = (record.topic(), record.partition());
            let millis = record.timestamp().to_millis().and_then(|it| u64::try_from(it).ok());
            batch.push_message(&Message {
                topic: topic.into(),
                stem: self.stem,
                key: record.key(),
                headers: headers::of(&record),
                payload: record.payload(),
                partition: partition.try_into().ok(),
                time: millis.map(|millis| Timestamp::from_micros(millis.saturating_mul(1000))),
            });
            match self.held.back_mut() {
                Some(run) if run.partition == partition && run.topic == topic => {
                    run.offsets.push_back(record.offset())
                }
                _ => self.held.push_back(Run {
                    topic: topic.into(),
                    partition,
                    offsets: [record.offset()].into(),
                }),
            }
        }
        if batch.is_empty()
            && link.is_down()
            && self.client.assignment().is_ok_and(|it| it.count() > 0)
        {
            self.client
                .fetch_metadata(None, Duration::from_millis(200))
                .iter()
                .for_each(|_| link.recover());
        }
        Ok(())
    }

    fn acknowledge(&mut self, mut count: usize) -> Result<()> {
        let mut next = HashMap::new();
        while count > 0
            && let Some(run) = self.held.front_mut()
        {
            let taken = count.min(run.offsets.len());
            next.insert((run.topic.clone(), run.partition), run.offsets[taken - 1] + 1);
            run.offsets.drain(..taken);
            count -= taken;
            if run.offsets.is_empty() {
                self.held.pop_front();
            }
        }
        let mut offsets = TopicPartitionList::new();
        for ((topic, partition), offset) in next {
            offsets.add_partition_offset(&topic, partition, Offset::Offset(offset))?;
        }
        // This fails for a partition that has gone to another reader, who then gets its records again.
        if offsets.count() > 0 {
            _ = self.client.store_offsets(&offsets);
        }
        Ok(())
    }

    /// Dropping the client commits, and leaves the group.
    fn close(self: Box<Self>) {}
}

/// Fails unless the client will get over the error by itself.
fn judge(cause: &KafkaError, link: &Link) -> Result<()> {
    use RDKafkaErrorCode::*;
    match cause.rdkafka_error_code() {
        _ if matches!(cause, KafkaError::MessageConsumptionFatal(_)) => bail!("{cause}"),
        Some(
            code @ (TopicAuthorizationFailed | GroupAuthorizationFailed | InvalidSessionTimeout),
        ) => bail!("{code}"),
        Some(UnknownTopicOrPartition) => link.fail("there is no such topic yet"),
        Some(code @ (BadCompression | BadMessage | NotImplemented)) => link.fail(code),
        _ => {}
    }
    Ok(())
}
