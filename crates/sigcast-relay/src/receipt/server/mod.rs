//! The receipt and Roughtime server: one thread for all sockets, and one for a slow signer.

mod connections;
mod counters;
mod credentials;
mod gate;
mod http;
mod ledger;
mod numbers;
mod roughtime;
mod signer;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use sigcast::Timestamp;
use sigcast::flow::Degree;
use sigcast_io::{console, units};
use tokio::sync::{Notify, mpsc};

use crate::clock;
use connections::Seats;
pub use counters::Counters;
pub use credentials::{Credentials, ServerKey, Tokens};
use gate::Gate;
pub use ledger::Entry;
use signer::Desk;

/// A request keeps its seat while it waits.
pub const MAX_QUEUE: usize = connections::SEATS;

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

/// What the server's tasks share, and its owner steers.
pub struct Service {
    options: Options,
    credentials: Mutex<Arc<Credentials>>,
    receipts: Gate<signer::Job>,
    seats: Seats,
    stop: Notify,
    pub counters: Counters,
}

/// A receipt says "by this time". While the host's clock has stepped, nobody knows which of the two
/// clocks is right, and only the later time is true in either case.
fn receipt_time() -> Timestamp {
    units::now().max(clock::host_time())
}

impl Service {
    pub fn new(options: Options, credentials: Credentials) -> Result<Arc<Self>> {
        options.roughtime.map_or(Ok(()), |_| credentials.key.ensure_tells_time())?;
        Ok(Arc::new(Self {
            receipts: Gate::new(options.queue),
            seats: Seats::new(&credentials),
            credentials: Mutex::new(credentials.into()),
            stop: Notify::new(),
            counters: Counters::default(),
            options,
        }))
    }

    /// Takes effect from the next batch.
    pub fn reload(&self, credentials: Credentials) -> Result<()> {
        self.options.roughtime.map_or(Ok(()), |_| credentials.key.ensure_tells_time())?;
        *self.credentials.lock().unwrap_or_else(PoisonError::into_inner) = credentials.into();
        Ok(())
    }

    pub fn stop(&self) {
        self.stop.notify_one();
    }

    /// Serves until it is stopped, or can no longer sign or log. Every request taken is answered.
    pub fn run(self: &Arc<Self>, on_ready: impl FnOnce()) -> Result<()> {
        clock::hold_steady()?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        // Few sockets at a time, so that a connection is still in the cache when its answer is ready.
        runtime.max_io_events_per_tick(64).event_interval(512);
        runtime.enable_all().max_blocking_threads(1).build()?.block_on(self.serve(on_ready))
    }

    async fn serve(self: &Arc<Self>, on_ready: impl FnOnce()) -> Result<()> {
        let desk = Desk::open(self)?;
        let http = self.options.http.map(connections::listen).transpose()?;
        let roughtime = self
            .options
            .roughtime
            .map(|address| roughtime::Server::open(self, address))
            .transpose()?;
        let (failed, mut failure) = mpsc::channel(2);
        let desk = tokio::spawn(desk.run(self.clone(), failed.clone()));
        if let Some(listener) = http {
            let scheme = if self.credentials().tls.is_some() { "https" } else { "http" };
            console::info(format!("listening on {scheme}://{}", listener.local_addr()?));
            tokio::spawn(connections::accept(self.clone(), listener, http::serve));
        }
        if let Some((server, listener)) = roughtime {
            console::info(format!(
                "Roughtime listening on udp://{0} and tcp://{0}",
                listener.local_addr()?
            ));
            server.start(self, listener, failed);
        }
        on_ready();

        let sweeper = self.clone();
        let sweeper =
            tokio::spawn(
                async move { sweeper.seats.sweep_until_empty(http::moves_documents).await },
            );
        let outcome = tokio::select! {
            () = self.stop.notified() => Ok(()),
            Some(cause) = failure.recv() => Err(cause),
        };
        self.seats.close();
        sweeper.await?;
        self.receipts.close();
        let settled = desk.await.context("the signer crashed")?;
        failure.try_recv().map_or(outcome, Err).and(settled)
    }

    fn credentials(&self) -> Arc<Credentials> {
        self.credentials.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
