//! Connections, and the rule that keeps slow or idle clients from holding the server.
//!
//! A connection is idle, at almost no cost, until it sends something. Then it needs a slot, which
//! stands for its buffers. At any time it is the client's turn or the server's. Only in a client's turn
//! can a connection be evicted: when that turn has lasted too long, or others need the room.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hashlink::LinkedHashMap;
use nix::sys::resource::{Resource, getrlimit};
use sigcast_io::os::lock;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::{Credentials, Service, message};

const MAX_CONNECTIONS: usize = 16_384;
/// A slot takes up to about 28 KiB, and in a TLS handshake three times that. Each count keeps a
/// server with 10,000 connections under 128 MiB.
pub(super) const SLOTS: usize = 3072;
const SLOTS_BESIDE_DOCUMENTS: usize = 2048;
const TLS_SLOTS: usize = 768;
const LONGEST_TURN: Duration = Duration::from_secs(10);
/// What a client is still given when others wait for its room, and when the server stops.
const SHORT_TURN: Duration = Duration::from_secs(1);
const SWEEP: Duration = Duration::from_millis(50);

/// The kinds of a client's turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Idle,
    Active,
    /// An authorised application moves a document, and is not hurried.
    Document,
}

/// Connections by the age of their turn, each with the signal that evicts it.
type Turns = LinkedHashMap<u64, (Instant, Arc<Eviction>)>;

#[derive(Default)]
struct Eviction {
    is_pending: AtomicBool,
    signal: Notify,
}

pub(super) struct Connections {
    /// For each kind of turn.
    turns: Mutex<[Turns; 3]>,
    slots: Semaphore,
    waiting_for_slots: AtomicUsize,
    descriptors: Arc<Semaphore>,
    all_descriptors: usize,
    is_closing: AtomicBool,
    closed: Notify,
}

pub(super) struct Connection {
    pub(super) service: Arc<Service>,
    id: u64,
    /// The kind of the latest turn.
    turn: AtomicUsize,
    eviction: Arc<Eviction>,
}

pub(super) fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        socket.listen(MAX_CONNECTIONS as u32)
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}

/// Gives each connection to `serve` once it has sent something and has a slot.
pub(super) async fn accept<F: Future<Output = Option<TcpStream>> + Send>(
    service: Arc<Service>,
    listener: TcpListener,
    serve: impl Fn(Arc<Connection>, TcpStream) -> F + Clone + Send + Sync + 'static,
) {
    static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
    let connections = &service.connections;
    while !connections.is_closing() {
        let next = async {
            (connections.descriptors.clone().acquire_owned().await, listener.accept().await)
        };
        let (Ok(descriptor), Ok((stream, _))) = (tokio::select! {
            next = next => next,
            () = connections.closed.notified() => return,
        }) else {
            // Out of descriptors, most likely.
            tokio::time::sleep(SWEEP).await;
            continue;
        };
        let id = NEXT_ID.fetch_add(1, Relaxed) as u64;
        let (service, serve) = (service.clone(), serve.clone());
        let connection =
            Arc::new(Connection { service, id, turn: 0.into(), eviction: Arc::default() });
        tokio::spawn(async move {
            let _descriptor = descriptor;
            tokio::select! {
                biased;
                () = connection.eviction.takes_effect() => {}
                _ = connection.run(stream, serve) => {}
            }
        });
    }
}

impl Connection {
    async fn run<F: Future<Output = Option<TcpStream>>>(
        self: &Arc<Self>,
        stream: TcpStream,
        serve: impl Fn(Arc<Self>, TcpStream) -> F,
    ) -> io::Result<()> {
        self.begin(Turn::Idle);
        // A new socket may be taken for readable before anything has come.
        stream.peek(&mut [0]).await?;
        self.pause();
        let slot = self.service.connections.take().await;
        self.begin(Turn::Active);
        // Boxed, so that an idle connection does not carry its size.
        let Some(mut stream) = Box::pin(serve(self.clone(), stream)).await else { return Ok(()) };
        drop(slot);

        // Closing with unread input would reset the connection, and the client would lose the answer.
        self.begin(Turn::Idle);
        stream.shutdown().await?;
        loop {
            stream.readable().await?;
            // Not within the match, where the buffer would become part of every connection's state.
            let read = stream.try_read(&mut [0; 16 << 10]);
            match read {
                Ok(1..) => tokio::task::coop::consume_budget().await,
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                _ => return Ok(()),
            }
        }
    }

    /// Begins a turn of the client's.
    pub(super) fn begin(&self, turn: Turn) {
        self.pause();
        self.turn.store(turn as usize, Relaxed);
        let entry = (Instant::now(), self.eviction.clone());
        lock(&self.service.connections.turns)[turn as usize].insert(self.id, entry);
    }

    /// Ends the client's turn, since the server has work to do.
    pub(super) fn pause(&self) {
        self.eviction.is_pending.store(false, Relaxed);
        lock(&self.service.connections.turns)[self.turn.load(Relaxed)].remove(&self.id);
    }
}

impl Eviction {
    /// The delay may have been the busy server's own, so the connection first runs a few more times.
    async fn takes_effect(&self) {
        loop {
            self.signal.notified().await;
            for _ in 0..4 {
                tokio::task::yield_now().await;
            }
            if self.is_pending.load(Relaxed) {
                return;
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.pause();
    }
}

impl Connections {
    pub(super) fn new(credentials: &Credentials) -> Self {
        let slots = match (&credentials.tls, &credentials.document_tokens) {
            (Some(_), _) => TLS_SLOTS,
            (None, Some(_)) => SLOTS_BESIDE_DOCUMENTS,
            (None, None) => SLOTS,
        };
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as usize);
        let all_descriptors = limit.saturating_sub(64).clamp(8, MAX_CONNECTIONS);
        Self {
            turns: Mutex::default(),
            slots: Semaphore::new(slots),
            waiting_for_slots: 0.into(),
            descriptors: Semaphore::new(all_descriptors).into(),
            all_descriptors,
            is_closing: false.into(),
            closed: Notify::new(),
        }
    }

    /// The open connections, and one for each listener.
    pub(super) fn count(&self) -> usize {
        self.all_descriptors - self.descriptors.available_permits()
    }

    /// Whether a connection should end after its answer.
    pub(super) fn needs_room(&self) -> bool {
        self.is_closing()
            || self.waiting_for_slots.load(Relaxed) > 0
            || self.descriptors.available_permits() == 0
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    pub(super) fn close(&self) {
        self.is_closing.store(true, Relaxed);
        self.closed.notify_waiters();
    }

    /// Ends the turns that have lasted too long. Returns once the server is closing and no connection is left.
    pub(super) async fn sweep_until_empty(&self) {
        while !self.is_closing() || self.count() > 0 {
            tokio::time::sleep(SWEEP).await;
            let is_out_of_descriptors = self.descriptors.available_permits() == 0;
            let to_close = if is_out_of_descriptors { self.all_descriptors / 8 } else { 0 };
            // For each kind of turn, the connections that should make room.
            let wanted = [to_close, to_close.max(self.waiting_for_slots.load(Relaxed)), 0];
            let usual = if self.is_closing() { SHORT_TURN } else { LONGEST_TURN };
            let limits =
                [usual, usual, if message::moves_documents() { LONGEST_TURN } else { usual }];
            for ((turns, mut wanted), limit) in lock(&self.turns).iter_mut().zip(wanted).zip(limits)
            {
                while let Some((_, (began, eviction))) = turns.front()
                    && began.elapsed() > if wanted > 0 { SHORT_TURN } else { limit }
                {
                    eviction.is_pending.store(true, Relaxed);
                    eviction.signal.notify_one();
                    turns.pop_front();
                    wanted = wanted.saturating_sub(1);
                }
            }
        }
    }

    async fn take(&self) -> Option<SemaphorePermit<'_>> {
        if let Ok(slot) = self.slots.try_acquire() {
            return Some(slot);
        }
        /// Also counts down where the wait is given up.
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.waiting_for_slots.fetch_add(1, Relaxed);
        let _waiting = Waiting(&self.waiting_for_slots);
        self.slots.acquire().await.ok()
    }
}
