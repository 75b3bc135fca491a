//! Asks a server for a receipt, again where that may help, and verifies what it gives.

use std::io::ErrorKind::InvalidData;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use sigcast::Timestamp;
use sigcast::receipt::{Receipt, Refusal, Request};
use sigcast::trust::Keys;
use sigcast_io::clock;
use tokio_rustls::rustls::{self, CertificateError};
use ureq::http::{StatusCode, Uri, header};
use zeroize::Zeroizing;

use super::stored;
use crate::http;

const MAX_REPLY: u64 = 1 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub enum Failure {
    /// The server answered, with something that proves nothing.
    Unverified(Refusal, Option<Box<Receipt>>),
    /// The receipt is genuine, but its time is not the present.
    Misdated(Timestamp),
    /// The server gave no answer, and other files would fare no better.
    Server(anyhow::Error),
}

pub struct ReceiptClient {
    agent: ureq::Agent,
    url: Uri,
    keys: Keys,
    pub authorization: Option<Zeroizing<String>>,
    pub retries: u32,
    /// How far a receipt's time may be from the local clock.
    pub max_skew: Option<Duration>,
    /// Once this flag is set, nothing is tried again.
    pub gives_up: Arc<AtomicBool>,
}

struct FailedAttempt {
    cause: anyhow::Error,
    /// The least wait before another attempt, if one could succeed.
    retry_after: Option<Duration>,
}

impl ReceiptClient {
    pub fn new(
        server: &str,
        keys: Keys,
        authority: Option<&Path>,
        timeout: Duration,
        connections: usize,
    ) -> Result<Self> {
        let base = server.trim().trim_end_matches('/').trim_end_matches("/v1/receipts");
        let scheme = if base.contains("://") { "" } else { "http://" };
        let url = http::parse_url(&format!("{scheme}{base}/v1/receipts"));
        let usage =
            "--server is a URL such as https://receipts.example.org or http://127.0.0.1:8420";
        let url = url.filter(|url| url.query().is_none()).context(usage)?;
        ensure!(!base.contains('@'), "--server takes no password; give a token with --token-file");
        Ok(Self {
            agent: http::agent(&url, authority, timeout, connections)?,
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
        let (asked, mut pause, mut retries) = (clock::now(), FIRST_PAUSE, 0);
        let reply = loop {
            let FailedAttempt { cause, retry_after } = match self.post(&body) {
                Ok(reply) => break reply,
                Err(failed) => failed,
            };
            let may_retry = retries < self.retries && !self.gives_up.load(Ordering::Relaxed);
            let Some(least) = retry_after.filter(|_| may_retry) else {
                let tries =
                    if retries > 0 { &format!(", after {} attempts", retries + 1) } else { "" };
                let cause = cause.context(format!("no receipt from {}{tries}", self.url));
                return Err(Failure::Server(cause));
            };
            // Spread out, so that clients who were turned away together do not return together.
            std::thread::sleep(least + pause.mul_f64(fastrand::f64()));
            (pause, retries) = (LONGEST_PAUSE.min(2 * pause), retries + 1);
        };
        let receipt =
            Receipt::parse(&reply).map_err(|refusal| Failure::Unverified(refusal, None))?;
        if let Err(refusal) = stored::verify(&receipt, Request::receipt(sha256, nonce), &self.keys)
        {
            return Err(Failure::Unverified(refusal, Some(receipt.into())));
        }
        // A replica's key that has expired still signs for its own days, fresh nonce and all.
        let present = |skew| asked.saturating_sub(skew)..=clock::now().saturating_add(skew);
        if self.max_skew.is_some_and(|skew| !present(skew).contains(&receipt.time())) {
            return Err(Failure::Misdated(receipt.time()));
        }
        Ok(receipt)
    }

    fn post(&self, body: &str) -> Result<Vec<u8>, FailedAttempt> {
        let mut request = self.agent.post(&self.url).content_type("application/json");
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, &**authorization);
        }
        let mut response = request.send(body)?;
        let reply = response.body_mut().with_config().limit(MAX_REPLY).read_to_vec()?;
        let status = response.status();
        if status == StatusCode::OK {
            return Ok(reply);
        }
        let problem = serde_json::from_slice::<Value>(&reply).unwrap_or_default();
        let detail = problem["detail"].as_str().map_or(String::new(), |it| format!(": {it:.200}"));
        let hint = if status == StatusCode::UNAUTHORIZED { "; see --token-file" } else { "" };
        let asked = response.headers().get(header::RETRY_AFTER);
        let asked = asked.and_then(|value| value.to_str().ok()?.parse().ok());
        let may_pass = status.is_server_error()
            || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT);
        let retry_after =
            may_pass.then(|| Duration::from_secs(asked.unwrap_or(0)).min(LONGEST_PAUSE));
        Err(FailedAttempt { cause: anyhow!("it answered {status}{detail}{hint}"), retry_after })
    }
}

impl From<ureq::Error> for FailedAttempt {
    fn from(cause: ureq::Error) -> Self {
        let (may_pass, of_tls) = match &cause {
            ureq::Error::Io(cause) => {
                (cause.kind() != InvalidData, cause.get_ref().and_then(|it| it.downcast_ref()))
            }
            ureq::Error::Rustls(cause) => (false, Some(cause)),
            other => {
                (matches!(other, ureq::Error::Timeout(_) | ureq::Error::ConnectionFailed), None)
            }
        };
        let hint = match of_tls {
            Some(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
            {
                "; make the server's certificate with `-addext basicConstraints=CA:FALSE`"
            }
            Some(rustls::Error::InvalidCertificate(_)) => "; --ca FILE names whom to trust",
            Some(rustls::Error::InvalidMessage(_)) => "; the server may speak http://",
            _ if matches!(cause, ureq::Error::Protocol(_)) => "; the server may speak https://",
            _ => "",
        };
        Self { cause: anyhow!("{cause}{hint}"), retry_after: may_pass.then_some(Duration::ZERO) }
    }
}
