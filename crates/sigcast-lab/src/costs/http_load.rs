//! Clients that each keep one request out. They are leaner than any library's, to outrun the server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sigcast::receipt::{Receipt, Request};
use sigcast_io::os::{MOST_READY, Readiness};

use super::server::{Server, TOKEN};

/// Enough to keep a server busy.
pub const CONNECTIONS: usize = 512;
const SAMPLES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Path {
    Health,
    Receipts,
    /// Documents of so many bytes.
    Documents(usize),
}

pub struct Run {
    pub rate: f64,
    /// CPU time, or elapsed time where the system does not tell that.
    pub server_seconds_each: f64,
}

struct Client {
    stream: TcpStream,
    nonce: [u8; 32],
    reply: Vec<u8>,
}

pub struct HttpLoad<'a> {
    server: &'a Server,
    path: Path,
    clients: Vec<Client>,
    readiness: Readiness,
    request: Vec<u8>,
    sent: u64,
}

impl Path {
    /// A request whose hash and nonce are zero.
    pub fn request(self) -> Vec<u8> {
        let body = format!(r#"{{"sha256":"{0}","nonce":"{0}"}}"#, hex::encode([0; 32]));
        let request = match self {
            Path::Health => "GET /health HTTP/1.1\r\nhost: bench\r\n\r\n".into(),
            Path::Receipts => format!(
                "POST /v1/receipts HTTP/1.1\r\nhost: bench\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            ),
            Path::Documents(len) => format!(
                "POST /v1/documents?nonce={} HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: {len}\r\n\r\n{}",
                hex::encode([0; 32]),
                "x".repeat(len)
            ),
        };
        request.into()
    }
}

impl<'a> HttpLoad<'a> {
    pub fn connect(server: &'a Server, path: Path, connections: usize) -> Result<Self> {
        let connect = |_| {
            let stream = TcpStream::connect(server.http)?;
            stream.set_nodelay(true)?;
            // Thousands of connections would otherwise linger, and use up the ports.
            socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
            Ok(Client { stream, nonce: [0; 32], reply: Vec::new() })
        };
        let clients = (0..connections).map(connect).collect::<Result<Vec<_>>>()?;
        let readiness = Readiness::of(clients.iter().map(|client| client.stream.as_fd()))?;
        Ok(Self { server, path, clients, readiness, request: path.request(), sent: 0 })
    }

    /// Asks for `time`, waits for what is still out, and then verifies a sample.
    pub fn run(&mut self, time: Duration) -> Result<Run> {
        let (cpu_before, started) = (self.server.cpu_time(), Instant::now());
        let sent_before = self.sent;
        (0..self.clients.len()).try_for_each(|client| self.ask(client))?;
        let mut buffer = vec![0; 32 << 10];
        let (mut answered, mut samples) = (0, Vec::new());
        while answered < self.sent - sent_before {
            let ready = self.readiness.ready(MOST_READY);
            ensure!(
                !ready.is_empty() || self.readiness.wait(Duration::from_secs(10)),
                "the server has stopped answering"
            );
            let goes_on = started.elapsed() < time;
            for number in ready {
                let client = &mut self.clients[number];
                let len = client.stream.read(&mut buffer)?;
                ensure!(len > 0, "the server closed a connection");
                client.reply.extend_from_slice(&buffer[..len]);
                let Some(body) = whole_body(&client.reply, self.path)? else { continue };
                if self.path == Path::Receipts && samples.len() < SAMPLES && answered % 499 == 0 {
                    samples.push((body.to_vec(), client.nonce));
                }
                answered += 1;
                if goes_on {
                    self.ask(number)?;
                }
            }
        }
        let rate = answered as f64 / started.elapsed().as_secs_f64();
        let cpu = self.server.cpu_time().zip(cpu_before).map(|(after, before)| after - before);
        let server_seconds_each =
            cpu.map_or(rate.recip(), |cpu| cpu.as_secs_f64() / answered as f64);
        for (receipt, nonce) in samples {
            Receipt::parse(&receipt)?
                .verify(&self.server.key, &Request::receipt([0; 32], nonce))?;
        }
        Ok(Run { rate, server_seconds_each })
    }

    fn ask(&mut self, client: usize) -> Result<()> {
        let client = &mut self.clients[client];
        self.sent += 1;
        if self.path == Path::Receipts {
            client.nonce[24..].copy_from_slice(&self.sent.to_be_bytes());
            let end = self.request.len() - 2;
            hex::encode_to_slice(&client.nonce[24..], &mut self.request[end - 16..end])?;
        }
        client.reply.clear();
        Ok(client.stream.write_all(&self.request)?)
    }
}

/// Every body of this server's is one line, and then the document if there is one.
fn whole_body(reply: &[u8], path: Path) -> Result<Option<&[u8]>> {
    let Some(head) = memchr::memmem::find(reply, b"\r\n\r\n") else { return Ok(None) };
    let status = reply.get(9..12).context("the reply is no HTTP")?;
    ensure!(status == b"200", "the server answered {}", status.escape_ascii());
    let (body, document) =
        (&reply[head + 4..], if let Path::Documents(len) = path { len } else { 0 });
    let line = &body[..body.len().saturating_sub(document)];
    Ok(line.ends_with(b"\n").then_some(body))
}
