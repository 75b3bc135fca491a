//! Keeps a window of Roughtime requests out at one server.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sigcast::key::PublicKey;
use sigcast::roughtime::{Dialect, Query};

/// Few enough for a socket buffer of the system's default size.
const WINDOW: usize = 96;
/// Requests in one call. The kernel parts them on this core, so the server gets each alone.
const TRAIN: usize = 16;
const SAMPLES: usize = 16;
const LOST_AFTER: Duration = Duration::from_millis(20);

pub struct TimeLoad {
    socket: UdpSocket,
    queries: Vec<Query>,
    trains: Vec<Vec<u8>>,
}

impl TimeLoad {
    pub fn new(server: SocketAddr, key: &PublicKey) -> Result<Self> {
        ensure!(server.ip().is_loopback(), "load goes to this host only");
        let socket = UdpSocket::bind((server.ip(), 0))?;
        socket.connect(server)?;
        socket.set_nonblocking(true)?;
        let options = socket2::SockRef::from(&socket);
        options.set_recv_buffer_size(1 << 20)?;
        let queries = (0..2 * WINDOW).map(|_| Query::new(key, Dialect::Version1));
        let queries = queries.collect::<Result<Vec<_>, _>>()?;
        let can_split = sigcast_io::can_split_trains(&options, queries[0].packet().len());
        ensure!(can_split, "this load needs UDP segmentation offload");
        let join = |train: &[Query]| train.iter().flat_map(Query::packet).copied().collect();
        let trains = queries.chunks(TRAIN).map(join).collect();
        Ok(Self { socket, queries, trains })
    }

    /// Replies a second. The load spins, so that no server pays for waking its client.
    pub fn rate(&self, time: Duration) -> Result<f64> {
        let (started, mut trains, mut reply) =
            (Instant::now(), self.trains.iter().cycle(), [0; 2048]);
        let (mut out, mut answered, mut samples, mut last_heard) =
            (0usize, 0usize, Vec::new(), started);
        while out > 0 || started.elapsed() < time {
            if out + TRAIN <= WINDOW
                && started.elapsed() < time
                && let Some(train) = trains.next()
            {
                self.socket.send(train)?;
                out += TRAIN;
                continue;
            }
            match self.socket.recv(&mut reply) {
                Ok(len) => {
                    if samples.len() < SAMPLES && answered % 997 == 0 {
                        samples.push(reply[..len].to_vec());
                    }
                    (out, answered, last_heard) =
                        (out.saturating_sub(1), answered + 1, Instant::now());
                }
                Err(_) if last_heard.elapsed() > LOST_AFTER => {
                    (out, last_heard) = (0, Instant::now())
                }
                // Polling without a pause would keep the server from the socket's lock.
                Err(_) => (0..500).for_each(|_| std::hint::spin_loop()),
            }
        }
        let rate = answered as f64 / started.elapsed().as_secs_f64();
        let is_genuine =
            |reply: &Vec<u8>| self.queries.iter().any(|query| query.verify(reply).is_ok());
        ensure!(samples.iter().all(is_genuine), "a Roughtime reply does not verify");
        Ok(rate)
    }
}
