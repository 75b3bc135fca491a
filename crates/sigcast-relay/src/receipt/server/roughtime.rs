//! Roughtime over UDP and TCP. Both share one queue and its batches.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sigcast::roughtime::{self, FRAME_LEN, OnlineKey, Request};
use sigcast_io::{Peer, Responder, clock};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{mpsc, oneshot};

use super::connections::{self, Connection, Turn};
use super::queue::Queue;
use super::{Batching, Credentials, ServerKey, Service};

/// Larger batches would only delay their first request.
const BATCH: usize = 256;
/// The part of the radius that rounding to whole seconds takes.
const ROUNDING: Duration = Duration::from_millis(500);

/// A request from TCP.
struct Job {
    packet: Vec<u8>,
    /// Dropped for a request that gets no reply.
    reply: oneshot::Sender<Vec<u8>>,
}

enum Client {
    Udp(Peer),
    Tcp(Option<oneshot::Sender<Vec<u8>>>),
}

pub(super) struct Server {
    udp: Responder,
    /// The same socket, to wait on.
    readiness: UdpSocket,
    credentials: Arc<Credentials>,
    key: OnlineKey,
    requests: Vec<Request>,
    clients: Vec<Client>,
}

impl Server {
    pub(super) fn open(service: &Service, address: SocketAddr) -> Result<(Self, TcpListener)> {
        let bind = || {
            let tcp = connections::listen(address)?;
            let address = tcp.local_addr()?;
            let udp = Responder::bind(address);
            anyhow::Ok((udp.with_context(|| format!("cannot listen on udp://{address}"))?, tcp))
        };
        // A port that the system chose for TCP may be taken for UDP.
        let (udp, tcp) = (0..if address.port() == 0 { 8 } else { 0 })
            .find_map(|_| bind().ok())
            .map_or_else(bind, Ok)?;
        let credentials = service.credentials();
        let server = Self {
            readiness: UdpSocket::from_std(udp.duplicate()?)?,
            udp,
            key: online_key(service, &credentials)?,
            credentials,
            requests: Vec::new(),
            clients: Vec::new(),
        };
        Ok((server, tcp))
    }

    pub(super) fn start(
        mut self,
        service: &Arc<Service>,
        listener: TcpListener,
        failed: mpsc::Sender<anyhow::Error>,
    ) {
        let (service, queue) = (service.clone(), Arc::new(Queue::new(service.options.queue)));
        let for_tcp = queue.clone();
        tokio::spawn(connections::accept(service.clone(), listener, move |connection, stream| {
            answer_requests(connection, stream, for_tcp.clone())
        }));
        tokio::spawn(async move {
            if let Err(cause) = self.run(&service, &queue).await {
                queue.close();
                queue.take(usize::MAX);
                let _ = failed.try_send(cause);
            }
        });
    }

    async fn run(&mut self, service: &Service, queue: &Queue<Job>) -> Result<()> {
        loop {
            tokio::select! {
                readable = self.readiness.readable() => readable?,
                _ = queue.has_work() => {}
            }
            self.renew_key(service)?;
            let most = if service.options.batching == Batching::None { 1 } else { BATCH };
            let came = self.gather(queue, most)?;
            let answered = self.answer(service, most)?;
            service.counters.roughtime_replies.inc_by(answered as u64);
            service.counters.roughtime_ignored.inc_by((came - answered) as u64);
            // Under a flood the socket is always readable, and HTTP must still get its turn.
            tokio::task::yield_now().await;
        }
    }

    /// Takes what waits, and returns how many packets that was.
    fn gather(&mut self, queue: &Queue<Job>, most: usize) -> Result<usize> {
        let Self { udp, readiness, key, requests, clients, .. } = self;
        let (mut came, mut admit) = (0, |request: Option<Request>, client: Client| {
            if let Some(request) = request {
                requests.push(request);
                clients.push(client);
            }
        });
        for Job { packet, reply } in queue.take(most) {
            came += 1;
            admit(key.read_packet(&packet), Client::Tcp(Some(reply)));
        }
        let drained = readiness.try_io(Interest::READABLE, || {
            let may_have_more = udp.receive(most, |datagram, peer| {
                came += 1;
                admit(key.read_datagram(datagram), Client::Udp(peer));
            })?;
            if may_have_more { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
        });
        match drained {
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => {
                Err(cause).context("cannot receive Roughtime requests")
            }
            _ => Ok(came),
        }
    }

    fn answer(&mut self, service: &Service, most: usize) -> Result<usize> {
        let (udp, now) = (&mut self.udp, clock::now());
        // After a step of the host's clock either time may be right, so the radius must cover both.
        let is_sure = clock::distance(now, clock::host_time()) + ROUNDING <= service.options.radius;
        let can_answer = is_sure && self.key.validity().contains(&now);
        let answered = if can_answer { self.requests.len() } else { 0 };
        let batches = self.requests[..answered].chunks(most);
        for (requests, clients) in batches.zip(self.clients.chunks_mut(most)) {
            let send = |at: usize, reply: &[u8]| match &mut clients[at] {
                Client::Udp(peer) => udp.queue(*peer, reply),
                Client::Tcp(sender) => _ = sender.take().map(|sender| sender.send(reply.into())),
            };
            self.key.respond(requests, now, service.options.radius, send)?;
            service.counters.roughtime_batches.inc();
        }
        udp.flush();
        self.requests.clear();
        self.clients.clear();
        Ok(answered)
    }

    fn renew_key(&mut self, service: &Service) -> Result<()> {
        let (credentials, made) = (service.credentials(), *self.key.validity().start());
        let is_due = matches!(credentials.key, ServerKey::LongTerm(_))
            && !(made..made.saturating_add(service.options.rotation)).contains(&clock::now());
        if is_due || !Arc::ptr_eq(&credentials, &self.credentials) {
            (self.key, self.credentials) = (online_key(service, &credentials)?, credentials);
        }
        Ok(())
    }
}

/// A key of the server's own making is vouched for twice as long as it is used.
fn online_key(service: &Service, credentials: &Credentials) -> Result<OnlineKey> {
    let now = clock::now();
    match &credentials.key {
        ServerKey::LongTerm(key) => {
            Ok(OnlineKey::generate(key, now..=now.saturating_add(2 * service.options.rotation))?)
        }
        ServerKey::Delegated(key) => {
            key.roughtime().cloned().context("the replica's key cannot serve Roughtime")
        }
    }
}

/// Answers a connection's packets in turn, and ends it at the first that gets no reply.
async fn answer_requests(
    connection: Arc<Connection>,
    mut stream: TcpStream,
    queue: Arc<Queue<Job>>,
) -> Option<TcpStream> {
    let mut exchange = async || {
        let mut frame = [0; FRAME_LEN];
        stream.read_exact(&mut frame).await.ok()?;
        let mut packet = frame.to_vec();
        packet.resize(roughtime::packet_len(&frame).filter(|&len| len <= Request::MAX_LEN)?, 0);
        stream.read_exact(&mut packet[FRAME_LEN..]).await.ok()?;
        let (sender, reply) = oneshot::channel();
        connection.pause();
        queue.push(Job { packet, reply: sender }).then_some(())?;
        let reply = reply.await.ok()?;
        connection.begin(Turn::Active);
        stream.write_all(&reply).await.ok()
    };
    while exchange().await.is_some() && !connection.service.connections.needs_room() {}
    Some(stream)
}
