//! Brokers as endpoints: NATS, and with the feature `kafka` Kafka.
//!
//! Each open endpoint has a thread, which drives a [`Subscriber`] or a [`Publisher`]. `source` and
//! `sink` join those threads to the relay by bounded queues, whatever the broker.

#[cfg(feature = "kafka")]
mod kafka;
mod link;
pub(crate) mod message;
mod nats;
mod sink;
mod source;
mod topic;
mod url;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::batch::Batch;
use crate::endpoint::sink::{Sink, SinkOptions};
use crate::endpoint::traits::{StreamName, Traits};
use crate::endpoint::{Endpoint, Source, SourceOptions, Transport};
use link::Link;
use message::Message;
pub(crate) use url::{BrokerUrl, Kind};

/// A broker that does not answer at the start is tried for this long.
const FIRST_CONTACT: Duration = Duration::from_secs(10);

/// Reads a broker's messages. It reconnects by itself, so an error ends the run.
trait Subscriber: Send {
    /// Whether the broker keeps a message until it is acknowledged.
    fn is_durable(&self) -> bool;

    /// How long it may take at the start, until what an earlier reader has left comes again.
    fn delay(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether the broker may still have stored messages to send, so that silence is not idleness.
    fn is_behind(&self) -> bool {
        false
    }

    /// What the user is told of the subscription.
    fn describe(&self) -> String;

    /// Adds what has come to `batch`, and waits briefly if that is nothing. Without a batch there is no
    /// room, and it only keeps the connection alive.
    fn fetch(&mut self, batch: Option<&mut Batch>) -> Result<()>;

    /// Acknowledges the oldest `count` messages that have not been.
    fn acknowledge(&mut self, count: usize) -> Result<()>;

    /// Returns once the broker has the acknowledgements.
    fn close(self: Box<Self>);
}

/// Writes to a broker. It reconnects by itself, so an error ends the run.
trait Publisher: Send {
    fn describe(&self) -> String;

    /// Returns once the broker has taken each message, or has refused it for good. The result has the
    /// positions of those, with the reasons.
    fn publish(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>>;

    /// Keeps the connection alive while there is nothing to publish.
    fn idle(&mut self) {}
}

impl BrokerUrl {
    fn subscribe(&self, link: Arc<Link>) -> Result<Box<dyn Subscriber>> {
        match self.kind {
            Kind::Nats => nats::subscribe(self, link),
            #[cfg(feature = "kafka")]
            Kind::Kafka => kafka::subscribe(self, link),
        }
    }

    fn connect(&self, link: Arc<Link>) -> Result<Box<dyn Publisher>> {
        match self.kind {
            Kind::Nats => nats::connect(self, link),
            #[cfg(feature = "kafka")]
            Kind::Kafka => kafka::connect(self, link),
        }
    }
}

impl Transport for BrokerUrl {
    fn traits(&self) -> Traits {
        Traits {
            is_live: true,
            is_subscription: true,
            has_topics: true,
            has_many_topics: self.topic.prefix().is_some() || self.topic.is_empty(),
            has_text_headers: self.kind == Kind::Nats,
            ..Traits::default()
        }
    }

    fn source(&self, options: SourceOptions<'_>) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::BrokerSource::open(options.inputs)?))
    }

    fn sink(&self, options: SinkOptions) -> Result<Box<dyn Sink>> {
        Ok(Box::new(sink::BrokerSink::open(self, options.access.patience)?))
    }

    fn files_read(&self) -> Vec<PathBuf> {
        self.files().cloned().collect()
    }

    fn stream_name(&self) -> StreamName {
        StreamName::Own(self.topic.to_string())
    }

    fn fit<'a>(&'a self, message: &mut Message<'a>) {
        self.topic.address(message);
        if self.kind == Kind::Nats {
            nats::fit(message);
        }
    }

    fn overlaps(&self, other: &Endpoint) -> bool {
        let other = other.downcast::<Self>();
        other.is_some_and(|other| self.shares_server(other) && self.topic.overlaps(&other.topic))
    }

    fn ensure_known_senders(&self) -> Result<()> {
        // The broker's own permissions say who may publish.
        Ok(())
    }

    fn check_together(&self, inputs: &[&Endpoint], outputs: &[&Endpoint]) -> Result<()> {
        let [from, to] =
            [inputs, outputs].map(|all| all.iter().filter_map(|it| it.downcast::<Self>()));
        let from = Vec::from_iter(from);
        ensure!(
            from.is_empty() || from.len() == inputs.len(),
            "brokers and other inputs cannot be read together; give each kind its own process"
        );
        if let Some(input) = from.iter().find(|input| input.topic.is_empty()) {
            bail!("{input} names no topic to read; write one after the /");
        }
        for (at, input) in from.iter().enumerate().filter(|(_, input)| input.group.is_some()) {
            let is_twin = |other: &&Self| {
                other.shares_server(input)
                    && (&other.topic, &other.group) == (&input.topic, &input.group)
            };
            ensure!(
                !from[..at].iter().any(is_twin),
                "{input} is read twice by one group, so each reader would get only some of its messages; list the outputs in one `to`, or name another group"
            );
        }
        for output in to {
            output
                .topic
                .ensure_writable(!from.is_empty())
                .map_err(|why| anyhow::anyhow!("{output} {why}"))?;
            ensure!(
                output.group.is_none() && output.idle.is_none(),
                "{output} is an output, and takes no group or idle"
            );
            let is_fed =
                |input: &&&Self| input.shares_server(output) && output.topic.feeds(&input.topic);
            if let Some(input) = from.iter().find(is_fed) {
                bail!(
                    "what is written to {output} would be read again from {input}; write to another topic"
                );
            }
        }
        Ok(())
    }
}
