//! Sockets and relays on 127.0.0.1, for the demo and the benchmarks.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use sigcast_io::Endpoint;
use sigcast_relay::job::{Job, Plan, Route};
use sigcast_relay::report::Report;
use sigcast_relay::{Relay, Supervisor};

pub fn any_port() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 0).into()
}

/// An unnamed stream from a new port.
pub fn route(to: Vec<Endpoint>) -> Route {
    Route { stream: None, from: vec![Endpoint::udp(any_port())], to }
}

/// A socket whose reads give up after `patience`.
pub fn socket(patience: Duration) -> Result<UdpSocket> {
    let socket = UdpSocket::bind(any_port()).context("cannot bind a port on 127.0.0.1")?;
    socket.set_read_timeout(Some(patience))?;
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
    Ok(socket)
}

#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Supervisor for Stop {
    fn wants_stop(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Work on a thread of its own, which ends when this value does.
pub struct Background<T> {
    stop: Stop,
    thread: Option<JoinHandle<Result<(T, Duration)>>>,
}

impl<T: Send + 'static> Background<T> {
    pub fn start(work: impl FnOnce(Stop) -> Result<T> + Send + 'static) -> Self {
        let stop = Stop::default();
        let own = stop.clone();
        let thread =
            thread::spawn(|| Ok((work(own)?, ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())));
        Self { stop, thread: Some(thread) }
    }

    /// The work's result, and the processor time that it took, in the kernel too.
    pub fn finish(mut self) -> Result<(T, Duration)> {
        let thread = self.thread.take();
        drop(self);
        thread.and_then(|thread| thread.join().ok()).context("a thread has failed")?
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.stop.0.store(true, Ordering::Relaxed);
    }
}

/// The relay that `sign` and `verify` run, and the addresses that it listens on.
pub fn start_relay(job: Job, routes: Vec<Route>) -> Result<(Background<Report>, Vec<SocketAddr>)> {
    let relay = Relay::open(&Plan::new(job, routes))?;
    let addresses = relay.addresses();
    let running = Background::start(|mut stop| {
        let (report, outcome) = relay.run(&mut stop);
        outcome.map(|()| report)
    });
    Ok((running, addresses))
}

/// A relay from a new port to `to`.
pub fn relay_to(job: Job, to: SocketAddr) -> Result<(Background<Report>, SocketAddr)> {
    let (running, addresses) = start_relay(job, vec![route(vec![Endpoint::udp(to)])])?;
    Ok((running, addresses[0]))
}
