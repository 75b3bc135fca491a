//! A pull consumer of JetStream. The server sends only what is asked for, and keeps it until it is acknowledged.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use async_nats::{StatusCode, Subject};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};

use super::subscriber::Subscription;
use super::{BRIEFLY, Connection, keep};
use crate::batch::Batch;
use crate::broker::message::Message;
use crate::broker::{BrokerUrl, Subscriber};

const PULLED_MESSAGES: u64 = 2048;
const PULLED_BYTES: u64 = 4 << 20;
/// The server ends a pull after this long.
const PULL_TIME: Duration = Duration::from_secs(2);
/// What a killed reader held goes to another after this long.
const ACK_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Consumer {
    stream: String,
    name: String,
    subject: String,
    stem: usize,
    is_shared: bool,
    inbox: String,
    subscription: Subscription,
    /// The messages that the open pull may still bring, and when it is given up.
    pull: Option<(u64, Instant)>,
    /// No pull is sent before this.
    calm_until: Instant,
    limits: Limits,
    /// The generation of the connection on which the consumer was last seen to be there.
    checked: Option<u64>,
    /// The subjects that acknowledge what has been fetched, each with the time of its last sign of life.
    held: VecDeque<(Subject, Instant)>,
    /// Whether another reader held messages when this one began.
    finds_held: bool,
    is_behind: bool,
    connection: Connection,
}

/// What the consumer's settings allow.
#[derive(Clone, Copy, Default)]
struct Limits {
    messages: u64,
    bytes: u64,
    time: Duration,
    ack_wait: Duration,
}

impl Consumer {
    pub(super) fn open(connection: Connection, url: &BrokerUrl, stream: String) -> Result<Self> {
        ensure!(
            !stream.contains(','),
            "the streams {stream} each keep a part of this subject; read each as an input of its own"
        );
        let inbox = connection.client.new_inbox();
        let own_name = || format!("sigcast-{}", inbox.rsplit('.').next().unwrap_or_default());
        let mut consumer = Self {
            stream,
            name: url.group.clone().unwrap_or_else(own_name),
            subject: url.topic.to_string(),
            stem: url.topic.stem(),
            is_shared: url.group.is_some(),
            subscription: Subscription::open(&connection, inbox.clone(), None)?,
            inbox,
            pull: None,
            calm_until: Instant::now(),
            limits: Limits::default(),
            checked: Some(connection.generation()),
            held: VecDeque::new(),
            finds_held: false,
            is_behind: false,
            connection,
        };
        let info = consumer.find_or_make()?;
        consumer.finds_held = info["num_ack_pending"].as_u64() > Some(0);
        consumer.is_behind = info["num_pending"].as_u64() > Some(0);
        consumer.take_settings(&info["config"]).map(|()| consumer)
    }

    fn ask(&self, operation: &str, body: &Value) -> Result<Value> {
        let answer = self.connection.ask(operation, body)?.context("JetStream does not answer")?;
        match answer.get("error") {
            Some(error) if error["code"] != 404 => {
                bail!("JetStream says: {}", error["description"])
            }
            _ => Ok(answer),
        }
    }

    /// A consumer that exists keeps its settings.
    fn find_or_make(&self) -> Result<Value> {
        let Self { stream, name, subject, .. } = self;
        let found = self.ask(&format!("CONSUMER.INFO.{stream}.{name}"), &Value::Null)?;
        if found.get("error").is_none() {
            return Ok(found);
        }
        let mut config = json!({
            "durable_name": name,
            "filter_subject": subject,
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": ACK_WAIT.as_nanos() as u64,
            "max_ack_pending": 65_536,
        });
        if !self.is_shared {
            config["inactive_threshold"] = (Duration::from_secs(300).as_nanos() as u64).into();
        }
        let request = json!({ "stream_name": stream, "config": config });
        let made = self.ask(&format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"), &request)?;
        ensure!(made.get("error").is_none(), "JetStream says: {}", made["error"]["description"]);
        Ok(made)
    }

    fn take_settings(&mut self, config: &Value) -> Result<()> {
        let (name, advice) = (&self.name, "name another group");
        let filter = config["filter_subject"].as_str().unwrap_or_default();
        ensure!(
            filter == self.subject,
            "the consumer {name} reads {filter:?}, not this subject; {advice}"
        );
        ensure!(
            config["ack_policy"] == "explicit"
                && config["deliver_subject"].is_null()
                && config["headers_only"] != true,
            "the consumer {name} is no pull consumer with explicit acknowledgements and payloads; {advice}"
        );
        let most = |setting: &str, wanted: u64| {
            config[setting].as_u64().filter(|&it| it > 0).map_or(wanted, |it| it.min(wanted))
        };
        // A pull that is smaller than one message would never bring it.
        let bytes = PULLED_BYTES.max(2 * self.connection.client.max_payload() as u64);
        self.limits = Limits {
            messages: most("max_batch", PULLED_MESSAGES),
            bytes: most("max_bytes", bytes),
            time: Duration::from_nanos(most("max_expires", PULL_TIME.as_nanos() as u64)),
            ack_wait: Duration::from_nanos(most("ack_wait", u64::MAX)),
        };
        Ok(())
    }

    /// After a new connection or a strange answer, the consumer may be gone.
    fn check(&mut self, batch: &mut Batch) -> Result<()> {
        let generation = self.connection.generation();
        let found = self.find_or_make().and_then(|info| self.rescue(&info, batch).map(|()| info));
        match found {
            Ok(info) => {
                (self.checked, self.pull) = (Some(generation), None);
                self.connection.link.recover();
                self.take_settings(&info["config"])
            }
            Err(cause) => {
                self.connection.link.fail(format_args!("{cause:#}"));
                self.calm_until = Instant::now() + Duration::from_millis(500);
                self.connection.ensure_permitted()
            }
        }
    }

    /// The client drops its connection at a message whose headers are not text, and would do so at each
    /// redelivery. So the oldest messages that wait are asked for as JSON, and such a one is passed on
    /// with the headers as they are read here.
    fn rescue(&mut self, info: &Value, batch: &mut Batch) -> Result<()> {
        let sequence = |of: &str| info[of]["stream_seq"].as_u64().unwrap_or(0);
        let (mut next, last) = (sequence("ack_floor") + 1, sequence("delivered"));
        for _ in 0..info["num_ack_pending"].as_u64().unwrap_or(0).min(2 * PULLED_MESSAGES) {
            let request = json!({ "seq": next, "next_by_subj": self.subject });
            let stored =
                self.ask(&format!("STREAM.MSG.GET.{}", self.stream), &request)?["message"].take();
            let Some(sequence) =
                stored["seq"].as_u64().filter(|&it| it <= last && !batch.is_full())
            else {
                break;
            };
            let bytes =
                |name: &str| BASE64_STANDARD.decode(stored[name].as_str().unwrap_or_default());
            let headers = bytes("hdrs")?;
            if !is_readable(&headers) {
                let (topic, payload) =
                    (stored["subject"].as_str().unwrap_or_default().into(), bytes("data")?);
                let lines = headers.split(|&byte| byte == b'\n').skip(1);
                let headers = Vec::from_iter(lines.filter_map(|line| {
                    let colon = memchr::memchr(b':', line)?;
                    Some((
                        str::from_utf8(&line[..colon]).ok()?,
                        Some(line[colon + 1..].trim_ascii()),
                    ))
                }));
                let message = Message {
                    topic,
                    stem: self.stem,
                    headers,
                    payload: Some(&payload),
                    ..Message::default()
                };
                batch.push_message(&message);
                let reply = format!("$JS.ACK.{}.{}.1.{sequence}.0.0.0", self.stream, self.name);
                self.held.push_back((reply.into(), Instant::now()));
            }
            next = sequence + 1;
        }
        Ok(())
    }

    fn send_pull(&mut self) -> Result<()> {
        let Limits { messages, bytes, time, .. } = self.limits;
        let request =
            json!({ "batch": messages, "max_bytes": bytes, "expires": time.as_nanos() as u64 });
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", self.stream, self.name);
        let sending = self.connection.client.publish_with_reply(
            subject,
            self.inbox.clone(),
            request.to_string().into(),
        );
        self.connection.run(sending)?;
        self.pull = Some((messages, Instant::now() + time + PULL_TIME));
        Ok(())
    }

    /// Takes the server's word on the open pull.
    fn take_status(&mut self, status: &async_nats::Message) {
        let text = status.description.as_deref().unwrap_or_default();
        let is_usual = matches!(status.status, Some(StatusCode::TIMEOUT | StatusCode::NOT_FOUND))
            || text.contains("Exceeds MaxBytes")
            || text.contains("Batch Completed");
        self.is_behind &= status.status != Some(StatusCode::TIMEOUT);
        self.pull = None;
        if !is_usual {
            self.connection
                .link
                .fail(format_args!("the consumer {} does not deliver ({text})", self.name));
            (self.checked, self.calm_until) = (None, Instant::now() + Duration::from_millis(500));
        }
    }

    /// While an output is slow, the server must not give what is held here to another reader.
    fn report_progress(&mut self) -> Result<()> {
        let is_due =
            self.held.front().is_some_and(|(_, since)| since.elapsed() > self.limits.ack_wait / 3);
        if is_due && self.connection.is_up() {
            let (client, now) = (&self.connection.client, Instant::now());
            self.connection.run(async {
                for (subject, since) in &mut self.held {
                    *since = now;
                    client.publish(subject.clone(), Bytes::from_static(b"+WPI")).await?;
                }
                anyhow::Ok(())
            })?;
        }
        Ok(())
    }
}

impl Subscriber for Consumer {
    fn is_durable(&self) -> bool {
        true
    }

    fn delay(&self) -> Duration {
        let redelivery = self.limits.ack_wait.min(6 * ACK_WAIT) + PULL_TIME;
        if self.finds_held { redelivery } else { Duration::ZERO }
    }

    fn is_behind(&self) -> bool {
        self.is_behind
    }

    fn describe(&self) -> String {
        let place = if self.is_shared {
            format!("as its consumer {}", self.name)
        } else {
            "from its start".into()
        };
        format!("by the JetStream stream {}, {place}", self.stream)
    }

    fn fetch(&mut self, batch: Option<&mut Batch>) -> Result<()> {
        self.report_progress()?;
        let Some(batch) = batch else {
            self.subscription.receive(&self.connection, Duration::ZERO);
            return Ok(());
        };
        self.subscription.receive(&self.connection, BRIEFLY);
        let now = Instant::now();
        while !batch.is_full() {
            let Some(mut message) = self.subscription.pop() else { break };
            // Only a stored message has a subject for its acknowledgement.
            let Some(reply) = message.reply.take() else {
                self.take_status(&message);
                continue;
            };
            keep(&message, self.stem, batch);
            // That subject ends in the number of messages that are still to come.
            self.is_behind = !reply.ends_with(".0");
            self.held.push_back((reply, now));
            self.pull =
                self.pull.filter(|(left, _)| *left > 1).map(|(left, until)| (left - 1, until));
        }
        if self.pull.is_some_and(|(_, until)| now > until) {
            (self.pull, self.checked) =
                (None, self.checked.filter(|_| !self.subscription.is_empty()));
        }
        if self.connection.is_up() && now >= self.calm_until && self.subscription.is_empty() {
            match self.checked == Some(self.connection.generation()) {
                true if self.pull.is_none() => self.send_pull()?,
                true => {}
                false => self.check(batch)?,
            }
        }
        self.connection.ensure_permitted()
    }

    fn acknowledge(&mut self, count: usize) -> Result<()> {
        let (client, done) = (&self.connection.client, self.held.drain(..count));
        if count == 0 {
            return Ok(());
        }
        self.connection.run(async {
            for (subject, _) in done {
                client.publish(subject, Bytes::new()).await?;
            }
            Ok(())
        })
    }

    fn close(mut self: Box<Self>) {
        // What was fetched and not passed on goes to the next reader at once.
        let waiting =
            std::iter::from_fn(|| self.subscription.pop()).filter_map(|message| message.reply);
        let unused =
            Vec::from_iter(self.held.iter().map(|(subject, _)| subject.clone()).chain(waiting));
        self.connection.run(self.subscription.end());
        for subject in unused {
            _ = self
                .connection
                .run(self.connection.client.publish(subject, Bytes::from_static(b"-NAK")));
        }
        // The answer shows that the server has read all before it.
        let operation = if self.is_shared { "INFO" } else { "DELETE" };
        _ = self.ask(&format!("CONSUMER.{operation}.{}.{}", self.stream, self.name), &Value::Null);
    }
}

/// Whether the client can parse a message's headers.
fn is_readable(headers: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(headers) else { return false };
    let mut lines = text.lines();
    let has_status = |line: &str| {
        let status = line.strip_prefix("NATS/1.0").and_then(|rest| rest.trim().split(' ').next());
        status
            .is_some_and(|status| status.is_empty() || status.trim().parse::<StatusCode>().is_ok())
    };
    let mut may_continue = false;
    lines.next().is_none_or(has_status)
        && lines.all(|line| {
            let continues = std::mem::replace(&mut may_continue, !line.is_empty())
                && line.starts_with(char::is_whitespace);
            let name = line.split_once(':').map(|(name, _)| name.parse::<async_nats::HeaderName>());
            line.is_empty() || continues || name.is_some_and(|name| name.is_ok())
        })
}
