//! Asks a server for a receipt, again where that may help, and verifies what it gives.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use sigcast::Timestamp;
use sigcast::key::PublicKey;
use sigcast::receipt::{Receipt, Refusal, Request};
use sigcast_io::units;
use ureq::http::{StatusCode, Uri, header};
use zeroize::Zeroizing;

use crate::http;

const MAX_REPLY: u64 = 1 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub enum Failure {
    /// The server answered, with something that proves nothing.
    Unverified(Refusal, Option<Box<Receipt>>),
    /// The receipt is genuine, but its time is not the present.
    Misdated(Timestamp),
    /// It did not, and other files would fare no better.
    Server(anyhow::Error),
}

pub struct ReceiptClient {
    agent: ureq::Agent,
    url: Uri,
    keys: Vec<PublicKey>,
    pub authorization: Option<Zeroizing<String>>,
    pub retries: u32,
    /// How far a receipt's time may be from the local clock.
    pub max_skew: Option<Duration>,
    /// Once it is set, nothing is tried again.
    pub gives_up: Arc<AtomicBool>,
}

/// Why one attempt failed, and the least wait before another, if one could succeed.
struct Setback(anyhow::Error, Option<Duration>);

impl ReceiptClient {
    pub fn new(
        server: &str,
        keys: Vec<PublicKey>,
        authority: Option<&Path>,
        (timeout, connections): (Duration, usize),
    ) -> Result<Self> {
        let base = server.trim().trim_end_matches('/').trim_end_matches("/v1/receipts");
        let scheme = if base.contains("://") { "" } else { "http://" };
        let url = http::parse_url(&format!("{scheme}{base}/v1/receipts"))
            .filter(|url| url.query().is_none());
        let url = url.context(
            "--server is a URL such as https://receipts.example.org or http://127.0.0.1:8420",
        )?;
        ensure!(!base.contains('@'), "--server takes no password; give a token with --token-file");
        Ok(Self {
            agent: http::agent(&url, authority, (timeout, connections))?,
            url,
            keys,
            authorization: None,
            retries: 0,
            max_skew: None,
            gives_up: Arc::default(),
        })
    }

    /// Whether requests are encrypted, or stay on this host.
    pub fn is_private(&self) -> bool {
        self.url.scheme_str() == Some("https") || http::is_local(&self.url)
    }

    pub fn get(&self, sha256: [u8; 32]) -> Result<Receipt, Failure> {
        let nonce = Request::nonce().map_err(|cause| Failure::Server(cause.into()))?;
        let body =
            json!({ "sha256": hex::encode(sha256), "nonce": hex::encode(nonce) }).to_string();
        let (asked, mut pause, mut retries) = (units::now(), FIRST_PAUSE, 0);
        let reply = loop {
            match self.post(&body) {
                Ok(reply) => break reply,
                // Spread out, so that clients who were turned away together do not return together.
                Err(Setback(_, Some(least)))
                    if retries < self.retries && !self.gives_up.load(Ordering::Relaxed) =>
                {
                    std::thread::sleep(least + pause.mul_f64(fastrand::f64()))
                }
                Err(Setback(cause, _)) => {
                    let tries = if retries > 0 {
                        format!(", after {} attempts", retries + 1)
                    } else {
                        String::new()
                    };
                    return Err(Failure::Server(
                        cause.context(format!("no receipt from {}{tries}", self.url)),
                    ));
                }
            }
            (pause, retries) = (LONGEST_PAUSE.min(2 * pause), retries + 1);
        };
        let receipt =
            Receipt::parse(&reply).map_err(|refusal| Failure::Unverified(refusal, None))?;
        let key = key_of(&receipt, &self.keys);
        match receipt.verify(key, &Request::receipt(sha256, nonce)) {
            // A replica's key that has expired still signs for its own days, fresh nonce and all.
            Ok(())
                if self.max_skew.is_some_and(|skew| {
                    !(asked.saturating_sub(skew)..=units::now().saturating_add(skew))
                        .contains(&receipt.time())
                }) =>
            {
                Err(Failure::Misdated(receipt.time()))
            }
            Ok(()) => Ok(receipt),
            Err(refusal) => Err(Failure::Unverified(refusal, Some(receipt.into()))),
        }
    }

    fn post(&self, body: &str) -> Result<Vec<u8>, Setback> {
        let broken = |cause: ureq::Error| {
            let is_lasting = match &cause {
                ureq::Error::Io(cause) => cause.kind() == std::io::ErrorKind::InvalidData,
                ureq::Error::Timeout(_) | ureq::Error::ConnectionFailed => false,
                _ => true,
            };
            let hints = [
                (
                    "CaUsedAsEndEntity",
                    "; make the server's certificate with `-addext basicConstraints=CA:FALSE`",
                ),
                ("certificate", "; --ca FILE names whom to trust"),
                ("corrupt message", "; the server may speak http://"),
                ("http parse", "; the server may speak https://"),
            ];
            let hint = hints
                .iter()
                .find(|(sign, _)| cause.to_string().contains(sign))
                .map_or("", |(_, hint)| hint);
            Setback(anyhow!("{cause}{hint}"), (!is_lasting).then_some(Duration::ZERO))
        };
        let mut request = self.agent.post(&self.url).content_type("application/json");
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, &**authorization);
        }
        let mut response = request.send(body).map_err(broken)?;
        let reply =
            response.body_mut().with_config().limit(MAX_REPLY).read_to_vec().map_err(broken)?;
        let status = response.status();
        if status == StatusCode::OK {
            return Ok(reply);
        }
        let problem = serde_json::from_slice::<Value>(&reply).unwrap_or_default();
        let detail: String = problem["detail"]
            .as_str()
            .map_or_else(String::new, |detail| format!(": {detail:.200}"));
        let hint = if status == StatusCode::UNAUTHORIZED { "; see --token-file" } else { "" };
        let asked = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let may_pass = status.is_server_error()
            || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT);
        let wait = may_pass.then(|| Duration::from_secs(asked.unwrap_or(0)).min(LONGEST_PAUSE));
        Err(Setback(anyhow!("it answered {status}{detail}{hint}"), wait))
    }
}

/// Of at least one key, the one that a receipt names, or else the first, under which it then fails.
pub fn key_of<'a>(receipt: &Receipt, keys: &'a [PublicKey]) -> &'a PublicKey {
    keys.iter().find(|key| key.id() == receipt.key()).unwrap_or(&keys[0])
}
