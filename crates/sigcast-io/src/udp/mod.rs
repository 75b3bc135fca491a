//! UDP, unicast or multicast, over IPv4 or IPv6, in batched system calls.
//!
//! A datagram comes in through `receive.rs`, and leaves through `send.rs`.

mod interface;
mod links;
mod listener;
mod receive;
mod responder;
mod send;
mod sys;
mod url;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail, ensure};
use socket2::{Domain, Socket, Type};

use crate::endpoint::sink::{Sink, SinkOptions};
use crate::endpoint::traits::{StreamName, Traits};
use crate::endpoint::{Endpoint, Source, SourceOptions, Transport};
use receive::UdpSource;
pub use responder::{Peer, Responder};
use send::UdpSink;
pub use sys::can_split_trains;
pub(crate) use url::UdpUrl;

impl Endpoint {
    pub fn udp(address: SocketAddr) -> Self {
        Self::new(UdpUrl::new(address))
    }
}

/// A socket for addresses like this one. The socket hears nothing until it is bound.
fn unbound(address: SocketAddr) -> std::io::Result<Socket> {
    Socket::new(Domain::for_address(address), Type::DGRAM, None)
}

impl Transport for UdpUrl {
    fn traits(&self) -> Traits {
        Traits {
            is_live: true,
            is_lossy: true,
            has_times: true,
            is_subscription: self.address.ip().is_multicast(),
            overhead: Some(self.overhead()),
            ..Traits::default()
        }
    }

    fn source(&self, options: SourceOptions<'_>) -> Result<Box<dyn Source>> {
        Ok(Box::new(UdpSource::open(options.inputs)?))
    }

    fn sink(&self, options: SinkOptions) -> Result<Box<dyn Sink>> {
        Ok(Box::new(UdpSink::open(self, options)?))
    }

    /// Only a group's address is the same at the sender and at every receiver.
    fn stream_name(&self) -> StreamName {
        match self.address.ip().is_multicast() {
            true => StreamName::Own(self.address.to_string()),
            false => StreamName::Unnamed,
        }
    }

    fn as_input(&self) -> Option<Endpoint> {
        Some(Endpoint::new(self.clone().into_input()))
    }

    fn companion(&self, offset: u16) -> Option<Endpoint> {
        self.rtp_port(offset).map(Endpoint::new)
    }

    fn companion_offset(&self) -> u16 {
        self.rtp_offset
    }

    fn long_name(&self) -> String {
        let list = |addresses: &[IpAddr]| {
            Vec::from_iter(addresses.iter().map(IpAddr::to_string)).join(",")
        };
        let choices = [
            ("iface", self.interface.clone().unwrap_or_default()),
            ("localaddr", list(self.local_address.as_slice())),
            ("sources", list(&self.sources)),
            ("block", list(&self.blocked)),
        ];
        let given = choices.iter().filter(|(_, value)| !value.is_empty());
        let query = Vec::from_iter(given.map(|(name, value)| format!("{name}={value}"))).join("&");
        if query.is_empty() { self.to_string() } else { format!("{self}?{query}") }
    }

    fn place(&self) -> String {
        let interface = self.interface.as_deref().unwrap_or_default();
        let local = self.local_address.map(|address| address.to_string()).unwrap_or_default();
        format!("{self} {interface} {local}")
    }

    fn ensure_known_senders(&self) -> Result<()> {
        ensure!(
            self.bound().ip().is_loopback()
                || !(self.sources.is_empty() || self.sources.iter().any(IpAddr::is_unspecified)),
            "{self} would sign for anyone on the network; listen on 127.0.0.1, name the senders with \
             ?sources=ADDRESS, or add --any-source if a firewall keeps all others out"
        );
        Ok(())
    }

    fn check_together(&self, inputs: &[&Endpoint], outputs: &[&Endpoint]) -> Result<()> {
        let mut by_port = HashMap::<u16, Vec<&Self>>::new();
        for input in inputs.iter().filter_map(|input| input.downcast::<Self>()) {
            let others = by_port.entry(input.address.port()).or_default();
            ensure!(
                input.address.port() == 0 || !others.contains(&input),
                "{input} is named as an input twice{}",
                input.advice()
            );
            others.push(input);
        }
        for output in outputs.iter().filter_map(|output| output.downcast::<Self>()) {
            ensure!(
                !output.address.ip().is_unspecified(),
                "{output}: an output needs a host, as in udp://127.0.0.1:5000"
            );
            ensure!(output.address.port() != 0, "{output}: an output needs a port other than 0");
            let mut on_port = by_port.get(&output.address.port()).into_iter().flatten();
            if let Some(input) = on_port.find(|input| input.hears(output)) {
                bail!(
                    "{output} is both an input and an output, so packets would go round for ever; change a port{}",
                    input.advice()
                );
            }
        }
        Ok(())
    }
}
