//! `sigcast group tunnel`

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, value_parser};
use sd_notify::NotifyState;
use sigcast::group::{Group, Member, Mode, Signer, SignerOptions, Verifier, VerifierOptions};
use sigcast_io::quantity::{self, Limit};
use sigcast_io::{console, files};
use sigcast_relay::group::tunnel::{self, ClaimKey, LeaseFile, MAX_CLAIMS, Prefix, Running};
use sigcast_relay::keys::group::Watched;
use sigcast_relay::metrics::Metrics;
use sigcast_relay::signals::{self, Signal};
use sigcast_relay::{keys, settings};

use super::capture::Cover;
use crate::flow::{Observers, announce_ready, write_report};
use crate::output::Outcome;

#[derive(Args)]
#[command(group = ArgGroup::new("ends").required(true).multiple(true))]
pub struct Tunnel {
    /// The member's key
    #[arg(long, value_name = "MEMBER.key", required_unless_present = "unsigned")]
    key: Option<PathBuf>,
    /// The public key of a group whose packets are accepted. Repeat the flag for each group [default: the member's own group]
    #[arg(long, value_name = "group.pub")]
    group: Vec<PathBuf>,
    /// The local UDP address. A port without an address is on 127.0.0.1 [default with --peer: any]
    #[arg(long, value_name = "[ADDR:]PORT", group = "ends", value_parser = settings::parse_listen_address)]
    listen: Option<SocketAddr>,
    /// The other end of the tunnel. Without this flag, this end is a server for any number of clients
    #[arg(long, value_name = "HOST:PORT", group = "ends")]
    peer: Option<String>,
    /// An address for the device, such as 10.9.0.1/24. Repeat the flag for each address
    #[arg(long, value_name = "ADDR/PREFIX", value_parser = parse_address)]
    address: Vec<(IpAddr, u8)>,
    /// A network behind this client, such as 192.168.7.0/24. Repeat the flag for each network
    #[arg(long, value_name = "ADDR/PREFIX", requires = "peer", value_parser = parse_address)]
    subnet: Vec<(IpAddr, u8)>,
    /// The TUN device's name [default: sigcast0, or the next that is free]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The MTU of the TUN device, from 1280 to 9000
    #[arg(long, value_name = "N", default_value_t = 1280, value_parser = value_parser!(u16).range(1280..=9000))]
    device_mtu: u16,
    /// The MTU of the path to the peer, from 576 to 2000. A signed packet that is longer travels in pieces
    #[arg(long, value_name = "N", default_value_t = 1500, value_parser = value_parser!(u16).range(576..=2000))]
    path_mtu: u16,
    #[command(flatten)]
    cover: Cover,
    /// The longest time that a block stays open. A block that is not full closes this long after the one before it
    #[arg(long, value_name = "T", default_value = "5ms", value_parser = quantity::parse_duration)]
    delay: Duration,
    /// How many tokens to make ahead of time, while idle. Each signature uses one
    #[arg(long, value_name = "N", default_value_t = 8192, value_parser = value_parser!(u32).range(..=1 << 18))]
    tokens: u32,
    /// The number of threads that check signatures. With 0, the receiving thread checks them [default: one for each core]
    #[arg(long, value_name = "N", visible_alias = "threads", value_parser = value_parser!(u8))]
    workers: Option<u8>,
    /// Acknowledge TCP data before it is verified. A segment that fails its check then resets its connection
    #[arg(long)]
    early_ack: bool,
    /// Refuse a packet whose date differs from its arrival by more than this
    #[arg(long, value_name = "T", default_value = "10s", value_parser = quantity::parse_limit)]
    max_age: Limit,
    /// Keep every verified packet in this capture, so that trustees can open it. After a restart, the capture is continued
    #[arg(long, value_name = "FILE")]
    evidence: Option<PathBuf>,
    /// Sign and verify nothing, as a baseline for measurements
    #[arg(long, conflicts_with_all = ["key", "group", "evidence", "early_ack", "block", "window"])]
    unsigned: bool,
    #[command(flatten)]
    observers: Observers,
}

impl Tunnel {
    pub fn run(self) -> Result<Outcome> {
        self.observers.logging.start_live()?;
        self.observers.clock.start()?;
        // Without a limit on age, the memory of past packets would grow for ever.
        ensure!(self.max_age.0.is_some(), "a tunnel needs a --max-age");
        let (mut tunnel, report_path) = (self.settings()?, self.observers.report.as_deref());
        let mut key_files =
            Watched::new(&Vec::from_iter(self.key.iter().chain(&self.group).cloned()));
        files::ensure_distinct(
            key_files.paths().iter().map(PathBuf::as_path),
            self.evidence.as_deref().into_iter().chain(report_path),
        )?;
        report_path.map_or(Ok(()), files::ensure_writable)?;
        let (mut signing_for, mut keys, mut claim_key) = (None, None, ClaimKey::of(None));
        let mut trusted = Vec::new();
        if let Some((member, groups)) = self.read_keys()? {
            trusted.extend(groups.iter().map(Group::id));
            let options = VerifierOptions::live().max_age(self.max_age.0);
            keys = Some((self.signer(&member)?, Verifier::new(groups, &options)?));
            (signing_for, claim_key) = (Some(identify(&member)), ClaimKey::of(Some(&member)));
            console::info(format!("signing for {}", keys::group::describe(member.group())));
            if tunnel.peer.is_none() {
                let path = tunnel.lease_file.insert(LeaseFile::place(&member, tunnel.listen)?);
                console::info(format!("keeping the clients' leases in {}", path.display()));
            }
        } else {
            console::warning("with --unsigned anyone can send packets into this tunnel");
        }
        let (post, requests) = mpsc::channel();
        signals::listen(true, move |signal| _ = post.send(signal))?;

        let evidence = self.evidence.as_deref().map(|path| tunnel::open_evidence(path, &trusted));
        let (mut metrics, mut is_up) = (None, false);
        let (report, outcome) = tunnel.run(keys, claim_key, evidence.transpose()?, |running| {
            if !std::mem::replace(&mut is_up, true) {
                metrics = self.announce(running)?;
            }
            let (request, has_changed) = (requests.try_recv().ok(), key_files.has_changed());
            if matches!(request, Some(Signal::Reload)) {
                running.rotate_evidence()?;
                signals::reloading(|| Ok(self.reload(running, &mut signing_for)))?;
            } else if has_changed {
                // systemd would take word of this reload for the end of one that it has begun.
                _ = self.reload(running, &mut signing_for).inspect_err(console::not_reloaded);
            }
            metrics.iter().for_each(|metrics| metrics.update(running.report()));
            Ok(!matches!(request, Some(Signal::Stop)))
        })?;
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        console::summary(&report.summary(), report.to_json());
        outcome.and(report_path.map_or(Ok(()), |path| write_report(path, &report)))?;
        Ok(if report.rejected_in_all() == 0 { Outcome::Clean } else { Outcome::Rejections })
    }

    fn settings(&self) -> Result<tunnel::Tunnel> {
        let peer = self.peer.as_deref().map(|peer| resolve(peer, self.listen)).transpose()?;
        let is_ipv6 = peer.is_some_and(|peer| peer.is_ipv6());
        let any: IpAddr =
            if is_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        // One claim is kept for the device's link-local address.
        ensure!(
            peer.is_none() || self.address.len() + self.subnet.len() < MAX_CLAIMS,
            "--address and --subnet name more than {} in all; join some into a wider subnet",
            MAX_CLAIMS - 1
        );
        Ok(tunnel::Tunnel {
            device: self.device.clone(),
            addresses: self.address.clone(),
            subnets: self.subnet.iter().map(|&(ip, len)| Prefix::around(ip, len)).collect(),
            mtu: self.device_mtu,
            path_mtu: self.path_mtu.into(),
            listen: self.listen.unwrap_or((any, 0).into()),
            peer,
            lease_file: None,
            workers: self.workers.map_or_else(crate::cores, usize::from),
            acks_early: self.early_ack,
            is_adaptive: self.mode() == Mode::Adaptive,
        })
    }

    fn mode(&self) -> Mode {
        self.cover.mode(256)
    }

    fn signer(&self, member: &Member) -> Result<Signer> {
        let options = SignerOptions::new(self.mode()).delay(self.delay);
        Ok(Signer::new(member, &options.tokens(self.tokens as usize))?)
    }

    /// The member's key has a copy of its group, which counts where that group is trusted.
    fn read_keys(&self) -> Result<Option<(Member, Vec<Group>)>> {
        let Some(path) = &self.key else { return Ok(None) };
        let member = keys::group::read_member(path)?;
        let mut groups = keys::group::read_groups(&self.group)?;
        let own = member.group();
        let copy = groups.iter().filter(|group| group.id() == own.id()).map(Group::epoch).max();
        if copy > Some(own.epoch()) {
            console::warning(format!(
                "the epoch of {} has ended, so its packets will be refused; run `sigcast group update`",
                path.display()
            ));
        }
        if copy.is_some() || groups.is_empty() {
            groups.push(own.clone());
        }
        Ok(Some((member, groups)))
    }

    fn reload(
        &self,
        running: &Running<'_>,
        signing_for: &mut Option<(String, String)>,
    ) -> Result<()> {
        let Some((member, groups)) = self.read_keys()? else { return Ok(()) };
        running.trust(groups)?;
        // The signer keeps its tokens unless the member or the epoch has changed.
        if *signing_for != Some(identify(&member)) {
            running.sign_with(self.signer(&member)?, ClaimKey::of(Some(&member)));
            *signing_for = Some(identify(&member));
        }
        console::info(format!("reloaded; signing for {}", keys::group::describe(member.group())));
        Ok(())
    }

    fn announce(&self, running: &Running<'_>) -> Result<Option<Metrics>> {
        let serve = |address| Metrics::serve(address, running.report());
        let metrics = self.observers.metrics.map(serve).transpose()?;
        let (device, mtu, address) = (running.device()?, self.device_mtu, running.address()?);
        console::info(format!(
            "device {device} is up, with an MTU of {mtu}; listening on udp://{address}"
        ));
        announce_ready(metrics.as_ref());
        Ok(metrics)
    }
}

fn identify(member: &Member) -> (String, String) {
    (member.name().into(), keys::group::describe(member.group()))
}

fn resolve(peer: &str, listen: Option<SocketAddr>) -> Result<SocketAddr> {
    let found = peer
        .trim_start_matches("udp://")
        .to_socket_addrs()
        .with_context(|| format!("cannot find --peer {peer}; write HOST:PORT"))?;
    let is_usable = |peer: &SocketAddr| {
        let is_reachable = |own: SocketAddr| {
            own.is_ipv4() == peer.is_ipv4() && (!own.ip().is_loopback() || peer.ip().is_loopback())
        };
        peer.port() != 0
            && !peer.ip().is_unspecified()
            && !peer.ip().is_multicast()
            && listen.is_none_or(|own| own != *peer && is_reachable(own))
    };
    let unmapped = |peer: SocketAddr| match peer.ip().to_canonical() {
        IpAddr::V4(ip) => (ip, peer.port()).into(),
        IpAddr::V6(_) => peer,
    };
    found.map(unmapped).find(is_usable).with_context(|| {
        format!("--peer {peer} is no other host's address and port that --listen can reach")
    })
}

fn parse_address(text: &str) -> Result<(IpAddr, u8), String> {
    let parsed = text.split_once('/').and_then(|(address, prefix)| {
        Some((address.parse::<IpAddr>().ok()?, prefix.parse().ok()?))
    });
    parsed
        .filter(|(address, prefix)| *prefix <= if address.is_ipv4() { 32 } else { 128 })
        .ok_or_else(|| "write it as 10.9.0.1/24 or fd00::1/64".into())
}
