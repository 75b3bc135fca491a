//! Kafka, on librdkafka, which has its own threads and reconnects by itself.

mod consumer;
mod headers;
mod producer;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use super::link::Link;
use super::url::read_text;
use super::{BrokerUrl, FIRST_CONTACT};
use crate::os::lock;
pub(super) use consumer::subscribe;
pub(super) use producer::connect;

/// Takes a client's complaints.
struct Complaints {
    link: Arc<Link>,
    /// The latest, and whether trying again cannot help.
    latest: Mutex<Option<(String, bool)>>,
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, Fatal, SSL};
        let code = error.rdkafka_error_code();
        let mut latest = lock(&self.latest);
        if code != Some(AllBrokersDown) || latest.is_none() {
            let is_final = matches!(code, Some(Authentication | SSL | Fatal));
            *latest = Some((reason.into(), is_final));
        }
        // One broker of several may well be down.
        if code == Some(AllBrokersDown) {
            self.link.fail(latest.as_ref().map_or(reason, |(why, _)| why));
        }
    }
}

impl Complaints {
    fn new(link: Arc<Link>) -> Self {
        Self { link, latest: None.into() }
    }

    /// Asks the cluster something until it answers, as it must at the start.
    fn first_contact<T>(&self, mut ask: impl FnMut(Duration) -> KafkaResult<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            let cause = match ask(Duration::from_millis(500)) {
                Ok(answer) => return Ok(answer).inspect(|_| self.link.recover()),
                Err(cause) => cause,
            };
            let (why, is_final) = lock(&self.latest).clone().unwrap_or((cause.to_string(), false));
            ensure!(!is_final && began.elapsed() < FIRST_CONTACT, "{why}");
        }
    }
}

/// The settings of a client: `usual`, the URL's, those of its file, and then `fixed`, which the file may not name.
fn settings(
    url: &BrokerUrl,
    usual: &[(&str, &str)],
    fixed: &[(&str, &str)],
) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    config.set_log_level(RDKafkaLogLevel::Emerg);
    config.set("bootstrap.servers", url.addresses().join(",")).set("client.id", "sigcast");
    config.set("reconnect.backoff.max.ms", "1000").set("socket.keepalive.enable", "true");
    config.set("socket.nagle.disable", "true").set("enable.metrics.push", "false");
    usual.iter().for_each(|(name, value)| _ = config.set(*name, *value));
    let protocol = match (url.user.as_ref(), url.password()?) {
        (Some(user), Some(password)) => {
            config.set("sasl.mechanism", url.sasl.as_deref().unwrap_or("PLAIN"));
            config.set("sasl.username", &*user.0).set("sasl.password", &*password.0);
            ["SASL_PLAINTEXT", "SASL_SSL"]
        }
        (None, None) if url.sasl.is_none() => ["PLAINTEXT", "SSL"],
        _ => {
            bail!("a login needs a user, as in kafka://USER@HOST, and a password or password_file")
        }
    };
    config.set("security.protocol", protocol[usize::from(url.needs_tls())]);
    for (name, file) in
        [("ssl.ca.pem", &url.ca), ("ssl.certificate.pem", &url.cert), ("ssl.key.pem", &url.key)]
    {
        if let Some(path) = file {
            config.set(name, &*read_text(path)?);
        }
    }
    if let Some(path) = &url.config {
        for (line, number) in read_text(path)?.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let place = || format!("line {number} of {}", path.display());
            let (name, value) =
                line.split_once('=').with_context(|| format!("{} is not NAME=VALUE", place()))?;
            ensure!(
                fixed.iter().all(|(own, _)| *own != name.trim()),
                "{} sets {}, which sigcast decides",
                place(),
                name.trim()
            );
            config.set(name.trim(), value.trim());
        }
    }
    fixed.iter().for_each(|(name, value)| _ = config.set(*name, *value));
    Ok(config)
}

/// The library's own text for a wrong setting repeats its value, which may be a secret.
fn without_value(cause: KafkaError) -> anyhow::Error {
    match cause {
        KafkaError::ClientConfig(_, _, name, _) => {
            anyhow!("librdkafka has no setting {name:.60}, or refuses its value")
        }
        other => anyhow!("{other}"),
    }
}
