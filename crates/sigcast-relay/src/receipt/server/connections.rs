//! Connections, and the rule that keeps slow or idle clients from holding the server.
//!
//! A connection waits in the lobby, at almost no cost, until it sends something. Then it needs a
//! seat, which stands for its buffers. At any time it is the client's turn or the server's, and
//! only a client's turn can be cut short: when it has lasted too long, or others need the room.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hashlink::LinkedHashMap;
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::{Credentials, Service};

const MAX_CONNECTIONS: usize = 16_384;
/// A seat takes up to about 28 KiB, and in a TLS handshake three times that. Each count keeps a
/// server with 10,000 connections under 128 MiB.
pub(super) const SEATS: usize = 3072;
const SEATS_BESIDE_DOCUMENTS: usize = 2048;
const TLS_SEATS: usize = 768;
const LONGEST_TURN: Duration = Duration::from_secs(10);
/// What a client is still given when others wait for its room, and when the server stops.
const SHORT_TURN: Duration = Duration::from_secs(1);
const SWEEP: Duration = Duration::from_millis(50);

/// Whose turn a connection is in, if the client's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Lobby,
    Seated,
    /// It moves a document for an authorised application, and is not hurried.
    Trusted,
}

/// Connections by the age of their turn, each with the signal that dismisses it.
type Turns = LinkedHashMap<u64, (Instant, Arc<Dismissal>)>;

#[derive(Default)]
struct Dismissal {
    stands: AtomicBool,
    is_given: Notify,
}

pub(super) struct Seats {
    /// For each kind of turn.
    turns: Mutex<[Turns; 3]>,
    seats: Semaphore,
    wanting_seats: AtomicUsize,
    places: Arc<Semaphore>,
    all_places: usize,
    is_closing: AtomicBool,
    closed: Notify,
}

/// One connection's standing.
pub(super) struct Visitor {
    pub(super) service: Arc<Service>,
    id: u64,
    /// The kind of its latest turn.
    turn: AtomicUsize,
    dismissed: Arc<Dismissal>,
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

/// Gives each connection to `serve` once it has sent something and has a seat.
pub(super) async fn accept<F: Future<Output = Option<TcpStream>> + Send>(
    service: Arc<Service>,
    listener: TcpListener,
    serve: impl Fn(Arc<Visitor>, TcpStream) -> F + Clone + Send + Sync + 'static,
) {
    static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
    let seats = &service.seats;
    while !seats.is_closing() {
        let next = async { (seats.places.clone().acquire_owned().await, listener.accept().await) };
        let (Ok(place), Ok((stream, _))) = (tokio::select! {
            next = next => next,
            () = seats.closed.notified() => return,
        }) else {
            // Out of descriptors, most likely.
            tokio::time::sleep(SWEEP).await;
            continue;
        };
        let id = NEXT_ID.fetch_add(1, Relaxed) as u64;
        let (visitor, serve) = (
            Arc::new(Visitor {
                service: service.clone(),
                id,
                turn: 0.into(),
                dismissed: Arc::default(),
            }),
            serve.clone(),
        );
        tokio::spawn(async move {
            let _place = place;
            tokio::select! {
                biased;
                () = visitor.dismissed.takes_effect() => {}
                _ = visitor.visit(stream, serve) => {}
            }
        });
    }
}

impl Visitor {
    async fn visit<F: Future<Output = Option<TcpStream>>>(
        self: &Arc<Self>,
        stream: TcpStream,
        serve: impl Fn(Arc<Self>, TcpStream) -> F,
    ) -> io::Result<()> {
        self.begin(Turn::Lobby);
        // A new socket may be taken for readable before anything has come.
        stream.peek(&mut [0]).await?;
        self.pause();
        let seat = self.service.seats.take().await;
        self.begin(Turn::Seated);
        // Boxed, so that a connection in the lobby does not carry its size.
        let Some(mut stream) = Box::pin(serve(self.clone(), stream)).await else { return Ok(()) };
        drop(seat);

        // Closing with unread input would reset the connection, and the client would lose the answer.
        self.begin(Turn::Lobby);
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

    /// It is the client's turn, from now.
    pub(super) fn begin(&self, turn: Turn) {
        self.pause();
        self.turn.store(turn as usize, Relaxed);
        self.service.seats.turns()[turn as usize]
            .insert(self.id, (Instant::now(), self.dismissed.clone()));
    }

    /// It is the server's turn.
    pub(super) fn pause(&self) {
        self.dismissed.stands.store(false, Relaxed);
        self.service.seats.turns()[self.turn.load(Relaxed)].remove(&self.id);
    }
}

impl Dismissal {
    /// The delay may have been the busy server's own, so the connection first runs a few more times.
    async fn takes_effect(&self) {
        loop {
            self.is_given.notified().await;
            for _ in 0..4 {
                tokio::task::yield_now().await;
            }
            if self.stands.load(Relaxed) {
                return;
            }
        }
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        self.pause();
    }
}

impl Seats {
    pub(super) fn new(credentials: &Credentials) -> Self {
        let seats = match (&credentials.tls, &credentials.document_tokens) {
            (Some(_), _) => TLS_SEATS,
            (None, Some(_)) => SEATS_BESIDE_DOCUMENTS,
            (None, None) => SEATS,
        };
        let descriptors =
            getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as usize);
        let all_places = descriptors.saturating_sub(64).clamp(8, MAX_CONNECTIONS);
        Self {
            turns: Mutex::default(),
            seats: Semaphore::new(seats),
            wanting_seats: 0.into(),
            places: Semaphore::new(all_places).into(),
            all_places,
            is_closing: false.into(),
            closed: Notify::new(),
        }
    }

    /// Counts a place for each listener too.
    pub(super) fn connections(&self) -> usize {
        self.all_places - self.places.available_permits()
    }

    /// Whether a connection should end after its answer.
    pub(super) fn is_wanted_back(&self) -> bool {
        self.is_closing()
            || self.wanting_seats.load(Relaxed) > 0
            || self.places.available_permits() == 0
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    pub(super) fn close(&self) {
        self.is_closing.store(true, Relaxed);
        self.closed.notify_waiters();
    }

    /// Ends the turns that have lasted too long. Returns once it is closing and all have left.
    pub(super) async fn sweep_until_empty(&self, moves_documents: fn() -> bool) {
        while !self.is_closing() || self.connections() > 0 {
            tokio::time::sleep(SWEEP).await;
            let wanted_places =
                if self.places.available_permits() == 0 { self.all_places / 8 } else { 0 };
            let wanted = [wanted_places, wanted_places.max(self.wanting_seats.load(Relaxed)), 0];
            let usual = if self.is_closing() { SHORT_TURN } else { LONGEST_TURN };
            let limits = [usual, usual, if moves_documents() { LONGEST_TURN } else { usual }];
            for ((turns, mut wanted), limit) in self.turns().iter_mut().zip(wanted).zip(limits) {
                while let Some((_, (began, dismissed))) = turns.front()
                    && began.elapsed() > if wanted > 0 { SHORT_TURN } else { limit }
                {
                    dismissed.stands.store(true, Relaxed);
                    dismissed.is_given.notify_one();
                    turns.pop_front();
                    wanted = wanted.saturating_sub(1);
                }
            }
        }
    }

    async fn take(&self) -> Option<SemaphorePermit<'_>> {
        if let Ok(seat) = self.seats.try_acquire() {
            return Some(seat);
        }
        /// Also counts down where the wait is given up.
        struct Wanting<'a>(&'a AtomicUsize);
        impl Drop for Wanting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.wanting_seats.fetch_add(1, Relaxed);
        let _wanting = Wanting(&self.wanting_seats);
        self.seats.acquire().await.ok()
    }

    fn turns(&self) -> MutexGuard<'_, [Turns; 3]> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
