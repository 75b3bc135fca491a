//! The receipt and Roughtime server: one thread for all sockets, and one for a slow signer.

mod chain;
mod connections;
mod counters;
mod http;
mod log;
mod message;
mod numbers;
mod queue;
mod roughtime;
mod routes;
mod signer;
mod tokens;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sigcast::Timestamp;
use sigcast::flow::Degree;
use sigcast::key::{PublicKey, Scheme, SecretKey};
use sigcast::receipt::{DelegatedKey, Issuer};
use sigcast_io::os::lock;
use sigcast_io::{clock, console, steady};
use tokio::sync::{Notify, mpsc};
use tokio_rustls::TlsAcceptor;

use connections::Connections;
pub use counters::Counters;
pub use log::Entry;
use queue::Queue;
use signer::Signer;
pub use tokens::Tokens;

/// A request keeps its slot while it waits.
pub const MAX_QUEUE: usize = connections::SLOTS;

#[derive(Clone, Copy, PartialEq)]
pub enum Batching {
    Tree(Degree),
    None,
}

/// What a reload cannot change.
pub struct Options {
    pub http: Option<SocketAddr>,
    pub roughtime: Option<SocketAddr>,
    pub batching: Batching,
    pub queue: usize,
    pub log: Option<PathBuf>,
    pub numbers: Option<PathBuf>,
    pub radius: Duration,
    pub rotation: Duration,
}

/// What the server reads at its start, and again on each reload.
pub struct Credentials {
    pub key: ServerKey,
    /// With none, anyone may have a receipt.
    pub receipt_tokens: Option<Tokens>,
    /// With none, nobody may have a document issued.
    pub document_tokens: Option<Tokens>,
    pub tls: Option<TlsAcceptor>,
}

pub enum ServerKey {
    LongTerm(SecretKey),
    Delegated(Box<DelegatedKey>),
}

/// What the server's tasks share, and its owner steers.
pub struct Service {
    options: Options,
    credentials: Mutex<Arc<Credentials>>,
    receipts: Queue<signer::Job>,
    connections: Connections,
    stop: Notify,
    pub counters: Counters,
}

/// A receipt says "by this time". While the host's clock has stepped, nobody knows which of the two
/// clocks is right, and only the later time is true in either case.
fn receipt_time() -> Timestamp {
    clock::now().max(clock::host_time())
}

impl Service {
    pub fn new(options: Options, credentials: Credentials) -> Result<Arc<Self>> {
        options.roughtime.map_or(Ok(()), |_| credentials.key.ensure_tells_time())?;
        Ok(Arc::new(Self {
            receipts: Queue::new(options.queue),
            connections: Connections::new(&credentials),
            credentials: Mutex::new(credentials.into()),
            stop: Notify::new(),
            counters: Counters::default(),
            options,
        }))
    }

    /// Takes effect from the next batch.
    pub fn reload(&self, credentials: Credentials) -> Result<()> {
        self.options.roughtime.map_or(Ok(()), |_| credentials.key.ensure_tells_time())?;
        *lock(&self.credentials) = credentials.into();
        Ok(())
    }

    pub fn stop(&self) {
        self.stop.notify_one();
    }

    /// Serves until it is stopped, or can no longer sign or log. Every request taken is answered.
    pub fn run(self: &Arc<Self>, on_ready: impl FnOnce()) -> Result<()> {
        steady::hold_steady()?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        // Few sockets at a time, so that a connection is still in the cache when its answer is ready.
        runtime.max_io_events_per_tick(64).event_interval(512);
        runtime.enable_all().max_blocking_threads(1).build()?.block_on(self.serve(on_ready))
    }

    async fn serve(self: &Arc<Self>, on_ready: impl FnOnce()) -> Result<()> {
        let signer = Signer::open(self)?;
        let start_chain = |log| chain::Chain::start(self, log);
        let chain = self.options.log.clone().map(start_chain).transpose()?;
        let http = self.options.http.map(connections::listen).transpose()?;
        let roughtime =
            self.options.roughtime.map(|at| roughtime::Server::open(self, at)).transpose()?;
        let (failed, mut failure) = mpsc::channel(2);
        let signer = tokio::spawn(signer.run(self.clone(), failed.clone()));
        if let Some(listener) = http {
            let scheme = if self.credentials().tls.is_some() { "https" } else { "http" };
            console::info(format!("listening on {scheme}://{}", listener.local_addr()?));
            tokio::spawn(connections::accept(self.clone(), listener, http::serve));
        }
        if let Some((server, listener)) = roughtime {
            let address = listener.local_addr()?;
            console::info(format!("Roughtime listening on udp://{address} and tcp://{address}"));
            server.start(self, listener, failed);
        }
        on_ready();

        let service = self.clone();
        let sweeper = tokio::spawn(async move { service.connections.sweep_until_empty().await });
        let outcome = tokio::select! {
            () = self.stop.notified() => Ok(()),
            Some(cause) = failure.recv() => Err(cause),
        };
        self.connections.close();
        sweeper.await?;
        self.receipts.close();
        let settled = signer.await.context("the signer crashed")?;
        let chained = chain.map_or(Ok(()), chain::Chain::finish);
        failure.try_recv().map_or(outcome, Err).and(settled).and(chained)
    }

    fn credentials(&self) -> Arc<Credentials> {
        lock(&self.credentials).clone()
    }
}

impl ServerKey {
    /// What clients verify with.
    pub fn public(&self) -> &PublicKey {
        match self {
            Self::LongTerm(key) => key.public_key(),
            Self::Delegated(key) => key.long_term_key(),
        }
    }

    fn issuer(&self, options: &Options) -> Issuer {
        let issuer = match self {
            Self::LongTerm(key) => Issuer::new(key),
            Self::Delegated(key) => Issuer::delegated(key),
        };
        let issuer = if options.log.is_some() { issuer.logged() } else { issuer };
        match options.batching {
            Batching::Tree(degree) => issuer.degree(degree),
            Batching::None => issuer.unbatched(),
        }
    }

    fn ensure_tells_time(&self) -> Result<()> {
        let tells_time = match self {
            Self::LongTerm(key) => key.public_key().scheme() == Scheme::Ed25519,
            Self::Delegated(key) => key.roughtime().is_some(),
        };
        ensure!(
            tells_time,
            "Roughtime knows Ed25519 only, for the long-term key and a replica's alike"
        );
        Ok(())
    }
}
