//! Publishes to NATS, again if need be, until the server has confirmed each message.

use std::time::{Duration, Instant};

use anyhow::Result;
use async_nats::{HeaderMap, HeaderName, HeaderValue, header};
use bytes::Bytes;
use serde_json::Value;

use super::Connection;
use super::subscriber::Subscription;
use crate::batch::Batch;
use crate::broker::Publisher;
use crate::broker::message::{ID_HEADER, Message};
use crate::os;

/// Messages that are sent before their confirmations are waited for.
const WINDOW: usize = 4096;
/// What JetStream has not confirmed after this long is sent again.
const PATIENCE: Duration = Duration::from_secs(10);
/// JetStream's errors for a message, and for headers, that a stream never takes.
const TOO_LARGE: [u64; 2] = [10_054, 10_097];
/// The server drops a client whose line is longer than 4,096 bytes.
const MAX_SUBJECT: usize = 3900;

pub(super) struct Nats {
    stream: Option<String>,
    inbox: String,
    replies: Subscription,
    /// Numbers each message, and in core NATS each echo.
    sent: u64,
    /// Whether the server lets this client send itself a message.
    has_echo: bool,
    connection: Connection,
}

/// What has become of a message.
#[derive(Clone, PartialEq)]
enum Fate {
    Open,
    Sent,
    Taken,
    Refused(String),
}

impl Nats {
    pub(super) fn open(connection: Connection, stream: Option<String>) -> Result<Self> {
        let inbox = connection.client.new_inbox();
        let replies = Subscription::open(&connection, format!("{inbox}.*"), None)?;
        Ok(Self { stream, inbox, replies, sent: 0, has_echo: true, connection })
    }

    /// Sends the messages that are open. `first` is the number of the first.
    fn send(&self, messages: &[Message<'_>], fates: &mut [Fate], first: u64) {
        let client = &self.connection.client;
        self.connection.run(async {
            for ((message, fate), number) in messages.iter().zip(fates).zip(first..) {
                if !matches!(fate, Fate::Open | Fate::Sent) {
                    continue;
                }
                if message.topic.len() > MAX_SUBJECT
                    || message.topic.split('.').any(|it| ["", "*", ">"].contains(&it))
                {
                    *fate = Fate::Refused("its topic is no subject to publish to".into());
                    continue;
                }
                let (subject, mut headers) = (message.topic.to_string(), headers_of(message));
                let payload = Bytes::copy_from_slice(message.payload.unwrap_or_default());
                let sent = if self.stream.is_some() {
                    let reply = format!("{}.{number}", self.inbox);
                    // The stream drops a second copy, even one that another verifier has sent.
                    let id = message.headers.iter().find(|(name, _)| *name == ID_HEADER);
                    let id = id.and_then(|(_, id)| str::from_utf8(id.as_ref()?.get(..32)?).ok());
                    let id =
                        id.map_or_else(|| reply[7..].to_owned(), |id| [id, ":", &subject].concat());
                    HeaderValue::try_from(id)
                        .into_iter()
                        .for_each(|id| headers.insert(header::NATS_MESSAGE_ID, id));
                    client.publish_with_reply_and_headers(subject, reply, headers, payload).await
                } else {
                    client.publish_with_headers(subject, headers, payload).await
                };
                *fate = sent.map_or_else(|cause| Fate::Refused(cause.to_string()), |()| Fate::Sent);
            }
        });
    }

    /// Takes JetStream's answers, until none is to come.
    fn await_answers(&mut self, fates: &mut [Fate], first: u64, generation: u64) -> Result<()> {
        let (mut awaited, mut heard_at) =
            (fates.iter().filter(|fate| **fate == Fate::Sent).count(), Instant::now());
        while awaited > 0
            && generation == self.connection.generation()
            && heard_at.elapsed() < PATIENCE
        {
            self.replies.receive(&self.connection, Duration::from_millis(100));
            while let Some(reply) = self.replies.pop() {
                let fate = number_of(&reply)
                    .and_then(|number| fates.get_mut(number.checked_sub(first)? as usize));
                let Some(fate) = fate.filter(|fate| **fate == Fate::Sent) else { continue };
                *fate = match reply.status {
                    None if reply.payload.starts_with(b"{\"stream\"") => Fate::Taken,
                    _ => self.read_answer(&reply.payload),
                };
                (awaited, heard_at) = (awaited - 1, Instant::now());
            }
            self.connection.ensure_permitted()?;
        }
        Ok(())
    }

    fn read_answer(&self, answer: &[u8]) -> Fate {
        let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
        let why =
            answer["error"]["description"].as_str().unwrap_or("no stream answers for the subject");
        match answer["error"]["err_code"].as_u64() {
            None if answer["seq"].is_u64() && answer["error"].is_null() => Fate::Taken,
            Some(code) if TOO_LARGE.contains(&code) => Fate::Refused(why.into()),
            _ => {
                self.connection.link.fail(why);
                Fate::Open
            }
        }
    }

    /// Whether the server has read all that was sent on this generation of the connection. It reads in
    /// order, so a message to this client's own inbox shows that, and so does the refusal of one.
    fn await_echo(&mut self, generation: u64) -> Result<bool> {
        self.sent += 1;
        let client = &self.connection.client;
        if !self.has_echo {
            self.connection.run(client.flush())?;
            self.connection.pause(Duration::ZERO);
        } else {
            self.connection
                .run(client.publish(format!("{}.{}", self.inbox, self.sent), Bytes::new()))?;
        }
        let mut is_echoed = false;
        while self.has_echo && !is_echoed && generation == self.connection.generation() {
            self.replies.receive(&self.connection, Duration::from_millis(100));
            is_echoed = std::iter::from_fn(|| self.replies.pop())
                .any(|it| number_of(&it) == Some(self.sent));
            let mut denials = os::lock(&self.connection.denials);
            let is_of_inbox =
                |denial: &mut String| denial.to_lowercase().contains(&self.inbox.to_lowercase());
            self.has_echo = denials.extract_if(.., is_of_inbox).count() == 0;
        }
        // The server's refusals reach their list by another task.
        self.connection.pause(Duration::ZERO);
        os::lock(&self.connection.denials)
            .retain(|it| !it.to_lowercase().contains(&self.inbox.to_lowercase()));
        self.connection.ensure_permitted()?;
        Ok(generation == self.connection.generation() && self.connection.is_up())
    }

    fn publish_window(&mut self, messages: &[Message<'_>]) -> Result<Vec<Fate>> {
        let (mut fates, first) = (vec![Fate::Open; messages.len()], self.sent + 1);
        self.sent += messages.len() as u64;
        loop {
            while !self.connection.is_up() {
                self.connection.pause(Duration::from_millis(20));
            }
            let generation = self.connection.generation();
            self.send(messages, &mut fates, first);
            let is_done = if self.stream.is_some() {
                self.await_answers(&mut fates, first, generation)?;
                !fates.iter().any(|fate| matches!(fate, Fate::Open | Fate::Sent))
            } else {
                self.await_echo(generation)?
            };
            if is_done {
                self.connection.link.recover();
                return Ok(fates);
            }
            self.connection.pause(Duration::from_millis(500));
        }
    }
}

impl Publisher for Nats {
    fn describe(&self) -> String {
        match &self.stream {
            Some(stream) => format!("which the JetStream stream {stream} keeps"),
            None => "by core NATS: no stream keeps this subject, so what no subscriber reads at once is lost".into(),
        }
    }

    fn publish(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>> {
        let (messages, mut fates) =
            (Vec::from_iter(batch.iter().map(|it| it.message())), Vec::new());
        for window in messages.chunks(WINDOW) {
            fates.extend(self.publish_window(window)?);
        }
        let refusal =
            |(at, fate)| if let Fate::Refused(why) = fate { Some((at, why)) } else { None };
        Ok(fates.into_iter().enumerate().filter_map(refusal).collect())
    }

    fn idle(&mut self) {
        self.connection.pause(Duration::ZERO);
    }
}

/// [`super::fit`] has left only headers that are text.
fn headers_of(message: &Message<'_>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in &message.headers {
        let value = str::from_utf8(value.unwrap_or_default())
            .ok()
            .and_then(|it| it.parse::<HeaderValue>().ok());
        if let Some((name, value)) = name.parse::<HeaderName>().ok().zip(value) {
            headers.append(name, value);
        }
    }
    headers
}

fn number_of(reply: &async_nats::Message) -> Option<u64> {
    reply.subject.rsplit('.').next()?.parse().ok()
}
