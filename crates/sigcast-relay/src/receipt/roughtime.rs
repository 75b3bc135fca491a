//! Asks one Roughtime server for the time.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::Result;
use sigcast::Timestamp;
use sigcast::key::PublicKey;
use sigcast::roughtime::{self, BadReply, Dialect, FRAME_LEN, Query, SignedTime};
use sigcast_io::clock;

const ATTEMPTS: u32 = 3;
const MAX_REPLY: usize = 4096;

pub struct TimeClient {
    pub addresses: Vec<SocketAddr>,
    pub key: PublicKey,
    pub dialect: Dialect,
    pub uses_tcp: bool,
    /// For all attempts together.
    pub timeout: Duration,
}

/// A server's time, and the local clock around it.
pub struct Reading {
    pub time: SignedTime,
    pub sent: Timestamp,
    pub round_trip: Duration,
}

pub enum Unanswered {
    Silence(io::Error),
    Unverified(BadReply),
}

impl Reading {
    /// What must be added to the local clock, in seconds: at least, and at most.
    ///
    /// The server read its clock after the query left and before the reply came, so a delay only widens this.
    pub fn offset(&self) -> (f64, f64) {
        let since_sent = |time: Timestamp| {
            (i128::from(time.as_micros()) - i128::from(self.sent.as_micros())) as f64 / 1e6
        };
        let least = since_sent(self.time.earliest()) - self.round_trip.as_secs_f64();
        (least, since_sent(self.time.latest()))
    }
}

impl TimeClient {
    /// Each attempt has a new nonce, and takes the server's next address.
    pub fn ask(&self) -> Result<Result<Reading, Unanswered>> {
        let (mut silence, mut refusal) = (ErrorKind::TimedOut.into(), None);
        for &address in self.addresses.iter().cycle().take(ATTEMPTS as usize) {
            let query = Query::new(&self.key, self.dialect)?;
            let (sent, started) = (clock::now(), Instant::now());
            let mut check = |reply: &[u8]| {
                query.verify(reply).and_then(plausible).inspect_err(|&why| refusal = Some(why)).ok()
            };
            let deadline = started + self.timeout / ATTEMPTS;
            let exchange = Exchange { address, packet: query.packet(), deadline };
            let outcome = match self.uses_tcp {
                true => exchange.over_tcp(&mut check),
                false => exchange.over_udp(&mut check),
            };
            match outcome {
                Ok(time) => return Ok(Ok(Reading { time, sent, round_trip: started.elapsed() })),
                Err(cause) => silence = cause,
            }
        }
        Ok(Err(refusal.map_or(Unanswered::Silence(silence), Unanswered::Unverified)))
    }
}

/// The drafts' delegations, in seconds, also pass for Google's, in microseconds, of a day in 1970.
fn plausible(time: SignedTime) -> Result<SignedTime, BadReply> {
    const YEAR_2001: u64 = 1_000_000_000_000_000;
    (time.midpoint.as_micros() >= YEAR_2001).then_some(time).ok_or(BadReply::OutsideValidity)
}

struct Exchange<'a> {
    address: SocketAddr,
    packet: &'a [u8],
    deadline: Instant,
}

type Check<'a> = &'a mut dyn FnMut(&[u8]) -> Option<SignedTime>;

impl Exchange<'_> {
    /// A bad reply is passed over, since anyone can send one.
    fn over_udp(&self, check: Check<'_>) -> io::Result<SignedTime> {
        let socket = match self.address {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
        }?;
        socket.connect(self.address)?;
        socket.send(self.packet)?;
        let mut reply = [0; MAX_REPLY];
        loop {
            socket.set_read_timeout(Some(self.time_left()?))?;
            let len = socket.recv(&mut reply)?;
            if let Some(time) = check(&reply[..len]) {
                return Ok(time);
            }
        }
    }

    fn over_tcp(&self, check: Check<'_>) -> io::Result<SignedTime> {
        let mut stream = TcpStream::connect_timeout(&self.address, self.time_left()?)?;
        stream.write_all(self.packet)?;
        let (mut reply, mut len) = ([0; MAX_REPLY], 0);
        let whole = |reply: &[u8]| {
            roughtime::packet_len(&reply.as_chunks::<FRAME_LEN>().0[0]).unwrap_or(0).min(MAX_REPLY)
        };
        while len < FRAME_LEN || len < whole(&reply) {
            stream.set_read_timeout(Some(self.time_left()?))?;
            len += match stream.read(&mut reply[len..])? {
                0 => return Err(io::Error::other("the server closed the connection")),
                more => more,
            };
        }
        check(&reply[..whole(&reply)]).ok_or(ErrorKind::InvalidData.into())
    }

    fn time_left(&self) -> io::Result<Duration> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}
