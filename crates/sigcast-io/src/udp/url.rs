//! UDP URLs, as ffmpeg and VLC spell them.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

const OPTIONS: &str = "localaddr, localport, iface, sources, block, ttl, dscp, buffer_size, reuse, broadcast, timeout and gso";
/// ffmpeg's options for work that sigcast does not do, or does by itself.
const IGNORED: [&str; 7] = [
    "pkt_size",
    "fifo_size",
    "overrun_nonfatal",
    "connect",
    "bitrate",
    "burst_bits",
    "write_to_source",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct UdpUrl {
    pub(super) address: SocketAddr,
    pub(super) local_address: Option<IpAddr>,
    pub(super) local_port: Option<u16>,
    /// A name or an index.
    pub(super) interface: Option<String>,
    pub(super) sources: Vec<IpAddr>,
    pub(super) blocked: Vec<IpAddr>,
    pub(super) ttl: Option<u8>,
    pub(super) dscp: Option<u8>,
    pub(super) buffer_size: Option<usize>,
    pub(super) reuse: Option<bool>,
    pub(super) broadcast: bool,
    /// An input ends after this long without a datagram.
    pub(super) timeout: Option<Duration>,
    pub(super) offload: Option<bool>,
    /// Only for the media's own port.
    rtp: Option<Rtp>,
    /// Zero, unless this is one of RTP's further ports.
    pub(super) rtp_offset: u16,
    /// The options given, to tell the user of those without effect.
    given: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Rtp {
    rtcp: bool,
    rtcp_port: Option<u16>,
    local_rtcp_port: Option<u16>,
    fec: bool,
}

impl UdpUrl {
    pub(super) fn new(address: SocketAddr) -> Self {
        Self {
            address,
            local_address: None,
            local_port: None,
            interface: None,
            sources: Vec::new(),
            blocked: Vec::new(),
            ttl: None,
            dscp: None,
            buffer_size: None,
            reuse: None,
            broadcast: false,
            timeout: None,
            offload: None,
            rtp: None,
            rtp_offset: 0,
            given: Vec::new(),
        }
    }

    /// Reads what follows `udp:` or `rtp:`.
    pub(crate) fn parse(text: &str, is_rtp: bool) -> Result<Self> {
        let text = text.trim_start_matches('/');
        let (authority, query) = text.split_once('?').unwrap_or((text, ""));
        let authority = authority.trim_end_matches('/');
        let (source, authority) = authority.split_once('@').unwrap_or(("", authority));
        let (host, port) = split_port(authority)?;
        let (host, zone) =
            host.split_once('%').map_or((host, None), |(host, zone)| (host, Some(zone)));

        let mut url = Self::new(SocketAddr::new(resolve(host)?, 0));
        url.rtp =
            is_rtp.then_some(Rtp { rtcp: true, rtcp_port: None, local_rtcp_port: None, fec: true });
        // RFC 6874 escapes the percent sign as %25.
        url.interface = zone
            .map(|zone| zone.strip_prefix("25").filter(|z| !z.is_empty()).unwrap_or(zone).into());
        if !source.is_empty() {
            url.sources.push(resolve(split_port(source)?.0)?);
        }
        let mut values = HashMap::new();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, "1"));
            ensure!(
                !option.contains('?') && (name == "fec" || !value.contains('=')),
                "{option} is more than one option; only the first follows a ?, and each other an &"
            );
            let differs = values.insert(name, value).is_some_and(|earlier| earlier != value);
            let is_list = ["sources", "block"].contains(&name);
            ensure!(!differs || is_list, "{name} is given twice; keep one");
            url.set(name, value)?;
        }
        url.sources.sort();
        url.sources.dedup();
        let port =
            port.or(url.local_port).context("the port is missing, as in udp://127.0.0.1:5000")?;
        ensure!(
            !is_rtp
                || (1..=65_531).contains(&port)
                    && url.local_port.is_none_or(|local| local <= 65_531),
            "rtp:// uses the next four ports too, so its port is from 1 to 65531"
        );
        url.address.set_port(port);
        if host.is_empty()
            && let Some(local) = url.local_address
        {
            url.address.set_ip(local);
        }

        let mut others = url.sources.iter().chain(&url.blocked).chain(&url.local_address);
        if let Some(other) = others.find(|other| other.is_ipv4() != url.address.is_ipv4()) {
            bail!("{other} and {} are of different IP versions", url.address.ip());
        }
        Ok(url)
    }

    /// Reads the URL as ffmpeg reads an input: a unicast one binds its local ports, and its other ports are the sender's.
    pub(super) fn into_input(mut self) -> Self {
        if self.address.ip().is_multicast() {
            return self;
        }
        let local_port = self.local_port.filter(|&port| port > 0);
        self.address.set_port(local_port.unwrap_or(self.address.port()));
        if let Some(rtp) = &mut self.rtp {
            rtp.rtcp_port = rtp.local_rtcp_port;
        }
        self
    }

    /// The bytes of the IP and UDP headers.
    pub(super) fn overhead(&self) -> usize {
        if self.address.is_ipv4() { 28 } else { 48 }
    }

    /// The address that an input binds.
    pub(super) fn bound(&self) -> SocketAddr {
        let local = self.local_address.filter(|_| !self.address.ip().is_multicast());
        SocketAddr::new(local.unwrap_or(self.address.ip()), self.address.port())
    }

    /// The URL of RTP's further port at this offset, if it has that one.
    pub(super) fn rtp_port(&self, offset: u16) -> Option<Self> {
        let rtp = self.rtp?;
        let (port, local_port) = match offset {
            1 if rtp.rtcp => (rtp.rtcp_port, rtp.local_rtcp_port),
            2.. if rtp.fec => (None, None),
            _ => return None,
        };
        let mut url = Self { rtp: None, rtp_offset: offset, given: Vec::new(), ..self.clone() };
        url.address = (self.address.ip(), port.unwrap_or(self.address.port() + offset)).into();
        let media_port = self.local_port.filter(|&port| port > 0);
        url.local_port = local_port.or(media_port.and_then(|port| port.checked_add(offset)));
        Some(url)
    }

    /// What to add to a message about a clash on this port.
    pub(super) fn advice(&self) -> &'static str {
        match self.rtp_offset {
            0 => "",
            _ => " (rtp:// uses ports +1, +2 and +4 too, unless ?rtcp=0 or ?fec=0)",
        }
    }

    /// Whether this input would receive what `output` sends.
    pub(super) fn hears(&self, output: &Self) -> bool {
        let (own, target) = (self.address.ip(), output.address.ip());
        let interfaces = self.interface.as_ref().zip(output.interface.as_ref());
        let is_elsewhere = interfaces.is_some_and(|(own, other)| own != other);
        self.address.port() == output.address.port()
            && (own == target || own.is_unspecified() && target.is_loopback())
            && !(target.is_multicast() && is_elsewhere)
    }

    /// The options that have no effect on an input, or on an output.
    pub(super) fn without_effect(&self, is_input: bool) -> impl Iterator<Item = &str> {
        let other_way: &[&str] = match (is_input, self.address.ip().is_multicast()) {
            (true, true) => {
                &["ttl", "dscp", "broadcast", "localport", "localrtpport", "localrtcpport"]
            }
            (true, false) => &["ttl", "dscp", "broadcast", "rtcpport"],
            (false, _) => &["sources", "block", "timeout"],
        };
        let given = self.given.iter().map(String::as_str);
        given.filter(|name| IGNORED.contains(name) || other_way.contains(name))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let wrong = |expected: &str| anyhow!("{name}={value}: {name} takes {expected}");
        let flag = || match value {
            "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            _ => Err(wrong("0 or 1")),
        };
        let address = |host: &str| resolve(host.trim_matches(['[', ']']));
        let list = || value.split(',').map(address).collect::<Result<Vec<_>>>();
        let port = || value.parse().map_err(|_| wrong("a port up to 65535"));
        match name {
            "rtcp" | "rtcpport" | "localrtcpport" | "fec" => {
                let Some(rtp) = &mut self.rtp else { bail!("{name} is an option of rtp://") };
                match name {
                    "rtcp" => rtp.rtcp = flag()?,
                    "rtcpport" => rtp.rtcp_port = Some(port()?),
                    "localrtcpport" => rtp.local_rtcp_port = Some(port()?),
                    _ => rtp.fec = value.starts_with("prompeg") || flag()?,
                }
            }
            "localaddr" => self.local_address = Some(address(value)?),
            "localport" | "localrtpport" => self.local_port = Some(port()?),
            "iface" | "interface" => self.interface = Some(value.into()),
            "sources" => self.sources.extend(list()?),
            "block" => self.blocked.extend(list()?),
            "ttl" => self.ttl = Some(value.parse().map_err(|_| wrong("a number up to 255"))?),
            "dscp" => {
                let expected = "a number up to 63, or a name such as EF or AF41";
                self.dscp = Some(dscp(value).ok_or_else(|| wrong(expected))?);
            }
            "buffer_size" => {
                let size = crate::quantity::parse_url_bytes(value)
                    .filter(|size| (1..=1 << 30).contains(size));
                self.buffer_size =
                    Some(size.ok_or_else(|| wrong("bytes up to 1Gi, as in 212992, 10M or 8Mi"))?);
            }
            "reuse" | "reuse_socket" => self.reuse = Some(flag()?),
            "broadcast" => self.broadcast = flag()?,
            "timeout" => {
                let micros: i64 = value.parse().map_err(|_| wrong("microseconds"))?;
                self.timeout = (micros > 0).then(|| Duration::from_micros(micros.unsigned_abs()));
            }
            "gso" => self.offload = Some(flag()?),
            _ if IGNORED.contains(&name) => {}
            _ => bail!("unknown option {name}; the options are {OPTIONS}"),
        }
        self.given.push(name.into());
        Ok(())
    }
}

impl fmt::Display for UdpUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "udp://{}", self.address)
    }
}

fn split_port(authority: &str) -> Result<(&str, Option<u16>)> {
    let (host, rest) = match authority.strip_prefix('[') {
        Some(bracketed) => {
            bracketed.split_once(']').context("the ] after the IPv6 address is missing")?
        }
        None => {
            let is_bare_ipv6 = authority.matches(':').count() > 1;
            ensure!(!is_bare_ipv6, "an IPv6 address needs brackets, as in udp://[::1]:5000");
            authority.split_at(authority.find(':').unwrap_or(authority.len()))
        }
    };
    if rest.is_empty() {
        return Ok((host, None));
    }
    match rest.strip_prefix(':').and_then(|port| port.parse().ok()) {
        Some(port) => Ok((host, Some(port))),
        None => bail!("{} is no port from 0 to 65535", rest.trim_start_matches(':')),
    }
}

/// A name with both kinds of address gives the IPv4 one, as it does for most senders.
fn resolve(host: &str) -> Result<IpAddr> {
    if host.is_empty() {
        return Ok(Ipv4Addr::UNSPECIFIED.into());
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(address.to_canonical());
    }
    // The resolver would read 239.1.1 as 239.1.0.1, and 010 as 8.
    let is_name = host.contains(|c: char| c.is_ascii_alphabetic()) && !host.contains(':');
    // A fuzzer must not send its inputs to a name server.
    ensure!(is_name && !cfg!(fuzzing), "{host} is no IP address");
    let found =
        (host, 0).to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    Ok(found.with_context(|| format!("cannot resolve the host name {host}"))?.ip())
}

fn dscp(text: &str) -> Option<u8> {
    match text.to_ascii_lowercase().as_bytes() {
        b"ef" => Some(46),
        [b'c', b's', class @ b'0'..=b'7'] => Some(8 * (class - b'0')),
        [b'a', b'f', class @ b'1'..=b'4', drop @ b'1'..=b'3'] => {
            Some(8 * (class - b'0') + 2 * (drop - b'0'))
        }
        [b'0', b'x', ..] => u8::from_str_radix(&text[2..], 16).ok(),
        _ => text.parse().ok(),
    }
    .filter(|&dscp| dscp < 64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_of_other_tools_are_understood() {
        for (text, address) in [
            ("239.1.2.3:5000", "239.1.2.3:5000"),
            ("@239.1.2.3:5000/", "239.1.2.3:5000"),
            ("@:1234", "0.0.0.0:1234"),
            ("?localport=7&localaddr=127.0.0.1", "127.0.0.1:7"),
            ("localhost:9?pkt_size=1316&overrun_nonfatal", "127.0.0.1:9"),
            ("@[ff15::1]:5000", "[ff15::1]:5000"),
        ] {
            assert_eq!(UdpUrl::parse(text, false).unwrap().address.to_string(), address);
        }
        let url = UdpUrl::parse(
            "[::2]@[ff32::1%25eth0]:5?sources=::3,[::4]&dscp=AF41&timeout=1500&ttl=3",
            false,
        )
        .unwrap();
        assert_eq!(
            url.sources.iter().map(IpAddr::to_string).collect::<Vec<_>>(),
            ["::2", "::3", "::4"]
        );
        assert_eq!((url.interface.as_deref(), url.dscp), (Some("eth0"), Some(34)));
        assert_eq!(url.timeout, Some(Duration::from_micros(1500)));
        assert_eq!(url.without_effect(true).collect::<Vec<_>>(), ["dscp", "ttl"]);
    }

    #[test]
    fn an_input_binds_the_ports_that_ffmpeg_would() {
        for (text, ports) in [
            ("127.0.0.1:5000?localport=6000", [6000, 6001, 6002]),
            ("127.0.0.1:5000?localrtpport=6000&localrtcpport=7001", [6000, 7001, 6002]),
            ("127.0.0.1:5000?rtcpport=7001", [5000, 5001, 5002]),
            ("239.1.2.3:5000?localport=6000&rtcpport=7001", [5000, 7001, 5002]),
        ] {
            let url = UdpUrl::parse(text, true).unwrap().into_input();
            let port = |offset| url.rtp_port(offset).unwrap().bound().port();
            assert_eq!([url.bound().port(), port(1), port(2)], ports, "{text}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("239.1.2.3", "port is missing"),
            ("239.1.2:5000", "no IP address"),
            ("127.0.0.1:65536", "no port"),
            ("ff15::1:5000", "brackets"),
            ("127.0.0.1:5?tll=3", "unknown option tll"),
            ("127.0.0.1:5?pkt_size=1316?localaddr=127.0.0.1", "more than one option"),
            ("127.0.0.1:5?pkt_size=1316;iface=lo", "more than one option"),
            ("127.0.0.1:5?iface=red&iface=blue", "given twice"),
            ("127.0.0.1:5?buffer_size=2G", "up to 1Gi"),
            ("127.0.0.1:5?ttl=300", "up to 255"),
            ("127.0.0.1:5?dscp=64", "up to 63"),
            ("[::1]:5?localaddr=127.0.0.1", "different IP versions"),
        ] {
            assert!(UdpUrl::parse(text, false).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
