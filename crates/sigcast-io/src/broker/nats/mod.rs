//! NATS. A thread's client runs only while that thread waits in [`Connection::run`].
//!
//! JetStream is spoken here as plain requests. The client's own reader takes a stored message with a
//! status line for the server's word, so any publisher could stop it.

mod jetstream;
mod publisher;
mod subscriber;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use async_nats::{
    Client, ConnectErrorKind, ConnectOptions, Event, RequestErrorKind, ServerAddr, ServerError,
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::link::Link;
use super::message::{Message, RECORD_KEY_HEADER};
use super::url::read_text;
use super::{BrokerUrl, FIRST_CONTACT, Publisher, Subscriber};
use crate::batch::Batch;
use crate::{console, os, tls};

/// How long a fetch waits for the first message.
const BRIEFLY: Duration = Duration::from_millis(5);

struct Connection {
    client: Client,
    link: Arc<Link>,
    /// What the server has forbidden, in its words.
    denials: Arc<Mutex<Vec<String>>>,
    runtime: Runtime,
}

pub(super) fn subscribe(url: &BrokerUrl, link: Arc<Link>) -> Result<Box<dyn Subscriber>> {
    let connection = Connection::open(url, link)?;
    // Without a group, a reader wants what is published from now on.
    let wants = url.jetstream.or(url.group.is_none().then_some(false));
    Ok(match connection.find_stream(url.topic.as_str(), wants)? {
        Some(stream) => Box::new(jetstream::Consumer::open(connection, url, stream)?),
        None => Box::new(subscriber::Core::open(connection, url)?),
    })
}

pub(super) fn connect(url: &BrokerUrl, link: Arc<Link>) -> Result<Box<dyn Publisher>> {
    let connection = Connection::open(url, link)?;
    let subjects = match url.topic.prefix() {
        None if !url.topic.is_empty() => url.topic.to_string(),
        prefix => format!("{}>", prefix.unwrap_or_default()),
    };
    let stream = connection.find_stream(&subjects, url.jetstream)?;
    Ok(Box::new(publisher::Nats::open(connection, stream)?))
}

/// Makes a message what a subscriber will get.
pub(super) fn fit(message: &mut Message<'_>) {
    static TOLD: std::sync::Once = std::sync::Once::new();
    message.headers.extend(message.key.take().map(|key| (RECORD_KEY_HEADER, Some(key))));
    message.payload.get_or_insert_default();
    message.headers.retain_mut(|(name, value)| {
        let text = str::from_utf8(value.get_or_insert_default()).ok();
        let is_name = !name.is_empty() && name.bytes().all(|it| it.is_ascii_graphic() && it != b':');
        let is_text = is_name && text.is_some_and(|it| it.trim() == it && !it.contains(['\r', '\n']));
        if !is_text {
            TOLD.call_once(|| console::warning("a key or a header that is not plain text is left out, since NATS cannot carry it"));
        }
        // These are orders to the server, such as to purge a stream, and were meant for another hop.
        is_text && !name.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("nats-"))
    });
}

/// Copies a message that has come.
fn keep(message: &async_nats::Message, stem: usize, batch: &mut Batch) {
    let named = message.headers.iter().flat_map(|headers| headers.iter());
    let headers = named
        .flat_map(|(name, values)| values.iter().map(move |it| (name.as_ref(), Some(it.as_ref()))));
    let (topic, payload) = (message.subject.as_str().into(), Some(&message.payload[..]));
    batch.push_message(&Message {
        topic,
        stem,
        headers: headers.collect(),
        payload,
        ..Message::default()
    });
}

impl Connection {
    fn open(url: &BrokerUrl, link: Arc<Link>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let servers = url.addresses().into_iter().map(|address| address.parse::<ServerAddr>());
        let (servers, began) = (servers.collect::<Result<Vec<_>, _>>()?, Instant::now());
        let denials = Arc::<Mutex<Vec<String>>>::default();
        let client = loop {
            let (own_link, own_denials) = (link.clone(), denials.clone());
            let options = options(url)?.event_callback(move |event| {
                note(event, &own_link, &own_denials);
                async {}
            });
            let cause = match runtime.block_on(options.connect(&servers)) {
                Ok(client) => break client,
                Err(cause) => cause,
            };
            match cause.kind() {
                ConnectErrorKind::Io | ConnectErrorKind::TimedOut
                    if began.elapsed() < FIRST_CONTACT
                        && !cause.to_string().contains("certificate") =>
                {
                    link.fail(&cause);
                    std::thread::sleep(Duration::from_millis(200));
                }
                ConnectErrorKind::AuthorizationViolation => {
                    bail!(
                        "the server refuses the login; check the user, the password, the token or creds"
                    )
                }
                _ if url.needs_tls() || cause.to_string().contains("certificate") => {
                    bail!(
                        "{cause}; for TLS, ?ca=FILE names whom to trust, and ?tls=false sends a password in the clear"
                    )
                }
                _ => bail!("{cause}"),
            }
        };
        link.recover();
        Ok(Self { client, link, denials, runtime })
    }

    fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// Lets the client read and write for a moment, or with no time for as long as it has work.
    fn pause(&self, time: Duration) {
        self.run(async {
            match time.is_zero() {
                true => tokio::task::yield_now().await,
                false => tokio::time::sleep(time).await,
            }
        });
    }

    /// Changes with each new connection. What was on its way on the old one may be lost.
    fn generation(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    fn is_up(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// Fails if the server has forbidden something.
    fn ensure_permitted(&self) -> Result<()> {
        os::lock(&self.denials)
            .first()
            .map_or(Ok(()), |denial| Err(anyhow!("the server says: {denial}")))
    }

    /// Asks JetStream. The answer is `None` if the server or the account has none.
    fn ask(&self, operation: &str, body: &Value) -> Result<Option<Value>> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        match self.run(self.client.request(format!("$JS.API.{operation}"), body.into())) {
            Ok(reply) => {
                serde_json::from_slice(&reply.payload).context("JetStream's answer is no JSON")
            }
            Err(cause) if cause.kind() == RequestErrorKind::NoResponders => Ok(None),
            Err(cause) => self.ensure_permitted().and(Err(anyhow!("JetStream: {cause}"))),
        }
    }

    /// The stream that keeps these subjects. Unless the user `wants` or refuses one, there may be none.
    fn find_stream(&self, subjects: &str, wants: Option<bool>) -> Result<Option<String>> {
        /// The error of an account that has no JetStream.
        const NOT_ENABLED: u64 = 10_039;
        if wants == Some(false) {
            return Ok(None);
        }
        let hint = "it is not known whether a stream keeps the subject; give ?jetstream=false for core NATS";
        let answer = self
            .ask("STREAM.NAMES", &json!({ "subject": subjects }))
            .context(hint)?
            .unwrap_or_default();
        if let Some(error) = answer.get("error").filter(|error| error["err_code"] != NOT_ENABLED) {
            bail!("{hint}: {}", error["description"]);
        }
        match answer["streams"].as_array().map_or(&[][..], Vec::as_slice) {
            [] if wants.is_none() => Ok(None),
            [] => bail!("no JetStream stream keeps this subject"),
            several => {
                Ok(Some(Vec::from_iter(several.iter().filter_map(Value::as_str)).join(", ")))
            }
        }
    }
}

fn note(event: Event, link: &Link, denials: &Mutex<Vec<String>>) {
    match event {
        Event::Disconnected => link.fail("the connection is lost"),
        Event::Connected => link.recover(),
        Event::SlowConsumer(_) => _ = link.dropped.fetch_add(1, Ordering::Relaxed),
        Event::ServerError(ServerError::Other(text))
            if text.to_lowercase().contains("permissions violation") =>
        {
            let mut denials = os::lock(denials);
            denials.truncate(7);
            denials.push(text);
        }
        Event::ClientError(cause) if link.is_down() => link.fail(cause),
        _ => {}
    }
}

fn options(url: &BrokerUrl) -> Result<ConnectOptions> {
    let identity = url.cert.as_deref().zip(url.key.as_deref());
    let options = ConnectOptions::new()
        .name("sigcast")
        .ping_interval(Duration::from_secs(5))
        .request_timeout(Some(Duration::from_secs(5)))
        .reconnect_delay_callback(|attempts| {
            Duration::from_millis(50 * attempts.saturating_sub(1).min(20) as u64)
        });
    // A server that demands TLS gets it in any case, under the system's certificates.
    let options = match url.needs_tls() {
        true => options
            .require_tls(true)
            .tls_client_config(tls::client_config(url.ca.as_deref(), identity)?),
        false => options,
    };
    let expose = |secret: super::url::Secret| secret.0.to_string();
    let options = match (url.user.clone().map(expose), url.password()?.map(expose)) {
        (Some(user), Some(password)) => options.user_and_password(user, password),
        (Some(token), None) | (None, Some(token)) => options.token(token),
        (None, None) => options,
    };
    let Some(path) = &url.creds else { return Ok(options) };
    let text = read_text(path)?;
    match text.lines().map(str::trim).find(|line| line.starts_with("SU")) {
        Some(seed) if !text.contains("JWT-") => Ok(options.nkey(seed.into())),
        _ => options
            .credentials(&text)
            .map_err(|_| anyhow!("{} holds no user's JWT or seed", path.display())),
    }
}
