//! A subscription of core NATS. The server keeps nothing, and cannot be held back.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use futures_util::{FutureExt, StreamExt};

use super::{BRIEFLY, Connection, keep};
use crate::batch::Batch;
use crate::broker::{BrokerUrl, Subscriber};

/// What comes while so much waits for the relay is dropped, and counted.
const MAX_BYTES: usize = 24 << 20;

pub(super) struct Core {
    subscription: Subscription,
    group: Option<String>,
    stem: usize,
    connection: Connection,
}

/// What has come for one subscription, within a bound.
pub(super) struct Subscription {
    /// Dropping it needs the runtime, and the server sees the connection close anyway.
    subscriber: std::mem::ManuallyDrop<async_nats::Subscriber>,
    waiting: VecDeque<async_nats::Message>,
    bytes: usize,
}

impl Subscription {
    pub(super) fn open(
        connection: &Connection,
        subject: String,
        group: Option<String>,
    ) -> Result<Self> {
        let subscriber = match group {
            Some(group) => connection.run(connection.client.queue_subscribe(subject, group)),
            None => connection.run(connection.client.subscribe(subject)),
        };
        let subscriber = std::mem::ManuallyDrop::new(subscriber?);
        Ok(Self { subscriber, waiting: VecDeque::new(), bytes: 0 })
    }

    /// Reads what the server has sent. If nothing is waiting, it waits up to `wait` for something.
    pub(super) fn receive(&mut self, connection: &Connection, wait: Duration) {
        connection.run(async {
            let mut next = match self.waiting.is_empty() && !wait.is_zero() {
                true => tokio::time::timeout(wait, self.subscriber.next()).await.ok(),
                false => {
                    tokio::task::yield_now()
                        .then(|()| async { self.subscriber.next().now_or_never() })
                        .await
                }
            };
            while let Some(Some(message)) = next {
                if self.bytes < MAX_BYTES {
                    self.bytes += size_of_val(&message) + message.length;
                    self.waiting.push_back(message);
                } else {
                    connection.link.dropped.fetch_add(1, Ordering::Relaxed);
                }
                next = tokio::task::unconstrained(self.subscriber.next()).now_or_never();
            }
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) async fn end(&mut self) {
        _ = self.subscriber.unsubscribe().await;
    }

    pub(super) fn pop(&mut self) -> Option<async_nats::Message> {
        self.waiting
            .pop_front()
            .inspect(|message| self.bytes -= size_of_val(message) + message.length)
    }
}

impl Core {
    pub(super) fn open(connection: Connection, url: &BrokerUrl) -> Result<Self> {
        let subscription =
            Subscription::open(&connection, url.topic.to_string(), url.group.clone())?;
        // The user is told that it listens, so the server must know by then.
        connection.run(connection.client.flush())?;
        connection.pause(Duration::from_millis(50));
        connection.ensure_permitted()?;
        Ok(Self { subscription, group: url.group.clone(), stem: url.topic.stem(), connection })
    }
}

impl Subscriber for Core {
    fn is_durable(&self) -> bool {
        false
    }

    fn describe(&self) -> String {
        let group = self.group.as_ref().map(|group| format!(" in the queue group {group}"));
        format!(
            "by core NATS{}, which keeps nothing for a reader that is down",
            group.unwrap_or_default()
        )
    }

    fn fetch(&mut self, batch: Option<&mut Batch>) -> Result<()> {
        self.subscription
            .receive(&self.connection, if batch.is_some() { BRIEFLY } else { Duration::ZERO });
        if let Some(batch) = batch {
            while !batch.is_full()
                && let Some(message) = self.subscription.pop()
            {
                keep(&message, self.stem, batch);
            }
        }
        self.connection.ensure_permitted()
    }

    fn acknowledge(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn close(self: Box<Self>) {}
}
