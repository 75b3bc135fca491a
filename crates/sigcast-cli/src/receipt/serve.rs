//! `sigcast receipt serve`, and `receipt delegate` for its replicas

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, ValueEnum};
use sd_notify::NotifyState;
use sigcast::flow::Degree;
use sigcast::key::Scheme;
use sigcast::receipt::DelegatedKey;
use sigcast_io::{clock, console, files, os, quantity, units};
use sigcast_relay::keys::{self, SecretKeyReader, stem};
use sigcast_relay::receipt::server::{
    Batching, Credentials, MAX_QUEUE, Options, ServerKey, Service, Tokens,
};
use sigcast_relay::signals::{self, Signal};
use sigcast_relay::{http, settings};

use crate::flow::Logging;
use crate::keygen::SchemeName;

const DEFAULT_PORT: u16 = 8420;

#[derive(Args)]
pub struct Serve {
    /// The long-term secret key, its PKCS#11 URI, or a replica's key from `receipt delegate`
    #[arg(long, value_name = "NAME.key")]
    key: PathBuf,
    /// Read the key's passphrase or PIN from the first line of this file [default: ask on the terminal]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// Serve HTTP at this address. A port without an address is on 127.0.0.1 [default: 8420, unless --roughtime is given]
    #[arg(long, value_name = "[ADDR:]PORT", value_parser = settings::parse_listen_address)]
    http: Option<SocketAddr>,
    /// Serve Roughtime over UDP and TCP at this address. Its usual port is 5319
    #[arg(long, value_name = "[ADDR:]PORT", value_parser = settings::parse_listen_address)]
    roughtime: Option<SocketAddr>,
    /// Serve HTTPS with this chain of certificates, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's secret key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Give receipts only to clients with a bearer token from this file, which has one token on each line
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Issue documents to clients with a bearer token from this file
    #[arg(long, value_name = "FILE")]
    document_token_file: Option<PathBuf>,
    /// State that nobody else can read the network to this server, so that tokens may cross it without TLS
    #[arg(long, conflicts_with = "tls_cert")]
    trusted_network: bool,
    /// Give each receipt and document a rising number, and keep the count in this file
    #[arg(long, value_name = "FILE")]
    numbers: Option<PathBuf>,
    /// Append every receipt and document to this file. Each is on disk before its client gets it
    #[arg(long, value_name = "FILE")]
    issue_log: Option<PathBuf>,
    /// How requests share a signature
    #[arg(long, value_name = "HOW", default_value = "tree")]
    batching: BatchingName,
    /// The number of children of each node in the tree [default: 2]
    #[arg(long, value_name = "D", value_parser = settings::parse_degree)]
    degree: Option<Degree>,
    /// The most requests that may wait for the signer. Further requests get the status 503
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = clap::value_parser!(u16).range(1..=MAX_QUEUE as i64))]
    queue: u16,
    /// The uncertainty that Roughtime replies state, from 1s to 1h. It includes their rounding
    #[arg(long, value_name = "T", default_value = "3s", requires = "roughtime", value_parser = quantity::parse_duration)]
    radius: Duration,
    /// How often the long-term key delegates to a new online key for Roughtime
    #[arg(long, value_name = "T", default_value = "1h", requires = "roughtime", value_parser = settings::parse_timeout)]
    rotate: Duration,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum BatchingName {
    /// Each client gets a path through a tree of hashes
    Tree,
    /// Each client gets all the batch's hashes
    Simple,
    /// Each request gets a signature of its own
    None,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        self.logging.start_live()?;
        let (options, mut keys) = (self.options()?, SecretKeyReader::default());
        let credentials = self.credentials(&mut keys)?;
        let read = [
            &self.passphrase_file,
            &keys.pin_file,
            &self.tls_cert,
            &self.tls_key,
            &self.token_file,
            &self.document_token_file,
        ];
        let read = read.into_iter().flatten().chain([&self.key]).map(PathBuf::as_path);
        let written = self.issue_log.iter().chain(&self.numbers).map(PathBuf::as_path);
        files::ensure_distinct(read, written)?;
        os::raise_file_limit();
        let announcement = self.announcement(&credentials.key);
        let service = Service::new(options, credentials)?;
        console::info(announcement);

        let steered = Arc::downgrade(&service);
        signals::listen(true, move |signal| match (steered.upgrade(), signal) {
            (Some(service), Signal::Stop) => service.stop(),
            (Some(service), Signal::Reload) => {
                _ = signals::reloading(|| Ok(self.reload(&service, &mut keys)))
            }
            (None, _) => {}
        })?;
        let mut was_ready = false;
        let outcome = service.run(|| {
            was_ready = true;
            let _ = sd_notify::notify(&[NotifyState::Ready]);
        });
        if was_ready {
            console::info(service.counters.summary());
        }
        outcome
    }

    fn options(&self) -> Result<Options> {
        let batching = match (self.batching, self.degree) {
            (BatchingName::Tree, degree) => Batching::Tree(degree.unwrap_or(Degree::BINARY)),
            (_, Some(_)) => bail!("--degree needs --batching tree"),
            (BatchingName::Simple, _) => Batching::Tree(Degree::STAR),
            (BatchingName::None, _) => Batching::None,
        };
        ensure!((1.0..=3600.0).contains(&self.radius.as_secs_f64()), "--radius is from 1s to 1h");
        let usual = self.roughtime.is_none().then_some((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
        let http = self.http.or(usual);
        let for_http = [
            &self.tls_cert,
            &self.token_file,
            &self.document_token_file,
            &self.numbers,
            &self.issue_log,
        ];
        ensure!(
            http.is_some() || for_http.iter().all(|file| file.is_none()),
            "TLS, tokens, numbers and the log are for HTTP, so give --http too"
        );
        let has_tokens = self.token_file.is_some() || self.document_token_file.is_some();
        let is_exposed = http.is_some_and(|address| !address.ip().to_canonical().is_loopback());
        ensure!(
            !(has_tokens && is_exposed) || self.tls_cert.is_some() || self.trusted_network,
            "tokens would cross the network in the clear; give --tls-cert and --tls-key, or \
             --trusted-network if nobody else can read it, as behind a proxy that ends TLS"
        );
        Ok(Options {
            http,
            roughtime: self.roughtime,
            batching,
            queue: self.queue.into(),
            log: self.issue_log.clone(),
            numbers: self.numbers.clone(),
            radius: self.radius,
            rotation: self.rotate,
        })
    }

    fn credentials(&self, keys: &mut SecretKeyReader) -> Result<Credentials> {
        let key = match keys::read_delegated(&self.key)? {
            Some(key) => {
                let end = *key.delegation().validity().end();
                ensure!(
                    clock::now() <= end,
                    "the delegation in {} ended at {}; renew it with `sigcast receipt delegate --renew`",
                    self.key.display(),
                    units::date(end)
                );
                ServerKey::Delegated(key.into())
            }
            None => {
                ServerKey::LongTerm(keys.read(&self.key, self.passphrase_file.as_deref(), None)?)
            }
        };
        let [receipt_tokens, document_tokens] = [&self.token_file, &self.document_token_file]
            .map(|file| file.as_deref().map(Tokens::read).transpose());
        let (receipt_tokens, document_tokens) = (receipt_tokens?, document_tokens?);
        let both = receipt_tokens.as_ref().zip(document_tokens.as_ref());
        if both.is_some_and(|(one, other)| one.overlap(other)) {
            console::warning(
                "a token for receipts is one for documents too, so its holders can issue documents",
            );
        }
        let pair = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        let tls = pair.map(|(chain, key)| http::tls_acceptor(chain, key)).transpose()?;
        Ok(Credentials { key, receipt_tokens, document_tokens, tls })
    }

    fn reload(&self, service: &Service, keys: &mut SecretKeyReader) -> Result<()> {
        let credentials = self.credentials(keys)?;
        let announcement = self.announcement(&credentials.key);
        service.reload(credentials).map(|()| console::info(format!("reloaded; {announcement}")))
    }

    fn announcement(&self, key: &ServerKey) -> String {
        let public = key.public();
        let mut text = format!("signing for {} key {}", public.description(), public.id());
        if let ServerKey::Delegated(key) = key {
            let (name, validity) = (key.delegation().name(), key.delegation().validity());
            let [start, end] = [*validity.start(), *validity.end()].map(units::date);
            text += &format!(" as replica {name}, from {start} until {end}");
        }
        if self.roughtime.is_some() {
            let encoded = BASE64_STANDARD.encode(public.as_bytes());
            text += &format!("; Roughtime clients know it as {encoded}");
        }
        text
    }
}

/// A replica whose clock is a little behind can still start at once.
const BACKDATED: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Delegate {
    /// The long-term secret key, as a file or a PKCS#11 URI
    #[arg(long, value_name = "NAME.key")]
    key: PathBuf,
    /// Read the key's passphrase or PIN from the first line of this file [default: ask on the terminal]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// The path of the new key, without .key. Its last part is the name on the replica's receipts
    replica: PathBuf,
    /// How long the replica may sign
    #[arg(long, value_name = "T", default_value = "24h", value_parser = settings::parse_timeout)]
    lifetime: Duration,
    /// The replica's scheme [default: ed25519, or the long-term key's if that is ML-DSA]
    #[arg(long, ignore_case = true)]
    scheme: Option<SchemeName>,
    /// Replace the delegated key in REPLICA.key. A running server takes the new key on SIGHUP
    #[arg(long, visible_alias = "force")]
    renew: bool,
}

impl Delegate {
    pub fn run(self) -> Result<()> {
        let stem = stem(&self.replica)?;
        let path = files::with_suffix(&stem, ".key");
        let name =
            stem.file_name().and_then(|name| name.to_str()).context("a replica's name is UTF-8")?;
        let (exists, shown) = (path.symlink_metadata().is_ok(), path.display());
        ensure!(!exists || self.renew, "{shown} exists; --renew replaces it");
        let old = keys::read_delegated(&path)?.map(|old| old.long_term_key().id());
        ensure!(!exists || old.is_some(), "{shown} is no delegated key, and is never replaced");
        if let Some(key) = keys::read_delegated(&self.key)? {
            bail!(
                "this is the key of replica {}, which cannot delegate; give the long-term key",
                key.delegation().name()
            );
        }

        let long_term =
            SecretKeyReader::default().read(&self.key, self.passphrase_file.as_deref(), None)?;
        let id = long_term.public_key().id();
        if let Some(old) = old.filter(|&old| old != id) {
            bail!(
                "{shown} is a replica of key {old}, not of this one; to change keys, delete it first"
            );
        }
        let scheme = match (self.scheme, long_term.public_key().scheme()) {
            (Some(chosen), _) => chosen.into(),
            (_, post_quantum @ (Scheme::MlDsa44 | Scheme::MlDsa65 | Scheme::MlDsa87)) => {
                post_quantum
            }
            _ => Scheme::Ed25519,
        };
        let now = clock::now();
        let end = now.saturating_add(self.lifetime);
        let validity = now.saturating_sub(BACKDATED)..=end;
        let key = DelegatedKey::generate(&long_term, name, scheme, validity)?;
        let (own_id, key) = (key.delegation().key_id(), key.to_pem()?);
        match exists {
            true => files::replace_durably(&path, key.expose().as_bytes())?,
            false => files::create_durably(&path, key.expose().as_bytes(), 0o600)?,
        }
        console::info(format!(
            "{shown} signs as replica {name} of key {id} until {}; keep it secret. Its own key is {own_id}",
            units::date(end)
        ));
        Ok(())
    }
}
